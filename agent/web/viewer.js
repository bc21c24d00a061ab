// Holds what the user has chosen, and shows a data set by it.

/** @import { DataSet, Mode, Recording, Stacks } from "./data.js" */
/** @import { Box } from "./tree.js" */
/** @import { Slices } from "./weights.js" */
import { CONTEXT_LOST, Calls, identity } from "./calls.js";
import { connectControls, showControls } from "./controls.js";
import { hideTooltip, showDetails, showTooltip } from "./details.js";
import { part } from "./dom.js";
import { percent } from "./format.js";
import { Graph } from "./graph.js";
import { showHeader } from "./header.js";
import { showLegend } from "./legend.js";
import { showNotices } from "./notices.js";
import { Picker } from "./picker.js";
import { search } from "./search.js";
import { Strip } from "./strip.js";
import { Table } from "./table.js";
import { followTheme } from "./theme.js";
import { Tree } from "./tree.js";
import { Side, Weights } from "./weights.js";

/**
 * Nothing here is an index into a data set, so it holds for the next one too.
 * @typedef {object} State
 * @property {Mode} mode
 * @property {Stacks} stacks
 * @property {"change" | "new" | "old"} side
 * @property {Slices | null} range
 * @property {string} who
 * @property {boolean} inverted
 * @property {boolean} lines
 * @property {boolean} compact
 * @property {string | null} focus
 * @property {string} search
 */

/** @type {(keyof State)[]} */
const CHOOSING_SAMPLES = ["mode", "stacks", "side", "range", "who"];

export class Viewer {
  /** @type {State} */
  state = {
    mode: "cpu",
    stacks: "logical",
    side: "change",
    range: null,
    who: "",
    inverted: false,
    lines: false,
    compact: true,
    focus: null,
    search: "",
  };
  /** @type {DataSet | undefined} */
  #data;
  /** @type {Calls | undefined} */
  #calls;
  /** @type {Tree | undefined} */
  #tree;
  /**
   * The function that was chosen in the table.
   * @type {string | null}
   */
  #marked = null;
  /**
   * What the details are of.
   * @type {Box | undefined}
   */
  #detailed;

  #picker = new Picker((who) => this.update({ who }));
  #strip = new Strip((range) => this.update({ range }));
  table = new Table({
    chosen: (id) => this.#mark(this.#identityOf(id)),
    opened: (id) => this.update({ focus: this.#identityOf(id) }),
  });
  #graph = new Graph({
    selected: () => this.#mark(null),
    zoomed: () => this.#showTrail(),
    hovered: (box, event) =>
      box && this.#tree ? showTooltip(this.#tree, box, event) : hideTooltip(),
  });

  /** @param {(state: State) => void} changed Called after each update. */
  constructor(changed = () => {}) {
    this.changed = changed;
    connectControls(this);
    followTheme(() => this.update({}));
    for (const name of ["callers", "callees"]) {
      part(name).addEventListener("click", () => {
        const focus = this.#identityOf(this.#detailed?.functionId ?? -1);
        if (focus !== null) this.update({ focus, inverted: name === "callers" });
      });
    }
    part("unfocus").addEventListener("click", () => this.#unfocus());
    part("unzoom").addEventListener("click", () => this.#tree && this.#graph.zoom(this.#tree.root));
  }

  /**
   * A later data set keeps the user's choices, but for the range of time.
   * @param {DataSet} data
   * @param {Partial<State>} change
   */
  show(data, change = {}) {
    const first = this.#data ? {} : data.first;
    [this.#data, this.#calls] = [data, undefined];
    part("sides").hidden = !data.base;
    const side = data.base ? this.state.side : "change";
    this.update({ ...first, side, range: null, ...change });
  }

  /** @param {Partial<State>} change */
  update(change) {
    const data = this.#data;
    if (!data) return;
    const wasOld = this.state.side === "old";
    const state = Object.assign(this.state, change);
    if (wasOld !== (state.side === "old")) state.range = null;
    const recording = (state.side === "old" && data.base) || data.recording;

    const isRefresh = this.#calls === undefined;
    if (this.#calls?.byLine !== state.lines) this.#calls = new Calls(data, state.lines);
    const calls = this.#calls;
    let weights = this.#tree?.weights;
    if (weights?.now.recording !== recording) this.#picker.offer(recording);
    if (weights?.calls !== calls || CHOOSING_SAMPLES.some((field) => field in change)) {
      weights = this.#weigh(calls, recording, state.side === "change" ? data.base : undefined);
      showHeader(weights, (marker) => {
        this.update({ search: marker, stacks: marker === CONTEXT_LOST ? "logical" : state.stacks });
      });
    }
    const tree = (this.#tree = new Tree(weights, { ...state }));
    const found = state.search ? search(weights, state.search) : undefined;
    const share = found && `${percent(weights.now.share(found.weight))} match`;
    part("found").textContent = found?.isMalformed ? "bad pattern" : (share ?? "");

    hideTooltip();
    showControls(state);
    showLegend(weights.before !== undefined);
    showNotices(tree, state, (remedy) => this.update(remedy));
    this.#strip.show(weights.now, found);
    this.table.show(weights, found);
    this.#graph.show(tree, found, isRefresh);
    this.#showTrail();
    this.#mark(this.#marked);
    this.changed(state);
  }

  /** Undoes one narrowing of the view. */
  back() {
    const { search: query, focus, range, who } = this.state;
    if (this.#tree && this.#graph.zoomed?.parent) this.#graph.zoom(this.#tree.root);
    else if (query) this.update({ search: "" });
    else if (focus !== null) this.#unfocus();
    else if (range) this.update({ range: null });
    else if (who) this.update({ who: "" });
    else this.#mark(null);
  }

  #unfocus() {
    this.update({ focus: null, inverted: false });
  }

  /**
   * @param {Calls} calls
   * @param {Recording} recording
   * @param {Recording | undefined} base
   */
  #weigh(calls, recording, base) {
    const { mode, stacks, range, who } = this.state;
    const { admits, admitsNamesake } = this.#picker.pick(who);
    const now = new Side(calls, recording, { mode, stacks, range, admits });
    const before =
      base && new Side(calls, base, { mode, stacks, range: null, admits: admitsNamesake });
    return new Weights(calls, now, before);
  }

  /** @param {number} id */
  #identityOf(id) {
    const frame = this.#calls?.functions.examples[id];
    return frame ? identity(frame, false) : null;
  }

  /**
   * Gives the details of a function in all its places, or with null, of the selected box.
   * @param {string | null} focus
   */
  #mark(focus) {
    if (!this.#tree) return;
    this.#marked = focus;
    const shape = { focus, inverted: false };
    const tree = focus === null ? this.#tree : new Tree(this.#tree.weights, shape);
    const box = (focus === null && this.#graph.selected) || tree.root;
    this.#detailed = box;
    showDetails(tree, box);
    this.table.mark(box.functionId);
    this.#graph.mark(focus === null ? -1 : box.functionId);
  }

  #showTrail() {
    const { focus, inverted } = this.state;
    const name = focus?.slice(focus.indexOf(" ") + 1);
    const whole = inverted ? "Inverted: callers are below" : "Callers are above";
    part("trail").textContent = name ? `${inverted ? "Callers" : "Callees"} of ${name}` : whole;
    part("unfocus").hidden = focus === null;
    part("unzoom").hidden = !this.#graph.zoomed?.parent;
  }
}
