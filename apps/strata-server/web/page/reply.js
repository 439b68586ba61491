// Generating a reply: one streamed request, and another after each round of tool calls.

import { fetchEvents } from "./api.js";
import { finalStep, markStopped, newStep } from "./conversation.js";
import { sentence } from "./format.js";
import { chosenName, hasSeveralModels } from "./models.js";
import { chosenSampling, systemMessage } from "./settings.js";
import { runCall, toolsOnOffer } from "./tools.js";

/**
 * @typedef {import("./conversation.js").Attachment} Attachment
 * @typedef {import("./conversation.js").Call} Call
 * @typedef {import("./conversation.js").Conversation} Conversation
 * @typedef {import("./conversation.js").Message} Message
 * @typedef {import("./conversation.js").Question} Question
 * @typedef {import("./conversation.js").Reply} Reply
 * @typedef {import("./conversation.js").Step} Step
 * @typedef {import("./tools.js").Offer} Offer
 * @typedef {{model: string | undefined, offer: Offer}} Setup What stays the same for all the steps of a reply.
 * @typedef {{signal: AbortSignal, changed: () => void}} Watcher
 */

/** A limit on the rounds, so that a model which keeps calling tools that do not exist is stopped. */
const mostSteps = 32;

/**
 * The server's prefill progress, for each step whose request has not yet produced any text.
 * @type {WeakMap<Step, {processed: number, total: number}>}
 */
export const promptProgress = new WeakMap();

/**
 * Each file comes before the text, in a code fence that is longer than any run of backticks in the file.
 * @param {Question} question
 */
function wireText({ content, files = [] }) {
  const blocks = files.filter((file) => !file.picture).map(({ name, text }) => {
    const longestRun = (text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
    const fence = "`".repeat(longestRun + 1);
    return `File ${JSON.stringify(name)}:\n${fence}\n${text.replace(/\r?\n$/, "")}\n${fence}`;
  });
  return [...blocks, content].filter(Boolean).join("\n\n");
}

/**
 * A message's content: the pictures among `files`, and then the text.
 * @param {string} text
 * @param {Attachment[]} files
 */
function wireContent(text, files = []) {
  const pictures = files.filter((file) => file.picture)
    .map((file) => ({ type: "image_url", image_url: { url: file.picture } }));
  return pictures.length ? [...pictures, { type: "text", text }] : text;
}

/**
 * One turn for questions that follow each other, since many templates want turns to alternate.
 * @param {Question[]} questions
 */
function wireQuestions(questions) {
  const text = questions.map(wireText).join("\n\n");
  return { role: "user", content: wireContent(text, questions.flatMap(({ files = [] }) => files)) };
}

/**
 * @param {Step} step
 * @param {boolean} isOpen Whether the model is to continue it, in which case its thinking alone is worth sending.
 */
function wireStep({ content, reasoning, calls }, isOpen) {
  if (!content && calls.length === 0 && !(isOpen && reasoning.trim())) return [];
  const toolCalls = calls.map((call) => (
    { id: call.id, type: "function", function: { name: call.name, arguments: call.arguments } }
  ));
  return [
    {
      role: "assistant",
      content,
      reasoning_content: reasoning || undefined,
      tool_calls: calls.length ? toolCalls : undefined,
    },
    ...calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: wireContent(call.result, call.files) })),
  ];
}

/**
 * @param {Message[]} messages
 * @param {Step} open The step that is to be generated. The server continues whatever it already holds.
 */
function wireMessages(messages, open) {
  /** @type {object[]} */
  const wire = systemMessage() ? [{ role: "system", content: systemMessage() }] : [];
  /** @type {Question[]} */
  const questions = [];
  const endQuestions = () => questions.length && wire.push(wireQuestions(questions.splice(0)));
  for (const message of messages) {
    if (message.role === "user") questions.push(message);
    const steps = message.role === "user" ? [] : message.steps.flatMap((step) => wireStep(step, step === open));
    if (steps.length) endQuestions();
    wire.push(...steps);
  }
  endQuestions();
  return wire;
}

/**
 * @param {Conversation} conversation
 * @param {Step} step
 * @param {Setup} setup
 */
function requestBody({ id, messages }, step, { model, offer }) {
  const tools = [...offer].map(([name, { tool }]) => ({ type: "function", function: { ...tool, name } }));
  return JSON.stringify({
    model,
    messages: wireMessages(messages, step),
    tools: tools.length ? tools : undefined,
    stream: true,
    return_progress: true,
    store: false, // The server must not keep the conversation across a restart,
    strata_conversation: id, // and this id lets the page delete the server's copy.
    ...chosenSampling(),
  });
}

/**
 * @param {Call[]} calls
 * @param {{index: number, id?: string, function?: {name?: string, arguments?: string}}} piece
 * @param {Offer} offer
 */
function addToCall(calls, piece, offer) {
  if (!calls[piece.index]) {
    const [id, name] = [piece.id ?? "", piece.function?.name ?? ""];
    const { server = "", tool = { name } } = offer.get(name) ?? {};
    calls[piece.index] = { id, name, server, tool: tool.name, arguments: "", state: "asking", result: "" };
  }
  calls[piece.index].arguments += piece.function?.arguments ?? "";
}

/**
 * @param {Conversation} conversation
 * @param {Reply} reply Its last message.
 * @param {Setup} setup
 * @param {Watcher} watcher
 */
async function writeStep(conversation, reply, setup, { signal, changed }) {
  if (!finalStep(reply)) reply.steps.push(newStep());
  const step = reply.steps[reply.steps.length - 1];
  const body = requestBody(conversation, step, setup);
  reply.contextTokens = undefined;
  promptProgress.set(step, { processed: 0, total: 0 });
  changed();

  /** @type {Call[]} */
  const calls = [];
  let finish = "";
  let firstThought = 0;
  for await (const event of fetchEvents("v1/chat/completions", { body, signal })) {
    const { delta = {}, finish_reason: reason } = event.choices?.[0] ?? {};
    if (event.prompt_progress) promptProgress.set(step, event.prompt_progress);
    if (delta.content || delta.reasoning_content?.trim() || reason) promptProgress.delete(step);
    if (delta.reasoning_content) {
      firstThought = firstThought || performance.now() - 1000 * step.thinkingSeconds;
      step.reasoning += delta.reasoning_content;
      step.thinkingSeconds = (performance.now() - firstThought) / 1000;
    }
    step.content += delta.content ?? "";
    for (const piece of delta.tool_calls ?? []) addToCall(calls, piece, setup.offer);
    if (event.timings) {
      reply.tokens += event.timings.predicted_n;
      reply.seconds += event.timings.predicted_ms / 1000;
      reply.contextTokens = event.timings.cache_n + event.timings.prompt_n + event.timings.predicted_n;
    }
    finish = reason ?? finish;
    changed();
  }
  if (finish === "tool_calls") step.calls = calls;
  if (step.calls.length === 0) reply.ending = finish === "length" ? "length" : "stop";
  changed();
  await Promise.all(step.calls.map((call) => runCall(call, signal, changed)));
}

/**
 * Generates a reply, or the rest of one. Never throws: how it ended is in the reply.
 * @param {Conversation} conversation
 * @param {Reply} reply Its last message.
 * @param {Watcher} watcher
 */
export async function writeReply(conversation, reply, watcher) {
  const model = chosenName();
  Object.assign(reply, { ending: "", problem: "", model: hasSeveralModels() ? model : undefined });
  try {
    const offer = await toolsOnOffer(watcher.signal);
    for (let steps = 0; !reply.ending; steps++) {
      if (steps === mostSteps) throw new Error("the model keeps calling tools; tell it to go on");
      await writeStep(conversation, reply, { model, offer }, watcher);
    }
  } catch (problem) {
    if (!watcher.signal.aborted) Object.assign(reply, { ending: "failed", problem: sentence(problem) });
    markStopped(reply);
  }
}
