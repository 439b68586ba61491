// The list of saved conversations, which is a drawer on a narrow screen.

import { removeConversation, renameConversation } from "./chat.js";
import { byId, element, find, iconButton, markCurrent } from "./dom.js";
import { searchConversations } from "./search.js";
import { listConversations, whenSaved } from "./store.js";

/** @typedef {import("./store.js").Entry} Entry */

const search = find("search", HTMLInputElement);

let searchTimer = 0;
let shown = "";
let markedId = "";

/** @param {number} time */
function periodOf(time) {
  const days = (new Date().setHours(0, 0, 0, 0) - time) / 86400000;
  if (days <= 0) return "Today";
  if (days <= 1) return "Yesterday";
  return days <= 7 ? "Last seven days" : "Earlier";
}

/**
 * Shows a field in place of the row's title. Enter or leaving the field saves it, and Esc cancels.
 * @param {HTMLElement} row
 * @param {Entry} entry
 */
function startRenaming(row, { id, title }) {
  const field = Object.assign(element("input"), { value: title, maxLength: 80, dir: "auto" });
  const children = [...row.children];
  const finish = async (/** @type {string} */ name) => {
    field.onblur = null;
    row.replaceChildren(...children);
    if (name && name !== title) await renameConversation(id, name).then(draw);
  };
  field.setAttribute("aria-label", "Title");
  field.onblur = () => finish(field.value.trim());
  field.onkeydown = async (event) => {
    if (event.isComposing || (event.key !== "Enter" && event.key !== "Escape")) return;
    event.preventDefault();
    event.stopPropagation();
    await finish(event.key === "Enter" ? field.value.trim() : "");
    [...byId("history").querySelectorAll("a")].find((link) => link.hash === `#chat/${id}`)?.focus();
  };
  row.replaceChildren(field);
  field.focus();
  field.select();
}

/**
 * @param {Entry} entry
 * @param {import("./search.js").Excerpt} [excerpt]
 */
function rowOf(entry, excerpt) {
  const { id, title } = entry;
  const link = Object.assign(element("a", "", title || "Untitled"), { href: `#chat/${id}`, title, dir: "auto" });
  if (excerpt) link.append(element("small", "", excerpt.before, element("mark", "", excerpt.match), excerpt.after));
  const row = element("div", "saved", link);
  row.append(
    iconButton("pencil", `Rename “${title}”`, () => startRenaming(row, entry)),
    iconButton("bin", `Delete “${title}”`, () => removeConversation(id)),
  );
  return row;
}

/** @param {string} id */
export function markConversation(id) {
  markedId = id;
  for (const link of byId("history").querySelectorAll("a")) {
    markCurrent(link, link.hash === `#chat/${id}`);
  }
}

async function draw() {
  const all = await listConversations();
  const query = search.value.trim();
  const wanted = JSON.stringify([query, all]);
  if (wanted === shown) return;
  shown = wanted;
  const found = query ? await searchConversations(query) : undefined;
  if (wanted !== shown) return;
  const entries = all.filter((entry) => !found || found.has(entry.id));
  const rows = entries.flatMap((entry, index) => {
    const period = periodOf(entry.updated);
    const opensPeriod = index === 0 || period !== periodOf(entries[index - 1].updated);
    const row = rowOf(entry, found?.get(entry.id));
    return opensPeriod ? [element("h2", "", period), row] : [row];
  });
  const nothing = element("p", "nothing", query ? "No conversation matches." : "No conversations yet.");
  byId("history").replaceChildren(...(rows.length ? rows : [nothing]));
  markConversation(markedId);
}

/** @param {boolean} open */
function setDrawer(open) {
  if (open === document.body.classList.contains("drawer-open")) return;
  document.body.classList.toggle("drawer-open", open);
  byId("stage").toggleAttribute("inert", open);
  byId(open ? "new-chat" : "open-sidebar").focus();
}

export function startSidebar() {
  whenSaved(draw);
  draw();
  search.addEventListener("input", () => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(draw, 150);
  });
  byId("open-sidebar").addEventListener("click", () => setDrawer(true));
  byId("shade").addEventListener("click", () => setDrawer(false));
  matchMedia("(max-width: 52rem)").addEventListener("change", () => setDrawer(false));
  byId("sidebar").addEventListener("click", (event) => {
    if (event.target instanceof Element && event.target.closest("a")) setDrawer(false);
  });
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") setDrawer(false);
  });
}
