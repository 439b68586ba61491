// The chat: which conversation is shown, which are being answered, and what the user can do to them.

import { fetchJson } from "./api.js";
import { pendingFiles, setPendingFiles, startAttachments } from "./attachments.js";
import { picturesIn, showContext } from "./context-meter.js";
import {
  addEditedReply, addVersion, chooseVersion, defaultTitle, newConversation, newQuestion, newReply, titleFrom,
} from "./conversation.js";
import { announce, behaveAsMessageBox, byId, find, fitHeight, isTouchScreen, toast } from "./dom.js";
import { sentence } from "./format.js";
import { transcriptIn } from "./messages.js";
import { chosenModelSees } from "./models.js";
import { writeReply } from "./reply.js";
import { deleteConversation, loadConversation, saveConversation, whenSaved } from "./store.js";

/**
 * @typedef {import("./conversation.js").Attachment} Attachment
 * @typedef {import("./conversation.js").Conversation} Conversation
 * @typedef {import("./conversation.js").Message} Message
 * @typedef {import("./conversation.js").Question} Question
 * @typedef {import("./conversation.js").Reply} Reply
 */

const draftName = "strata.draft";
const draft = find("draft", HTMLTextAreaElement);
const scroller = byId("scroller");
const showMessages = transcriptIn(byId("transcript"), { editQuestion, editReply, continueReply, regenerate, choose });

let current = newConversation();
let wantedId = "";
let following = true;
let drawTimer = 0;
let drawMilliseconds = 0;

/**
 * A reply goes on while the user looks at something else.
 * @type {Map<string, {conversation: Conversation, stopper: AbortController, ended: Promise<void>}>}
 */
const running = new Map();

/** @param {unknown} problem */
const report = (problem) => toast(sentence(problem));

/** @param {Conversation} conversation */
const save = (conversation) => saveConversation(conversation).catch(report);

export const currentId = () => (current.messages.length ? current.id : "");

export function drawContext() {
  const messages = [...current.messages, newQuestion(draft.value, pendingFiles())];
  showContext(messages);
  byId("cannot-see").hidden = chosenModelSees() || !messages.some(picturesIn);
}

function draw() {
  const start = performance.now();
  clearTimeout(drawTimer);
  drawTimer = 0;
  byId("welcome").hidden = current.messages.length > 0;
  byId("transcript").hidden = current.messages.length === 0;
  byId("stop").hidden = !running.has(current.id);
  byId("send").hidden = running.has(current.id);
  find("send", HTMLButtonElement).disabled = !draft.value.trim() && pendingFiles().length === 0;
  drawContext();
  showMessages(current.messages);
  follow();
  drawMilliseconds = performance.now() - start;
}

/** Drawing takes at most a fifth of the time, since the model may need the same CPU. */
function drawSoon() {
  drawTimer = drawTimer || setTimeout(draw, Math.max(40, 4 * drawMilliseconds));
}

function follow() {
  if (following) scroller.scrollTop = scroller.scrollHeight;
  byId("to-latest").hidden = following;
}

/** The view follows a growing reply until the user scrolls up, and again once they are back at the end. */
function watchScrolling() {
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
    following = atEnd || (following && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
    byId("to-latest").hidden = following;
  });
  new ResizeObserver(follow).observe(scroller);
  byId("to-latest").addEventListener("click", () => {
    following = true;
    follow();
  });
}

function focusDraft() {
  if (!isTouchScreen()) draft.focus(); // On a touch screen, the keyboard would cover the reply.
}

/** @param {string} text */
function setDraft(text) {
  if (draft.value !== text) draft.value = text;
  sessionStorage.setItem(draftName, text.slice(0, 1000000));
  fitHeight(draft);
  drawSoon();
}

/**
 * @param {Conversation} conversation
 * @param {Reply} reply Its last message.
 */
function answer(conversation, reply) {
  const stopper = new AbortController();
  let unsaved = false;
  const saver = setInterval(() => {
    if (unsaved) save(conversation);
    unsaved = false;
  }, 1000);
  const changed = () => {
    unsaved = true;
    if (conversation === current) drawSoon();
  };

  conversation.updated = Date.now();
  save(conversation);
  const ended = writeReply(conversation, reply, { signal: stopper.signal, changed }).then(() => {
    clearInterval(saver);
    running.delete(conversation.id);
    save(conversation);
    announce(reply.problem || "The reply has ended.");
    draw();
  });
  running.set(conversation.id, { conversation, stopper, ended });
  following = true;
  draw();
  focusDraft();
}

/** @param {Conversation} conversation */
function answerLastQuestion(conversation) {
  const reply = newReply();
  conversation.messages.push(reply);
  answer(conversation, reply);
}

/** @param {string} id */
async function stop(id) {
  const run = running.get(id);
  run?.stopper.abort();
  await run?.ended;
}

/** @param {string} text */
function send(text) {
  const question = newQuestion(text, pendingFiles());
  if ((!text.trim() && !question.files) || running.has(current.id)) return;
  current.title = current.title || defaultTitle(question);
  current.messages.push(question);
  setPendingFiles([]);
  setDraft("");
  answerLastQuestion(current);
  location.replace(`#chat/${current.id}`);
}

/**
 * Stops the shown conversation's reply, and then changes it.
 * @param {Message} message
 * @param {(conversation: Conversation, index: number) => void} work
 */
async function changeAt(message, work) {
  const conversation = current;
  await stop(conversation.id);
  const index = conversation.messages.indexOf(message);
  if (index >= 0) work(conversation, index);
}

/** @type {(old: Question, text: string, files: Attachment[]) => void} */
function editQuestion(old, text, files) {
  changeAt(old, (conversation, index) => {
    const question = newQuestion(text, files);
    addVersion(conversation.messages, index, question);
    // A title that the user gave stays.
    if (index === 0 && conversation.title === defaultTitle(old)) conversation.title = defaultTitle(question);
    answerLastQuestion(conversation);
  });
}

/** @type {(old: Reply, text: string) => void} */
function editReply(old, text) {
  changeAt(old, (conversation, index) => {
    addEditedReply(conversation.messages, index, text);
    conversation.updated = Date.now();
    save(conversation);
    draw();
    focusDraft();
  });
}

/** @type {(reply: Reply) => void} */
function continueReply(reply) {
  if (!running.has(current.id) && reply === current.messages[current.messages.length - 1]) answer(current, reply);
}

/** @type {(old: Reply) => void} */
function regenerate(old) {
  changeAt(old, (conversation, index) => {
    const reply = newReply();
    addVersion(conversation.messages, index, reply);
    answer(conversation, reply);
  });
}

/** @type {(message: Message, version: number) => void} */
function choose(message, version) {
  changeAt(message, (conversation, index) => {
    chooseVersion(conversation.messages, index, version);
    save(conversation);
    draw();
    const arrow = byId("transcript").children[index]?.querySelector(".versions button:enabled");
    if (arrow instanceof HTMLElement) arrow.focus();
  });
}

/**
 * @param {string} id
 * @param {string} title
 */
export async function renameConversation(id, title) {
  const open = id === current.id ? current : running.get(id)?.conversation;
  const conversation = open ?? await loadConversation(id).catch(report);
  if (conversation) await save(Object.assign(conversation, { title: titleFrom(title) }));
}

/** @param {string} id */
export async function removeConversation(id) {
  await stop(id);
  const removed = await loadConversation(id).catch(() => undefined);
  await deleteConversation(id);
  if (id === current.id) {
    current = newConversation();
    if (location.hash.includes(id)) location.replace("#");
  }
  const undo = removed && (() => save(removed));
  toast("Conversation deleted.", undo);
  await fetchJson(`v1/conversations/${id}`, { method: "DELETE" })
    .catch((problem) => toast(`Deleted here; the server may keep a copy until it stops. ${sentence(problem)}`, undo));
}

/** @param {string} id Empty for a new conversation. */
export async function openConversation(id) {
  wantedId = id;
  if (id !== currentId()) {
    const saved = running.get(id)?.conversation ?? await loadConversation(id).catch(report);
    if (wantedId !== id) return;
    current = saved ?? newConversation();
    following = true;
  }
  draw();
  fitHeight(draft);
  focusDraft();
}

/** @type {(id: string, elsewhere: boolean) => Promise<void>} */
async function takeChangeFromOtherTab(id, elsewhere) {
  if (!elsewhere || id !== current.id || running.has(id)) return;
  const saved = await loadConversation(id);
  if (id !== current.id || running.has(id)) return;
  current = saved ?? newConversation();
  draw();
}

export function startChat() {
  draft.value = sessionStorage.getItem(draftName) ?? "";
  behaveAsMessageBox(draft);
  startAttachments(drawSoon);
  watchScrolling();
  whenSaved(takeChangeFromOtherTab);
  draft.addEventListener("input", () => setDraft(draft.value));
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    send(draft.value);
  });
  byId("stop").addEventListener("click", () => stop(current.id).then(focusDraft));
  byId("chat").addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing) stop(current.id);
  });
  for (const suggestion of byId("suggestions").children) {
    suggestion.addEventListener("click", () => send(suggestion.textContent ?? ""));
  }
}
