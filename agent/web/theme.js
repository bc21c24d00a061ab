// Light and dark. The system decides until the user does.

import { part } from "./dom.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  return document.documentElement.dataset.theme === "dark";
}

/**
 * A custom property of the style sheet.
 * @param {string} name
 */
export function styled(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** @param {() => void} repaint */
export function followTheme(repaint) {
  /** @param {boolean} dark */
  const set = (dark) => {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    repaint();
  };
  set(prefersDark.matches);
  prefersDark.addEventListener("change", () => set(prefersDark.matches));
  part("theme").addEventListener("click", () => set(!isDark()));
}
