// Sums the chosen samples by node, by function and by slice of time.

/** @import { Calls } from "./calls.js" */
/** @import { Mode, Recording, Stacks, Thread } from "./data.js" */
import { IS_RECURSIVE, IS_TRUNCATED, LACKS_CONTEXT } from "./calls.js";
import { ACTIVITIES, CPU } from "./data.js";

/**
 * @typedef {[number, number]} Slices The first, and one past the last.
 *
 * @typedef {object} Choice
 * @property {Mode} mode
 * @property {Stacks} stacks
 * @property {Slices | null} range
 * @property {(thread: Thread) => boolean} admits
 */

/** One recording's part. Weights are samples for CPU time, and else nanoseconds. */
export class Side {
  sum = 0;
  truncated = 0;
  contextLost = 0;
  /** Left out, because it has no physical stack. */
  threadless = 0;

  /**
   * @param {Calls} calls
   * @param {Recording} recording
   * @param {Choice} choice
   */
  constructor(calls, recording, choice) {
    this.recording = recording;
    this.choice = choice;
    /** By slice and then activity, also outside the range. */
    this.timeline = new Float64Array(recording.slices * ACTIVITIES.length);
    this.selfOfFunction = new Float64Array(calls.functions.examples.length);
    this.totalOfFunction = new Float64Array(calls.functions.examples.length);
  }

  /** @param {number} weight */
  share(weight) {
    return this.sum > 0 ? weight / this.sum : 0;
  }

  /**
   * The rows of the chosen mode and threads, at any time.
   * @param {(row: number, node: number, weight: number, inRange: boolean) => void} visit
   */
  forEachRow(visit) {
    const { rows, threads, period, slices } = this.recording;
    const { mode, stacks, range, admits } = this.choice;
    const [from, to] = range ?? [0, slices];
    const admitted = threads.map(admits);
    const cpu = { cpu: 1, wait: 0, wall: period }[mode];
    const waits = mode === "cpu" ? 0 : 1;
    const nodes = rows[stacks];
    for (let row = 0; row < nodes.length; row++) {
      const weight = rows.weight[row] * (rows.activity[row] === CPU ? cpu : waits);
      if (weight === 0 || !admitted[rows.thread[row]]) continue;
      visit(row, nodes[row], weight, rows.slice[row] >= from && rows.slice[row] < to);
    }
  }
}

export class Weights {
  /**
   * @param {Calls} calls
   * @param {Side} now
   * @param {Side | undefined} before
   */
  constructor(calls, now, before) {
    this.calls = calls;
    this.now = now;
    this.before = before;
    /** By node, as is `total`. No node is of both sides. */
    this.self = new Float64Array(calls.count);
    this.total = new Float64Array(calls.count);
    /** The parts of them that tasks spent on no thread. Only waits need these. */
    this.selfSuspended = new Float64Array(now.choice.mode === "cpu" ? 0 : calls.count);
    this.totalSuspended = new Float64Array(this.selfSuspended.length);
    this.sides = before ? [now, before] : [now];
    for (const side of this.sides) {
      this.#addRows(side);
      this.#addUp(side);
    }
    const { selfSuspended, totalSuspended } = this;
    const { caller } = calls.nodes;
    for (let node = selfSuspended.length - 1; node >= 0; node--) {
      totalSuspended[node] += selfSuspended[node];
      if (caller[node] >= 0) totalSuspended[caller[node]] += totalSuspended[node];
    }
  }

  /** @param {number} node */
  isBefore(node) {
    return this.before !== undefined && node >= this.before.recording.root;
  }

  /**
   * How much a share has grown.
   * @param {number} now
   * @param {number} before
   */
  change(now, before) {
    return this.now.share(now) - (this.before?.share(before) ?? 0);
  }

  /** @param {Side} side */
  #addRows(side) {
    const { rows, root } = side.recording;
    const { traits } = this.calls;
    const isPhysical = side.choice.stacks === "physical";
    side.forEachRow((row, node, weight, inRange) => {
      const isThreadless = rows.physical[row] === root && rows.activity[row] !== CPU;
      if (isPhysical && isThreadless) {
        if (inRange) side.threadless += weight;
        return;
      }
      side.timeline[rows.slice[row] * ACTIVITIES.length + rows.activity[row]] += weight;
      if (!inRange) return;
      this.self[node] += weight;
      if (isThreadless) this.selfSuspended[node] += weight;
      side.sum += weight;
      if (traits[node] & IS_TRUNCATED) side.truncated += weight;
      if (traits[rows.logical[row]] & LACKS_CONTEXT) side.contextLost += weight;
    });
  }

  /** @param {Side} side */
  #addUp({ recording: { root, nodeCount }, selfOfFunction, totalOfFunction }) {
    // This loop and those of `Calls` decide how soon a large profile opens, so they call nothing.
    const { self, total } = this;
    const { traits } = this.calls;
    const { caller, frame } = this.calls.nodes;
    const { ofFrame } = this.calls.functions;
    for (let node = root + nodeCount; node > root; node--) {
      const own = self[node];
      const weight = total[node] + own;
      if (weight === 0) continue;
      total[node] = weight;
      total[caller[node]] += weight;
      const id = ofFrame[frame[node]];
      selfOfFunction[id] += own;
      if ((traits[node] & IS_RECURSIVE) === 0) totalOfFunction[id] += weight;
    }
    total[root] += self[root];
  }
}
