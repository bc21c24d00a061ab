// Where each box that is in sight goes.

/** @import { Box, Tree } from "./tree.js" */

/**
 * @typedef {object} Placed
 * @property {Box | undefined} box None for many that are too narrow to draw.
 * @property {number} x
 * @property {number} y
 * @property {number} width
 * @property {number} height With the gap below it.
 * @property {number} thinAbove How many thin boxes lead down to it.
 *
 * @typedef {{left: number, width: number}} Span As fractions of the whole graph.
 */

export const ROW = 22;
export const THIN_ROW = 3;
const NARROWEST_BOX = 2;
/** A callee with this much of its caller's time adds nothing to the shape. */
const NEARLY_ALL = 0.75;
/** Thinning fewer frames would hide their names and gain little. */
const SHORTEST_RUN = 3;

/**
 * The callee that a library frame only hands its time on to, if that is library code too.
 * @param {Tree} tree
 * @param {Box} box
 * @returns {Box | undefined}
 */
function handsOnTo(tree, box) {
  if (!box.isLibrary || box.isSpawn) return undefined;
  const [next] = tree.childrenOf(box);
  return next?.isLibrary && !next.isSpawn && next.width >= NEARLY_ALL * box.width
    ? next
    : undefined;
}

/**
 * The inside of a run of library frames. Its first and its last frame keep their height.
 * @param {Tree} tree
 * @param {Box} first
 */
function insideOfRun(tree, first) {
  const run = [];
  for (let box = handsOnTo(tree, first); box; box = handsOnTo(tree, box)) run.push(box);
  return run.length > SHORTEST_RUN ? run.slice(0, -1) : [];
}

/**
 * By depth, and then from the left.
 * @param {Tree} tree
 * @param {Span} span What is in sight.
 * @param {number} across
 * @param {((box: Box) => boolean) | undefined} mayBeThin
 * @returns {Placed[][]}
 */
export function layOut(tree, span, across, mayBeThin) {
  const scale = across / span.width;
  /** @type {Set<Box>} */
  const insideRuns = new Set();
  /** @type {(box: Box | undefined, left: number, right: number, y: number) => Placed} */
  const place = (box, left, right, y) => {
    const x = Math.max(0, (left - span.left) * scale);
    const width = Math.min(across, (right - span.left) * scale) - x;
    const isThin = box && insideRuns.has(box) && mayBeThin?.(box);
    return { box, x, y, width, height: isThin ? THIN_ROW : ROW, thinAbove: 0 };
  };
  /** @param {Placed} placed */
  const below = ({ box, y, height, thinAbove }) => {
    if (!box) return [];
    if (mayBeThin && !insideRuns.has(box)) {
      for (const inside of insideOfRun(tree, box)) insideRuns.add(inside);
    }
    const children = tree.childrenOf(box);
    const found = [];
    for (const child of children) {
      const isCrumbs = child.width * scale < NARROWEST_BOX;
      const last = isCrumbs ? children[children.length - 1] : child;
      found.push(
        place(isCrumbs ? undefined : child, child.left, last.left + last.width, y + height),
      );
      if (isCrumbs) break;
    }
    if (height === THIN_ROW) found[0].thinAbove = thinAbove + 1;
    return found.filter(({ width }) => width >= 1);
  };
  const rows = [];
  let row = tree.root.nodes.length > 0 ? [place(tree.root, 0, 1, 1)] : [];
  for (; row.length > 0; row = row.flatMap(below)) rows.push(row);
  return rows;
}
