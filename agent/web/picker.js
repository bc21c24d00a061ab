// The choice of a process or a thread.

/** @import { Recording, Thread } from "./data.js" */
import { byId, element, setEntries } from "./dom.js";
import { counted } from "./format.js";

/**
 * @typedef {object} Who
 * @property {string} label
 * @property {(thread: Thread) => boolean} admits
 * @property {(thread: Thread) => boolean} admitsNamesake For the other side of a comparison, whose ids differ.
 */

/** @type {Who} */
const EVERYONE = { label: "All threads", admits: () => true, admitsNamesake: () => true };

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 */
export function grouped(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/**
 * A process, each name that several of its threads have, and each thread.
 * @param {string} process
 * @param {Thread[]} threads
 * @returns {Who[]}
 */
function choicesIn(process, threads) {
  const [first] = threads;
  /** @type {(label: string, byName: (thread: Thread) => boolean, tid?: number | null) => Who} */
  const who = (label, byName, tid) => {
    /** @param {Thread} thread */
    const admitsNamesake = (thread) => thread.process === first.process && byName(thread);
    /** @param {Thread} thread */
    const hasId = (thread) => thread.pid === first.pid && (tid === undefined || thread.tid === tid);
    return { label, admitsNamesake, admits: (thread) => admitsNamesake(thread) && hasId(thread) };
  };
  const choices = [who(`All of ${process}`, () => true)];
  const real = threads.filter(({ tid }) => tid !== null);
  for (const [name, alike] of grouped(real, (thread) => thread.name)) {
    /** @param {Thread} thread */
    const named = (thread) => thread.tid !== null && thread.name === name;
    const label = name || "thread";
    if (alike.length > 1) choices.push(who(`${label} (${counted(alike.length, "thread")})`, named));
    for (const { tid } of alike) choices.push(who(`${label} ${tid}`, named, tid));
  }
  if (real.length < threads.length)
    choices.push(who("Tasks on no thread", ({ tid }) => tid === null));
  return choices;
}

export class Picker {
  #select = byId("who", HTMLSelectElement);
  /** @type {Map<string, Who>} */
  #choices = new Map();

  /** @param {(key: string) => void} choose */
  constructor(choose) {
    this.#select.addEventListener("change", () => choose(this.#select.value));
  }

  /** @param {Recording} recording */
  offer({ threads }) {
    const sorted = [...threads].sort(
      (one, other) => one.pid - other.pid || (one.tid ?? 0) - (other.tid ?? 0),
    );
    const processes = grouped(sorted, ({ process, pid }) => `${process} (${pid})`);
    this.#choices.clear();
    /** @type {HTMLElement[]} */
    const entries = [new Option(EVERYONE.label, "")];
    for (const [process, members] of processes) {
      const heading = element("optgroup", "");
      heading.label = process;
      for (const who of choicesIn(process, members).slice(processes.size > 1 ? 0 : 1)) {
        const key = `${process} ${who.label}`;
        this.#choices.set(key, who);
        heading.append(new Option(who.label, key));
      }
      entries.push(heading);
    }
    setEntries(this.#select, entries);
  }

  /**
   * Shows a choice, or everyone if the recording lacks it.
   * @param {string} key
   */
  pick(key) {
    this.#select.value = this.#choices.has(key) ? key : "";
    return this.#choices.get(key) ?? EVERYONE;
  }
}
