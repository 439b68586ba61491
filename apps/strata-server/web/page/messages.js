// How each kind of message looks. A view is made once, and `update` brings it up to date.

import { fileChips } from "./attachments.js";
import { finalStep } from "./conversation.js";
import {
  behaveAsMessageBox, button, copyButton, element, fitHeight, icon, iconButton, setChildren, setText,
} from "./dom.js";
import { count, duration, rounded, whole } from "./format.js";
import { markdownView } from "./markdown.js";
import { promptProgress } from "./reply.js";
import { decide } from "./tools.js";

/**
 * @typedef {import("./conversation.js").Attachment} Attachment
 * @typedef {import("./conversation.js").Call} Call
 * @typedef {import("./conversation.js").Message} Message
 * @typedef {import("./conversation.js").Question} Question
 * @typedef {import("./conversation.js").Reply} Reply
 * @typedef {import("./conversation.js").Step} Step
 * @typedef {{node: HTMLElement, update: (live: boolean) => void}} View
 */

/**
 * @typedef {object} Actions
 * @property {(question: Question, text: string, files: Attachment[]) => void} editQuestion
 * @property {(reply: Reply, text: string) => void} editReply
 * @property {(reply: Reply) => void} continueReply
 * @property {(reply: Reply) => void} regenerate
 * @property {(message: Message, version: number) => void} choose
 */

/**
 * Keeps one view in `parent` for each item. Only the last item of a live list is live.
 * @template {object} Item
 * @param {HTMLElement} parent
 * @param {(item: Item) => View} makeView
 */
function viewList(parent, makeView) {
  /** @type {Map<Item, View>} */
  let views = new Map();
  return (/** @type {Item[]} */ items, live = false) => {
    views = new Map(items.map((item) => [item, views.get(item) ?? makeView(item)]));
    [...views.values()].forEach((view, index) => view.update(live && index === items.length - 1));
    setChildren(parent, [...views.values()].map((view) => view.node));
  };
}

/**
 * @param {Message} message
 * @param {Actions} actions
 */
function versionPicker(message, actions) {
  const at = message.earlier.length;
  const total = at + 1 + message.later.length;
  if (total === 1) return "";
  const previous = iconButton("left", "Previous version", () => actions.choose(message, at - 1));
  const next = iconButton("right", "Next version", () => actions.choose(message, at + 1));
  previous.disabled = at === 0;
  next.disabled = at === total - 1;
  return element("span", "versions", previous, `${at + 1} / ${total}`, next);
}

/**
 * Shows an editor in place of a message, until it is cancelled or the message is replaced.
 * @param {HTMLElement} node The message's.
 * @param {{text: string, files?: Attachment[], verb: string}} start
 * @param {(text: string, files: Attachment[]) => void} accept
 */
function openEditor(node, { text, files = [], verb }, accept) {
  const [shown, opener] = [[...node.children], document.activeElement];
  const cancel = () => {
    node.replaceChildren(...shown);
    if (opener instanceof HTMLElement) opener.focus();
  };
  const chips = element("div", "files");
  const keepFiles = (/** @type {Attachment[]} */ left) => {
    files = left;
    chips.replaceChildren(...fileChips(files, keepFiles));
  };
  keepFiles(files);
  const area = Object.assign(element("textarea"), { value: text, rows: 1, dir: "auto" });
  area.setAttribute("aria-label", "Edited message");
  const choices = element("div", "choices", button("Cancel", cancel), element("button", "primary", verb));
  const form = element("form", "editor", chips, area, choices);
  behaveAsMessageBox(area);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (area.value.trim() || files.length) accept(area.value, files);
  });
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    cancel();
  });
  node.replaceChildren(form);
  fitHeight(area);
  area.focus();
}

/** @type {(question: Question, actions: Actions) => View} */
function questionView(question, actions) {
  const { content, files = [] } = question;
  const bubble = Object.assign(element("div", "bubble", content), { dir: "auto", hidden: !content.trim() });
  const edit = iconButton("pencil", "Edit", () => openEditor(
    node, { text: content, files, verb: "Save and send" }, (text, kept) => actions.editQuestion(question, text, kept),
  ));
  const copy = copyButton("Copy", () => content);
  const footer = element("footer", "", copy, edit, versionPicker(question, actions));
  const node = element("article", "message user", element("div", "files", ...fileChips(files)), bubble, footer);
  node.setAttribute("aria-label", "You");
  return { node, update: () => undefined };
}

/** @type {Record<string, [mood: string, label: string] | undefined>} */
const callStates = {
  asking: ["busy", "Asks to run"],
  running: ["busy", "Running"],
  done: ["good", "Done"],
  failed: ["bad", "Failed"],
  declined: ["", "Declined"],
};

/** @type {(call: Call) => View} */
function callView(call) {
  const state = element("span");
  const names = [element("strong", "", call.tool), element("span", "hint", call.server)];
  const summary = element("summary", "", icon("plug"), ...names, state);
  const answer = (/** @type {boolean} */ allowed) => (/** @type {MouseEvent} */ click) => {
    if (click.detail > 1) return; // The second half of a double click must not answer the next call.
    decide(call, allowed);
    summary.focus();
  };
  const [result, pictures] = [element("pre"), element("div", "files")];
  const [decline, allow] = [button("Decline", answer(false)), button("Allow once", answer(true), "primary")];
  const choices = element("div", "choices", decline, allow);
  const node = element("details", "call", summary, element("pre", "", call.arguments), result, pictures, choices);
  let shown = "";

  function update() {
    if (call.state === shown) return;
    shown = call.state;
    const [mood, label] = callStates[call.state] ?? ["", ""];
    Object.assign(state, { className: `dot ${mood}`, textContent: label });
    Object.assign(result, { hidden: !call.result, textContent: call.result });
    pictures.replaceChildren(...fileChips(call.files ?? []));
    choices.hidden = call.state !== "asking";
    node.classList.toggle("asking", call.state === "asking");
    node.open = call.state === "asking" || call.state === "failed" || pictures.hasChildNodes();
  }
  return { node, update };
}

/** @type {(step: Step) => View} */
function stepView(step) {
  const [thoughts, answer] = [markdownView(), markdownView()];
  const label = element("span");
  const thinking = element("details", "thinking", element("summary", "", label, icon("right")), thoughts.node);
  const calls = element("div", "calls");
  const showCalls = viewList(calls, callView);
  thinking.addEventListener("toggle", () => thoughts.show(step.reasoning));

  /** @param {boolean} live */
  function update(live) {
    const isThinking = live && !step.content && step.calls.length === 0;
    thinking.hidden = !step.reasoning.trim();
    thinking.classList.toggle("live", isThinking);
    const time = step.thinkingSeconds < 1 ? "a moment" : duration(step.thinkingSeconds);
    setText(label, isThinking ? "Thinking…" : `Thought for ${time}`);
    if (thinking.open) thoughts.show(step.reasoning);
    answer.show(step.content);
    showCalls(step.calls);
  }
  return { node: element("div", "step", thinking, answer.node, calls), update };
}

/** @param {Step} step */
const isEmpty = (step) => !step.content && !step.reasoning.trim() && step.calls.length === 0;

/** @type {(reply: Reply) => View} What stands in for a step until its first token. */
function waitingView(reply) {
  const label = element("span");
  const bar = element("progress");
  const node = element("div", "waiting", label, bar);
  bar.setAttribute("aria-label", "Prefill progress");

  /** @param {boolean} live */
  function update(live) {
    const step = reply.steps[reply.steps.length - 1];
    const progress = promptProgress.get(step);
    node.hidden = !live || Boolean(step && !progress && !isEmpty(step));
    const { processed = 0, total = 0 } = progress ?? {};
    bar.hidden = processed >= total;
    if (bar.hidden) return setText(label, total ? "Generating…" : "Waiting for the model…");
    setText(label, `Reading ${whole(processed)} of ${count(total, "token")}`);
    bar.value = processed / total;
  }
  return { node, update };
}

/** @param {Reply} reply */
function figuresOf({ ending, tokens, seconds, model }) {
  return [
    ending === "stopped" && "Stopped",
    ending === "length" && "Cut off at the token limit",
    ending === "edited" && "Edited",
    model,
    tokens > 0 && count(tokens, "token"),
    seconds > 0 && `${rounded(tokens / seconds)} tokens/s`,
  ].filter(Boolean).join(" · ");
}

/** @type {(reply: Reply, actions: Actions) => View} */
function replyView(reply, actions) {
  const again = () => actions.regenerate(reply);
  const steps = element("div", "step");
  const showSteps = viewList(steps, stepView);
  const waiting = waitingView(reply);
  const cause = element("span");
  const problem = element("div", "problem", cause, button("Try again", again));
  const figures = element("span", "figures");
  const text = () => reply.steps.map((step) => step.content).join("\n\n").trim();
  const copy = copyButton("Copy", text);
  const regenerate = iconButton("again", "Regenerate", again);
  const edit = iconButton("pencil", "Edit the reply", () => openEditor(
    node, { text: finalStep(reply)?.content ?? "", verb: "Save" }, (edited) => actions.editReply(reply, edited),
  ));
  const goOn = button("Continue", () => actions.continueReply(reply), "continue");
  const footer = element("footer", "", versionPicker(reply, actions), copy, edit, regenerate, goOn, figures);
  const node = element("article", "message assistant", steps, waiting.node, problem, footer);
  node.setAttribute("aria-label", "The model");

  function update() {
    const live = !reply.ending;
    node.setAttribute("aria-busy", String(live));
    showSteps(reply.steps, live);
    waiting.update(live);
    problem.hidden = !reply.problem;
    setText(cause, reply.problem);
    footer.hidden = live;
    copy.hidden = live || !text();
    edit.hidden = copy.hidden;
    goOn.hidden = reply.ending === "stop" || reply.steps.every(isEmpty);
    regenerate.hidden = Boolean(reply.problem);
    setText(figures, figuresOf(reply));
  }
  return { node, update };
}

/**
 * @param {HTMLElement} parent
 * @param {Actions} actions
 * @returns {(messages: Message[]) => void}
 */
export const transcriptIn = (parent, actions) => viewList(parent, (message) => (
  message.role === "user" ? questionView(message, actions) : replyView(message, actions)
));
