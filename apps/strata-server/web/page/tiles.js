// The monitor's live rates, each with a sparkline of the last two minutes.

import { byId, element, loadLibrary, setText, themeColour } from "./dom.js";
import { rounded, whole } from "./format.js";

/** @typedef {import("./telemetry.js").Telemetry} Telemetry */

const spanSeconds = 120;
const shortestSpanSeconds = 15;

/** @type {(value: number) => string[]} */
const tokenRate = (value) => [rounded(value), "tokens/s"];
/** @type {(value: number) => string[]} */
const byteRate = (value) => (value >= 1e9 ? [rounded(value / 1e9), "GB/s"] : [whole(value / 1e6), "MB/s"]);
/** @type {(value: number) => string[]} */
const share = (value) => [whole(100 * value), "%"];

/**
 * A sparkline starts at zero and reaches at least `leastTop`, so that a trickle looks like one.
 * @typedef {object} Rate
 * @property {string} title
 * @property {string} colour
 * @property {number} leastTop
 * @property {(now: Telemetry) => number} read
 * @property {(value: number) => string[]} format The number and its unit.
 */

/** @type {Rate[]} */
const rates = [
  { title: "Decode", colour: "vram", leastTop: 20, read: (now) => now.rates.new_tokens, format: tokenRate },
  { title: "Prefill", colour: "vram", leastTop: 200, read: (now) => now.rates.prompt_tokens, format: tokenRate },
  { title: "CPU", colour: "plum", leastTop: 1, read: (now) => now.host.cpu_share, format: share },
  { title: "RAM to CPU", colour: "plum", leastTop: 1e10, read: (now) => now.rates.cpu_bytes, format: byteRate },
  { title: "PCIe", colour: "ssd", leastTop: 4e9, read: (now) => now.rates.pcie_bytes, format: byteRate },
  { title: "SSD", colour: "ssd", leastTop: 5e8, read: (now) => now.rates.drive_bytes, format: byteRate },
];

/** @param {HTMLCanvasElement} canvas */
const newSparkline = (canvas) => new Chart(canvas, {
  type: "line",
  data: {
    datasets: [{ fill: "origin", borderWidth: 1.5, pointRadius: 0, clip: 2, cubicInterpolationMode: "monotone" }],
  },
  options: {
    animation: false,
    events: [],
    maintainAspectRatio: false,
    layout: { padding: { top: 2, bottom: 1 } },
    plugins: { legend: { display: false } },
    scales: { x: { type: "linear", display: false }, y: { display: false, min: 0 } },
  },
});

/** @param {Rate} rate */
function newTile({ title, colour, leastTop, read, format }) {
  const [number, unit, canvas] = [element("strong", "", "–"), element("span", "hint"), element("canvas")];
  const figure = element("p", "", number, unit);
  const node = element("section", "card tile", element("h2", "", title), figure, element("div", "sparkline", canvas));
  canvas.setAttribute("role", "img");
  /** @type {{x: number, y: number}[]} */
  let points = [];
  /** @type {Chart | undefined} */
  let chart;

  /** @param {Telemetry} now */
  function record(now) {
    const [x, y] = [performance.now() / 1000, read(now)];
    points = [...points.filter((point) => point.x > x - spanSeconds - 5), { x, y }];
    format(y).forEach((text, index) => setText([number, unit][index], text));
  }

  function draw() {
    const end = points[points.length - 1].x;
    const top = Math.max(leastTop, ...points.map((point) => point.y));
    const start = Math.max(end - spanSeconds, Math.min(points[0].x, end - shortestSpanSeconds));
    const borderColor = themeColour(colour);
    const backgroundColor = borderColor.replace(")", ", 0.12)");
    chart = chart ?? newSparkline(canvas);
    Object.assign(chart.data.datasets[0], { data: points, borderColor, backgroundColor });
    Object.assign(chart.options.scales.x, { min: start, max: end });
    chart.options.scales.y.max = top;
    chart.update();
    canvas.title = `From 0 to ${format(top).join(" ")}`;
  }
  return { node, record, draw };
}

const tiles = rates.map(newTile);
byId("tiles").append(...tiles.map((tile) => tile.node));

/** @param {Telemetry} now */
export const recordRates = (now) => tiles.forEach((tile) => tile.record(now));

export async function drawSparklines() {
  if (await loadLibrary("chart")) tiles.forEach((tile) => tile.draw());
}
