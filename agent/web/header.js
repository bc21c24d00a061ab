// What was recorded, and how far it can be trusted.

/** @import { Recording } from "./data.js" */
/** @import { Side, Weights } from "./weights.js" */
import { CONTEXT_LOST, TRUNCATED } from "./calls.js";
import { element, part } from "./dom.js";
import { amount, counted, duration, percent } from "./format.js";

/** A larger share of losses stands out. */
const TOLERABLE = 0.01;

/**
 * The old and the new, unless they are the same.
 * @param {string[]} texts
 */
function progression(texts) {
  return [...new Set(texts)].join(" → ");
}

/** @param {Recording} recording */
function when({ start, duration: length }) {
  if (start <= 0) return duration(length);
  const date = new Date(start);
  const [month, day, hour, minute] = [
    date.getMonth() + 1,
    date.getDate(),
    date.getHours(),
    date.getMinutes(),
  ].map((number) => String(number).padStart(2, "0"));
  return `${date.getFullYear()}-${month}-${day} ${hour}:${minute} · ${duration(length)}`;
}

/**
 * @param {Side[]} sides The older first.
 * @param {(query: string) => void} find
 */
function losses(sides, find) {
  const { mode } = sides[0].choice;
  /** @type {(label: string, meaning: string, shareOf: (side: Side) => number, marker?: string) => HTMLElement} */
  const chip = (label, meaning, shareOf, marker) => {
    const shares = sides.map(shareOf);
    const className = Math.max(...shares) > TOLERABLE ? "chip alarm" : "chip";
    const figure = element("b", "", progression(shares.map(percent)));
    const made = element(marker ? "button" : "span", className, figure, ` ${label}`);
    made.title = meaning;
    if (marker) made.addEventListener("click", () => find(marker));
    return made;
  };
  const chips = [
    chip(
      "truncated",
      "Stacks whose root end is missing. Click to find them.",
      (side) => side.share(side.truncated),
      TRUNCATED,
    ),
    chip(
      "without async context",
      "Stacks whose async callers are unknown. Click to find them.",
      (side) => side.share(side.contextLost),
      CONTEXT_LOST,
    ),
  ];
  if (mode !== "cpu") {
    const counts = sides.map((side) => side.recording.waitsLost);
    const figure = element("b", "", progression(counts.map(String)));
    const waits = element("span", counts.some(Boolean) ? "chip alarm" : "chip", figure);
    waits.append(counts.at(-1) === 1 ? " wait lost" : " waits lost");
    waits.title = "Waits of the whole recording whose time is in no stack.";
    chips.unshift(waits);
  }
  if (mode !== "wait") {
    const meaning = "Samples of the whole recording that were taken, but are in no stack.";
    chips.unshift(
      chip("lost", meaning, ({ recording: { lost, samples } }) => lost / (lost + samples || 1)),
    );
  }
  return chips;
}

/** @param {Recording} recording */
function notesOf({ title, summary, notes, warnings }) {
  const items = [
    ...warnings.map((warning) => element("li", "warning", warning)),
    ...notes.map((note) => element("li", "", note)),
  ];
  return [element("h3", "", title), element("p", "", summary), element("ul", "", ...items)];
}

/**
 * @param {Weights} weights
 * @param {(query: string) => void} find
 */
export function showHeader({ now, before }, find) {
  const sides = before ? [before, now] : [now];
  document.title = `${now.recording.title} · awaitscope`;
  part("title").textContent = part("title").title = progression(
    sides.map((side) => side.recording.title),
  );
  part("when").textContent = progression(sides.map((side) => when(side.recording)));
  part("sum").textContent = sides.map((side) => amount(side, side.sum)).join(" → ");
  part("losses").replaceChildren(...losses(sides, find));

  const warnings = sides.flatMap((side) => side.recording.warnings).length;
  part("open-notes").textContent = warnings > 0 ? counted(warnings, "warning") : "Notes";
  part("open-notes").classList.toggle("alarm", warnings > 0);
  part("notes-text").replaceChildren(...sides.flatMap((side) => notesOf(side.recording)));
}
