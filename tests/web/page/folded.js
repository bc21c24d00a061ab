// The figures that a page should show, from the folded stacks of the same recording.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

export class Folded {
  /** @param {string} file */
  constructor(file) {
    const lines = readFileSync(file, "utf8").trimEnd().split("\n");
    this.stacks = lines.map((line) => {
      const end = line.lastIndexOf(" ");
      return { frames: line.slice(0, end).split(";"), weight: Number(line.slice(end)) };
    });
    this.sum = this.weight(() => true);
  }

  /** @param {(frames: string[]) => boolean} wanted */
  weight(wanted) {
    return this.stacks.reduce((sum, { frames, weight }) => sum + (wanted(frames) ? weight : 0), 0);
  }

  /**
   * In percent, as are `total` and `self`.
   * @param {(frames: string[]) => boolean} wanted
   */
  share(wanted) {
    return (100 * this.weight(wanted)) / this.sum;
  }

  /** @param {string} name */
  total(name) {
    return this.share((frames) => frames.includes(name));
  }

  /** @param {string} name */
  self(name) {
    return this.share((frames) => frames.at(-1) === name);
  }
}

/**
 * The first number in a text.
 * @param {string} text
 */
export function number(text) {
  return Number(/-?[\d.]+/.exec(text.replaceAll(",", "").replace("−", "-"))?.[0]);
}

/**
 * The page has one decimal, and shows neither 0 nor 100 for what is not.
 * @param {string | undefined} shown
 * @param {number} expected
 */
export function assertFigure(shown, expected) {
  assert.ok(Math.abs(number(shown ?? "") - expected) <= 0.1, `${shown} is not ${expected}`);
}
