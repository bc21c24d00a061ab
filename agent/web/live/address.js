// What the page shows, in the fragment of its URL. The token is never there.

/** @import { State } from "../viewer.js" */

/**
 * @typedef {[from: number, to: number]} Period Milliseconds since 1970, by the daemon's clock.
 *
 * @typedef {object} Wish
 * @property {string} target As a query of the API; empty for all.
 * @property {number} span The seconds before now that are shown while there is no `period`.
 * @property {Period | null} period
 */

const DEFAULT_SPAN = 60;
const TARGET_KEYS = ["pid", "process", "label"];

/** @param {string} fragment */
export function readAddress(fragment) {
  const given = new URLSearchParams(fragment.slice(1));
  const [from, to] = ["from", "to"].map((key) => Date.parse(given.get(key) ?? ""));
  const span = Math.round(Number(given.get("last")));
  /** @type {Wish} */
  const wish = {
    target: String(new URLSearchParams([...given].filter(([key]) => TARGET_KEYS.includes(key)))),
    span: span > 0 && Number.isSafeInteger(span) ? span : DEFAULT_SPAN,
    period: from < to ? [from, to] : null,
  };
  /** @type {Partial<State>} */
  const view = {
    stacks: given.get("stacks") === "physical" ? "physical" : "logical",
    inverted: given.has("inverted"),
    lines: given.has("lines"),
    compact: !given.has("tall"),
    who: given.get("thread") ?? "",
    focus: given.get("focus"),
    search: given.get("search") ?? "",
  };
  const mode = given.get("mode");
  if (mode === "cpu" || mode === "wait" || mode === "wall") view.mode = mode;
  return { wish, view };
}

/**
 * @param {Wish} wish
 * @param {Partial<State>} view
 */
export function addressOf({ target, span, period }, view) {
  const [from, to] = period?.map((time) => new Date(time).toISOString()) ?? [];
  const all = {
    last: span !== DEFAULT_SPAN && String(span),
    from,
    to,
    mode: view.mode,
    stacks: view.stacks === "physical" && view.stacks,
    inverted: view.inverted && "1",
    lines: view.lines && "1",
    tall: view.compact === false && "1",
    thread: view.who,
    focus: view.focus,
    search: view.search,
  };
  const query = new URLSearchParams(target);
  for (const [key, value] of Object.entries(all)) if (value) query.set(key, value);
  return `#${String(query).replaceAll("%3A", ":")}`;
}
