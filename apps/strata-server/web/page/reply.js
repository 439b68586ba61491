// Generating a reply: one streamed request, and another after each round of tool calls.

import { fetchEvents } from "./api.js";
import { markStopped } from "./conversation.js";
import { sentence } from "./format.js";
import { chosenSampling, systemMessage } from "./settings.js";
import { runCall, toolsOnOffer } from "./tools.js";

/**
 * @typedef {import("./conversation.js").Call} Call
 * @typedef {import("./conversation.js").Conversation} Conversation
 * @typedef {import("./conversation.js").Message} Message
 * @typedef {import("./conversation.js").Reply} Reply
 * @typedef {import("./conversation.js").Step} Step
 * @typedef {import("./tools.js").Offer} Offer
 * @typedef {{signal: AbortSignal, changed: () => void}} Watcher
 */

/** A limit on the rounds, so that a model which keeps calling tools that do not exist is stopped. */
const mostSteps = 32;

/**
 * The server's prefill progress, for each step that is being generated.
 * @type {WeakMap<Step, {processed: number, total: number}>}
 */
export const promptProgress = new WeakMap();

/** @param {Step} step */
function wireStep({ content, reasoning, calls }) {
  if (!content && calls.length === 0) return [];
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
    ...calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: call.result })),
  ];
}

/** @param {Message[]} messages */
function wireMessages(messages) {
  const wire = systemMessage() ? [{ role: "system", content: systemMessage() }] : [];
  for (const message of messages) {
    const last = wire[wire.length - 1];
    if (message.role === "assistant") wire.push(...message.steps.flatMap(wireStep));
    else if (last?.role === "user") last.content += `\n\n${message.content}`; // Many templates want turns to alternate.
    else wire.push({ role: "user", content: message.content });
  }
  return wire;
}

/**
 * @param {Conversation} conversation
 * @param {Offer} offer
 */
function requestBody({ id, messages }, offer) {
  const tools = [...offer].map(([name, { tool }]) => ({ type: "function", function: { ...tool, name } }));
  return JSON.stringify({
    messages: wireMessages(messages),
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
 * @param {Offer} offer
 * @param {Watcher} watcher
 */
async function writeStep(conversation, reply, offer, { signal, changed }) {
  /** @type {Step} */
  const step = { reasoning: "", thinkingSeconds: 0, content: "", calls: [] };
  reply.steps.push(step);
  changed();

  /** @type {Call[]} */
  const calls = [];
  let finish = "";
  let firstThought = 0;
  for await (const event of fetchEvents("v1/chat/completions", { body: requestBody(conversation, offer), signal })) {
    const { delta = {}, finish_reason: reason } = event.choices?.[0] ?? {};
    if (event.prompt_progress) promptProgress.set(step, event.prompt_progress);
    if (delta.reasoning_content) {
      firstThought = firstThought || performance.now();
      step.reasoning += delta.reasoning_content;
      step.thinkingSeconds = (performance.now() - firstThought) / 1000;
    }
    step.content += delta.content ?? "";
    for (const piece of delta.tool_calls ?? []) addToCall(calls, piece, offer);
    if (event.timings) {
      reply.tokens += event.timings.predicted_n;
      reply.seconds += event.timings.predicted_ms / 1000;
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
 * Never throws: how it ended is in the reply.
 * @param {Conversation} conversation
 * @param {Reply} reply Its last message.
 * @param {Watcher} watcher
 */
export async function writeReply(conversation, reply, watcher) {
  try {
    const offer = await toolsOnOffer(watcher.signal);
    while (!reply.ending) {
      if (reply.steps.length === mostSteps) throw new Error("the model keeps calling tools; tell it to go on");
      await writeStep(conversation, reply, offer, watcher);
    }
  } catch (problem) {
    if (!watcher.signal.aborted) Object.assign(reply, { ending: "failed", problem: sentence(problem) });
    markStopped(reply);
  }
}
