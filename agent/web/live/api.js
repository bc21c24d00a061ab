// The daemon's API, which docs/http.md specifies. Its paths are relative, so a proxy may add a prefix.

/** @import { Period, Wish } from "./address.js" */
import { Token } from "./token.js";

/**
 * @typedef {object} Process
 * @property {number} pid
 * @property {string} name
 * @property {Record<string, string>} labels
 * @property {string | null} runtime Where its async callers come from.
 * @property {string | null} problem Why it is not profiled.
 *
 * @typedef {object} Group
 * @property {number} count
 * @property {string} waits_on
 * @property {string | null} awaited
 * @property {{function: string, file: string | null, line: number | null}[]} stack
 *
 * @typedef {{tasks: number, groups: Group[], lost: Record<string, number | boolean>}} Listing
 */

/** The daemon gives up before that. */
const ANSWER_MILLISECONDS = 70_000;
/** Captures that are closer than this follow each other. */
const SEAM_MILLISECONDS = 1500;

/** An answer of the daemon's, or of a proxy's, that is not what was asked for. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} body
   */
  constructor(status, body) {
    super(complaintIn(body) ?? `the answer has the status ${status}`);
    this.status = status;
  }
}

/**
 * @param {string} body
 * @returns {string | undefined}
 */
function complaintIn(body) {
  try {
    return JSON.parse(body).error;
  } catch {
    return undefined;
  }
}

/**
 * A sentence for the user.
 * @param {unknown} error
 */
export function wordsOf(error) {
  const words = error instanceof Error ? error.message : String(error);
  return `${words.charAt(0).toUpperCase()}${words.slice(1)}${words.endsWith(".") ? "" : "."}`;
}

/**
 * @param {Wish} wish
 * @param {Record<string, string>} more
 */
export function profileUrl({ target, span, period }, more) {
  const [from, to] = period?.map((time) => new Date(time).toISOString()) ?? [`-${span}s`, "now"];
  const rest = new URLSearchParams({ from, to, ...more });
  return `api/v1/profile?${target}${target && "&"}${rest}`;
}

export class Api {
  #token = new Token();

  /**
   * Asks the user for the token as often as the daemon refuses it.
   * @param {string} url
   * @param {AbortSignal} [signal]
   */
  async bytes(url, signal) {
    for (;;) {
      const token = this.#token.value;
      const { status, body } = await exchange(url, token, signal);
      if (status === 200) return body;
      if (status !== 401) throw new Refusal(status, new TextDecoder().decode(body));
      await this.#token.replace(token);
    }
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<Process[]>}
   */
  async targets(signal) {
    return (await this.#json("targets", signal)).targets;
  }

  /**
   * The periods that it has, in order, and the time by its clock.
   * @param {AbortSignal} signal
   */
  async history(signal) {
    /** @type {{now: string, captures: {from: string, to: string}[]}} */
    const { now, captures } = await this.#json("history", signal);
    const periods = captures.map(({ from, to }) => [Date.parse(from), Date.parse(to)]);
    /** @type {Period[]} */
    const kept = [];
    for (const [from, to] of periods.sort((one, other) => one[0] - other[0])) {
      const last = kept.at(-1);
      if (last && from - last[1] < SEAM_MILLISECONDS) last[1] = Math.max(last[1], to);
      else kept.push([from, to]);
    }
    return { kept, now: Date.parse(now) };
  }

  /**
   * @param {string} pid
   * @param {AbortSignal} signal
   * @returns {Promise<Listing>}
   */
  tasks(pid, signal) {
    return this.#json(`tasks?pid=${pid}`, signal);
  }

  /**
   * @param {string} path
   * @param {AbortSignal} signal
   */
  async #json(path, signal) {
    return JSON.parse(new TextDecoder().decode(await this.bytes(`api/v1/${path}`, signal)));
  }
}

/**
 * @param {string} url
 * @param {string} token
 * @param {AbortSignal} [wish]
 */
async function exchange(url, token, wish) {
  const late = AbortSignal.timeout(ANSWER_MILLISECONDS);
  const signal = wish ? AbortSignal.any([wish, late]) : late;
  const headers = token ? { authorization: `Bearer ${token}` } : undefined;
  try {
    const answer = await fetch(url, { headers, signal });
    return { status: answer.status, body: await answer.arrayBuffer() };
  } catch (cause) {
    throw new Error("the daemon does not answer", { cause });
  }
}
