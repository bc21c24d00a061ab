// The track of all that the daemon keeps, on which a period is dragged out.

/** @import { Period } from "./address.js" */
import { element, part } from "../dom.js";
import { localTime } from "./times.js";

const SHORTEST_PULL = 3;

export class Track {
  #track = part("track");
  /** @type {Period | undefined} */
  #whole;
  /** @type {Period | undefined} */
  #shown;
  /**
   * Where the drag began.
   * @type {number | undefined}
   */
  #start;

  /** @param {(period: Period) => void} choose */
  constructor(choose) {
    this.#track.addEventListener("pointerdown", (event) => {
      if (event.button !== 0 || !this.#whole) return;
      this.#track.setPointerCapture(event.pointerId);
      this.#start = event.clientX;
    });
    this.#track.addEventListener("pointermove", (event) => {
      const dragged = this.#dragged(event.clientX);
      if (dragged) this.#place(part("shown"), dragged);
    });
    this.#track.addEventListener("pointerup", (event) => {
      if (this.#start === undefined) return;
      const [middle, [from, to] = [0, 60_000]] = [this.#timeAt(event.clientX), this.#shown];
      const half = Math.round((to - from) / 2);
      const period = this.#dragged(event.clientX) ?? [middle - half, middle + half];
      this.#start = undefined;
      choose(period);
    });
    this.#track.addEventListener("pointercancel", () => (this.#start = undefined));
  }

  /**
   * @param {Period[]} kept In order of time.
   * @param {number} now
   */
  offer(kept, now) {
    if (this.#start !== undefined) return;
    const oldest = Math.min(kept[0]?.[0] ?? now, now - 1000);
    this.#whole = [oldest, now];
    const [then, today] = [oldest, now].map((time) => localTime(time).split("T"));
    part("oldest").textContent = `History from ${then[0] === today[0] ? then[1] : then.join(" ")}`;
    part("kept").replaceChildren(...kept.map((period) => this.#place(element("div", ""), period)));
    this.mark(this.#shown);
  }

  /** @param {Period | undefined} shown */
  mark(shown) {
    this.#shown = shown;
    part("shown").hidden = !shown || !this.#whole;
    if (shown && this.#start === undefined) this.#place(part("shown"), shown);
  }

  /**
   * @param {number} x
   * @returns {Period | undefined}
   */
  #dragged(x) {
    if (this.#start === undefined || Math.abs(x - this.#start) < SHORTEST_PULL) return undefined;
    const [from, to] = [Math.min(x, this.#start), Math.max(x, this.#start)];
    return [this.#timeAt(from), Math.max(this.#timeAt(to), this.#timeAt(from) + 1)];
  }

  /** @param {number} x */
  #timeAt(x) {
    const [{ left, width }, [oldest, now] = [0, 1]] = [
      this.#track.getBoundingClientRect(),
      this.#whole,
    ];
    return Math.round(oldest + (now - oldest) * Math.max(0, Math.min(1, (x - left) / width)));
  }

  /**
   * @param {HTMLElement} bar
   * @param {Period} period
   */
  #place(bar, period) {
    const [oldest, now] = this.#whole ?? period;
    const shares = period.map((time) => Math.max(0, Math.min(1, (time - oldest) / (now - oldest))));
    bar.style.left = `${100 * shares[0]}%`;
    bar.style.right = `${100 * (1 - shares[1])}%`;
    return bar;
  }
}
