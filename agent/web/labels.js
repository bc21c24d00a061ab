// The look and the words of one box of the graph.

/** @import { Frame } from "./data.js" */
/** @import { Look, Painter } from "./paint.js" */
/** @import { Box, Tree } from "./tree.js" */
import { baseName, counted, nameParts, percent, place, signed } from "./format.js";
import { ARROW_WIDTH, familyOf, shadeOf } from "./paint.js";

const NARROWEST_LABEL = 22;
/** No letter is narrower, so a text can be known too long without measuring it. */
const NARROWEST_LETTER = 2.5;

/**
 * @param {Tree} tree
 * @param {Box} box
 * @returns {Look}
 */
export function lookOf({ weights }, box) {
  /** @type {Look} */
  const look = {
    family: familyOf(box.frame),
    isWaiting: box.isWaiting,
    isLibrary: box.isLibrary,
    isSpawn: box.isSpawn,
    shade: shadeOf(box.frame.name),
  };
  if (weights.before) {
    const larger = Math.max(weights.now.share(box.now), weights.before.share(box.before));
    // The addend keeps a stray sample from glowing like a new hot path.
    look.heat = weights.change(box.now, box.before) / (larger + 0.01);
  }
  return look;
}

/**
 * As much of a name as fits. The outer parts of its path go first.
 * @param {CanvasRenderingContext2D} pen
 * @param {Frame} frame
 * @param {string} suffix
 * @param {number} room
 */
function fitted(pen, frame, suffix, room) {
  const most = Math.floor(room / NARROWEST_LETTER);
  /** @param {string} text */
  const fits = (text) => text.length <= most && pen.measureText(text).width <= room;
  let text = "";
  for (const start of nameParts(frame)) {
    text = frame.name.slice(start) + suffix;
    if (fits(text)) return text;
  }
  let [short, long] = [0, Math.min(text.length, most)];
  while (long - short > 1) {
    const middle = (short + long) >> 1;
    if (fits(`${text.slice(0, middle)}…`)) short = middle;
    else long = middle;
  }
  return short > 1 ? `${text.slice(0, short)}…` : "";
}

/**
 * The name, and the share where there is room for both.
 * @param {Painter} painter
 * @param {Tree} tree
 * @param {Box} box
 * @param {Look} look
 * @param {{x: number, middle: number, width: number}} area
 */
export function writeLabel(painter, { weights }, box, look, { x, middle, width }) {
  const { pen } = painter;
  const padding = look.family === "managed" ? 8 : 5;
  const left = x + (look.isSpawn ? 6 + ARROW_WIDTH : padding);
  const right = x + width - padding;
  if (right - left < NARROWEST_LABEL) return;

  pen.font = `${look.isWaiting ? "italic " : ""}12px ${painter.font}`;
  const hasLine = weights.calls.byLine && box.parent && box.frame.file;
  const suffix = hasLine ? ` (${place(box.frame, baseName)})` : "";
  const figure = weights.before
    ? signed(weights.change(box.now, box.before))
    : percent(weights.now.share(box.now));
  const figureWidth = pen.measureText(figure).width + 10;
  // Colour alone must not tell what grew, so a change takes its room first.
  const reserved = weights.before && right - left > 2 * figureWidth ? figureWidth : 0;
  const name = fitted(pen, box.frame, suffix, right - left - reserved);
  pen.textBaseline = "middle";
  pen.textAlign = "left";
  const [ink, softInk] = painter.inks(look);
  pen.fillStyle = ink;
  pen.fillText(name, left, middle);

  // Down a straight run of calls the same figure would only be noise.
  const { parent } = box;
  if (!parent || (!weights.before && box.now > 0.97 * parent.now && parent.parent)) return;
  if (pen.measureText(name).width + figureWidth > right - left) return;
  pen.font = `11px ${painter.font}`;
  pen.textAlign = "right";
  pen.fillStyle = softInk;
  pen.fillText(figure, right, middle);
}

/**
 * Says what the thin lines above `y` are, if there is room on them.
 * @param {Painter} painter
 * @param {number} count
 * @param {{x: number, y: number, width: number, height: number}} area
 */
export function writeCount(painter, count, { x, y, width, height }) {
  const { pen } = painter;
  const text = counted(count, "library frame");
  pen.font = `11px ${painter.font}`;
  const needed = pen.measureText(text).width + 14;
  if (height < 18 || width < needed + 12) return;
  const middle = Math.round(y - height / 2);
  pen.fillStyle = painter.page;
  pen.fillRect(x + (width - needed) / 2, middle - 8, needed, 15);
  pen.fillStyle = painter.softInk;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  pen.fillText(text, x + width / 2, middle);
}
