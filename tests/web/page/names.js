// A program and a function whose names are markup, and pages with nothing to show.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { visit } from "./visitor.js";

const PROGRAM = "<img src=x";
const FUNCTION = "</script><img src=x onerror=alert(2)><!--\ufffd{{policy}}";

await visit({
  async "names are text wherever they are shown"(visitor) {
    const assertInert = async () => assert.equal(await visitor.page.locator("img").count(), 0);
    await visitor.open("names.html");
    assert.ok((await visitor.page.title()).includes(PROGRAM));
    assert.ok((await visitor.text("#title")).includes(PROGRAM));
    assert.equal((await visitor.rows())[0].name, FUNCTION);
    assert.deepEqual((await visitor.box(FUNCTION)).traits, ["round"]);
    await visitor.hover("run_first");
    assert.match(await visitor.text("#tooltip"), new RegExp(`native code in ${PROGRAM}`));
    await assertInert();
    await visitor.click(FUNCTION);
    assert.equal(await visitor.text("#details h2"), FUNCTION);
    await visitor.choose("Callers");
    assert.equal(await visitor.text("#trail"), `Callers of ${FUNCTION}`);
    await visitor.page.click("#open-notes");
    assert.ok((await visitor.text("#notes")).includes(PROGRAM));
    await assertInert();
    await visitor.choose("Close");
    assert.equal(await visitor.text("#notes"), "");
  },

  async "the policy allows no source but the page's own script and style"(visitor) {
    const meta = visitor.page.locator("meta[http-equiv=Content-Security-Policy]");
    const policy = (await meta.getAttribute("content")) ?? "";
    assert.match(policy, /^default-src 'none'; script-src 'sha256-\S+'; style-src 'sha256-\S+';/);
    assert.doesNotMatch(policy, /unsafe|\*|https?:/);
  },

  async "a recording without samples says so, whatever is pressed"(visitor) {
    await visitor.open("idle.html");
    await visitor.press(..."ArrowDown Enter i l s 3 f c r ArrowRight Escape".split(" "));
    assert.match(await visitor.text("#empty"), /^No samples .*under load/);
    assert.equal(await visitor.text("#open-notes"), "1 warning");
    assert.doesNotMatch(await visitor.text("body"), /NaN|undefined|Infinity/);
  },

  async "so does a damaged file"(visitor) {
    const page = readFileSync("names.html", "utf8");
    writeFileSync("damaged.html", page.replace(/(type="text\/plain">.{40}).{40}/, "$1"));
    await visitor.open("damaged.html");
    assert.match(await visitor.text("#empty"), /^This profile cannot be shown/);
  },
});
