// The switches of the toolbar, and the keys that work anywhere.

/** @import { State, Viewer } from "./viewer.js" */
import { byId, isChord, isCovered, part } from "./dom.js";

const searchField = byId("search", HTMLInputElement);
/** Each is named after the field of the state that it sets. */
const radios = [...document.querySelectorAll("input")].filter((it) =>
  it.matches("nav [type=radio]"),
);
/** @type {("inverted" | "lines" | "compact")[]} */
const TOGGLES = ["inverted", "lines", "compact"];

/** @param {State} state */
export function showControls(state) {
  /** @type {Record<string, unknown>} */
  const fields = state;
  for (const radio of radios) radio.checked = fields[radio.name] === radio.value;
  for (const name of TOGGLES) part(name).setAttribute("aria-pressed", String(state[name]));
  if (searchField.value !== state.search) searchField.value = state.search;
}

/** @param {string} name */
function turn(name) {
  const choices = radios.filter((radio) => radio.name === name && radio.offsetParent);
  choices.at((choices.findIndex((radio) => radio.checked) + 1) % choices.length)?.click();
}

/**
 * @param {Viewer} viewer
 * @returns {Record<string, (() => void) | undefined>}
 */
function shortcuts(viewer) {
  return {
    "/": () => searchField.select(),
    "?": () => part("open-help").click(),
    1: () => viewer.update({ mode: "cpu" }),
    2: () => viewer.update({ mode: "wait" }),
    3: () => viewer.update({ mode: "wall" }),
    s: () => turn("stacks"),
    d: () => turn("side"),
    i: () => part("inverted").click(),
    l: () => part("lines").click(),
    o: () => part("compact").click(),
    c: () => part("callers").click(),
    e: () => part("callees").click(),
    t: () => part("theme").click(),
    g: () => part("graph").focus(),
    r: () => part("strip").focus(),
    p: () => part("who").focus(),
    f: () => viewer.table.goTo(0),
    Escape: () => viewer.back(),
  };
}

/** @param {Viewer} viewer */
export function connectControls(viewer) {
  for (const radio of radios) {
    radio.addEventListener("change", () => viewer.update({ [radio.name]: radio.value }));
  }
  for (const name of TOGGLES) {
    part(name).addEventListener("click", () => viewer.update({ [name]: !viewer.state[name] }));
  }
  for (const name of ["help", "notes"]) {
    const dialog = byId(name, HTMLDialogElement);
    part(`open-${name}`).addEventListener("click", () => dialog.showModal());
    dialog.addEventListener("click", ({ target }) => {
      if (target === dialog || target instanceof HTMLButtonElement) dialog.close();
    });
  }
  part("whole").addEventListener("click", () => viewer.update({ range: null }));
  searchField.addEventListener("input", () => viewer.update({ search: searchField.value }));
  searchField.addEventListener("keydown", (event) => {
    if (event.key === "Enter") viewer.table.goTo(0);
    if (event.key === "Escape") {
      viewer.update({ search: "" });
      part("graph").focus();
    }
  });

  const actions = shortcuts(viewer);
  document.addEventListener("keydown", (event) => {
    const { target } = event;
    const isTyping = target instanceof HTMLInputElement && target.type !== "radio";
    const isPicking = target instanceof HTMLSelectElement && event.key !== "Escape";
    if (isTyping || isPicking || isChord(event) || isCovered()) return;
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
