// The table of top functions.

/** @import { Frame } from "./data.js" */
/** @import { Found } from "./search.js" */
/** @import { Side, Weights } from "./weights.js" */
import { byId, element, isChord, part } from "./dom.js";
import { amount, counted, nameParts, percent, signed } from "./format.js";
import { familyOf } from "./paint.js";

/** @typedef {"self" | "total"} Column */

const MOST_ROWS = 100;
/** @type {Column[]} */
const COLUMNS = ["self", "total"];

/**
 * @param {Side | undefined} side
 * @param {Column} column
 * @param {number} id
 */
function weightIn(side, column, id) {
  return (column === "self" ? side?.selfOfFunction : side?.totalOfFunction)?.[id] ?? 0;
}

/**
 * The path gives way first, so the function's own name stays in sight.
 * @param {Frame} frame
 */
function nameCell(frame) {
  const start = nameParts(frame).at(-1);
  const path = element("span", "path", frame.name.slice(0, start));
  const own = element("span", "own", frame.name.slice(start));
  const cell = element("td", "", element("div", `name ${familyOf(frame)}`, path, own));
  cell.title = frame.name;
  return cell;
}

export class Table {
  #body = byId("functions", HTMLTableSectionElement);
  /** @type {Column} */
  #order = "self";
  /** @type {number[]} */
  #ids = [];
  #marked = -1;
  #redraw = () => {};

  /** @param {{chosen: (id: number) => void, opened: (id: number) => void}} listener */
  constructor(listener) {
    this.listener = listener;
    for (const column of COLUMNS) {
      part(`by-${column}`).addEventListener("click", () => {
        this.#order = column;
        this.#redraw();
      });
    }
    this.#body.addEventListener("keydown", (event) => this.#press(event));
  }

  /**
   * @param {Weights} weights
   * @param {Found | undefined} found
   */
  show(weights, found) {
    this.#redraw = () => this.show(weights, found);
    const { now, before, calls } = weights;
    /** @type {(column: Column, id: number) => number} */
    const value = (column, id) =>
      weights.change(weightIn(now, column, id), weightIn(before, column, id));
    const present = [...calls.functions.examples.keys()].filter(
      (id) =>
        (!found || found.functions[id]) &&
        weightIn(now, "total", id) + weightIn(before, "total", id) > 0,
    );
    const ranked = present.map((id) => {
      return { id, rank: Math.abs(value(this.#order, id)), tie: Math.abs(value("total", id)) };
    });
    ranked.sort((one, other) => other.rank - one.rank || other.tie - one.tie);
    this.#ids = ranked.slice(0, MOST_ROWS).map(({ id }) => id);

    const rows = this.#ids.map((id) => {
      const cells = COLUMNS.map((column) => {
        const share = value(column, id);
        const trend = share > 0 ? "grown" : "shrunk";
        const cell = before
          ? element("td", `figure ${trend}`, signed(share))
          : element("td", "figure", percent(share));
        cell.style.setProperty("--share", `${Math.abs(share) < 0.04 ? 0 : 100 * Math.abs(share)}%`);
        const sides = [...weights.sides].reverse();
        cell.title = sides.map((side) => amount(side, weightIn(side, column, id))).join(" → ");
        return cell;
      });
      const row = element("tr", "", nameCell(calls.functions.examples[id]), ...cells);
      row.addEventListener("click", () => this.listener.chosen(id));
      row.addEventListener("dblclick", () => this.listener.opened(id));
      return row;
    });
    this.#body.replaceChildren(...rows);
    for (const column of COLUMNS) {
      const order = column === this.#order ? "descending" : "none";
      part(`by-${column}`).parentElement?.setAttribute("aria-sort", order);
    }
    const more = present.length - rows.length;
    const none = found ? "No function matches." : "No functions.";
    part("more").textContent =
      more > 0 ? `Search to see ${counted(more, "more function")}.` : rows.length > 0 ? "" : none;
    this.mark(this.#marked);
  }

  /** @param {number} id -1 for none. */
  mark(id) {
    this.#marked = id;
    [...this.#body.rows].forEach((row, index) => {
      row.setAttribute("aria-selected", String(this.#ids[index] === id));
    });
  }

  /** @param {number} index */
  goTo(index) {
    const row = this.#body.rows.item(index);
    if (!row) return;
    this.#body.focus({ preventScroll: true });
    this.listener.chosen(this.#ids[index]);
    row.scrollIntoView({ block: "nearest" });
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const index = this.#ids.indexOf(this.#marked);
    if (isChord(event)) return;
    if (event.key === "ArrowDown") this.goTo(index + 1);
    else if (event.key === "ArrowUp") this.goTo(Math.max(0, index - 1));
    else if (event.key === "Enter" && index >= 0) this.listener.opened(this.#marked);
    else return;
    event.preventDefault();
  }
}
