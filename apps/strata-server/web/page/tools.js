// The tools of the server's MCP servers. No call is made until the user has allowed that one call.

import { fetchJson } from "./api.js";
import { announce, byId, element, setText } from "./dom.js";
import { count, sentence } from "./format.js";
import { readPictureUrl } from "./pictures.js";
import { wantsTools } from "./settings.js";

/**
 * @typedef {import("./conversation.js").Call} Call
 * @typedef {{name: string, description: string, parameters: object}} Tool
 * @typedef {{name: string, state: string, problem: string, tools: Tool[]}} Server
 * @typedef {Map<string, {server: string, tool: Tool}>} Offer By the names that the model knows.
 */

/** @type {Server[]} */
let servers = [];
let listing = Promise.resolve();

/** @type {WeakMap<Call, (allowed: boolean) => void>} */
const questions = new WeakMap();

function show() {
  const tools = servers.reduce((sum, server) => sum + server.tools.length, 0);
  const failed = servers.filter((server) => server.state === "failed").length;
  const connecting = servers.some((server) => server.state === "connecting");
  byId("tools-pill").hidden = byId("tool-settings").hidden = servers.length === 0;
  const trouble = failed ? `, ${count(failed, "server")} down` : "";
  setText(byId("tool-count"), connecting ? "Connecting…" : count(tools, "tool") + trouble);
  byId("tool-servers").replaceChildren(...servers.map((server) => {
    const [mood, detail] = {
      ready: ["good", server.tools.map((tool) => tool.name).join(", ")],
      failed: ["bad", sentence(server.problem)],
    }[server.state] ?? ["busy", "Connecting…"];
    return element("li", `dot ${mood}`, server.name, element("span", "hint", detail));
  }));
}

async function list() {
  for (let path = "mcp?refresh=1"; ; path = "mcp") {
    ({ servers } = await fetchJson(path));
    show();
    if (servers.every((server) => server.state !== "connecting")) return;
    await new Promise((resolve) => setTimeout(resolve, 400));
  }
}

export function refreshTools() {
  listing = list().catch(() => undefined); // The banner says when the server is away.
}

/**
 * Rejects when `signal` aborts.
 * @param {AbortSignal} signal
 * @returns {Promise<never>}
 */
const aborted = (signal) => new Promise((_, reject) => {
  if (signal.aborted) reject(signal.reason);
  signal.addEventListener("abort", () => reject(signal.reason));
});

/**
 * Waits for servers that are still starting.
 * @param {AbortSignal} signal
 */
export async function toolsOnOffer(signal) {
  /** @type {Offer} */
  const offer = new Map();
  if (!wantsTools()) return offer;
  await Promise.race([listing, aborted(signal)]);
  for (const server of servers) {
    for (const tool of server.tools) {
      const name = `${server.name}_${tool.name}`.replace(/[^\w-]/g, "_").slice(-58);
      offer.set(offer.has(name) ? `${name}_${offer.size}` : name, { server: server.name, tool });
    }
  }
  return offer;
}

/**
 * @param {Call} call
 * @param {boolean} allowed
 */
export function decide(call, allowed) {
  questions.get(call)?.(allowed);
}

/** @param {string} text */
function isJsonObject(text) {
  try {
    JSON.parse(text);
    return text.trimStart().startsWith("{");
  } catch {
    return false;
  }
}

/**
 * Asks the user, and leaves the outcome in `call` for the model to read.
 * @param {Call} call
 * @param {AbortSignal} signal
 * @param {() => void} changed
 */
export async function runCall(call, signal, changed) {
  /** @type {(state: string, result?: string) => void} */
  const become = (state, result = "") => {
    Object.assign(call, { state, result });
    changed();
  };
  if (!call.server) return become("failed", "There is no such tool.");
  if (!isJsonObject(call.arguments)) return become("failed", "The arguments are not a JSON object.");

  announce(`The model asks to use ${call.tool}.`);
  const allowed = await Promise.race([new Promise((resolve) => questions.set(call, resolve)), aborted(signal)]);
  if (!allowed) return become("declined", "The user declined this call.");

  become("running");
  // The arguments go as they were shown: parsing them would round long numbers.
  const [server, tool] = [JSON.stringify(call.server), JSON.stringify(call.tool)];
  const body = `{"server":${server},"tool":${tool},"arguments":${call.arguments}}`;
  try {
    const answer = await fetchJson("mcp/call", { body, signal });
    const lines = [answer.text];
    call.files = [];
    for (const url of answer.pictures) {
      const picture = await readPictureUrl(url).catch(() => "");
      if (picture) call.files.push({ name: `Picture ${call.files.length + 1} from ${call.tool}`, text: "", picture });
      else lines.push("[image left out: it is damaged, or in an unknown format]");
    }
    become(answer.is_error ? "failed" : "done", lines.filter(Boolean).join("\n"));
  } catch (problem) {
    if (signal.aborted) throw problem;
    become("failed", sentence(problem));
  }
}
