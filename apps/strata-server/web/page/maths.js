// TeX formulas in a model's Markdown. Markdown would misread their backslashes, stars and bars, so each is swapped
// for a placeholder before parsing, and KaTeX typesets it afterwards.

import { element } from "./dom.js";

/** @typedef {{source: string, tex: string, display: boolean}} Formula */

const longestFormula = 10000;

/** The random part keeps a model from writing a placeholder. U+FDD0 is reserved for a program's internal use. */
const mark = `\uFDD0${crypto.getRandomValues(new Uint32Array(1))[0]}x`;
const placeholder = new RegExp(`${mark}(\\d+)\uFDD0`, "g");

/** Finds formulas, and whatever may hold a dollar sign without being one. The first alternative to match wins. */
const scanner = new RegExp([
  // A fenced code block, which may still be open.
  /^[ \t>]*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}(?=[^`\n]*$)|~{3,})[^]*?(?:^[ \t>]*\1[`~]*[ \t]*$|(?![^]))/,
  // A code span, and an address.
  /(?<!`)(`+)(?!`)(?:(?!\n[ \t]*\n)[^])*?(?<!`)\2(?!`)/,
  /(?:https?:\/\/|mailto:)[^\s`]+/,
  // \[...\], \(...\), $$...$$ and $...$.
  /\\\[(?:[^\\`]|\\[^[\]])+\\\]/,
  /\\\((?:[^\\`]|\\[^()])+\\\)/,
  /(?<!\$)\$\$(?!\$)(?:[^\\`$]|\\[^]|\$(?!\$))+\$\$(?!\$)/,
  /(?<![A-Za-z\d])\$(?:[^\\`$\n]|\\.)+\$/,
  // An escaped character, such as \$.
  /\\[^]/,
].map((part) => part.source).join("|"), "gm");

/** @param {string} tex */
const readsAsProse = (tex) => !/[\\^_=<+]/.test(tex) && /\s/.test(tex.trim()) && /\p{L}{3}/u.test(tex);

/**
 * Tells $x$ and $ x + 1 $ from "$5 and $6", "$5-$6" and "$HOME/$USER".
 * @param {string} tex What lies between two single dollar signs.
 * @param {string} after What follows the second.
 */
function isInlineFormula(tex, after) {
  if (/^[A-Za-z\d{]/.test(after) && !/^(th|s)\b/.test(after)) return false;
  const [opensWithSpace, endsWithSpace] = [tex !== tex.trimStart(), tex !== tex.trimEnd()];
  if (!opensWithSpace && !endsWithSpace) return true;
  return opensWithSpace && endsWithSpace && /[\p{L}\d]/u.test(tex) && !/^ \d/.test(after) && !readsAsProse(tex);
}

/**
 * @param {string} source A match of the scanner.
 * @param {string} after
 * @returns {Formula | undefined}
 */
function formulaIn(source, after) {
  if (source.length < 3 || !/^(\$|\\[[(])/.test(source)) return undefined;
  if (/^\$[^$]/.test(source)) {
    const tex = source.slice(1, -1);
    return isInlineFormula(tex, after) ? { source, tex, display: false } : undefined;
  }
  const tex = source.slice(2, -2);
  if (source.startsWith("$") && readsAsProse(tex)) return undefined;
  // In a block quote, every line after the first starts with the quote's mark.
  const isQuoted = !/\n(?![ \t]*>)/.test(tex);
  return { source, tex: isQuoted ? tex.replace(/\n[ \t>]*/g, "\n") : tex, display: !source.startsWith("\\(") };
}

/**
 * @param {string} text
 * @returns {{markdown: string, formulas: Formula[]}} Each placeholder in `markdown` holds an index into `formulas`.
 */
export function liftFormulas(text) {
  /** @type {Formula[]} */
  const formulas = [];
  let markdown = "";
  let copied = 0;
  scanner.lastIndex = 0;
  for (let match; (match = scanner.exec(text));) {
    const end = scanner.lastIndex;
    const formula = formulaIn(match[0], text.slice(end, end + 3));
    if (formula) {
      markdown += `${text.slice(copied, match.index)}${mark}${formulas.push(formula) - 1}\uFDD0`;
      copied = end;
    } else if (match[0].startsWith("$")) { // Its closing dollar sign may open a real formula.
      scanner.lastIndex = match.index + (match[0].startsWith("$$") ? 2 : 1);
    }
  }
  return { markdown: markdown + text.slice(copied), formulas };
}

/**
 * Puts back the formulas as the model wrote them.
 * @param {string} markdown
 * @param {Formula[]} formulas
 */
export const withSources = (markdown, formulas) => markdown.replace(placeholder, (_, index) => formulas[index].source);

/**
 * Commands that define macros, whose expansion can take exponential time, or that write to the console; and an
 * alignment of a hundred columns or more.
 */
const forbidden = [
  /\\([gex]?def|(future)?let|(new|renew|provide)command|(err)?message|show)(?![A-Za-z])/,
  /align(ed)?at\*?\}(?!\s*\{\d\d?\})(?<!\\end\{\w+\*?\})/,
];

/** An instance of its own, because DOMPurify 2 keeps the rule for addresses that Markdown's sanitiser gives it. */
const sanitiser = DOMPurify(window);

/** @param {Formula} formula */
function typeset({ tex, display }) {
  if (tex.length > longestFormula) throw new RangeError("This formula is too long to typeset.");
  if (forbidden.some((pattern) => pattern.test(tex))) throw new RangeError("This page does not run such TeX commands.");
  const html = katex.renderToString(tex, { displayMode: display, trust: false, strict: "ignore", maxSize: 20 });

  // The Content-Security-Policy forbids style attributes, but lets our own script set the same styles.
  const fragment = sanitiser.sanitize(html.replace(/ style=(?=["'])/g, " data-style="), {
    USE_PROFILES: { mathMl: true },
    ADD_TAGS: ["annotation", "line", "path", "semantics", "span", "svg"],
    ADD_ATTR: ["class", "d", "preserveaspectratio", "stroke-width", "viewbox", "x1", "x2", "y1", "y2"],
    RETURN_DOM_FRAGMENT: true,
  });
  for (const styled of /** @type {NodeListOf<HTMLElement>} */ (fragment.querySelectorAll("[data-style]"))) {
    styled.style.cssText = styled.dataset.style ?? "";
    styled.removeAttribute("data-style");
  }
  return fragment;
}

/**
 * The block that a reply is adding to is made again at every draw, so recent formulas are kept.
 * @type {Map<string, HTMLElement>}
 */
const recent = new Map();

/** @param {Formula} formula One that cannot be typeset is shown as it was written. */
function formulaNode(formula) {
  let node = recent.get(formula.source);
  if (!node) {
    try {
      node = element("span", "maths", typeset(formula));
    } catch (problem) {
      node = element("span", "verbatim", formula.source);
      node.title = problem instanceof Error ? problem.message : "";
    }
    if (recent.size === 1000) recent.clear();
    recent.set(formula.source, node);
  }
  return node.cloneNode(true);
}

/**
 * Replaces the placeholders in rendered Markdown. Those that turn out to be in code get their source back.
 * @param {DocumentFragment} fragment
 * @param {Formula[]} formulas
 */
export function placeFormulas(fragment, formulas) {
  for (const parent of fragment.querySelectorAll("*")) {
    for (const attribute of parent.attributes) attribute.value = withSources(attribute.value, formulas);
    for (const text of [...parent.childNodes]) {
      if (!(text instanceof Text) || !text.data.includes(mark)) continue;
      if (parent.closest("code")) {
        text.data = withSources(text.data, formulas);
        continue;
      }
      const pieces = text.data.split(placeholder); // Text and indices alternate.
      text.replaceWith(...pieces.map((piece, at) => (at % 2 ? formulaNode(formulas[Number(piece)]) : piece)));
    }
  }
  // A displayed formula is on a line of its own already.
  for (const { parentElement: formula } of fragment.querySelectorAll(".katex-display")) {
    for (const side of /** @type {const} */ (["previousSibling", "nextSibling"])) {
      let neighbour = formula?.[side];
      while (neighbour instanceof Text && !neighbour.data.trim()) neighbour = neighbour[side];
      if (neighbour instanceof HTMLBRElement) neighbour.remove();
    }
  }
}
