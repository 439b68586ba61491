// A bar of coloured parts, with a legend that says the same in words.

import { element } from "./dom.js";

/** @typedef {[label: string, amount: number, colour: string]} Part */

/**
 * @param {HTMLElement} node
 * @param {string} colour
 */
function coloured(node, colour) {
  node.style.setProperty("--colour", `var(--${colour})`);
  return node;
}

/**
 * @param {Part[]} parts Those of no amount are left out.
 * @param {(amount: number) => string} format
 */
export function legend(parts, format) {
  return element("ul", "legend", ...parts.filter(([, amount]) => amount > 0).map(([label, amount, colour]) => (
    coloured(element("li", "", label, " ", element("b", "", format(amount))), colour)
  )));
}

/** @param {Part[]} parts */
export const sumOf = (parts) => parts.reduce((sum, [, amount]) => sum + Math.max(0, amount), 0);

/**
 * @param {string} title
 * @param {string} remark
 * @param {Part[]} parts
 * @param {(amount: number) => string} format
 * @param {number} [capacity] The whole bar; by default the parts fill it.
 */
export function gauge(title, remark, parts, format, capacity = sumOf(parts)) {
  const pieces = parts.filter(([, amount]) => amount > 0).map(([, amount, colour]) => {
    const piece = coloured(element("span"), colour);
    piece.style.width = `${(100 * amount) / capacity}%`;
    return piece;
  });
  const heading = element("p", "", title, element("span", "hint", remark));
  return element("div", "gauge", heading, element("div", "bar", ...pieces), legend(parts, format));
}
