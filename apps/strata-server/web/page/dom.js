// Small helpers for building the page. A string given to any of them is text, never HTML.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} [className]
 * @param {(Node | string)[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * An element of index.html.
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`index.html has no ${kind.name} called ${id}`);
}

/** @param {string} id */
export const byId = (id) => find(id, HTMLElement);

/**
 * Leaves unchanged text alone, so that a selection survives and a screen reader does not repeat it.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Like replaceChildren, but those that stay keep their focus, selection and scroll.
 * @param {Element} parent
 * @param {Node[]} children
 */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (next && child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * @param {Element} link
 * @param {boolean} isCurrent
 */
export function markCurrent(link, isCurrent) {
  if (isCurrent) link.setAttribute("aria-current", "page");
  else link.removeAttribute("aria-current");
}

/** @param {string} name A symbol in icons.svg. */
export function icon(name) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const use = document.createElementNS("http://www.w3.org/2000/svg", "use");
  svg.classList.add("icon");
  use.setAttribute("href", `web/icons.svg#${name}`);
  svg.append(use);
  return svg;
}

/**
 * @param {Node | string} face
 * @param {(click: MouseEvent) => void} action
 * @param {string} [className]
 */
export function button(face, action, className = "") {
  const made = element("button", className, face);
  made.type = "button";
  made.addEventListener("click", action);
  return made;
}

/**
 * @param {string} name
 * @param {string} label
 * @param {() => void} action
 */
export function iconButton(name, label, action) {
  const made = button(icon(name), action, "quiet");
  made.title = label;
  made.setAttribute("aria-label", label);
  return made;
}

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  const made = iconButton("copy", label, () => {
    // navigator.clipboard is missing over plain HTTP, which is how a phone reaches this server.
    const fill = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", text());
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    if (!copied) return toast("The browser would not copy. Select the text instead.");
    announce("Copied");
    made.replaceChildren(icon("tick"));
    setTimeout(() => made.replaceChildren(icon("copy")), 1500);
  });
  return made;
}

/** @param {HTMLTextAreaElement} area */
export function fitHeight(area) {
  area.style.height = "auto";
  area.style.height = `${area.scrollHeight + area.offsetHeight - area.clientHeight}px`;
}

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/**
 * Enter submits the area's form and Shift+Enter starts a line. On a touch screen Enter starts a line.
 * @param {HTMLTextAreaElement} area
 */
export function behaveAsMessageBox(area) {
  area.addEventListener("input", () => fitHeight(area));
  area.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouchScreen()) return;
    event.preventDefault();
    area.form?.requestSubmit();
  });
}

/**
 * For screen readers only.
 * @param {string} text
 */
export function announce(text) {
  byId("announcer").replaceChildren(element("p", "", text));
}

let toastTimer = 0;

/**
 * @param {string} text
 * @param {() => void} [undo]
 */
export function toast(text, undo) {
  const box = byId("toast");
  const hide = () => {
    box.hidden = true;
  };
  box.hidden = false;
  box.replaceChildren(text);
  if (undo) box.append(button("Undo", undo));
  box.onclick = hide;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(hide, 10000);
}

/** @type {Map<string, Promise<boolean>>} */
const libraries = new Map();

/**
 * Fetches a large library when it is first needed, and says whether it came.
 * @param {"highlight" | "chart"} name
 */
export function loadLibrary(name) {
  const loading = libraries.get(name) ?? new Promise((resolve) => {
    const script = element("script");
    script.src = `web/lib/${name}.js`;
    script.onload = () => resolve(true);
    script.onerror = () => {
      libraries.delete(name);
      resolve(false);
    };
    document.head.append(script);
  });
  libraries.set(name, loading);
  return loading;
}

/**
 * A colour of base.css as a canvas needs it: resolved for the theme in use.
 * @param {string} name
 */
export function themeColour(name) {
  const probe = document.body.appendChild(element("span"));
  probe.style.color = `var(--${name})`;
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}
