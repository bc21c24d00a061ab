// The suspended tasks of one process. They are read only when asked for, since that can be slow.

/** @import { Api, Listing, Process } from "./api.js" */
import { byId, element, part } from "../dom.js";
import { baseName, counted } from "../format.js";
import { wordsOf } from "./api.js";

const MOST_GROUPS = 200;
const OPEN_GROUPS = 3;

/**
 * @param {Listing["groups"][number]} group
 * @param {number} rank
 */
function groupOf({ count, waits_on: cause, awaited, stack }, rank) {
  const frames = stack.map(({ function: name, file, line }) => {
    const source = element("span", "place", file && line ? `${baseName(file)}:${line}` : "");
    source.title = file ?? "";
    return element("li", "", element("span", "", name), source);
  });
  const summary = element("summary", "", element("b", "", counted(count, "task")));
  summary.append(element("span", "cause", cause), stack.at(-1)?.function ?? "");
  if (awaited) summary.append(element("span", "awaited", ` awaits ${awaited}`));
  const group = element("details", "", summary, element("ol", "", ...frames));
  group.open = rank < OPEN_GROUPS;
  return group;
}

/** @param {Listing} listing */
function listingOf({ tasks, groups, lost }) {
  const time = new Date().toLocaleTimeString();
  const sum = `${counted(tasks, "suspended task")} in ${counted(groups.length, "group")} at ${time}.`;
  const rest = groups.length > MOST_GROUPS ? ` These are the ${MOST_GROUPS} largest.` : "";
  const gaps = Object.entries(lost).filter(([, value]) => value);
  const causes = gaps.map(([name, value]) => `${name.replaceAll("_", " ")}: ${value}`).join(", ");
  return [
    element("p", "", sum + rest),
    ...(causes ? [element("p", "warning", `Tasks may be missing (${causes}).`)] : []),
    ...groups.slice(0, MOST_GROUPS).map(groupOf),
  ];
}

export class Tasks {
  #dialog = byId("tasks", HTMLDialogElement);
  #select = byId("tasks-of", HTMLSelectElement);
  #reading = new AbortController();

  /**
   * @param {Api} api
   * @param {() => Process[]} candidates
   */
  constructor(api, candidates) {
    this.api = api;
    part("open-tasks").addEventListener("click", () => {
      const [processes, chosen] = [candidates(), this.#select.value];
      processes.sort((one, other) => Number(!one.runtime) - Number(!other.runtime));
      const options = processes.map(({ pid, name }) => new Option(`${name} (${pid})`, String(pid)));
      if (options.length > 1) options.unshift(new Option("Choose a process", ""));
      this.#select.replaceChildren(...options);
      if (options.some(({ value }) => value === chosen)) this.#select.value = chosen;
      this.#select.hidden = options.length === 0;
      this.#dialog.showModal();
      this.#read();
    });
    this.#select.addEventListener("change", () => this.#read());
    part("tasks-again").addEventListener("click", () => this.#read());
    part("close-tasks").addEventListener("click", () => this.#dialog.close());
    this.#dialog.addEventListener("click", ({ target }) => {
      if (target === this.#dialog) this.#dialog.close();
    });
  }

  async #read() {
    this.#reading.abort();
    const { signal } = (this.#reading = new AbortController());
    const pid = this.#select.value;
    const idle = this.#select.hidden ? "No such process runs now." : "Choose one of the processes.";
    part("groups").replaceChildren(element("p", "", pid ? "Reading…" : idle));
    if (!pid) return;
    const parts = await this.api
      .tasks(pid, signal)
      .then(listingOf, (error) => [element("p", "warning", wordsOf(error))]);
    if (!signal.aborted) part("groups").replaceChildren(...parts);
  }
}
