// The server's state, asked for once a second while the page can be seen, and shown in the bar and the banner.
// docs/server.md describes the fields.

import { fetchJson, KeyNeeded } from "./api.js";
import { byId, find, setText } from "./dom.js";
import { sentence } from "./format.js";
import { askForKey } from "./key.js";
import { chosenModel, hasSeveralModels, refreshModels } from "./models.js";

/**
 * @typedef {{id: number, decoding: boolean, prompt_tokens: number, read_tokens: number, new_tokens: number}} Job
 * @typedef {Record<string, number>} Figures
 */

/**
 * @typedef {object} Engine
 * @property {number} replica
 * @property {string} summary
 * @property {string} device
 * @property {Job[]} running
 * @property {Figures} memory
 * @property {Figures} conversations
 * @property {Figures} experts
 * @property {Figures} picks
 * @property {Figures} step
 * @property {string[]} [expert_map]
 */

/**
 * @typedef {object} Telemetry
 * @property {string} model
 * @property {string} state
 * @property {string} problem
 * @property {number} uptime
 * @property {{task: string, done: number, total: number}} loading
 * @property {Figures} queue
 * @property {Figures} rates
 * @property {Figures} host
 * @property {Figures} totals
 * @property {Engine[]} engines
 */

/**
 * @param {string} mood
 * @param {string} state
 * @param {string} [notice]
 */
function showState(mood, state, notice = "") {
  byId("state").className = `dot ${mood}`;
  setText(byId("state"), state);
  Object.assign(byId("banner"), { hidden: !notice, className: mood });
  setText(byId("banner-text"), notice);
  byId("banner-progress").hidden = byId("banner-key").hidden = true;
  byId("unload").hidden = state !== "Ready";
}

/**
 * Telemetry describes the whole server. The chosen model's own state is in the list of models.
 * @param {Telemetry} now
 * @returns {Telemetry}
 */
function forChosenModel(now) {
  const listed = chosenModel()?.status?.value ?? now.state;
  const state = listed === "loaded" ? "ready" : listed;
  if (state === now.state || !hasSeveralModels()) return now;
  const problem = "the model failed to load; the next message tries again";
  return { ...now, state, problem, loading: { task: "", done: 0, total: 0 } };
}

/** @param {Telemetry} now */
function show({ state, problem, loading, queue }) {
  if (state === "ready") return queue.running ? showState("busy", "Working") : showState("good", "Ready");
  if (state === "failed") return showState("bad", "Failed", sentence(problem));
  if (state === "unloaded") return showState("", "Asleep", "The model is not loaded. The next message loads it.");
  if (state !== "loading") return showState("", state === "stopping" ? "Stopping" : "Unloading");
  showState("busy", "Loading", sentence(loading.task || "loading the model").replace(/\.$/, "…"));
  if (loading.total > 0) {
    Object.assign(find("banner-progress", HTMLProgressElement), { hidden: false, value: loading.done / loading.total });
  }
}

/** Polling pauses until the user enters a key, here or when sending a message. */
function waitLocked() {
  showState("", "Locked", "This server needs an API key.");
  Object.assign(byId("banner-key"), { hidden: false, onclick: askForKey });
  return new Promise((resolve) => byId("key-form").addEventListener("submit", resolve, { once: true }));
}

let wake = () => {};

/** Polls at once, without waiting for the next second. */
export const refreshTelemetry = () => wake();

/**
 * @typedef {object} Audience
 * @property {() => boolean} wantsMap
 * @property {() => void} connected At the first answer, and after each outage.
 * @property {(now: Telemetry | undefined) => Promise<void>} hear Gets nothing while the server is away.
 */

/** @param {Audience} audience */
export async function watchServer({ wantsMap, connected, hear }) {
  document.addEventListener("visibilitychange", refreshTelemetry);
  for (let wasThere = false; ;) {
    /** @type {Telemetry | undefined} */
    let now;
    try {
      await refreshModels();
      now = await fetchJson(wantsMap() ? "v1/telemetry?experts=1" : "v1/telemetry");
    } catch (problem) {
      await hear(undefined);
      if (problem instanceof KeyNeeded) await waitLocked();
      else showState("bad", "Offline", sentence(problem));
    }
    if (now) {
      show(forChosenModel(now));
      if (!wasThere) connected();
      await hear(now);
    }
    wasThere = Boolean(now);
    await new Promise((resolve) => {
      wake = () => resolve(undefined);
      if (!document.hidden) setTimeout(wake, 1000);
    });
  }
}
