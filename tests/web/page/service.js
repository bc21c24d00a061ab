// The example service in wall mode, beside its folded stacks.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Folded, assertFigure, number } from "./folded.js";
import { visit } from "./visitor.js";

const [wall, wait, cpu, physical] = ["wall", "wait", "cpu", "physical"].map(
  (name) => new Folded(`${name}.folded`),
);

/**
 * @param {import("./visitor.js").Visitor} visitor
 * @param {Folded} folded
 */
async function assertTable(visitor, folded) {
  const rows = await visitor.rows();
  assert.ok(rows.length >= 5);
  for (const { name, self, total } of rows) {
    // Folded stacks have a comma for each semicolon.
    assertFigure(self, folded.self(name.replaceAll(";", ",")));
    assertFigure(total, folded.total(name.replaceAll(";", ",")));
  }
  const heaviest = Math.max(...folded.stacks.map(({ frames }) => folded.self(frames.at(-1) ?? "")));
  assertFigure(rows[0].self, heaviest);
}

await visit({
  async "each mode and both kinds of stacks have the figures of their folded stacks"(visitor) {
    await visitor.open("shop.html");
    assert.match(await visitor.text("#title"), /shop/);
    assert.match(await visitor.text("#losses"), /^0% lost \d+ waits? lost .*truncated .*context$/);
    await assertTable(visitor, wall);
    await visitor.choose("Wait");
    await assertTable(visitor, wait);
    assert.equal(await visitor.text("#activities"), "CPU suspended runnable blocked");
    await visitor.choose("Physical");
    assert.match(await visitor.text(".picture"), /on no thread/);
    await visitor.choose("CPU");
    await assertTable(visitor, physical);
    assert.ok(!(await visitor.boxes()).some(({ traits }) => traits.includes("dashed")));
    await visitor.choose("Logical");
    await assertTable(visitor, cpu);
    assert.equal(number(await visitor.text("#sum")), cpu.sum);
  },

  async "a box is as wide as its share, and its shape tells what it is"(visitor) {
    const [all, route] = [await visitor.box("all"), await visitor.box("shop::checkout")];
    const price = await visitor.box("shop::price");
    const share = cpu.share((it) => it.includes("shop::price") && it.includes("shop::checkout"));
    assert.ok(Math.abs(price.width - (all.width * share) / 100) < 3 && share > 30);
    assert.deepEqual(route.traits, []);
    assert.deepEqual(price.traits, ["dashed"]);
    assert.deepEqual((await visitor.box("shop::hash_cart")).traits, []);
    assert.match(await visitor.text("#legend"), /native managed kernel waiting caller spawn/);
    await visitor.hover("shop::price");
    assert.match(await visitor.text("#tooltip"), /^shop::price .*spawned by shop::quote Total/);
    await visitor.choose("Wait");
    await visitor.page.selectOption("#who", "Tasks on no thread");
    assert.deepEqual((await visitor.box("shop::price")).traits, ["dashed", "italic"]);
    await visitor.hover("shop::price");
    assert.match(await visitor.text("#tooltip"), /waiting caller/);
    await visitor.page.selectOption("#who", "All threads");
    await visitor.choose("CPU");
  },

  async "the server's frames are thin until they are asked for"(visitor) {
    const inner = "hyper::proto::h1::dispatch::Dispatcher::poll_loop";
    const isNamed = async () => (await visitor.boxes()).some(({ name }) => name === inner);
    const { y } = await visitor.box("shop::checkout");
    assert.ok(!(await isNamed()));
    await visitor.choose("Compact");
    assert.ok((await isNamed()) && (await visitor.box("shop::checkout")).y > 2 * y);
    await visitor.press("o", "/", ..."poll_loop");
    assert.ok(await isNamed());
    await visitor.press("Escape");
    await visitor.point(
      "#boxes",
      () => 20,
      (await visitor.box("axum::serve::handle_connection")).y + 27,
    );
    assert.match(await visitor.text("#tooltip"), /native library code/);
  },

  async "a click zooms and tells the line, and the zoom outlasts a change of mode"(visitor) {
    const source = readFileSync("shop.rs", "utf8").split("\n");
    const line = 1 + source.findIndex((text) => text.includes("quote(hash_cart"));
    await visitor.click("shop::checkout");
    const details = await visitor.text("#details");
    assert.match(details, new RegExp(`^shop::checkout .* shop.rs:${line} `));
    const isZoomed = async () =>
      (await visitor.box("shop::checkout")).width > (await visitor.box("all")).width - 3;
    assert.ok(await isZoomed());
    await visitor.press("3");
    assert.ok(await isZoomed());
    await visitor.press("1");
    await visitor.choose("Reset zoom");
    assert.ok(!(await isZoomed()));
    await visitor.choose("Lines");
    await visitor.box(`shop::checkout (shop.rs:${line})`);
    await visitor.choose("Lines");
  },

  async "a search counts each stack once, and narrows the table"(visitor) {
    const { colour } = await visitor.box("shop::hash_cart");
    const search = visitor.page.getByLabel("Search");
    await search.fill("/HASH_(cart|query)$|shop::price$/");
    const names = ["shop::hash_cart", "shop::hash_query", "shop::price"];
    const share = cpu.share((frames) => names.some((name) => frames.includes(name)));
    assertFigure(await visitor.text("#found"), share);
    assert.deepEqual((await visitor.rows()).map(({ name }) => name).sort(), names);
    assert.notDeepEqual((await visitor.box("shop::hash_cart")).colour, colour);
    await search.fill("file:bin/shop.rs");
    assert.ok((await visitor.row("shop::quote")) && !(await visitor.row("[executor]")));
    await search.fill("/(/");
    assert.equal(await visitor.text("#found"), "bad pattern");
    assert.equal(await visitor.text("#more"), "No function matches.");
    await visitor.press("Escape");
    assert.equal(await search.inputValue(), "");
  },

  async "inverted, the leaves are at the top and the spawn stays on its edge"(visitor) {
    await visitor.choose("Invert");
    const [, top] = await visitor.boxes();
    assert.equal(top.name, "shop::mix");
    assertFigure(top.figure, cpu.self("shop::mix"));
    assert.ok((await visitor.box("shop::checkout")).y > (await visitor.box("shop::price")).y);
    assert.deepEqual((await visitor.box("shop::price")).traits, []);
    assert.deepEqual((await visitor.box("shop::quote")).traits, ["dashed"]);
    await visitor.choose("Invert");
  },

  async "the table sorts, and leads to a function's callers and callees"(visitor) {
    await visitor.choose("Total");
    const totals = (await visitor.rows()).map(({ total }) => number(total));
    assert.ok(totals.every((total, index) => index === 0 || total <= totals[index - 1]));
    await visitor.page.getByTitle("shop::price", { exact: true }).click();
    assertFigure(await visitor.text("#details .row"), cpu.total("shop::price"));
    await visitor.choose("Callees");
    assert.equal((await visitor.boxes())[0].name, "shop::price");
    assertFigure((await visitor.box("shop::hash_query")).figure, cpu.total("shop::hash_query"));
    await visitor.choose("Callers");
    assert.equal(await visitor.text("#trail"), "Callers of shop::price");
    assertFigure(
      (await visitor.box("shop::search")).figure,
      cpu.share((frames) => frames.includes("shop::search") && frames.includes("shop::price")),
    );
    await visitor.choose("Show all functions");
    assert.equal((await visitor.boxes())[0].name, "all");
  },

  async "the keyboard alone is enough"(visitor) {
    await visitor.open("shop.html");
    await visitor.press("1", "/");
    await visitor.page.keyboard.type("shop::price");
    await visitor.press("Enter", "e", "g", "ArrowDown");
    assert.equal(await visitor.text("#details h2"), "shop::hash_cart");
    await visitor.press("ArrowRight", "Enter");
    assert.equal(await visitor.text("#details h2"), "shop::hash_query");
    assert.ok(!(await visitor.boxes()).some(({ name }) => name.endsWith("hash_cart")));
    await visitor.press("Backspace");
    await visitor.box("shop::hash_cart");
    await visitor.press("Escape", "Escape", "s");
    await assertTable(visitor, physical);
    await visitor.press("?");
    assert.match(await visitor.text("#help"), /Logical or physical/);
    await visitor.press("Escape");
    assert.equal(await visitor.text("#help"), "");
  },

  async "the theme follows the system, and then the user"(visitor) {
    const brightness = async () => (await visitor.box("all")).colour[0];
    assert.ok((await brightness()) > 200);
    await visitor.page.emulateMedia({ colorScheme: "dark" });
    await visitor.page.waitForSelector("[data-theme=dark]");
    assert.ok((await brightness()) < 100);
    await visitor.page.getByLabel("Light or dark").click();
    assert.ok((await brightness()) > 200);
  },

  async "the options of the command are the first view, and no more"(visitor) {
    await visitor.open("physical.html");
    assert.ok(await visitor.page.getByLabel("Physical", { exact: true }).isChecked());
    assert.ok((await visitor.boxes()).some(({ name }) => /price \(shop.rs:\d+\)$/.test(name)));
    await visitor.press("s", "l", "3");
    await assertTable(visitor, wall);
    await visitor.page.selectOption("#who", "Tasks on no thread");
    await visitor.choose("CPU");
    assert.match(await visitor.text("#empty"), /^Nothing in this selection/);
    await visitor.choose("Show everything");
    assert.equal(number(await visitor.text("#sum")), cpu.sum);
    await visitor.page.getByLabel("Search").fill("do_syscall_64");
    await visitor.press("Enter", "e");
    assert.deepEqual((await visitor.box("do_syscall_64")).traits, ["hatched"]);
  },
});
