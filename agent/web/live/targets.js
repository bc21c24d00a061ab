// The choice of a target: all, the processes that share a label or a name, or one process.

/** @import { Process } from "./api.js" */
import { byId, element, setEntries } from "../dom.js";
import { grouped } from "../picker.js";

/** The labels that the daemon finds by itself. The user's own follow them. */
const HEADINGS = new Map([
  ["namespace", "Namespaces"],
  ["pod", "Pods"],
  ["container_name", "Containers"],
  ["unit", "Units"],
]);
/** Each of these labels is an id, and says no more than the one that it is paired with. */
const IDS = new Map([
  ["container", "container_name"],
  ["pod_uid", "pod"],
]);

/**
 * @param {string} key
 * @param {string | number} value
 */
function queryOf(key, value) {
  return String(new URLSearchParams([[key, String(value)]]));
}

/**
 * @param {string} heading
 * @param {HTMLOptionElement[]} options
 */
function section(heading, options) {
  const group = element("optgroup", "", ...options);
  group.label = heading;
  return options.length > 0 ? [group] : [];
}

/** @param {Process[]} processes */
function byLabels(processes) {
  const pairs = processes.flatMap(({ labels }) =>
    Object.entries(labels).filter(([name]) => !labels[IDS.get(name) ?? ""]),
  );
  const byName = grouped(pairs, ([name]) => name);
  const names = new Set([...HEADINGS.keys(), ...[...byName.keys()].sort()]);
  return [...names].flatMap((name) => {
    const all = (byName.get(name) ?? []).map(([, value]) => value);
    const values = [...new Set(all)].sort();
    const isOfEveryone = values.length === 1 && all.length === processes.length;
    const options = values.map((value) => new Option(value, queryOf("label", `${name}=${value}`)));
    return isOfEveryone ? [] : section(HEADINGS.get(name) ?? name, options);
  });
}

/** @param {Process} process */
function optionOf({ pid, name, problem }) {
  const option = new Option(`${name} (${pid})`, queryOf("pid", pid));
  if (problem) {
    option.append(", not profiled");
    [option.disabled, option.title] = [true, problem];
  }
  return option;
}

export class Targets {
  #select = byId("target", HTMLSelectElement);
  /** @type {Process[]} */
  #profiled = [];

  /** @param {(target: string) => void} choose */
  constructor(choose) {
    this.#select.addEventListener("change", () => choose(this.#select.value));
  }

  /**
   * @param {Process[]} processes
   * @param {string} chosen
   */
  offer(processes, chosen) {
    const sorted = [...processes].sort((one, other) => one.name.localeCompare(other.name));
    this.#profiled = sorted.filter(({ problem }) => !problem);
    const names = [...grouped(this.#profiled, ({ name }) => name).keys()];
    const programs = names.map((name) => new Option(name, queryOf("process", name)));
    const entries = [
      new Option("All targets", ""),
      ...byLabels(this.#profiled),
      ...section("Programs", programs),
      ...section("Processes", sorted.map(optionOf)),
    ];
    const options = entries.flatMap((entry) => [...entry.querySelectorAll("option")]);
    if (chosen && !options.some(({ value }) => value === chosen)) {
      // The history still has a target that has ended.
      const isGone = this.processesOf(chosen).length === 0;
      const name = this.nameOf(chosen);
      entries.splice(1, 0, new Option(isGone ? `${name}, not running` : name, chosen));
    }
    setEntries(this.#select, entries);
    if (this.#select.value !== chosen) this.#select.value = chosen;
  }

  /**
   * Those that run now. They are chosen as the daemon chooses samples.
   * @param {string} target
   */
  processesOf(target) {
    const query = new URLSearchParams(target);
    const wanted = [...query.getAll("pid"), ...query.getAll("process")];
    const pairs = query.getAll("label");
    return this.#profiled.filter(({ pid, name, labels }) => {
      /** @param {string} key */
      const hasLabel = (key) => pairs.includes(`${key}=${labels[key]}`);
      const isNamed = wanted.length === 0 || wanted.includes(name) || wanted.includes(String(pid));
      return isNamed && pairs.every((pair) => hasLabel(pair.split("=")[0]));
    });
  }

  /** @param {string} target */
  nameOf(target) {
    const known = [...this.#select.options].find(({ value }) => value === target);
    const values = [...new URLSearchParams(target).values()];
    return known?.text.replace(/, not running$/, "") ?? values.join(", ");
  }
}
