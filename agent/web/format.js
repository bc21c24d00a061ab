// Numbers and names as people read them.

/** @import { Frame } from "./data.js" */
/** @import { Side } from "./weights.js" */

/** @type {[number, string][]} */
const TIME_UNITS = [
  [3600e9, "h"],
  [60e9, "min"],
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
];

/**
 * @param {number} number
 * @param {string} noun
 */
export function counted(number, noun) {
  const digits = String(Math.round(number)).replace(/\B(?=(\d{3})+$)/g, ",");
  return `${digits} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  // Up to a thousand, seconds say more than minutes.
  const fitting = TIME_UNITS.find(([size]) => nanoseconds >= (size > 1e9 ? 17 * size : size));
  const [size, unit] = fitting ?? [1, nanoseconds > 0 ? "ns" : "s"];
  const value = nanoseconds / size;
  return `${value >= 100 ? Math.round(value) : Number(value.toPrecision(3))} ${unit}`;
}

/**
 * Never 0% for something, nor 100% for less than all.
 * @param {number} share
 */
export function percent(share) {
  if (share <= 0) return "0%";
  if (share < 0.0005) return "<0.1%";
  if (share > 1 - 1e-9) return "100%";
  return `${Math.min(100 * share, 99.9).toFixed(1)}%`;
}

/**
 * In percentage points.
 * @param {number} change
 */
export function signed(change) {
  const points = (100 * Math.abs(change)).toFixed(1);
  return points === "0.0" ? "±0.0" : `${change > 0 ? "+" : "−"}${points}`;
}

/**
 * @param {Side} side
 * @param {number} weight
 */
export function amount(side, weight) {
  return side.choice.mode === "cpu" ? counted(weight, "sample") : duration(weight);
}

/** @param {string} path */
export function baseName(path) {
  return path.slice(Math.max(path.lastIndexOf("/"), path.lastIndexOf("\\")) + 1);
}

/**
 * @param {Frame} frame
 * @param {(path: string) => string} shorten
 */
export function place({ file, line }, shorten = (path) => path) {
  return file && line ? `${shorten(file)}:${line}` : shorten(file);
}

/**
 * Where each part of a qualified name starts, but for those inside brackets.
 * @param {Frame} frame
 */
export function nameParts({ name, kind }) {
  const starts = [0];
  if (kind === "marker" || kind === "kernel") return starts;
  let depth = 0;
  for (let at = 0; at < name.length - 2; at++) {
    const letter = name[at];
    if ("<([{".includes(letter)) depth++;
    else if (">)]}".includes(letter)) depth = Math.max(0, depth - 1);
    else if (depth > 0) continue;
    else if (name.startsWith("::", at)) starts.push(++at + 1);
    else if (letter === "." && kind === "managed" && name[at - 1] !== ".") starts.push(at + 1);
  }
  return starts;
}
