// One engine's part of the monitor: its memory by tier, where a step's time goes, and its experts.

import { element } from "./dom.js";
import { expertMapView } from "./expert-map.js";
import { bytes, duration, percent, rounded } from "./format.js";
import { gauge, sumOf } from "./gauge.js";

/**
 * @typedef {import("./gauge.js").Part} Part
 * @typedef {import("./telemetry.js").Engine} Engine
 * @typedef {import("./telemetry.js").Figures} Figures
 */

/** @param {Engine} engine */
const hasCard = (engine) => !/^cpu\b/i.test(engine.device);

/**
 * @param {string} title
 * @param {string} remark
 */
const heading = (title, remark = "") => element("header", "", element("h2", "", title), element("p", "", remark));

/**
 * @param {Engine} engine
 * @param {Figures} host
 */
function memoryGauges(engine, host) {
  const { memory, conversations } = engine;
  /** @type {Part[]} */
  const device = [
    ["Dense weights", memory.dense, "stone"],
    ["Expert cache", memory.cache, "vram"],
    ["KV cache and state", memory.sequences, "plum"],
  ];
  /** @type {Part[]} */
  const ram = [
    ...(hasCard(engine) ? [] : device),
    ["Experts", memory.experts_in_ram, "ram"],
    ["Prefix cache", conversations.ram_bytes, "plum"],
  ];
  ram.push(["Other", host.ram_total - host.ram_available - sumOf(ram), "strong-line"]);
  /** @type {Part[]} */
  const drive = [["Experts", memory.experts, "ssd"], ["Prefix cache", conversations.disk_bytes, "plum"]];
  const ramRemark = `${bytes(host.ram_available)} of ${bytes(host.ram_total)} available`;
  return [
    hasCard(engine) ? gauge("VRAM", `${bytes(memory.device)} taken`, device, bytes, memory.device) : "",
    gauge("RAM", ramRemark, ram, bytes, host.ram_total),
    sumOf(drive) > 0 ? gauge("SSD", bytes(sumOf(drive)), drive, bytes) : "",
  ];
}

/** @param {Engine} engine */
function stepGauges(engine) {
  const { step, picks } = engine;
  if (!step.seconds) return [element("p", "nothing", "Send a message to see timings.")];
  /** @type {Part[]} */
  const time = [
    [hasCard(engine) ? "GPU and PCIe" : "Dense layers", step.rest, "vram"],
    ["Experts on the CPU", step.cpu_experts, "ram"],
    ["Waiting for the SSD", step.drive, "ssd"],
    ["Drafting", step.draft, "plum"],
  ];
  /** @type {Part[]} */
  const served = [
    ["Cache", picks.cache, "vram"],
    ["Prefetched", picks.prefetched, "plum"],
    ["PCIe", picks.pcie, "ssd"],
    ["CPU", picks.cpu, "ram"],
    ["Skipped", picks.skipped, "stone"],
  ];
  /** @type {Part[]} */
  const drafts = [["Accepted", step.acceptance, "vram"]];
  return [
    gauge("Time", duration(step.seconds), time, duration),
    sumOf(served) > 0 ? gauge("What served the experts", "", served, percent) : "",
    step.acceptance > 0 ? gauge("Drafts", `${rounded(step.tokens)} tokens a step`, drafts, percent, 1) : "",
  ];
}

export function engineView() {
  const [title, memory, step] = [element("h2"), element("section", "card"), element("section", "card")];
  const map = expertMapView();

  /**
   * @param {Engine} engine
   * @param {Figures} host
   * @param {boolean} alone
   */
  function show(engine, host, alone) {
    title.replaceChildren(element("strong", "", alone ? "Engine" : `Replica ${engine.replica}`), engine.summary);
    memory.replaceChildren(heading("Memory"), ...memoryGauges(engine, host));
    step.replaceChildren(heading("Decode step"), ...stepGauges(engine));
    map.show(engine.expert_map);
  }
  return { node: element("div", "engine", title, memory, step, map.node), show };
}
