// Saved conversations, in the browser's IndexedDB. Titles are kept apart, so that listing them is quick.

import { readConversation } from "./conversation.js";

/**
 * @typedef {import("./conversation.js").Conversation} Conversation
 * @typedef {{id: string, title: string, updated: number}} Entry
 */

const tables = ["conversations", "titles"];
const otherTabs = new BroadcastChannel("strata.conversations");

/** @type {((id: string, elsewhere: boolean) => void)[]} */
const listeners = [];
otherTabs.addEventListener("message", (event) => listeners.forEach((listener) => listener(event.data, true)));

/**
 * @template Result
 * @param {IDBRequest<Result>} request
 * @returns {Promise<Result>}
 */
const resultOf = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

const opening = indexedDB.open("strata", 1);
opening.onupgradeneeded = () => tables.forEach((name) => opening.result.createObjectStore(name, { keyPath: "id" }));
const database = resultOf(opening);

/** @param {string} name */
const table = async (name) => (await database).transaction(name).objectStore(name);

/**
 * @param {string} id
 * @param {(conversations: IDBObjectStore, titles: IDBObjectStore) => void} work
 */
async function change(id, work) {
  const transaction = (await database).transaction(tables, "readwrite");
  work(transaction.objectStore("conversations"), transaction.objectStore("titles"));
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(new Error("the browser could not save; export or delete old conversations"));
  });
  otherTabs.postMessage(id);
  listeners.forEach((listener) => listener(id, false));
}

/** @param {(id: string, elsewhere: boolean) => void} listener Hears of changes, by this tab or another. */
export function whenSaved(listener) {
  listeners.push(listener);
}

/** @returns {Promise<Entry[]>} Newest first. */
export async function listConversations() {
  return (await resultOf((await table("titles")).getAll())).sort((a, b) => b.updated - a.updated);
}

/** @param {string} id */
export async function loadConversation(id) {
  const saved = await resultOf((await table("conversations")).get(id));
  return saved === undefined ? undefined : readConversation(saved);
}

/** @param {(conversation: Conversation) => void} visit Gets one at a time, so that they need not all fit in memory. */
export async function forEachConversation(visit) {
  const request = (await table("conversations")).openCursor();
  for (let cursor = await resultOf(request); cursor; cursor = await resultOf(request)) {
    visit(cursor.value);
    cursor.continue();
  }
}

/** @param {Conversation} conversation */
export const saveConversation = (conversation) => change(conversation.id, (conversations, titles) => {
  conversations.put(conversation);
  titles.put({ id: conversation.id, title: conversation.title, updated: conversation.updated });
});

/** @param {string} id */
export const deleteConversation = (id) => change(id, (conversations, titles) => {
  conversations.delete(id);
  titles.delete(id);
});

export async function exportConversations() {
  const conversations = await resultOf((await table("conversations")).getAll());
  return new Blob([JSON.stringify({ conversations }, null, 1)], { type: "application/json" });
}

/**
 * Imports all of an exported file, or none of it. It never replaces a conversation by an older copy.
 * @param {File} file
 * @returns {Promise<number>} How many were new here.
 */
export async function importConversations(file) {
  const exported = await new Response(file).json().catch(() => null);
  if (!Array.isArray(exported?.conversations)) throw new Error(`${file.name} is not one of Strata's exports`);
  const known = new Map((await listConversations()).map((entry) => [entry.id, entry.updated]));
  /** @type {Conversation[]} */
  const conversations = exported.conversations.map(readConversation);
  const newer = conversations.filter(({ id, updated }) => updated > (known.get(id) ?? -1));
  await Promise.all(newer.map(saveConversation));
  return newer.length;
}
