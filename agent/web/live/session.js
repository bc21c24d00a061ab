// Asks the daemon for what the user wishes to see, again and again, and hands it to the viewer.

/** @import { Recording } from "../data.js" */
/** @import { State } from "../viewer.js" */
/** @import { Period, Wish } from "./address.js" */
import { load } from "../data.js";
import { part } from "../dom.js";
import { Viewer } from "../viewer.js";
import { addressOf, readAddress } from "./address.js";
import { Api, Refusal, profileUrl, wordsOf } from "./api.js";
import { Downloads } from "./downloads.js";
import { Track } from "./history.js";
import { Targets } from "./targets.js";
import { Tasks } from "./tasks.js";
import { Times } from "./times.js";

// In milliseconds.
const SOONEST_REFRESH = 1000;
const IDLE_REFRESH = 5000;
const SLOWEST_RETRY = 10_000;
const NOTICE_TIME = 8000;
/** A span is refreshed once for each such part of it. */
const REFRESHES_PER_SPAN = 30;
/** And rests this many times as long as the daemon took, which runs beside the service. */
const REST = 10;

export class Session {
  #api = new Api();
  #viewer = new Viewer((state) => this.#viewChanged(state));
  #targets = new Targets((target) => this.#choose({ target }));
  #track = new Track((period) => this.#choose({ period }));
  #downloads = new Downloads(this.#api, (error) => this.#notify(error));
  #times = new Times({
    choose: (change) => this.#choose(change),
    pause: () => this.#pause(),
    step: (steps) => this.#step(steps),
  });

  #wish = readAddress("").wish;
  /**
   * The view of the address, until there is data to show by it.
   * @type {Partial<State> | undefined}
   */
  #view;
  /**
   * What is on the screen. It is final if no later request could give more.
   * @type {{wish: Wish, period: Period, recording: Recording, isFinal: boolean} | undefined}
   */
  #shown;
  #now = 0;
  #round = new AbortController();
  #timer = 0;
  #failures = 0;
  #trouble = "";
  #notice = "";
  #isPressed = false;

  constructor() {
    new Tasks(this.#api, () => this.#targets.processesOf(this.#wish.target));
    addEventListener("popstate", () => this.follow());
    document.addEventListener("visibilitychange", () => document.hidden || this.#refresh());
    addEventListener("pointerdown", ({ button, target }) => {
      this.#isPressed = button === 0 && target instanceof Element && !!target.closest("main");
    });
    for (const name of ["pointerup", "pointercancel", "blur"]) {
      addEventListener(name, () => (this.#isPressed = false));
    }
  }

  /** Shows what the address says. */
  follow() {
    const { wish, view } = readAddress(location.hash);
    this.#wish = wish;
    this.#look(view);
    this.#refresh();
  }

  /** @param {Partial<Wish>} change */
  #choose(change) {
    this.#wish = { ...this.#wish, ...change };
    history.pushState(null, "", this.#address());
    this.#look("target" in change ? { who: "" } : {});
    this.#refresh();
  }

  /**
   * At once, or the next answer would undo what the user does meanwhile.
   * @param {Partial<State>} view
   */
  #look(view) {
    if (this.#shown) this.#viewer.update({ ...view, range: null });
    else this.#view = { ...this.#view, ...view };
  }

  /** Holds on to what is on the screen. */
  #pause() {
    const shown = this.#shown;
    if (!shown || this.#wish.period) return;
    if (shown.wish !== this.#wish) return this.#choose({ period: shown.period });
    this.#wish = { ...this.#wish, period: shown.period };
    this.#shown = { ...shown, wish: this.#wish, isFinal: true };
    history.pushState(null, "", this.#address());
    this.#refresh();
  }

  /** @param {number} steps */
  #step(steps) {
    const period = this.#wish.period ?? this.#shown?.period;
    if (!period) return;
    const shift = Math.min(steps * (period[1] - period[0]), Math.max(0, this.#now - period[1]));
    this.#choose({ period: [period[0] + shift, period[1] + shift] });
  }

  /** @param {State} state */
  #viewChanged(state) {
    // The next refresh would move other samples into the range.
    if (state.range) this.#pause();
    const period = this.#narrowed();
    if (period && this.#shown) this.#downloads.offer(this.#shown.wish.target, period, state);
    if (this.#address() !== location.hash) history.replaceState(null, "", this.#address());
  }

  /**
   * The period on the screen, or the part of it that is chosen on the strip.
   * @returns {Period | undefined}
   */
  #narrowed() {
    const { range } = this.#viewer.state;
    if (!range || !this.#shown) return this.#shown?.period;
    const { period, recording } = this.#shown;
    const [from, to] = range.map((slice) => period[0] + (slice * recording.slice) / 1e6);
    return [from, range[1] < recording.slices ? to : period[1]];
  }

  #address() {
    const isNarrowed = this.#viewer.state.range && this.#shown?.wish === this.#wish;
    const period = (isNarrowed && this.#narrowed()) || this.#wish.period;
    return addressOf({ ...this.#wish, period }, this.#view ?? this.#viewer.state);
  }

  /** Ends the round that is under way, and starts the next. */
  async #refresh() {
    clearTimeout(this.#timer);
    this.#round.abort();
    const { signal } = (this.#round = new AbortController());
    this.#showState();
    let rest = IDLE_REFRESH;
    try {
      const took = await this.#ask(signal);
      const regular = (1000 * this.#wish.span) / REFRESHES_PER_SPAN;
      if (!this.#wish.period) rest = Math.max(SOONEST_REFRESH, regular, REST * took);
      [this.#failures, this.#trouble] = [0, ""];
    } catch (error) {
      if (signal.aborted) return;
      rest = Math.min(SLOWEST_RETRY, SOONEST_REFRESH * 1.5 ** this.#failures++);
      const isPassing = !(error instanceof Refusal) || error.status >= 429;
      this.#trouble = wordsOf(error) + (isPassing ? " Trying again…" : "");
    }
    this.#showState();
    document.body.removeAttribute("aria-busy");
    this.#timer = window.setTimeout(() => document.hidden || this.#refresh(), rest);
  }

  /**
   * Returns the milliseconds that the daemon took for the profile.
   * @param {AbortSignal} signal
   */
  async #ask(signal) {
    const wish = this.#wish;
    this.#targets.offer(await this.#api.targets(signal), wish.target);
    const { kept, now } = await this.#api.history(signal);
    this.#now = now;
    this.#track.offer(kept, now);
    if (this.#shown?.wish === wish && this.#shown.isFinal) return 0;

    const start = performance.now();
    const bytes = await this.#api.bytes(profileUrl(wish, { format: "page" }), signal);
    const took = Math.min(performance.now() - start, SLOWEST_RETRY);
    const data = await load(new Uint8Array(bytes));
    // A row that is replaced under a pressed button gets no click.
    while (this.#isPressed) await new Promise((done) => setTimeout(done, 50));
    signal.throwIfAborted();

    const { recording } = data;
    recording.title = this.#targets.nameOf(wish.target);
    const [from, view, isFirst] = [Math.floor(recording.start), this.#view, !this.#shown];
    /** @type {Period} */
    const period = [from, Math.ceil(recording.start + recording.duration / 1e6)];
    const isFinal = wish.period !== null && wish.period[1] <= now;
    [this.#shown, this.#view] = [{ wish, period, recording, isFinal }, undefined];
    this.#viewer.show(data, view);
    if (isFirst && document.activeElement === document.body) part("graph").focus();
    return took;
  }

  /** @param {unknown} error Of a download. */
  #notify(error) {
    this.#notice = `The download failed. ${wordsOf(error)}`;
    this.#showState();
    setTimeout(() => {
      this.#notice = "";
      this.#showState();
    }, NOTICE_TIME);
  }

  #showState() {
    const [wish, shown] = [this.#wish, this.#shown];
    this.#times.show(wish, shown?.period);
    this.#track.mark(wish.period ?? shown?.period);
    const words = this.#trouble || this.#notice;
    if (part("trouble").textContent !== words) part("trouble").textContent = words;
    part("trouble").hidden = !words;

    const [isStale, isCurrent] = [this.#trouble !== "", shown?.wish === wish];
    const state = isStale ? "Stale" : !isCurrent ? "Loading" : wish.period ? "Paused" : "Live";
    if (part("pulse").textContent !== state) part("pulse").textContent = state;
    part("pulse").className = `is-${state.toLowerCase()}`;
    document.body.classList.toggle("is-stale", isStale && !(isCurrent && shown?.isFinal));
  }
}
