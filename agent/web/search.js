// Which functions a search finds, and how much time lies under them.

/** @import { Weights } from "./weights.js" */

/**
 * @typedef {object} Found
 * @property {Uint8Array} functions 1 for each that matches.
 * @property {number} weight Of the stacks that have any of them.
 * @property {Float64Array} timeline The same, by slice.
 * @property {boolean} isMalformed
 */

/**
 * Plain text, or a regular expression between slashes. Case does not matter.
 * @param {string} query
 * @returns {((text: string) => boolean) | undefined}
 */
function matcher(query) {
  const pattern = /^\/(.+)\/$/.exec(query);
  if (!pattern) {
    const wanted = query.toLowerCase();
    return (text) => text.toLowerCase().includes(wanted);
  }
  try {
    const expression = new RegExp(pattern[1], "i");
    return (text) => expression.test(text);
  } catch {
    return undefined;
  }
}

/**
 * @param {Weights} weights
 * @param {string} query
 * @returns {Found}
 */
export function search({ calls, now }, query) {
  const matches = matcher(query);
  // A file is searched only when asked for, or the name of a folder would find all that is in it.
  const inFiles = query.startsWith("file:") ? matcher(query.slice(5)) : undefined;
  const functions = new Uint8Array(calls.functions.examples.length);
  calls.frames.forEach(({ name, file, module }, frame) => {
    const isMatch = inFiles ? inFiles(file) || inFiles(module) : matches?.(name);
    if (isMatch) functions[calls.functions.ofFrame[frame]] = 1;
  });

  const { root, nodeCount, rows, slices } = now.recording;
  const under = new Uint8Array(calls.count);
  for (let node = root + 1; node <= root + nodeCount; node++) {
    under[node] = under[calls.nodes.caller[node]] | functions[calls.functionOf(node)];
  }
  const found = { functions, weight: 0, timeline: new Float64Array(slices), isMalformed: !matches };
  now.forEachRow((row, node, weight, inRange) => {
    if (!under[node]) return;
    found.timeline[rows.slice[row]] += weight;
    if (inRange) found.weight += weight;
  });
  return found;
}
