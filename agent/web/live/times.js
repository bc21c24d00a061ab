// The choice of a time: the last so many seconds, or a fixed period.

/** @import { Period, Wish } from "./address.js" */
import { byId, isChord, isCovered, part } from "../dom.js";

/**
 * In the browser's time zone, as a field for a date and a time takes it.
 * @param {number} time
 */
export function localTime(time) {
  const shift = new Date(time).getTimezoneOffset() * 60_000;
  return new Date(time - shift).toISOString().slice(0, 19);
}

/**
 * @typedef {object} TimesListener
 * @property {(change: Partial<Wish>) => void} choose
 * @property {() => void} pause
 * @property {(steps: number) => void} step
 */

export class Times {
  #spans = [...part("spans").querySelectorAll("input")];
  #fields = ["from", "to"].map((id) => byId(id, HTMLInputElement));
  #isPaused = false;

  /** @param {TimesListener} listener */
  constructor({ choose, pause, step }) {
    for (const span of this.#spans) {
      span.addEventListener("change", () => choose({ span: Number(span.value), period: null }));
    }
    for (const field of this.#fields) {
      field.addEventListener("focus", pause);
      field.addEventListener("change", () => {
        const [from, to] = this.#fields.map(({ value }) => Date.parse(value));
        const isPeriod = from > 0 && from < to;
        this.#mark(isPeriod);
        if (isPeriod) choose({ period: [from, to] });
      });
    }
    const toggle = () => (this.#isPaused ? choose({ period: null }) : pause());
    part("pause").addEventListener("click", toggle);
    part("earlier").addEventListener("click", () => step(-1));
    part("later").addEventListener("click", () => step(1));

    part("help").querySelector("dl")?.append(byId("live-keys", HTMLTemplateElement).content);
    document.addEventListener("keydown", (event) => {
      const id = { " ": "pause", "[": "earlier", "]": "later" }[event.key];
      const takers = id === "pause" ? "input, select, button, summary" : "[type=text], select";
      const isTaken = event.target instanceof Element && event.target.matches(takers);
      if (!id || isTaken || isChord(event) || isCovered()) return;
      event.preventDefault();
      part(id).click();
    });
  }

  /**
   * @param {Wish} wish
   * @param {Period | undefined} shown
   */
  show({ span, period }, shown) {
    this.#isPaused = period !== null;
    for (const radio of this.#spans) radio.checked = !period && Number(radio.value) === span;
    part("pause").textContent = period ? "Resume" : "Pause";
    byId("later", HTMLButtonElement).disabled = !period;
    // A period that is being typed may be wrong until both of its ends are.
    if (this.#fields.some((field) => field === document.activeElement)) return;
    (period ?? shown)?.forEach((time, at) => (this.#fields[at].value = localTime(time)));
    this.#mark(true);
  }

  /** @param {boolean} isPeriod */
  #mark(isPeriod) {
    for (const field of this.#fields) {
      field.ariaInvalid = String(!isPeriod);
      field.title = isPeriod ? "" : "The start must be before the end.";
    }
  }
}
