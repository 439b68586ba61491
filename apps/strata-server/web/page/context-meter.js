// How much of the model's context the conversation fills.

import { byId, setText, toast } from "./dom.js";
import { percent, whole } from "./format.js";
import { chosenModel } from "./models.js";

/** @typedef {import("./conversation.js").Message} Message */

/** Typical of English and of code. */
const charactersPerToken = 4;
/** The server's default limit, which a screenshot or a photo reaches. */
const tokensPerPicture = 1024;

/** @param {Message} message */
export function picturesIn(message) {
  /** @type {{files?: {picture?: string}[]}[]} */
  const holders = message.role === "user" ? [message] : message.steps.flatMap((step) => step.calls);
  return holders.flatMap(({ files = [] }) => files).filter((file) => file.picture).length;
}

/** @param {Message} message */
function charactersIn(message) {
  const texts = message.role === "user"
    ? [message.content, ...(message.files ?? []).map((file) => file.text)]
    : message.steps.flatMap(({ reasoning, content, calls }) => (
      [reasoning, content, ...calls.flatMap((call) => [call.arguments, call.result])]
    ));
  return texts.reduce((sum, text) => sum + text.length, 0);
}

/**
 * The server's count at the end of the last reply that has one, plus an estimate for what follows it.
 * @param {Message[]} messages
 */
function tokensIn(messages) {
  let [counted, characters] = [0, 0];
  for (const message of messages) {
    if (message.role === "assistant" && message.contextTokens) [counted, characters] = [message.contextTokens, 0];
    else characters += charactersIn(message) + picturesIn(message) * tokensPerPicture * charactersPerToken;
  }
  return { tokens: counted + Math.ceil(characters / charactersPerToken), isEstimate: characters > 0 };
}

/** @param {Message[]} messages With the one that is being written. */
export function showContext(messages) {
  const meter = byId("context");
  const limit = chosenModel()?.max_model_len ?? 0;
  const { tokens, isEstimate } = tokensIn(messages);
  meter.hidden = !limit || !tokens;
  if (meter.hidden) return;
  const share = tokens / limit;
  const figures = `${whole(tokens)} of ${whole(limit)} tokens`;
  const advice = share >= 0.9 ? " Start a new chat, or attach less." : "";
  meter.title = `Context: ${isEstimate ? "about " : ""}${figures} (${percent(share)}).${advice}`;
  meter.setAttribute("aria-label", meter.title);
  meter.classList.toggle("full", share >= 0.9);
  meter.style.setProperty("--share", percent(Math.min(1, share)));
  meter.onclick = () => toast(meter.title); // A touch screen shows no tooltip.
  setText(byId("context-figures"), `${isEstimate ? "≈ " : ""}${whole(tokens)} / ${whole(limit)}`);
}
