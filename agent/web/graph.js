// The flame graph: a canvas as large as the window on it, with the root at the top.

/** @import { Placed } from "./layout.js" */
/** @import { Found } from "./search.js" */
/** @import { Box, Tree } from "./tree.js" */
import { blank, byId, isChord, part } from "./dom.js";
import { lookOf, writeCount, writeLabel } from "./labels.js";
import { ROW, THIN_ROW, layOut } from "./layout.js";
import { Painter } from "./paint.js";

/**
 * @typedef {object} GraphListener
 * @property {(box: Box) => void} selected
 * @property {() => void} zoomed
 * @property {(box: Box | undefined, event: MouseEvent) => void} hovered
 */

const GAP = 2;
const ZOOM_MILLISECONDS = 160;
const prefersStill = matchMedia("(prefers-reduced-motion: reduce)");

export class Graph {
  #scroller = part("graph");
  #canvas = byId("boxes", HTMLCanvasElement);
  /** @type {Tree | undefined} */
  #tree;
  /** @type {Found | undefined} */
  #found;
  /** @type {Box | undefined} */
  #hovered;
  /** @type {Placed[][]} */
  #rows = [];
  /** The part of the whole that is in sight. */
  #window = { left: 0, width: 1 };
  #animation = 0;
  /** @type {Box | undefined} */
  zoomed;
  /** @type {Box | undefined} */
  selected;
  /**
   * What the user last chose, in the tree of that time.
   * @type {{zoomed?: Box, selected?: Box}}
   */
  #wanted = {};
  /**
   * The last move of the mouse, while it points at a box.
   * @type {MouseEvent | undefined}
   */
  #pointer;
  /** The function whose boxes are all outlined. */
  #marked = -1;

  /** @param {GraphListener} listener */
  constructor(listener) {
    this.listener = listener;
    new ResizeObserver(() => this.#layOut()).observe(this.#scroller);
    this.#scroller.addEventListener("scroll", () => this.draw());
    this.#scroller.addEventListener("keydown", (event) => this.#press(event));
    this.#canvas.addEventListener("mousemove", (event) => this.#hover(this.#boxAt(event), event));
    this.#canvas.addEventListener("mouseleave", (event) => this.#hover(undefined, event));
    this.#canvas.addEventListener("click", (event) => {
      const box = this.#boxAt(event);
      this.#hover(undefined, event);
      if (box) this.zoom(box);
    });
  }

  /**
   * Keeps the zoom and the selection as far as the new tree has their boxes.
   * @param {Tree} tree
   * @param {Found | undefined} found
   * @param {boolean} isRefresh Only the data is new, so a box that it lacks may come back.
   */
  show(tree, found, isRefresh) {
    const old = this.#tree?.shape;
    const isAlike = old?.inverted === tree.shape.inverted && old.focus === tree.shape.focus;
    const { zoomed, selected } = isRefresh ? this.#wanted : this;
    this.zoomed = isAlike && zoomed ? tree.find(zoomed) : tree.root;
    this.selected = isAlike && selected ? tree.find(selected) : tree.root;
    if (!isRefresh || !isAlike) this.#wanted = { zoomed: this.zoomed, selected: this.selected };
    if (!isAlike) this.#scroller.scrollTop = 0;
    [this.#tree, this.#found, this.#hovered] = [tree, found, undefined];
    cancelAnimationFrame(this.#animation);
    this.#window = this.zoomed;
    this.#layOut();
    if (isRefresh && this.#pointer) this.#hover(this.#boxAt(this.#pointer), this.#pointer);
  }

  /** @param {Box} box */
  zoom(box) {
    const [from, start] = [this.#window, performance.now()];
    this.zoomed = this.#wanted.zoomed = box;
    const step = () => {
      const elapsed = (performance.now() - start) / ZOOM_MILLISECONDS;
      const rest = prefersStill.matches ? 0 : Math.max(0, 1 - elapsed) ** 3;
      this.#window = {
        left: box.left + rest * (from.left - box.left),
        width: box.width + rest * (from.width - box.width),
      };
      this.#layOut();
      if (rest > 0) this.#animation = requestAnimationFrame(step);
    };
    cancelAnimationFrame(this.#animation);
    step();
    this.#select(box);
    this.listener.zoomed();
  }

  /** @param {number} id Of a function, or -1. */
  mark(id) {
    if (id === this.#marked) return;
    this.#marked = id;
    this.#layOut();
  }

  draw() {
    const { clientWidth, clientHeight, scrollTop } = this.#scroller;
    const painter = new Painter(blank(this.#canvas, clientWidth, clientHeight));
    for (const row of this.#rows) {
      for (const placed of row) {
        const y = placed.y - scrollTop;
        if (y > -ROW && y < clientHeight) this.#paint(painter, placed, y);
      }
    }
  }

  /**
   * @param {Painter} painter
   * @param {Placed} placed
   * @param {number} y
   */
  #paint(painter, { box, x, width: outer, height: step, thinAbove }, y) {
    const { pen } = painter;
    const [width, height] = [Math.max(1, outer - 1), step - GAP];
    if (!box || !this.#tree) {
      pen.fillStyle = painter.faint;
      pen.fillRect(x, y + height / 2 - 2, width, 4);
      return;
    }
    const look = lookOf(this.#tree, box);
    look.isMatch = this.#found?.functions[box.functionId] === 1;
    look.isFaded = this.#found ? !look.isMatch : box.depth < (this.zoomed?.depth ?? 0);
    if (step < ROW) return painter.sliver(look, box === this.#hovered, x, y, width, step - 1);
    if (thinAbove > 0)
      writeCount(painter, thinAbove, { x, width, y, height: thinAbove * THIN_ROW });
    painter.box(look, x, y, width, height);
    writeLabel(painter, this.#tree, box, look, { x, width, middle: y + height / 2 + 0.5 });

    const isChosen = this.#isChosen(box);
    if (isChosen || box === this.#hovered) {
      pen.strokeStyle = painter.ink;
      pen.lineWidth = isChosen ? 2 : 1;
      const inset = pen.lineWidth / 2;
      const radius = look.family === "managed" ? height / 2 : 2;
      pen.beginPath();
      pen.roundRect(x + inset, y + inset, width - 2 * inset, height - 2 * inset, radius);
      pen.stroke();
    }
  }

  /** @param {Box} box */
  #isChosen(box) {
    if (this.#marked >= 0) return box.functionId === this.#marked;
    return box === this.selected && box.depth > 0;
  }

  #layOut() {
    const tree = this.#tree;
    if (!tree) return;
    /** @param {Box} box */
    const mayBeThin = (box) => !this.#isChosen(box) && !this.#found?.functions[box.functionId];
    const across = this.#scroller.clientWidth;
    this.#rows = layOut(tree, this.#window, across, tree.shape.compact ? mayBeThin : undefined);
    const bottom = this.#rows.flat().reduce((most, { y, height }) => Math.max(most, y + height), 0);
    part("extent").style.height = `${bottom}px`;
    this.draw();
  }

  /** @param {MouseEvent} event */
  #boxAt({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    const [across, down] = [clientX - left, clientY - top + this.#scroller.scrollTop];
    /** @param {Placed} placed */
    const isHit = ({ x, y, width, height }) =>
      across >= x && across < x + width && down >= y && down < y + height;
    return this.#rows.flat().find(isHit)?.box;
  }

  /** @param {Box} box */
  #placeOf(box) {
    return this.#rows[box.depth]?.find((placed) => placed.box === box);
  }

  /**
   * @param {Box | undefined} box
   * @param {MouseEvent} event
   */
  #hover(box, event) {
    this.#pointer = box && event;
    this.listener.hovered(box, event);
    if (box === this.#hovered) return;
    this.#hovered = box;
    this.#canvas.style.cursor = box ? "pointer" : "";
    this.draw();
  }

  /** @param {Box} box */
  #select(box) {
    [this.selected, this.#wanted.selected, this.#marked] = [box, box, -1];
    this.#layOut();
    const { scrollTop, clientHeight } = this.#scroller;
    const y = this.#placeOf(box)?.y ?? scrollTop + ROW;
    this.#scroller.scrollTop = Math.min(y - ROW, Math.max(y + 3 * ROW - clientHeight, scrollTop));
    this.listener.selected(box);
    this.draw();
  }

  /**
   * The next box in sight at the same depth, or else a sibling that is out of sight.
   * @param {Box} box
   * @param {number} step
   */
  #beside(box, step) {
    const inSight = (this.#rows[box.depth] ?? []).flatMap((placed) => placed.box ?? []);
    /** @param {Box[]} boxes */
    const next = (boxes) => (boxes.includes(box) ? boxes[boxes.indexOf(box) + step] : undefined);
    return next(inSight) ?? next(box.parent?.children ?? []);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const [tree, box, zoomed] = [this.#tree, this.selected, this.zoomed];
    if (!tree || !box || !zoomed || isChord(event)) return;
    /** @param {Box | undefined} to */
    const move = (to) => {
      if (!to) return;
      if (this.#placeOf(to)) this.#select(to);
      else this.zoom(to);
    };
    const below = box.depth < zoomed.depth ? zoomed.path()[box.depth] : tree.childrenOf(box)[0];
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowUp: () => move(box.parent),
      ArrowDown: () => move(below),
      ArrowLeft: () => move(this.#beside(box, -1)),
      ArrowRight: () => move(this.#beside(box, 1)),
      Enter: () => this.zoom(box),
      Backspace: () => this.zoom(zoomed.parent ?? zoomed),
      Home: () => this.zoom(tree.root),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
