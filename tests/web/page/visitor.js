// Uses a page as a person would, and sees what is drawn on its canvas.

/** @import { Page } from "playwright-core" */
import assert from "node:assert/strict";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { launch } from "./browser.js";

/**
 * @typedef {object} Drawn A box that has a label.
 * @property {string} name
 * @property {string} figure
 * @property {number} x
 * @property {number} y
 * @property {number} width
 * @property {number[]} colour Red, green and blue.
 * @property {string[]} traits
 */

/** Runs in the page before its own script, and notes what goes onto the graph. */
function watchCanvas() {
  /** @type {Drawn[]} */
  const drawn = [];
  /** @type {Drawn} */
  let box;
  /** @type {Record<string, (pen: CanvasRenderingContext2D, ...values: any[]) => unknown>} */
  const watchers = {
    clearRect: () => drawn.splice(0),
    roundRect: (_, x, y, width, height, radius) => {
      const traits = radius > height / 3 ? ["round"] : [];
      box = { name: "", figure: "", x, y, width, colour: [], traits };
    },
    fill: (pen) => {
      const pairs = String(pen.fillStyle).match(/\w\w/g) ?? [];
      box.colour = pairs.map((pair) => parseInt(pair, 16));
    },
    clip: () => box.traits.push("hatched"),
    setLineDash: (_, dashes) => dashes.length > 0 && box.traits.push("dashed"),
    fillText: (pen, text) => {
      if (pen.textAlign === "center") return undefined;
      if (pen.textAlign === "right") return (box.figure = text);
      if (pen.font.includes("italic")) box.traits.push("italic");
      return drawn.push(Object.assign(box, { name: text }));
    },
  };
  const { prototype } = CanvasRenderingContext2D;
  for (const [name, watcher] of Object.entries(watchers)) {
    const real = Reflect.get(prototype, name);
    /**
     * @this {CanvasRenderingContext2D}
     * @param {unknown[]} values
     */
    const watched = function (...values) {
      if (this.canvas.id === "boxes") watcher(this, ...values);
      return real.apply(this, values);
    };
    Reflect.set(prototype, name, watched);
  }
  Reflect.set(window, "drawn", drawn);
}

export class Visitor {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
  }

  /** @param {string} place A file, or the URL of a daemon. */
  async open(place) {
    await this.page.goto(place.startsWith("http:") ? place : pathToFileURL(resolve(place)).href);
    await this.page.waitForFunction(() => !document.body.hasAttribute("aria-busy"));
  }

  /**
   * What can be seen of it, on one line.
   * @param {string} selector
   */
  text(selector) {
    return this.page.evaluate((wanted) => {
      const found = document.querySelector(wanted);
      if (!(found instanceof HTMLElement)) throw new Error(`no ${wanted}`);
      return found.getClientRects().length > 0 ? found.innerText.replace(/\s+/g, " ").trim() : "";
    }, selector);
  }

  /** @param {string[]} keys */
  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  /** @param {string} label Of a button or a switch. */
  async choose(label) {
    const candidates = this.page.locator("button:visible, label:visible");
    await candidates.getByText(label, { exact: true }).click();
  }

  /** @returns {Promise<Drawn[]>} */
  boxes() {
    return this.page.evaluate(() => Reflect.get(window, "drawn"));
  }

  /**
   * The widest box of a function. Its label may lack the outer parts of the name.
   * @param {string} name
   */
  async box(name) {
    const boxes = await this.boxes();
    const named = boxes.filter((box) => name === box.name || name.endsWith(`::${box.name}`));
    assert.ok(named.length > 0, `no ${name} among ${boxes.map((box) => box.name).join(", ")}`);
    return named.sort((one, other) => other.width - one.width)[0];
  }

  /**
   * Moves the mouse to a place within an element.
   * @param {string} selector
   * @param {(width: number) => number} x
   * @param {number} y
   */
  async point(selector, x, y) {
    const area = await this.page.locator(selector).boundingBox();
    assert.ok(area);
    await this.page.mouse.move(area.x + x(area.width), area.y + y);
  }

  /** @param {string} name */
  async hover(name) {
    const { x, y, width } = await this.box(name);
    await this.point("#boxes", () => x + width / 2, y + 8);
  }

  /** @param {string} name */
  async click(name) {
    await this.hover(name);
    await this.page.mouse.down();
    await this.page.mouse.up();
  }

  /**
   * The table of functions.
   * @returns {Promise<{name: string, self: string, total: string}[]>}
   */
  rows() {
    return this.page.evaluate(() =>
      [...document.querySelectorAll("#functions tr")].map((row) => {
        const [name, self, total] = [...row.children].map((cell) => cell.textContent ?? "");
        return { name, self, total };
      }),
    );
  }

  /** @param {string} name */
  async row(name) {
    return (await this.rows()).find((row) => row.name === name);
  }
}

/**
 * Takes the steps in turn. None may make the page complain, open a dialog or ask for anything.
 * @param {Record<string, (visitor: Visitor) => Promise<void>>} steps
 * @param {string} [daemon] The URL of one that the page may ask, and that may refuse.
 */
export async function visit(steps, daemon) {
  const browser = await launch();
  try {
    const viewport = { width: 1500, height: 1400 };
    const page = await browser.newPage({ viewport, reducedMotion: "reduce", colorScheme: "light" });
    /** @type {string[]} */
    const mishaps = [];
    /** @param {string} url */
    const isOfDaemon = (url) => daemon !== undefined && url.startsWith(`${daemon}/`);
    page.on("console", (message) => {
      const isRefusal = message.text().startsWith("Failed to load resource");
      if (!isRefusal || !isOfDaemon(message.location().url)) mishaps.push(message.text());
    });
    page.on("pageerror", (error) => mishaps.push(String(error.stack)));
    page.on("dialog", (dialog) => {
      mishaps.push(`a dialog: ${dialog.message()}`);
      return dialog.dismiss();
    });
    page.on("request", (request) => {
      const isOpening = request.isNavigationRequest() && request.url().startsWith("file:");
      if (!isOpening && !isOfDaemon(request.url())) mishaps.push(`a request for ${request.url()}`);
    });
    await page.addInitScript(watchCanvas);
    for (const [name, step] of Object.entries(steps)) {
      console.log(name);
      await step(new Visitor(page));
      assert.deepEqual(mishaps, []);
    }
  } finally {
    await browser.close();
  }
}
