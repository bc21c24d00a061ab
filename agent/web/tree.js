// The boxes of the flame graph. A box finds its children only once it is wide enough to be seen,
// so the cost follows the screen and not the profile.

/** @import { Frame } from "./data.js" */
/** @import { Weights } from "./weights.js" */
import { IS_RECURSIVE, identity } from "./calls.js";
import { LIBRARY, SPAWNED, WAITING } from "./data.js";

/**
 * @typedef {object} Shape
 * @property {boolean} inverted
 * @property {boolean} [compact] Whether long runs of library frames are drawn thin.
 * @property {string | null} focus The identity of the function to start from.
 */

/** @type {Frame} */
const EVERYTHING = { name: "all", kind: "marker", module: "", file: "", line: 0 };

export class Box {
  /**
   * The calls that it stands for.
   * @type {number[]}
   */
  nodes = [];
  /**
   * What each of them weighs here.
   * @type {number[]}
   */
  amounts = [];
  /**
   * How much of that a task spent on no thread, so that all its frames were waiting.
   * @type {number[]}
   */
  suspended = [];
  /** @type {Box[] | undefined} */
  children;
  now = 0;
  before = 0;
  /** Parts of `now + before`. */
  waiting = 0;
  library = 0;
  /** As fractions of the whole graph. */
  left = 0;
  width = 0;

  /**
   * @param {Box | undefined} parent
   * @param {Frame} frame
   * @param {number} functionId -1 for the box of all stacks.
   * @param {boolean} isSpawn Whether a spawn lies between it and its parent.
   */
  constructor(parent, frame, functionId, isSpawn) {
    this.parent = parent;
    this.frame = frame;
    this.functionId = functionId;
    this.isSpawn = isSpawn;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** For most of its time, as is `isWaiting`. */
  get isLibrary() {
    return this.#isCode() && 2 * this.library > this.now + this.before;
  }

  get isWaiting() {
    return this.#isCode() && 2 * this.waiting > this.now + this.before;
  }

  #isCode() {
    return this.frame.kind === "native" || this.frame.kind === "managed";
  }

  /** The boxes from the root's child down to this. */
  path() {
    const path = [];
    for (let box = /** @type {Box} */ (this); box.parent; box = box.parent) path.push(box);
    return path.reverse();
  }
}

export class Tree {
  /**
   * @param {Weights} weights
   * @param {Shape} shape
   */
  constructor(weights, shape) {
    const { calls, total, totalSuspended } = weights;
    this.weights = weights;
    this.shape = shape;
    const id = shape.focus === null ? undefined : calls.functions.ids.get(shape.focus);
    const frame = id === undefined ? EVERYTHING : calls.functions.examples[id];
    this.root = new Box(undefined, frame, id ?? -1, false);
    const tops =
      shape.focus === null
        ? weights.sides.map((side) => side.recording.root)
        : calls.nodesOf(id ?? -1).filter((node) => !(calls.traits[node] & IS_RECURSIVE));
    for (const node of tops) {
      if (total[node] > 0) this.#add(this.root, node, total[node], totalSuspended[node] ?? 0);
    }
    this.root.width = 1;
  }

  /**
   * Widest first.
   * @param {Box} box
   */
  childrenOf(box) {
    if (box.children) return box.children;
    const { calls } = this.weights;
    /** @type {Map<number, Box>} */
    const byKey = new Map();
    this.#forEachBelow(box, (node, amount, suspended, edge) => {
      const frame = calls.nodes.frame[node];
      const isSpawn = (edge & SPAWNED) !== 0;
      const key = 2 * calls.keys[frame] + Number(isSpawn);
      let child = byKey.get(key);
      if (!child) {
        child = new Box(box, calls.frames[frame], calls.functionOf(node), isSpawn);
        byKey.set(key, child);
      }
      this.#add(child, node, amount, suspended);
    });
    const children = [...byKey.values()];
    const whole = this.#size(this.root);
    for (const child of children) child.width = this.#size(child) / whole;
    children.sort((one, other) => other.width - one.width || one.functionId - other.functionId);
    let left = box.left;
    for (const child of children) {
      child.left = left;
      left += child.width;
    }
    return (box.children = children);
  }

  /**
   * The box that stands where one of another tree stood, or else the nearest above it.
   * @param {Box} other
   */
  find(other) {
    const { byLine } = this.weights.calls;
    let box = this.root;
    for (const step of other.path()) {
      const wanted = identity(step.frame, byLine);
      const next = this.childrenOf(box).find(
        ({ frame, isSpawn }) =>
          isSpawn === step.isSpawn &&
          frame.name === step.frame.name &&
          identity(frame, byLine) === wanted,
      );
      if (!next) break;
      box = next;
    }
    return box;
  }

  /**
   * @param {Box} box
   * @param {(node: number, amount: number, suspended: number, edgeFlags: number) => void} visit
   */
  #forEachBelow(box, visit) {
    const { calls, self, total, selfSuspended, totalSuspended } = this.weights;
    const { caller, flags } = calls.nodes;
    if (!this.shape.inverted) {
      for (const parent of box.nodes) {
        for (let node = calls.firstCallee[parent]; node; node = calls.nextSibling[node]) {
          if (total[node] > 0) visit(node, total[node], totalSuspended[node] ?? 0, flags[node]);
        }
      }
    } else if (box.functionId < 0) {
      for (let node = 0; node < calls.count; node++) {
        if (self[node] === 0 || calls.isRoot(node)) continue;
        visit(node, self[node], selfSuspended[node] ?? 0, 0);
      }
    } else {
      box.nodes.forEach((node, index) => {
        if (calls.isRoot(caller[node])) return;
        visit(caller[node], box.amounts[index], box.suspended[index], flags[node]);
      });
    }
  }

  /**
   * @param {Box} box
   * @param {number} node
   * @param {number} amount
   * @param {number} suspended
   */
  #add(box, node, amount, suspended) {
    const flags = this.weights.calls.nodes.flags[node];
    box.nodes.push(node);
    box.amounts.push(amount);
    box.suspended.push(suspended);
    if (this.weights.isBefore(node)) box.before += amount;
    else box.now += amount;
    box.waiting += flags & WAITING ? amount : suspended;
    if (flags & LIBRARY) box.library += amount;
  }

  /**
   * Both sides of a comparison count alike, so what has gone is as visible as what is new.
   * @param {Box} box
   */
  #size(box) {
    const { now, before } = this.weights;
    return now.share(box.now) + (before?.share(box.before) ?? 0);
  }
}
