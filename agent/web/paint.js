// What a box looks like. Each trait has a shape or a pattern as well as a colour.

/** @import { Frame, Kind } from "./data.js" */
import { CONTEXT_LOST, TRUNCATED } from "./calls.js";
import { isDark, styled } from "./theme.js";

/**
 * @typedef {Kind | "wait" | "loss"} Family
 *
 * @typedef {object} Look
 * @property {Family} family
 * @property {boolean} [isWaiting]
 * @property {boolean} [isLibrary]
 * @property {boolean} [isSpawn]
 * @property {boolean} [isMatch]
 * @property {boolean} [isFaded]
 * @property {number} [shade] From -1 to 1, to tell neighbours apart.
 * @property {number} [heat] From -1 to 1: how far it shrank or grew. It replaces the family's hue.
 */

/** @type {Record<Family, [hue: number, saturation: number]>} */
const TINTS = {
  native: [30, 92],
  managed: [158, 52],
  kernel: [212, 72],
  marker: [220, 10],
  wait: [262, 66],
  loss: [356, 78],
};
const MATCH_HUE = 318;
const [GROWN_HUE, SHRUNK_HUE] = [8, 210];

const WAIT_MARKERS =
  /^\[(delay|completion source|semaphore|lock|channel|I\/O|task|runnable|blocked)\]$/;

/** Room for the arrow of a spawn. */
export const ARROW_WIDTH = 13;

/**
 * @param {Frame} frame
 * @returns {Family}
 */
export function familyOf({ name, kind }) {
  if (kind !== "marker") return kind;
  if (name === TRUNCATED || name === CONTEXT_LOST) return "loss";
  return WAIT_MARKERS.test(name) ? "wait" : "marker";
}

/** @param {string} name */
export function shadeOf(name) {
  let hash = 0;
  for (let at = Math.max(0, name.length - 24); at < name.length; at++) {
    hash = (hash * 31 + name.charCodeAt(at)) % 1009;
  }
  return (hash % 9) / 4 - 1;
}

export class Painter {
  /** @param {CanvasRenderingContext2D} pen */
  constructor(pen) {
    this.pen = pen;
    this.isDark = isDark();
    this.ink = styled("ink");
    this.softInk = styled("soft-ink");
    this.page = styled("page");
    this.faint = styled("line");
    this.font = styled("font");
  }

  /**
   * @param {Look} look
   * @param {number} x
   * @param {number} y
   * @param {number} width
   * @param {number} height
   */
  box(look, x, y, width, height) {
    const { pen } = this;
    const { fill, edge } = this.#colours(look);
    if (width < 4) {
      pen.fillStyle = fill;
      pen.fillRect(x, y, width, height);
      return;
    }
    const inset = look.isWaiting ? 0.5 : 0;
    const radius = look.family === "managed" ? height / 2 : 2;
    pen.beginPath();
    pen.roundRect(x + inset, y + inset, width - 2 * inset, height - 2 * inset, radius);
    pen.fillStyle = fill;
    pen.fill();
    pen.lineWidth = 1;
    if (look.isWaiting) {
      pen.strokeStyle = edge;
      pen.stroke();
    }
    if (look.family === "kernel") this.#hatch(x, y, width, height, [1]);
    if (look.family === "loss") this.#hatch(x, y, width, height, [1, -1]);
    if (look.isSpawn) this.#spawn(this.inks(look)[0], x, y, width, height);
  }

  /**
   * A box that is too thin for a shape or a name.
   * @param {Look} look
   * @param {boolean} isHovered
   * @param {number} x
   * @param {number} y
   * @param {number} width
   * @param {number} height
   */
  sliver(look, isHovered, x, y, width, height) {
    this.pen.fillStyle = isHovered ? this.ink : this.#colours({ ...look, isWaiting: false }).fill;
    this.pen.fillRect(x, y, width, height);
  }

  /** @param {Look} look */
  #colours({ family, isWaiting, isLibrary, isMatch, isFaded, shade = 0, heat }) {
    let [hue, saturation] = TINTS[family];
    // From 0, the colour of the page, to 1.
    let strength = { marker: 0.4, kernel: 0.7, wait: 0.75, loss: 0.7 }[String(family)] ?? 1;
    if (isMatch) {
      [hue, saturation, strength] = [MATCH_HUE, 80, this.isDark ? 1.12 : 0.85];
    } else if (heat !== undefined) {
      hue = heat > 0 ? GROWN_HUE : SHRUNK_HUE;
      saturation = 85 * Math.min(1, 4 * Math.abs(heat));
      strength = 0.3 + 0.75 * Math.abs(heat);
    } else {
      if (isLibrary) [saturation, strength] = [0.5 * saturation, this.isDark ? 0.44 : 0.42];
      if (family !== "marker") [hue, strength] = [hue + 3 * shade, strength * (1 + 0.04 * shade)];
    }
    if (isFaded) [saturation, strength] = [0.55 * saturation, 0.5 * strength];
    /** @param {number} level */
    const lightness = (level) => (this.isDark ? 12 + 49 * level ** 1.7 : 99 - 29 * level);
    /** @param {number} level */
    const colour = (level) =>
      `hsl(${hue} ${(this.isDark ? 0.76 : 1) * saturation}% ${lightness(level)}%)`;
    const hollow = heat === undefined && !isMatch ? 0.24 : 0.6;
    const level = isWaiting ? hollow * strength : strength;
    return {
      fill: colour(level),
      edge: colour(this.isDark ? 0.35 + 0.6 * strength : 0.6 + strength),
      isBright: lightness(level) > 48,
    };
  }

  /**
   * The colours of the words on a box: the name's, and the lesser ones'.
   * @param {Look} look
   */
  inks(look) {
    const { isBright } = this.#colours(look);
    const [ink, soft] = isBright ? ["#1c1e24", "#43464f"] : ["#f0f1f4", "#d0d2d9"];
    return [(look.isLibrary && !look.isMatch) || look.isFaded ? soft : ink, soft];
  }

  /**
   * Stripes within the current path.
   * @param {number} x
   * @param {number} y
   * @param {number} width
   * @param {number} height
   * @param {number[]} slopes
   */
  #hatch(x, y, width, height, slopes) {
    const { pen } = this;
    pen.save();
    pen.clip();
    pen.beginPath();
    for (let at = x - height; at < x + width + height; at += 6) {
      for (const slope of slopes) {
        pen.moveTo(at, y + height);
        pen.lineTo(at + slope * height, y);
      }
    }
    pen.strokeStyle = this.isDark ? "#0003" : "#fff8";
    pen.lineWidth = 1.5;
    pen.stroke();
    pen.restore();
  }

  /**
   * A dashed line above the box, and an arrow into it.
   * @param {string} arrowInk
   * @param {number} x
   * @param {number} y
   * @param {number} width
   * @param {number} height
   */
  #spawn(arrowInk, x, y, width, height) {
    const { pen } = this;
    pen.save();
    pen.strokeStyle = this.ink;
    pen.lineWidth = 2;
    pen.setLineDash([5, 3]);
    pen.beginPath();
    pen.moveTo(x, y - 1);
    pen.lineTo(x + width, y - 1);
    pen.stroke();
    if (width > ARROW_WIDTH + 6) {
      const [tip, middle] = [x + ARROW_WIDTH + 2, y + height / 2 + 1];
      pen.strokeStyle = arrowInk;
      pen.lineWidth = 1.4;
      pen.setLineDash([]);
      pen.beginPath();
      pen.moveTo(x + 7, y + 3);
      pen.lineTo(x + 7, middle);
      pen.lineTo(tip, middle);
      pen.moveTo(tip - 3, middle - 3);
      pen.lineTo(tip, middle);
      pen.lineTo(tip - 3, middle + 3);
      pen.stroke();
    }
    pen.restore();
  }
}
