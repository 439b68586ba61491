// Where each expert lives: a row for each layer, and a cell for each expert.

import { element, setText, themeColour } from "./dom.js";
import { count, whole } from "./format.js";
import { legend } from "./gauge.js";

/** Keyed by the letters in the server's `expert_map`. */
const places = new Map([
  ["c", { label: "VRAM", colour: "vram" }],
  ["r", { label: "RAM", colour: "ram" }],
  ["d", { label: "SSD", colour: "ssd" }],
]);

/**
 * @param {HTMLCanvasElement} canvas
 * @param {string[]} layers
 */
function paint(canvas, layers) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const [width, height] = [canvas.width / layers[0].length, canvas.height / layers.length];
  const [gapX, gapY] = [width, height].map((size) => (size >= 4 * devicePixelRatio ? Math.round(devicePixelRatio) : 0));
  const context = canvas.getContext("2d");
  if (!context) return;
  for (const [letter, { colour }] of places) {
    context.fillStyle = themeColour(colour);
    layers.forEach((layer, row) => {
      const [top, bottom] = [Math.round(row * height), Math.round((row + 1) * height)];
      for (let at = layer.indexOf(letter); at >= 0; at = layer.indexOf(letter, at + 1)) {
        const [left, right] = [Math.round(at * width), Math.round((at + 1) * width)];
        context.fillRect(left, top, right - left - gapX, bottom - top - gapY);
      }
    });
  }
}

/** @type {(share: number, cells: number) => number} */
const cellAt = (share, cells) => Math.max(0, Math.min(cells - 1, Math.floor(share * cells)));

/** @type {(letters: string, letter: string) => number} */
const countOf = (letters, letter) => letters.split(letter).length - 1;

/** @param {string} layer */
const groupedByTier = (layer) => [...places.keys()].map((letter) => letter.repeat(countOf(layer, letter))).join("");

export function expertMapView() {
  const [caption, canvas, totals] = [element("p"), element("canvas", "expert-map"), element("div")];
  const grouped = Object.assign(element("input"), { type: "checkbox" });
  const header = element("header", "", element("h2", "", "Where the experts live"), caption);
  const footer = element("footer", "", totals, element("label", "pill", grouped, "Group by tier"));
  const node = element("section", "card wide", header, canvas, footer);
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", "A map of experts by layer. The list below gives the totals.");
  node.hidden = true;
  /** @type {string[]} */
  let layers = [];
  /** @type {PointerEvent | undefined} */
  let pointer;
  let painted = "";

  function describe() {
    const [rows, columns] = [layers.length, layers[0].length];
    if (!pointer) return `${count(rows, "layer")} down, ${count(columns, "expert")} across`;
    const row = cellAt(pointer.offsetY / canvas.clientHeight, rows);
    const column = cellAt(pointer.offsetX / canvas.clientWidth, columns);
    if (!grouped.checked) return `Layer ${row}, expert ${column}: ${places.get(layers[row][column])?.label}`;
    const counts = [...places].map(([letter, { label }]) => `${countOf(layers[row], letter)} in ${label}`);
    return `Layer ${row}: ${counts.join(", ")}`;
  }

  /** @param {string[] | undefined} map The last one stays if there is none. */
  function show(map) {
    if (!map?.[0]) return;
    layers = map;
    node.hidden = false;
    setText(caption, describe());
    const letters = layers.join("");
    const picture = [canvas.clientWidth, themeColour("ram"), grouped.checked, letters].join();
    if (picture === painted) return;
    painted = picture;
    paint(canvas, grouped.checked ? layers.map(groupedByTier) : layers);
    totals.replaceChildren(legend([...places].map(([letter, { label, colour }]) => (
      [label, countOf(letters, letter), colour]
    )), whole));
  }

  /** @param {PointerEvent} [event] */
  function point(event) {
    pointer = event;
    setText(caption, describe());
  }
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerleave", () => point());
  grouped.addEventListener("input", () => show(layers));
  return { node, show };
}
