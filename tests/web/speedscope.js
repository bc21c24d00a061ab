// `node speedscope.js FILE TEXT`: opens FILE in speedscope, and prints its title and the rows of its
// table of functions whose names have TEXT.

import { launch } from "./page/browser.js";

const [file, text] = process.argv.slice(2);
const browser = await launch();
try {
  const page = await browser.newPage({ offline: true });
  const failure = new Promise((_, reject) => {
    page.on("dialog", (dialog) => reject(new Error(dialog.message())));
  });
  const app = new URL("node_modules/speedscope/dist/release/index.html", import.meta.url);
  await page.goto(`${app}#view=sandwich`);
  await page.locator("input[type=file]").setInputFiles(file);
  await Promise.race([failure, page.getByText("Symbol Name").waitFor()]);
  await page.keyboard.press("Control+f");
  await page.locator("input:focus").fill(text);
  const rows = page.locator("tr", { hasText: text });
  await rows.first().waitFor();
  console.log(await page.title());
  for (const row of await rows.all()) {
    console.log((await row.locator("td").allTextContents()).join("\t"));
  }
} finally {
  await browser.close();
}
