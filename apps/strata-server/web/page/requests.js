// The monitor's queue and its table of requests.

import { fetchJson } from "./api.js";
import { byId, element, setChildren, setText } from "./dom.js";
import { duration, percent, rounded, sentence, whole } from "./format.js";

/**
 * @typedef {import("./telemetry.js").Figures} Figures
 * @typedef {Figures & Record<"route" | "client" | "remark" | "outcome" | "problem", string>} Finished
 */

/** @type {Record<string, [mood: string, label: string] | undefined>} */
const outcomes = {
  stop: ["good", "Done"],
  length: ["good", "Token limit"],
  cancelled: ["", "Cancelled"],
  failed: ["bad", "Failed"],
};

/** @type {HTMLElement[]} */
let finishedRows = [];
let listedFor = "";

/** @param {(Node | string)[]} cells */
const rowOf = (cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));

/** @param {import("./telemetry.js").Job} job */
function runningRow(job) {
  const state = job.decoding ? "Writing" : `Reading, ${percent(job.read_tokens / job.prompt_tokens)}`;
  const figures = [whole(job.prompt_tokens), "", whole(job.new_tokens), "", ""];
  return rowOf(["Now", "", element("span", "dot busy", state), ...figures]);
}

/** @param {Finished} request */
function finishedRow(request) {
  const [mood, label] = outcomes[request.outcome] ?? ["", request.outcome];
  const remark = request.problem || request.remark;
  return rowOf([
    new Date(1000 * request.time).toLocaleTimeString(),
    Object.assign(element("span", "", request.route), { title: request.client }),
    element("div", `dot ${mood}`, label, remark && element("p", "hint", sentence(remark))),
    whole(request.prompt_tokens),
    whole(request.reused_tokens),
    whole(request.new_tokens),
    request.new_tokens > 0 ? duration(request.queue_seconds + request.prompt_seconds) : "–",
    request.decode_seconds > 0 ? rounded(request.new_tokens / request.decode_seconds) : "–",
  ]);
}

/** @param {import("./telemetry.js").Telemetry} now */
export async function showRequests({ queue, totals, engines, uptime }) {
  const progress = JSON.stringify([totals, queue]);
  const list = progress === listedFor ? undefined : await fetchJson("api/requests").catch(() => undefined);
  if (list) [finishedRows, listedFor] = [list.requests.map(finishedRow), progress];

  const rows = [...engines.flatMap((engine) => engine.running.map(runningRow)), ...finishedRows];
  setChildren(byId("request-rows"), rows);
  byId("request-table").hidden = rows.length === 0;
  byId("no-requests").hidden = rows.length > 0;
  const overall = `${whole(totals.requests)} in ${duration(uptime)}`;
  setText(byId("queue"), `${queue.running} running · ${queue.waiting} waiting · ${overall}`);
}
