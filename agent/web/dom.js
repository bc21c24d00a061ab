// Helpers for the document. Names from the target only ever become text nodes.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page lacks #${id}`);
}

/** @param {string} id */
export function part(id) {
  return byId(id, HTMLElement);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} label
 * @param {() => void} action
 */
export function button(label, action) {
  const made = element("button", "", label);
  made.addEventListener("click", action);
  return made;
}

/**
 * Sizes and clears a canvas, to be drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function blank(canvas, width, height) {
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) {
    [canvas.width, canvas.height] = [across, down];
    canvas.style.width = `${width}px`;
    canvas.style.height = `${height}px`;
  }
  const pen = canvas.getContext("2d");
  if (!pen) throw new Error("this browser cannot draw on a canvas");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  return pen;
}

/**
 * Gives a list new entries. It is left alone if they are the same, since that would close it.
 * @param {HTMLSelectElement} select
 * @param {HTMLElement[]} entries
 */
export function setEntries(select, entries) {
  const old = select.children;
  const isSame =
    old.length === entries.length && entries.every((it, at) => it.isEqualNode(old[at]));
  if (!isSame) select.replaceChildren(...entries);
}

/** Whether a dialog or a menu has the keys. */
export function isCovered() {
  return document.querySelector("dialog[open], .menu[open]") !== null;
}

/**
 * Whether a key belongs to the browser.
 * @param {KeyboardEvent} event
 */
export function isChord(event) {
  return event.ctrlKey || event.metaKey || event.altKey;
}
