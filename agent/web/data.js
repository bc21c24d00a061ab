// Bytes in, a data set out. `agent/src/output/html/data.rs` writes them, and docs/html.md has the layout.

/**
 * @typedef {"native" | "managed" | "kernel" | "marker"} Kind
 * @typedef {"cpu" | "wait" | "wall"} Mode
 * @typedef {"logical" | "physical"} Stacks
 *
 * @typedef {object} Frame
 * @property {string} name
 * @property {Kind} kind
 * @property {string} module Empty if unknown, as is `file`.
 * @property {string} file
 * @property {number} line
 *
 * @typedef {object} Thread
 * @property {number} pid
 * @property {string} process
 * @property {number | null} tid Null for tasks that are on no thread.
 * @property {string} name
 *
 * @typedef {object} Facts
 * @property {string} title
 * @property {string} summary
 * @property {Mode} mode What was measured.
 * @property {boolean} isJoined If not, its logical stacks are the physical ones.
 * @property {string[]} notes
 * @property {string[]} warnings
 * @property {number} start Milliseconds since 1970.
 * @property {number} duration Nanoseconds, as are `period` and `slice`.
 * @property {number} period
 * @property {number} slice
 * @property {number} slices Their number. The last may be a little longer or shorter.
 * @property {number} samples
 * @property {number} lost
 * @property {number} waitsLost
 * @property {Thread[]} threads
 * @property {number} nodeCount
 * @property {number} rowCount
 *
 * @typedef {object} Rows Columns. A row sums the samples of a slice of time that agree in all else.
 * @property {Uint32Array} slice
 * @property {Uint32Array} thread
 * @property {Uint8Array} activity
 * @property {Uint32Array} logical
 * @property {Uint32Array} physical
 * @property {Float64Array} weight
 *
 * @typedef {Facts & {root: number, rows: Rows}} Recording Its nodes follow `root`, the empty stack.
 *
 * @typedef {object} Nodes Columns. A caller comes before its callees.
 * @property {Int32Array} caller -1 for a root.
 * @property {Uint32Array} frame
 * @property {Uint8Array} flags
 *
 * @typedef {object} DataSet
 * @property {{mode: Mode, stacks: Stacks, lines: boolean}} first What to show first.
 * @property {Frame[]} frames
 * @property {Nodes} nodes
 * @property {Recording} recording
 * @property {Recording | undefined} base The older side of a comparison.
 *
 * @typedef {object} Head
 * @property {DataSet["first"]} first
 * @property {string[]} paths
 * @property {[string, Kind, number, number, number][]} frames
 * @property {Facts[]} recordings
 */

export const WAITING = 1;
export const SPAWNED = 2;
export const LIBRARY = 4;
export const CLOSURE = 8;

export const CPU = 0;
export const ACTIVITIES = ["CPU", "suspended", "runnable", "blocked"];

class Varints {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  /** Without shifts, which would cut a number to 32 bits. */
  next() {
    let value = 0;
    for (let scale = 1; this.at < this.bytes.length; scale *= 128) {
      const byte = this.bytes[this.at++];
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
    throw new Error("the data ends early");
  }
}

/**
 * @param {Uint8Array<ArrayBuffer>} packed
 * @returns {Promise<DataSet>}
 */
export async function load(packed) {
  const stream = new Response(packed).body?.pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const headEnd = bytes.indexOf(10);
  /** @type {Head} */
  const head = JSON.parse(new TextDecoder().decode(bytes.subarray(0, headEnd)));
  const numbers = new Varints(bytes.subarray(headEnd + 1));

  const count = head.recordings.reduce((sum, facts) => sum + 1 + facts.nodeCount, 0);
  const nodes = {
    caller: new Int32Array(count),
    frame: new Uint32Array(count),
    flags: new Uint8Array(count),
  };
  let nextRoot = 0;
  const [recording, base] = head.recordings.map((facts) => {
    const root = nextRoot;
    nextRoot += 1 + facts.nodeCount;
    readNodes(numbers, nodes, root, nextRoot);
    const rows = readRows(numbers, facts.rowCount, root);
    return { ...facts, root, rows };
  });
  const frames = head.frames.map(([name, kind, module, file, line]) => {
    return { name, kind, module: head.paths[module], file: head.paths[file], line };
  });
  return { first: head.first, frames, nodes, recording, base };
}

/**
 * @param {Varints} numbers
 * @param {Nodes} nodes
 * @param {number} root
 * @param {number} end
 */
function readNodes(numbers, { caller, frame, flags }, root, end) {
  caller[root] = -1;
  for (let node = root + 1; node < end; node++) {
    caller[node] = node - numbers.next();
    const both = numbers.next();
    frame[node] = both >>> 4;
    flags[node] = both & 15;
  }
}

/**
 * @param {Varints} numbers
 * @param {number} count
 * @param {number} root
 * @returns {Rows}
 */
function readRows(numbers, count, root) {
  const rows = {
    slice: new Uint32Array(count),
    thread: new Uint32Array(count),
    activity: new Uint8Array(count),
    logical: new Uint32Array(count),
    physical: new Uint32Array(count),
    weight: new Float64Array(count),
  };
  for (let row = 0; row < count; row++) {
    rows.slice[row] = numbers.next();
    rows.thread[row] = numbers.next();
    rows.activity[row] = numbers.next();
    rows.logical[row] = root + numbers.next();
    rows.physical[row] = root + numbers.next();
    rows.weight[row] = numbers.next();
  }
  return rows;
}
