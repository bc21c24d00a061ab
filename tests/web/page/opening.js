// For the benchmark: prints the milliseconds that each viewer takes to open the profile in this folder.

import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { launch } from "./browser.js";

const ROUNDS = Number(process.argv[2]);

// This is how speedscope's own command opens a file.
const base64 = readFileSync("maze.speedscope.json", "base64");
writeFileSync("maze.js", `speedscope.loadFileFromBase64("maze.speedscope.json", "${base64}")`);
const speedscope = new URL("../node_modules/speedscope/dist/release/index.html", import.meta.url);

/**
 * The address of each, and how many of which element it has once it shows the profile.
 * @type {Record<string, [string, string, number]>}
 */
const VIEWERS = {
  html: [pathToFileURL("maze.html").href, "#functions tr", 1],
  speedscope: [`${speedscope}#localProfilePath=${resolve("maze.js")}`, "canvas", 2],
  svg: [pathToFileURL("maze.svg").href, "#frames rect", 1],
};

const browser = await launch();
for (let round = 0; round < ROUNDS; round++) {
  for (const [name, [address, selector, count]] of Object.entries(VIEWERS)) {
    const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
    page.setDefaultTimeout(300_000);
    await page.goto(address);
    await page.waitForFunction(
      (sign) => document.querySelectorAll(sign.selector).length >= sign.count,
      { selector, count },
    );
    const painted = () =>
      new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
    console.log(name, await page.evaluate(painted));
    await page.close();
  }
}
await browser.close();
