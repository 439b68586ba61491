// The monitor. Its rates are recorded all the time, but it is drawn only while it is shown.

import { byId, setChildren } from "./dom.js";
import { engineView } from "./engine.js";
import { showRequests } from "./requests.js";
import { drawSparklines, recordRates } from "./tiles.js";

/** @type {ReturnType<typeof engineView>[]} */
let engines = [];

/** @param {import("./telemetry.js").Telemetry | undefined} now */
export async function updateMonitor(now) {
  byId("monitor").classList.toggle("stale", !now);
  if (!now) return;
  recordRates(now);
  if (byId("monitor").hidden) return;

  engines = now.engines.map((_, index) => engines[index] ?? engineView());
  setChildren(byId("engines"), engines.map((view) => view.node));
  byId("engines").hidden = engines.length === 0;
  now.engines.forEach((engine, index) => engines[index].show(engine, now.host, engines.length === 1));
  await Promise.all([drawSparklines(), showRequests(now)]);
}
