// The bearer token. It is asked for when the daemon wants one, and kept for this tab alone.

import { byId, part } from "../dom.js";

/** Daemons behind one proxy differ by their paths. */
const TOKEN_KEY = `awaitscope token ${location.pathname}`;

export class Token {
  #dialog = byId("login", HTMLDialogElement);
  #field = byId("token", HTMLInputElement);
  value = "";
  /** @type {(() => void)[]} */
  #waiting = [];

  constructor() {
    try {
      this.value = sessionStorage.getItem(TOKEN_KEY) ?? "";
    } catch {
      // Storage is blocked, so the token lasts as long as the page.
    }
    this.#dialog.addEventListener("submit", (event) => {
      event.preventDefault();
      const value = this.#field.value.trim();
      if (!/^[ -~]+$/.test(value)) return this.#complain("A token is one line of ASCII.");
      this.#keep(value);
      this.#field.value = "";
      const waiting = this.#waiting.splice(0);
      this.#dialog.close();
      for (const resume of waiting) resume();
    });
    // Nothing works without it, so Escape must not leave an empty page.
    this.#dialog.addEventListener("close", () => {
      if (this.#waiting.length > 0) this.#dialog.showModal();
    });
  }

  /**
   * Returns once there is another one to try.
   * @param {string} refused
   * @returns {Promise<void>}
   */
  async replace(refused) {
    if (this.value !== refused && this.#waiting.length === 0) return;
    if (this.#waiting.length === 0) {
      this.#complain(refused && "The daemon did not accept that token.");
      this.#keep("");
      this.#dialog.showModal();
    }
    await new Promise((resume) => this.#waiting.push(() => resume(undefined)));
  }

  /** @param {string} words */
  #complain(words) {
    part("login-error").textContent = words;
    part("login-error").hidden = !words;
  }

  /** @param {string} value */
  #keep(value) {
    this.value = value;
    try {
      sessionStorage.setItem(TOKEN_KEY, value);
    } catch {
      // As above.
    }
  }
}
