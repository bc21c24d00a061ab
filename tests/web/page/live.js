// The page of a daemon that wants a token, and profiles the example service and an app of parked tasks.

/** @import { Visitor } from "./visitor.js" */
import assert from "node:assert/strict";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { Folded, assertFigure, number } from "./folded.js";
import { visit } from "./visitor.js";

const [url, token, daemon, shop, parked] = process.argv.slice(2);
const FUNCTION = "shop::mix";

/**
 * @param {Visitor} visitor
 * @param {string} selector
 * @param {string | RegExp} text
 */
function shows({ page }, selector, text) {
  return page.locator(selector).filter({ hasText: text }).first().waitFor({ timeout: 60_000 });
}

/** @param {Visitor} visitor */
function addressOf({ page }) {
  return new URLSearchParams(new URL(page.url()).hash.slice(1));
}

/**
 * Holds the page against the API's answer for the period of its address.
 * @param {Visitor} visitor
 */
async function assertAsInApi(visitor) {
  await shows(visitor, "#pulse", "Paused");
  const asked = [...addressOf(visitor)].filter(([key]) => ["from", "to", "pid"].includes(key));
  const answer = await fetch(`${url}/api/v1/profile?format=folded&${new URLSearchParams(asked)}`, {
    headers: { authorization: `Bearer ${token}` },
  });
  writeFileSync("api.folded", await answer.text());
  const folded = new Folded("api.folded");
  assert.equal(number(await visitor.text("#sum")), folded.sum);
  assertFigure((await visitor.row(FUNCTION))?.total, folded.total(FUNCTION));
  return folded;
}

/**
 * @param {Visitor} visitor
 * @param {string} label
 */
async function download({ page }, label) {
  await page.click("#downloads summary");
  const [file] = await Promise.all([
    page.waitForEvent("download"),
    page.locator("#formats a").filter({ hasText: label }).click(),
  ]);
  await file.saveAs(file.suggestedFilename());
  return file.suggestedFilename();
}

/** @type {Record<string, (visitor: Visitor) => Promise<void>>} */
const steps = {
  async "it has no data until it is given the token, and keeps that for the tab"(visitor) {
    const { page } = visitor;
    await page.goto(`${url}/#last=10`);
    await page.fill("#token", "not-the-token");
    assert.equal((await visitor.rows()).length, 0);
    await visitor.press("Enter");
    await shows(visitor, "#login-error", "did not accept");
    await page.fill("#token", token);
    await visitor.press("Enter");
    await shows(visitor, "#pulse", "Live");
    await page.reload();
    await shows(visitor, "#pulse", "Live");
    assert.equal(await visitor.text("#title"), "All targets");
    assert.ok(!page.url().includes(token));
  },

  async "new samples come by themselves, and the zoom stays"(visitor) {
    await visitor.click(FUNCTION);
    const before = await visitor.page.inputValue("#to");
    const answered = () => visitor.page.waitForResponse(/format=page/);
    await answered().then(answered);
    await visitor.page.waitForFunction(
      (old) => Reflect.get(document.querySelector("#to") ?? {}, "value") !== old,
      before,
    );
    assert.match(await visitor.text("#details"), /mix/);
    assert.equal(await visitor.text("#unzoom"), "Reset zoom");
    await visitor.press("Escape");
  },

  async "the picker chooses a process"(visitor) {
    const { page } = visitor;
    await page.selectOption("#target", { label: `scenes (${parked})` });
    await shows(visitor, "#title", `scenes (${parked})`);
    assert.equal(await visitor.row(FUNCTION), undefined);
    await page.selectOption("#target", { label: "shop" });
    await shows(visitor, "#functions tr", FUNCTION);
    await page.goBack();
    await shows(visitor, "#title", "scenes");
    await page.selectOption("#target", { label: `shop (${shop})` });
    await shows(visitor, "#title", `shop (${shop})`);
    assert.equal(addressOf(visitor).get("pid"), shop);
  },

  async "a period of the history has the figures of the API, also by its link"(visitor) {
    const { page } = visitor;
    await visitor.point("#track", (width) => 0.1 * width, 8);
    await page.mouse.down();
    await visitor.point("#track", (width) => 0.6 * width, 8);
    await page.mouse.up();
    await assertAsInApi(visitor);
    const first = addressOf(visitor);
    await visitor.press("]");
    assert.ok(`${addressOf(visitor).get("from")}` > `${first.get("from")}`);
    await page.goBack();
    await page.fill("#search", "mix");
    await page.reload();
    await assertAsInApi(visitor);
    assert.equal(addressOf(visitor).get("to"), first.get("to"));
    assert.equal(await page.inputValue("#search"), "mix");
    await page.fill("#search", "");
  },

  async "a period can be typed, end last"(visitor) {
    const { page } = visitor;
    await page.fill("#from", "2100-01-01T12:00:01");
    assert.equal(await page.getAttribute("#to", "aria-invalid"), "true");
    await page.fill("#to", "2100-01-01T12:00:09");
    await shows(visitor, "#empty", "No samples");
    assert.equal(await visitor.text("#when"), "2100-01-01 12:00 · 8 s");
    await page.goBack();
  },

  async "downloads have what is shown"(visitor) {
    const { sum, stacks } = await assertAsInApi(visitor);
    assert.deepEqual(new Folded(await download(visitor, "Folded")).stacks, stacks);
    for (const label of ["Capture", "pprof", "Flame", "speedscope", "Firefox", "OpenTelemetry"]) {
      assert.ok(statSync(await download(visitor, label)).size > 200, label);
    }
    const saved = await download(visitor, "This page");
    assert.ok(!readFileSync(saved, "utf8").includes(token));
    await visitor.open(saved);
    assert.equal(number(await visitor.text("#sum")), sum);
  },

  async "it lists the suspended tasks of a process"(visitor) {
    await visitor.open(`${url}/#label=team%3Dblue`);
    await shows(visitor, "#functions tr", FUNCTION);
    await visitor.choose("Tasks");
    await visitor.page.selectOption("#tasks-of", parked);
    await shows(visitor, "#groups details", /semaphore.*wants_permit/);
    const groups = await visitor.page.locator("#groups summary").allInnerTexts();
    const permits = groups.filter((text) => text.includes("wants_permit")).map(number);
    assert.equal(
      permits.reduce((sum, count) => sum + count),
      10_000,
    );
    assert.match(await visitor.text("#groups"), /waits\.rs:\d+/);
    await visitor.press("Escape");
  },

  async "it says what the daemon refuses, and when the daemon has gone"(visitor) {
    const { page } = visitor;
    await page.goto(`${url}/#pid=nobody`);
    await shows(visitor, "#trouble", "give a whole number");
    await page.selectOption("#target", "");
    await shows(visitor, "#pulse", "Live");
    process.kill(Number(daemon), "SIGTERM");
    await shows(visitor, "#trouble", "The daemon does not answer. Trying again");
    assert.equal(await visitor.text("#pulse"), "Stale");
    assert.ok(await visitor.row(FUNCTION));
  },
};

await visit(steps, url);
