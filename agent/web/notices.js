// Says why the graph is empty or lacks something, and offers the way out.

/** @import { Tree } from "./tree.js" */
/** @import { State } from "./viewer.js" */
import { CPU } from "./data.js";
import { button, element, part } from "./dom.js";
import { duration } from "./format.js";

/** @typedef {[text: string, advice: string, remedy?: [label: string, change: Partial<State>]]} Notice */

/**
 * @param {Tree} tree
 * @returns {{hasCpu: boolean, hasWaits: boolean}}
 */
function contents({ weights }) {
  const { activity } = weights.now.recording.rows;
  return { hasCpu: activity.includes(CPU), hasWaits: activity.some((it) => it !== CPU) };
}

/**
 * @param {Tree} tree
 * @param {State} state
 * @returns {Notice}
 */
function whyEmpty(tree, { mode }) {
  const { hasCpu, hasWaits } = contents(tree);
  const wasMeasured = tree.weights.now.recording.mode === "wall";
  if (!hasCpu && !hasWaits) {
    return [
      "No samples",
      "The target spent no such time. Put it under load, or profile a longer time.",
    ];
  }
  if (mode === "wait" && !hasWaits) {
    const advice = wasMeasured
      ? "No task was seen to wait. That takes .NET, or tasks that are spawned through the SDK."
      : "To see where tasks wait, record with --mode wall.";
    return ["This recording has no waiting time", advice, ["Show CPU time", { mode: "cpu" }]];
  }
  if (mode === "cpu" && !hasCpu) {
    const advice = wasMeasured
      ? "The target used next to no CPU time."
      : "To see CPU time beside the waits, record with --mode wall.";
    return ["This recording has no CPU samples", advice, ["Show waiting time", { mode: "wait" }]];
  }
  if (tree.weights.now.sum > 0) {
    const advice = "It may be in the other stacks, or at another time.";
    return ["This function has no time here", advice, ["Show all functions", { focus: null }]];
  }
  if (tree.weights.now.threadless > 0) {
    const advice = "A suspended task is on no thread, so only a logical stack shows it.";
    return ["No physical stacks", advice, ["Show logical stacks", { stacks: "logical" }]];
  }
  const advice = "The chosen threads spent no such time in the chosen range.";
  return ["Nothing in this selection", advice, ["Show everything", { range: null, who: "" }]];
}

/**
 * @param {Tree} tree
 * @param {State} state
 */
function caveat(tree, { mode, range, stacks }) {
  const { now, before } = tree.weights;
  const { hasCpu, hasWaits } = contents(tree);
  const isJoined = tree.weights.sides.every((side) => side.recording.isJoined);
  const sentences = [
    stacks === "logical" &&
      !isJoined &&
      "Recorded with --stacks physical, so without async callers.",
    before && "Figures are changes of share, in percentage points.",
    before && now.sum === 0 && "The new profile has nothing here.",
    before?.sum === 0 && "The old profile has nothing here.",
    before && range && "The range applies to the new profile.",
    now.threadless > 0 &&
      `${duration(now.threadless)} of waits are on no thread, so no physical stack has them.`,
    mode === "wall" && !hasWaits && "This recording has CPU time only.",
    mode === "wall" && !hasCpu && "This recording has waiting time only.",
    mode !== "cpu" &&
      range &&
      now.threadless === 0 &&
      hasWaits &&
      "Waits are dated by when they were counted, so only roughly.",
  ];
  return sentences.filter(Boolean).join(" ");
}

/**
 * @param {Tree} tree
 * @param {State} state
 * @param {(change: Partial<State>) => void} update
 */
export function showNotices(tree, state, update) {
  const isEmpty = tree.root.nodes.length === 0;
  part("caveat").textContent = isEmpty ? "" : caveat(tree, state);
  part("empty").hidden = !isEmpty;
  if (!isEmpty) return;
  const [text, advice, remedy] = whyEmpty(tree, state);
  part("empty").replaceChildren(element("h2", "", text), element("p", "", advice));
  if (remedy) part("empty").append(button(remedy[0], () => update(remedy[1])));
}
