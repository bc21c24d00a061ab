// All that is known of one box or one function: in the side panel, and in the tooltip.

/** @import { Frame } from "./data.js" */
/** @import { Box, Tree } from "./tree.js" */
/** @import { Side, Weights } from "./weights.js" */
import { element, part } from "./dom.js";
import {
  amount,
  baseName,
  counted,
  duration,
  nameParts,
  percent,
  place,
  signed,
} from "./format.js";

/** @type {Record<string, string | undefined>} */
const MARKERS = {
  "[executor]": "The executor worked for itself: it scheduled, parked or polled for I/O.",
  "[async context lost]": "The async callers are unknown. The physical stack follows.",
  "[truncated]": "The root end of the stack is missing.",
  "[respawned]": "Generations of a task that keeps spawning itself are left out.",
  "[runnable]": "The task was ready, and waited for a thread.",
  "[blocked]": "The task held a thread that slept.",
  "[task]": "It waited for another task, whose own waits are not known to stand under it.",
  "[kernel]": "Kernel code whose name is hidden.",
};

/**
 * @param {Side} side
 * @param {number} weight
 */
function measure(side, weight) {
  const { period } = side.recording;
  const time = side.choice.mode === "cpu" && weight * period > 0;
  return amount(side, weight) + (time ? `, ${duration(weight * period)}` : "");
}

/**
 * @param {Weights} weights
 * @param {string} label
 * @param {number} now
 * @param {number} before
 */
function figureRow(weights, label, now, before) {
  const share = percent(weights.now.share(now));
  const [main, rest] = weights.before
    ? [signed(weights.change(now, before)), `${percent(weights.before.share(before))} → ${share}`]
    : [share, measure(weights.now, now)];
  return element("div", "row", element("span", "", label), element("b", "", main), rest);
}

/**
 * @param {Tree} tree
 * @param {Box} box
 */
function figures({ weights, shape }, box) {
  const rows = [figureRow(weights, "Total", box.now, box.before)];
  // In an inverted graph a box has the time of the one at its top, and none of its own.
  if (box.functionId < 0 || (shape.inverted && box.parent)) return rows;
  let [now, before] = [0, 0];
  for (const node of box.nodes) {
    if (weights.isBefore(node)) before += weights.self[node];
    else now += weights.self[node];
  }
  return [...rows, figureRow(weights, "Self", now, before)];
}

/**
 * @param {Tree} tree
 * @param {Box} box
 */
function traits({ shape }, { frame, parent, isSpawn, waiting, isLibrary, now, before }) {
  if (frame.kind === "marker") return MARKERS[frame.name] ?? "";
  const waitingShare = percent(waiting / (now + before));
  const words = [
    `${frame.kind}${isLibrary ? " library" : ""} code`,
    frame.module && `in ${baseName(frame.module)}`,
  ];
  const sentences = [
    words.filter(Boolean).join(" "),
    waiting > 0 && `waiting caller${waitingShare === "100%" ? "" : ` for ${waitingShare} of this`}`,
    isSpawn && `${shape.inverted ? "spawned" : "spawned by"} ${parent?.frame.name}`,
  ];
  return sentences.filter(Boolean).join(" · ");
}

/**
 * The source lines that the time was spent on, heaviest first.
 * @param {Tree} tree
 * @param {Box} box
 * @param {number} most
 */
function sourceLines({ weights }, box, most) {
  if (box.functionId < 0) return [];
  /** @type {Map<string, {frame: Frame, weight: number}>} */
  const places = new Map();
  const isGone = box.now === 0;
  box.nodes.forEach((node, index) => {
    const frame = weights.calls.frames[weights.calls.nodes.frame[node]];
    if (!frame.file || weights.isBefore(node) !== isGone) return;
    const entry = places.get(place(frame)) ?? { frame, weight: 0 };
    entry.weight += box.amounts[index];
    places.set(place(frame), entry);
  });
  const heaviest = [...places.values()].sort((one, other) => other.weight - one.weight);
  const rows = heaviest.slice(0, most).map(({ frame, weight }) => {
    const share = percent(weight / (isGone ? box.before : box.now));
    const own = place(frame, baseName);
    const folder = element("span", "path", place(frame).slice(0, -own.length));
    const where = element("span", "name", folder, element("span", "own", own));
    where.title = place(frame);
    return element("div", "source", where, element("span", "", share));
  });
  const more = heaviest.length - rows.length;
  return more > 0 ? [...rows, element("div", "source", counted(more, "more line"))] : rows;
}

/**
 * A long name breaks between its parts.
 * @param {Frame} frame
 */
function heading(frame) {
  const parts = nameParts(frame).map((start, index, all) =>
    frame.name.slice(start, all[index + 1]),
  );
  return element("h2", "", ...parts.flatMap((text) => [text, element("wbr", "")]));
}

/**
 * @param {Tree} tree
 * @param {Box} box
 * @param {number} mostLines
 */
function description(tree, box, mostLines) {
  return [
    box.functionId < 0 ? element("h2", "", "All stacks") : heading(box.frame),
    element("p", "traits", traits(tree, box)),
    ...figures(tree, box),
    ...sourceLines(tree, box, mostLines),
  ];
}

/**
 * @param {Tree} tree
 * @param {Box} box
 */
export function showDetails(tree, box) {
  part("details").replaceChildren(...description(tree, box, 20));
  part("relatives").hidden = box.functionId < 0;
  part("hint").hidden = box.functionId >= 0;
}

/** @type {Box | undefined} */
let inTooltip;

export function hideTooltip() {
  inTooltip = undefined;
  part("tooltip").hidden = true;
}

/**
 * @param {Tree} tree
 * @param {Box} box
 * @param {MouseEvent} event
 */
export function showTooltip(tree, box, { clientX, clientY }) {
  const tooltip = part("tooltip");
  if (box !== inTooltip) tooltip.replaceChildren(...description(tree, box, 3));
  inTooltip = box;
  tooltip.hidden = false;
  const { offsetWidth, offsetHeight } = tooltip;
  const x = Math.max(0, Math.min(clientX + 14, innerWidth - offsetWidth - 8));
  const fitsBelow = clientY + 18 + offsetHeight < innerHeight;
  tooltip.style.translate = `${x}px ${fitsBelow ? clientY + 18 : clientY - offsetHeight - 10}px`;
}
