// The list of saved conversations, which is a drawer on a narrow screen.

import { removeConversation } from "./chat.js";
import { byId, element, iconButton, markCurrent } from "./dom.js";
import { listConversations, whenSaved } from "./store.js";

let shown = "";
let markedId = "";

/** @param {number} time */
function periodOf(time) {
  const days = (new Date().setHours(0, 0, 0, 0) - time) / 86400000;
  if (days <= 0) return "Today";
  if (days <= 1) return "Yesterday";
  return days <= 7 ? "Last seven days" : "Earlier";
}

/** @param {import("./store.js").Entry} entry */
function rowOf({ id, title }) {
  const link = Object.assign(element("a", "", title || "Untitled"), { href: `#chat/${id}`, title, dir: "auto" });
  return element("div", "saved", link, iconButton("bin", `Delete “${title}”`, () => removeConversation(id)));
}

/** @param {string} id */
export function markConversation(id) {
  markedId = id;
  for (const link of byId("history").querySelectorAll("a")) {
    markCurrent(link, link.hash === `#chat/${id}`);
  }
}

async function draw() {
  const entries = await listConversations();
  if (JSON.stringify(entries) === shown) return;
  shown = JSON.stringify(entries);
  const rows = entries.flatMap((entry, index) => {
    const period = periodOf(entry.updated);
    const opensPeriod = index === 0 || period !== periodOf(entries[index - 1].updated);
    return opensPeriod ? [element("h2", "", period), rowOf(entry)] : [rowOf(entry)];
  });
  byId("history").replaceChildren(...(rows.length ? rows : [element("p", "nothing", "No conversations yet.")]));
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
