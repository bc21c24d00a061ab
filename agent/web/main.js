// Shows the data set that is embedded in the file.

import { load } from "./data.js";
import { element, part } from "./dom.js";
import { Viewer } from "./viewer.js";

function embeddedBytes() {
  const encoded = part("data").textContent ?? "";
  // Many times faster, in browsers since 2025.
  if ("fromBase64" in Uint8Array && typeof Uint8Array.fromBase64 === "function") {
    return Uint8Array.fromBase64(encoded);
  }
  const text = atob(encoded);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

const viewer = new Viewer();
try {
  viewer.show(await load(embeddedBytes()));
  part("graph").focus();
} catch (error) {
  const advice = "The file may be damaged, or the browser older than 2023. Write the file again.";
  part("empty").hidden = false;
  part("empty").replaceChildren(
    element("h2", "", "This profile cannot be shown"),
    element("p", "", advice),
    element("p", "", String(error)),
  );
}
document.body.removeAttribute("aria-busy");
