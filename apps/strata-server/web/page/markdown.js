// Markdown from a model, as elements. Three defences keep it from acting as HTML: the parser reads tags as
// text, the sanitiser lets only a few elements through, and the Content-Security-Policy forbids the rest.

import { copyButton, element, loadLibrary, setChildren } from "./dom.js";
import { liftFormulas, placeFormulas, withSources } from "./maths.js";

/** Longer texts are shown plainly, because the parser and the highlighter can take quadratic time. */
const longestMarkdown = 200000;
const longestHighlighted = 20000;

marked.use({
  breaks: true,
  headerIds: false,
  mangle: false,
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: {
    checkbox: (/** @type {boolean} */ checked) => (checked ? "☑ " : "☐ "),
    /** @type {(this: any, href: string, title: string, text: string) => string} */
    image(href, title, text) {
      return this.link(href, title, `Image: ${text || "untitled"}`);
    },
  },
});

/** @param {string} html */
const sanitise = (html) => DOMPurify.sanitize(html, {
  ALLOWED_TAGS: ("a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong " +
                 "table tbody td th thead tr ul").split(" "),
  ALLOWED_ATTR: ["align", "class", "href", "start", "title"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  RETURN_DOM_FRAGMENT: true,
});

let canHighlight = false;

/**
 * @param {Element} code
 * @param {string} language
 */
async function highlight(code, language) {
  const text = code.textContent ?? "";
  if (!language || text.length > longestHighlighted) return;
  if (!canHighlight) {
    canHighlight = await loadLibrary("highlight");
    if (!canHighlight || !code.isConnected) return;
  }
  hljs.configure({ hideUpgradeWarningAcceptNoSupportOrSecurityUpdates: true });
  if (hljs.getLanguage(language)) code.replaceChildren(sanitise(hljs.highlight(language, text, true).value));
}

/** @param {HTMLPreElement} pre */
function frameCode(pre) {
  const code = pre.firstElementChild ?? pre;
  const language = code.className.match(/^language-([\w+#-]{1,24})/)?.[1].toLowerCase() ?? "";
  code.removeAttribute("class");
  const copy = copyButton("Copy the code", () => code.textContent?.replace(/\n$/, "") ?? "");
  const frame = element("div", "code", element("header", "", element("span", "", language), copy));
  pre.replaceWith(frame);
  frame.append(pre);
  highlight(code, language);
}

/**
 * @param {MarkdownToken} token
 * @param {import("./maths.js").Formula[]} formulas
 */
function renderBlock(token, formulas) {
  const fragment = sanitise(marked.parser([token]));
  if (formulas.length) placeFormulas(fragment, formulas);
  for (const link of fragment.querySelectorAll("a")) {
    if (link.hasAttribute("href")) Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
    else link.replaceWith(...link.childNodes);
  }
  fragment.querySelectorAll("pre").forEach(frameCode);
  return [...fragment.children];
}

/** A view of a text that grows. Only the blocks that have changed are made again. */
export function markdownView() {
  const node = element("div", "prose");
  let shown = "";
  /** @type {{source: string, nodes: Element[]}[]} */
  let blocks = [];

  /** @param {string} text */
  function parse(text) {
    if (text.length > longestMarkdown) throw new RangeError("too long");
    const { markdown, formulas } = liftFormulas(text);
    const tokens = marked.lexer(`${markdown}\n`); // Without the line end, a fence that is still open is not code.
    const definitions = Object.keys(tokens.links).length; // A late link definition changes earlier links.
    return tokens.map((token, index) => {
      const source = definitions + withSources(token.raw, formulas);
      return blocks[index]?.source === source ? blocks[index] : { source, nodes: renderBlock(token, formulas) };
    });
  }

  /** @param {string} text */
  function show(text) {
    if (text === shown) return;
    shown = text;
    try {
      blocks = parse(text);
    } catch { // Too long, or nested too deep.
      blocks = [{ source: "", nodes: [element("p", "verbatim", text)] }];
    }
    setChildren(node, blocks.flatMap((block) => block.nodes));
  }

  return { node, show };
}
