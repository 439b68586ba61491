// Searching the saved conversations.

import { forEachConversation } from "./store.js";

/** @typedef {{before: string, match: string, after: string}} Excerpt */

/**
 * The texts of every version of these messages, and of their attachments.
 * @param {import("./conversation.js").Message[]} messages
 * @returns {string[]}
 */
const textsIn = (messages) => messages.flatMap((message) => [
  ...message.role === "user"
    ? [message.content, ...(message.files ?? []).flatMap((file) => [file.name, file.text])]
    : message.steps.map((step) => step.content),
  ...[...message.earlier, ...message.later].flatMap(textsIn),
]);

/**
 * @param {string[]} texts
 * @param {RegExp} word
 * @returns {Excerpt | undefined}
 */
function excerptOf(texts, word) {
  for (const text of texts) {
    const found = word.exec(text);
    if (!found) continue;
    const [start, end] = [Math.max(0, found.index - 12), found.index + found[0].length];
    const before = text.slice(start, found.index);
    const after = text.slice(end, end + 60);
    return { before: start ? `…${before.replace(/^\S*\s/, "")}` : before, match: found[0], after };
  }
  return undefined;
}

/**
 * Finds the conversations that have every word of `query`, in upper or lower case.
 * @param {string} query
 * @returns {Promise<Map<string, Excerpt | undefined>>} By id. A match in the title alone has no excerpt.
 */
export async function searchConversations(query) {
  const words = query.trim().split(/\s+/).map((word) => new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu"));
  const found = new Map();
  await forEachConversation(({ id, title, messages }) => {
    const texts = textsIn(messages);
    if (!words.every((word) => word.test(title) || texts.some((text) => word.test(text)))) return;
    const unseen = words.find((word) => !word.test(title));
    found.set(id, unseen && excerptOf(texts, unseen));
  });
  return found;
}
