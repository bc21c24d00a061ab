// The key to the graph, drawn by the graph's own painter.

/** @import { Look } from "./paint.js" */
import { blank, element, part } from "./dom.js";
import { Painter } from "./paint.js";

/** @typedef {[label: string, look: Look, meaning: string]} Entry */

/** @type {Entry[]} */
const KINDS = [
  ["native", { family: "native" }, "Compiled code"],
  ["managed", { family: "managed" }, "Code of .NET or of another JIT"],
  ["kernel", { family: "kernel" }, "Code of the kernel"],
];

/** @type {Entry[]} */
const EDGES = [
  ["waiting caller", { family: "native", isWaiting: true }, "Suspended, and on no thread's stack"],
  ["spawn", { family: "native", isSpawn: true }, "A task starts at the dashed line"],
];

/** @type {Entry[]} */
const OTHERS = [
  ["library", { family: "native", isLibrary: true }, "Not the app's own code"],
  ["[cause of a wait]", { family: "wait" }, "What the task waited for"],
  ["[callers missing]", { family: "loss" }, "The stack is truncated, or lacks its async context"],
];

/** @type {Entry[]} */
const CHANGES = [
  ["+ grew", { family: "native", heat: 0.8 }, "Its share is larger in the new profile"],
  ["− shrank", { family: "native", heat: -0.8 }, "Its share is smaller in the new profile"],
];

/**
 * A small box.
 * @param {Look} look
 * @param {number} width
 */
export function swatch(look, width) {
  const canvas = element("canvas", "swatch");
  new Painter(blank(canvas, width, 16)).box(look, 0, 2, width, 13);
  return canvas;
}

/** @param {boolean} isComparison */
export function showLegend(isComparison) {
  /** @type {(entry: Entry) => Entry} */
  const grey = ([label, look, meaning]) => [label, { ...look, heat: 0 }, meaning];
  const entries = isComparison
    ? [...CHANGES, ...[...KINDS, ...EDGES].map(grey)]
    : [...KINDS, ...EDGES, ...OTHERS];
  const items = entries.map(([label, look, meaning]) => {
    const item = element("li", look.isWaiting ? "waiting" : "", swatch(look, 26), label);
    item.title = meaning;
    return item;
  });
  part("legend").replaceChildren(...items);
}
