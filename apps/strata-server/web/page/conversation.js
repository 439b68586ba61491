// A conversation as it is saved, with every version of each edited or regenerated turn.

/** Optional fields can be added without a new version. */
export const formatVersion = 1;

/**
 * @typedef {object} Call
 * @property {string} id
 * @property {string} name As the model knows the tool.
 * @property {string} server
 * @property {string} tool
 * @property {string} arguments JSON, as the model wrote it.
 * @property {string} state asking, running, done, failed or declined.
 * @property {string} result
 * @property {Attachment[]} [files] The pictures in the result.
 */

/**
 * What the model generated for one request. A reply has a further step after each round of tool calls.
 * @typedef {{reasoning: string, thinkingSeconds: number, content: string, calls: Call[]}} Step
 */

/**
 * A text file or, if it has a data: URL in `picture`, a picture with no text.
 * @typedef {{name: string, text: string, picture?: string}} Attachment
 */

/**
 * `earlier` and `later` are the other versions of the conversation from this message on.
 * @typedef {{earlier: Message[][], later: Message[][]}} Versions
 * @typedef {Versions & {role: "user", content: string, files?: Attachment[]}} Question
 * @typedef {Versions & {role: "assistant", steps: Step[]} & Outcome} Reply
 * @typedef {Question | Reply} Message
 * @typedef {{version: number, id: string, title: string, updated: number, messages: Message[]}} Conversation
 */

/**
 * @typedef {object} Outcome
 * @property {string} ending stop, length, stopped, failed or edited; empty while the reply is being generated.
 * @property {string} problem
 * @property {number} tokens
 * @property {number} seconds The time spent decoding, without the prefill.
 * @property {string} [model] Which model generated it, if the server had several.
 * @property {number} [contextTokens] The server's count of the prompt and the reply together.
 */

/** @returns {Conversation} */
export function newConversation() {
  const id = [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(36)).join("");
  return { version: formatVersion, id, title: "", updated: Date.now(), messages: [] };
}

/** @type {(content: string, files: Attachment[]) => Question} */
export const newQuestion = (content, files) => (
  { role: "user", content, files: files.length ? files : undefined, earlier: [], later: [] }
);

/** @type {() => Step} */
export const newStep = () => ({ reasoning: "", thinkingSeconds: 0, content: "", calls: [] });

/** @type {() => Reply} */
export const newReply = () => (
  { role: "assistant", steps: [], ending: "", problem: "", tokens: 0, seconds: 0, earlier: [], later: [] }
);

/** @param {string} text */
export const titleFrom = (text) => [...text.trim().slice(0, 400).replace(/\s+/g, " ")].slice(0, 80).join("");

/** @param {Question} first */
export const defaultTitle = (first) => titleFrom(first.content.trim() || (first.files?.[0].name ?? ""));

/**
 * The step that ends a reply, which the user can edit and the model can continue. There is none after a tool call.
 * @param {Reply} reply
 */
export function finalStep({ steps }) {
  const last = steps[steps.length - 1];
  return last?.calls.length === 0 ? last : undefined;
}

/**
 * @param {Message[]} messages
 * @param {number} index
 */
function versionsAt(messages, index) {
  const [first, ...rest] = messages.slice(index);
  return [...first.earlier, [{ ...first, earlier: [], later: [] }, ...rest], ...first.later];
}

/**
 * Puts `message` in place of those from `index` on, which become its earlier version.
 * @param {Message[]} messages
 * @param {number} index
 * @param {Message} message
 */
export function addVersion(messages, index, message) {
  message.earlier = versionsAt(messages, index);
  messages.splice(index, Infinity, message);
}

/**
 * @param {Message[]} messages
 * @param {number} index
 * @param {number} chosen
 */
export function chooseVersion(messages, index, chosen) {
  const versions = versionsAt(messages, index);
  const [first, ...rest] = versions[chosen];
  const shown = { ...first, earlier: versions.slice(0, chosen), later: versions.slice(chosen + 1) };
  messages.splice(index, Infinity, shown, ...rest);
}

/**
 * Adds a version of the reply at `index` that ends with `content`. The later messages stay, in both versions.
 * @param {Message[]} messages
 * @param {number} index
 * @param {string} content
 */
export function addEditedReply(messages, index, content) {
  const copies = messages.slice(index).map((each) => (
    readMessage({ ...each, earlier: [], later: [], contextTokens: undefined })
  ));
  const [old, ...rest] = /** @type {[Reply, ...Message[]]} */ (copies);
  const edited = { ...newReply(), steps: old.steps, model: old.model, ending: "edited" };
  const step = finalStep(edited);
  if (step) step.content = content;
  else edited.steps.push({ ...newStep(), content });
  addVersion(messages, index, edited);
  messages.push(...rest);
}

/**
 * Ends a reply that was cut short, and the calls that it had left open.
 * @param {Reply} reply
 */
export function markStopped(reply) {
  reply.ending = reply.ending || "stopped";
  for (const call of reply.steps.flatMap((step) => step.calls)) {
    if (call.state === "asking") Object.assign(call, { state: "declined", result: "The call was not made." });
    if (call.state === "running") Object.assign(call, { state: "failed", result: "The call was interrupted." });
  }
}

/** @type {(value: unknown) => string} */
const text = (value) => (typeof value === "string" ? value : "");
/** @type {(value: unknown) => number} */
const number = (value) => (typeof value === "number" ? value : 0);

/** @type {(saved: any) => Call} */
const readCall = (saved) => ({
  id: text(saved.id),
  name: text(saved.name),
  server: text(saved.server),
  tool: text(saved.tool),
  arguments: text(saved.arguments),
  state: text(saved.state),
  result: text(saved.result),
  files: saved.files?.map(readFile),
});

/** @type {(saved: any) => Attachment} */
const readFile = (saved) => ({
  name: text(saved.name),
  text: text(saved.text),
  ...(text(saved.picture).startsWith("data:image/") ? { picture: saved.picture } : {}),
});

/** @type {(saved: any) => Step} */
const readStep = (saved) => ({
  reasoning: text(saved.reasoning),
  thinkingSeconds: number(saved.thinkingSeconds),
  content: text(saved.content),
  calls: saved.calls.map(readCall),
});

/** @type {(saved: any) => Message} */
function readMessage(saved) {
  const versions = { earlier: saved.earlier.map(readMessages), later: saved.later.map(readMessages) };
  const files = (saved.files ?? []).map(readFile);
  if (saved.role === "user") return { ...newQuestion(text(saved.content), files), ...versions };
  /** @type {Reply} */
  const reply = {
    role: "assistant",
    steps: saved.steps.map(readStep),
    ending: text(saved.ending),
    problem: text(saved.problem),
    tokens: number(saved.tokens),
    seconds: number(saved.seconds),
    model: text(saved.model) || undefined,
    contextTokens: number(saved.contextTokens) || undefined,
    ...versions,
  };
  markStopped(reply);
  return reply;
}

/** @type {(saved: any) => Message[]} */
function readMessages(saved) {
  if (saved.length === 0) throw new TypeError("no messages");
  return saved.map(readMessage);
}

/**
 * Checks what was saved or imported.
 * @param {any} saved
 * @returns {Conversation}
 */
export function readConversation(saved) {
  if (saved?.version > formatVersion) throw new Error("a newer Strata saved that conversation; update this one");
  try {
    if (saved.version !== formatVersion || !/^\w+$/.test(text(saved.id))) throw new TypeError("no version or id");
    const messages = readMessages(saved.messages);
    return { version: formatVersion, id: saved.id, title: text(saved.title), updated: number(saved.updated), messages };
  } catch {
    throw new Error("that is not a conversation as Strata saves it; export it again");
  }
}
