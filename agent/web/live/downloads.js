// Links to the shown range in other formats.

/** @import { State } from "../viewer.js" */
/** @import { Period } from "./address.js" */
/** @import { Api } from "./api.js" */
import { byId, element, part } from "../dom.js";
import { profileUrl } from "./api.js";
import { localTime } from "./times.js";

/** The name for people, the one for the API, and the end of a file's name. */
const FORMATS = [
  ["This page, to keep", "html", ".html"],
  ["Capture", "awaitscope", ".awaitscope"],
  ["pprof", "pprof", ".pb.gz"],
  ["Flame graph", "svg", ".svg"],
  ["Folded stacks", "folded", ".folded"],
  ["speedscope", "speedscope", ".speedscope.json"],
  ["Firefox Profiler", "firefox", ".firefox.json"],
  ["OpenTelemetry", "otlp", ".otlp.pb"],
];
/** Long enough for the browser to have saved it. */
const BLOB_MILLISECONDS = 60_000;

export class Downloads {
  #menu = byId("downloads", HTMLDetailsElement);
  #links = FORMATS.map(([name, , ending]) => element("a", "", name, element("span", "", ending)));

  /**
   * @param {Api} api
   * @param {(error: unknown) => void} failed
   */
  constructor(api, failed) {
    part("formats").append(...this.#links);
    this.#menu.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") setTimeout(() => (this.#menu.open = false));
    });
    document.addEventListener("pointerdown", ({ target }) => {
      if (target instanceof Node && !this.#menu.contains(target)) this.#menu.open = false;
    });
    for (const link of this.#links) {
      // The browser would follow it without the token, and save an error as the file.
      link.addEventListener("click", (event) => {
        event.preventDefault();
        this.#menu.open = false;
        if (link.href) save(api, link.href, link.download).catch(failed);
      });
    }
  }

  /**
   * @param {string} target
   * @param {Period} period
   * @param {State} state
   */
  offer(target, period, { mode, stacks, lines }) {
    const stem = `awaitscope-${localTime(period[0]).replaceAll(":", "")}`;
    FORMATS.forEach(([, format, ending], at) => {
      const view = { format, mode, stacks, lines: String(lines) };
      this.#links[at].href = profileUrl({ target, span: 0, period }, view);
      this.#links[at].download = stem + ending;
    });
  }
}

/**
 * @param {Api} api
 * @param {string} url
 * @param {string} name
 */
async function save(api, url, name) {
  const link = element("a", "");
  link.href = URL.createObjectURL(new Blob([await api.bytes(url)]));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), BLOB_MILLISECONDS);
}
