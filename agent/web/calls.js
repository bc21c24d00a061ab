// What is worked out once for a data set: which frames are one function, and the way down the tree.

/** @import { DataSet, Frame, Nodes } from "./data.js" */
import { CLOSURE } from "./data.js";

export const TRUNCATED = "[truncated]";
export const CONTEXT_LOST = "[async context lost]";

/** Bits of `Calls.traits`. */
export const IS_RECURSIVE = 1;
export const IS_TRUNCATED = 2;
export const LACKS_CONTEXT = 4;

/**
 * The same in every data set, so two builds of a program can be compared.
 * @param {Frame} frame
 * @param {boolean} byLine
 */
export function identity(frame, byLine) {
  const place = byLine && frame.file ? ` (${frame.file}:${frame.line})` : "";
  return `${frame.kind} ${frame.name}${place}`;
}

/**
 * Numbers the identities.
 * @param {Frame[]} frames
 * @param {boolean} byLine
 */
function group(frames, byLine) {
  /** @type {Map<string, number>} */
  const ids = new Map();
  /** @type {Frame[]} */
  const examples = [];
  const ofFrame = Uint32Array.from(frames, (frame) => {
    const key = identity(frame, byLine);
    let id = ids.get(key);
    if (id === undefined) ids.set(key, (id = examples.push(frame) - 1));
    return id;
  });
  return { ids, examples, ofFrame };
}

/**
 * Without lines, a closure right under its function would look like recursion. So it takes the
 * function's place, as in the other formats.
 * @param {Nodes} nodes
 * @returns {Nodes}
 */
function withClosuresRaised(nodes) {
  const caller = nodes.caller.slice();
  const flags = nodes.flags.slice();
  for (let node = 1; node < caller.length; node++) {
    const around = caller[node];
    if (!(flags[node] & CLOSURE) || caller[around] < 0) continue;
    caller[node] = caller[around];
    flags[node] |= flags[around];
  }
  return { caller, frame: nodes.frame, flags };
}

/** @param {Int32Array} caller */
function linkCallees(caller) {
  const firstCallee = new Int32Array(caller.length);
  const nextSibling = new Int32Array(caller.length);
  for (let node = caller.length - 1; node > 0; node--) {
    if (caller[node] < 0) continue;
    nextSibling[node] = firstCallee[caller[node]];
    firstCallee[caller[node]] = node;
  }
  return { firstCallee, nextSibling };
}

export class Calls {
  /**
   * @param {DataSet} data
   * @param {boolean} byLine
   */
  constructor(data, byLine) {
    const { frames } = data;
    const nodes = byLine ? data.nodes : withClosuresRaised(data.nodes);
    this.byLine = byLine;
    this.frames = frames;
    this.nodes = nodes;
    this.count = nodes.caller.length;
    this.functions = group(frames, false);
    /** For each frame, a number that it shares with those that belong in the same box. */
    this.keys = (byLine ? group(frames, true) : this.functions).ofFrame;
    const { firstCallee, nextSibling } = linkCallees(nodes.caller);
    /** 0 ends a list, for that node is a root. */
    this.firstCallee = firstCallee;
    this.nextSibling = nextSibling;
    this.traits = new Uint8Array(this.count);
    for (const recording of [data.recording, data.base]) {
      if (recording) this.#findTraits(recording.root);
    }
  }

  /** @param {number} node */
  functionOf(node) {
    return this.functions.ofFrame[this.nodes.frame[node]];
  }

  /** @param {number} node */
  isRoot(node) {
    return this.nodes.caller[node] < 0;
  }

  /**
   * Every call of a function.
   * @param {number} id
   */
  nodesOf(id) {
    const found = [];
    for (let node = 0; node < this.count; node++) {
      if (this.functionOf(node) === id && !this.isRoot(node)) found.push(node);
    }
    return found;
  }

  /**
   * Depth first, without recursion.
   * @param {number} root
   */
  #findTraits(root) {
    const { firstCallee, nextSibling, traits } = this;
    const { caller, frame } = this.nodes;
    const { ids, examples, ofFrame } = this.functions;
    const traitsOfFunction = new Uint8Array(examples.length);
    // A typed array ignores the index -1.
    traitsOfFunction[ids.get(`marker ${TRUNCATED}`) ?? -1] = IS_TRUNCATED;
    traitsOfFunction[ids.get(`marker ${CONTEXT_LOST}`) ?? -1] = LACKS_CONTEXT;
    const onStack = new Int32Array(examples.length);
    let node = firstCallee[root];
    while (node !== 0) {
      const id = ofFrame[frame[node]];
      const inherited = traits[caller[node]] & ~IS_RECURSIVE;
      traits[node] = inherited | traitsOfFunction[id] | (onStack[id]++ > 0 ? IS_RECURSIVE : 0);
      let next = firstCallee[node];
      for (; next === 0 && node !== root; node = caller[node]) {
        onStack[ofFrame[frame[node]]]--;
        next = nextSibling[node];
      }
      node = next;
    }
  }
}
