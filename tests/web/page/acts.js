// tests/c/acts.c, twice: the choice of time and thread, the losses, and a comparison.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { Folded, assertFigure, number } from "./folded.js";
import { visit } from "./visitor.js";

const [older, newer] = ["old", "new"].map((name) => new Folded(`${name}.folded`));
const THREAD = "</script><b>x";

/** @param {import("./visitor.js").Visitor} visitor */
async function acts(visitor) {
  const names = (await visitor.rows()).map(({ name }) => name);
  return ["first_act", "second_act", "descend"].filter((act) => names.includes(act));
}

/** @param {import("./visitor.js").Visitor} visitor */
async function pickSecondThread(visitor) {
  const labels = await visitor.page.locator("#who option").allTextContents();
  await visitor.page.selectOption("#who", { label: labels.find((it) => it.startsWith(THREAD)) });
}

await visit({
  async "truncated stacks are in plain sight, and recursion counts once"(visitor) {
    await visitor.open("old.html");
    assert.deepEqual(await acts(visitor), ["first_act", "second_act", "descend"]);
    assertFigure((await visitor.row("descend"))?.total, older.total("descend"));
    assertFigure(await visitor.text("#losses .alarm"), older.total("[truncated]"));
    await visitor.page.click("#losses .alarm");
    assertFigure(await visitor.text("#found"), older.total("[truncated]"));
    await visitor.press("Escape");
  },

  async "a deep graph scrolls to its leaves"(visitor) {
    await visitor.click("[truncated]");
    await visitor.page.mouse.wheel(0, 100_000);
    await visitor.page.waitForFunction(() =>
      Reflect.get(window, "drawn").some((/** @type {{name: string}} */ box) => box.name === "burn"),
    );
    await visitor.click("burn");
    assert.equal(await visitor.text("#details h2"), "burn");
    await visitor.press("Home");
  },

  async "two ranges that meet have each sample once"(visitor) {
    /** @type {(from: number, to: number) => Promise<number>} */
    const drag = async (from, to) => {
      await visitor.point("#bars", (width) => from * width, 10);
      await visitor.page.mouse.down();
      await visitor.point("#bars", (width) => to * width, 10);
      await visitor.page.mouse.up();
      return number(await visitor.text("#sum"));
    };
    const early = await drag(0.3, -0.01);
    assert.deepEqual(await acts(visitor), ["first_act"]);
    assert.match(await visitor.text("#range"), /^0 s to /);
    const [late, shared] = [await drag(0.3, 1.01), number(await visitor.text("#range"))];
    assert.ok(shared > 0 && (await acts(visitor)).includes("descend"));
    // Both have the slice that the drags began in. One step back from the start leaves that alone.
    await visitor.press(...Array.from({ length: 20 }, () => "Shift+ArrowLeft"));
    assert.equal(early + late - number(await visitor.text("#sum")), older.sum);
    await visitor.press("ArrowRight");
    assert.ok(number(await visitor.text("#range")) > shared);
    await visitor.choose("Show all time");
    assert.equal(number(await visitor.text("#sum")), older.sum);
  },

  async "a thread can be picked by its name, which stays text"(visitor) {
    await pickSecondThread(visitor);
    assert.deepEqual(await acts(visitor), ["second_act"]);
    assert.ok(number(await visitor.text("#sum")) > older.sum / 5);
    assert.equal(await visitor.page.locator("nav b").count(), 0);
  },

  async "a mode that was not recorded says how to record it"(visitor) {
    assert.equal(await visitor.text("#sides"), "");
    await visitor.choose("Wait");
    assert.match(await visitor.text("#empty"), /no waiting time.*--mode wall/);
    await visitor.choose("Show CPU time");
    assert.equal(await visitor.text("#empty"), "");
  },

  async "a second data set takes the place of the first, and the choices stay"(visitor) {
    const [first, second] = ["old.html", "new.html"].map((file) => readFileSync(file, "utf8"));
    const data = /type="text\/plain">([^<]*)/.exec(second)?.[1];
    const replace = `onclick = async () => {
      part("data").textContent = "${data}";
      viewer.show(await load(embeddedBytes()));
      document.body.id = "replaced";
    }`;
    // The policy would not let the script grow.
    const unguarded = first.replace(/<meta http-equiv.*/, "");
    writeFileSync("live.html", unguarded.replace(/<\/script>\s*<\/body>/, `${replace}$&`));
    await visitor.open("live.html");
    await visitor.press("/", ..."first_act");
    await visitor.click("first_act");
    await visitor.page.waitForSelector("#replaced");
    assert.equal(number(await visitor.text("#sum")), newer.sum);
    assertFigure(await visitor.text("#found"), newer.total("first_act"));
    assert.equal(await visitor.text("#details h2"), "first_act");
  },

  async "a comparison shows what grew, shrank and went, by sign and by colour"(visitor) {
    await visitor.open("diff.html");
    for (const name of ["first_act", "second_act", "descend"]) {
      assertFigure((await visitor.row(name))?.total, newer.total(name) - older.total(name));
    }
    const [shrunk, grown] = [await visitor.box("first_act"), await visitor.box("second_act")];
    assert.ok(shrunk.figure.startsWith("−") && shrunk.colour[2] > shrunk.colour[0]);
    assert.ok(grown.figure.startsWith("+") && grown.colour[0] > grown.colour[2]);
    assert.match(await visitor.text("#legend"), /grew .*shrank/);
    await visitor.press("f");
    assert.match(await visitor.text("#details"), /% → /);

    await visitor.choose("Old");
    assert.equal(number(await visitor.text("#sum")), older.sum);
    await visitor.press("d");
    assert.equal(number(await visitor.text("#sum")), newer.sum);
    assert.deepEqual(await acts(visitor), ["first_act", "second_act"]);
    await visitor.choose("Change");
    await pickSecondThread(visitor);
    assert.deepEqual(await acts(visitor), ["second_act"]);
    assert.ok(Math.abs(number((await visitor.row("second_act"))?.total ?? "")) < 5);
  },
});
