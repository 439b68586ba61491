// Text files and pictures that go with a message: reading them, showing them, and the list in the message box.

import { byId, element, find, icon, iconButton, toast } from "./dom.js";
import { bytes, sentence } from "./format.js";
import { chosenModelSees } from "./models.js";
import { isPicture, readPicture } from "./pictures.js";

/** @typedef {import("./conversation.js").Attachment} Attachment */

const largestFile = 1024 * 1024;
const mostFiles = 16;

/** Control characters that text does not have. Logs have the others: bell, backspace, escape and so on. */
const binary = /[\0-\x06\x10-\x19\x1c-\x1f]/; // eslint-disable-line no-control-regex

/**
 * Reads a picture, or text in UTF-8, or in UTF-16 that starts with a byte order mark.
 * @param {File} file
 * @returns {Promise<Attachment>}
 */
async function readAttachment(file) {
  const refusal = (/** @type {string} */ cause) => new Error(`“${file.name}” ${cause}`);
  if (isPicture(file)) {
    if (!chosenModelSees()) throw refusal("is a picture, and this model cannot see; choose one with a vision tower");
    return { name: file.name, text: "", picture: await readPicture(file, refusal) };
  }
  if (file.size > largestFile) throw refusal(`is over the limit of ${bytes(largestFile)}; attach a part of it`);
  const data = new Uint8Array(await file.arrayBuffer().catch(() => {
    throw refusal("cannot be read; if it is a folder, attach the files in it");
  }));
  const orderMark = data[0] * 256 + data[1];
  const encoding = orderMark === 0xfffe ? "utf-16le" : orderMark === 0xfeff ? "utf-16be" : "utf-8";
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(data);
    if (binary.test(text)) throw new TypeError("binary");
    return { name: file.name, text };
  } catch {
    throw refusal("is not a text file; only text in UTF-8, or in UTF-16 with a byte order mark, can be attached");
  }
}

/** @type {(src: string, alt: string) => HTMLElement} */
const shownPicture = (src, alt) => Object.assign(element("img", ""), { src, alt });

/** @param {Attachment} file */
function preview({ name, text, picture }) {
  byId("preview-title").textContent = name;
  byId("preview-text").textContent = text;
  byId("preview-text").hidden = Boolean(picture);
  byId("preview-picture").replaceChildren(...(picture ? [shownPicture(picture, name)] : []));
  find("preview", HTMLDialogElement).showModal();
  byId("preview-text").scrollTo(0, 0);
}

/**
 * A chip for each file, which opens its text or its picture.
 * @param {Attachment[]} files
 * @param {(left: Attachment[]) => void} [remove] If given, each chip can be removed.
 */
export function fileChips(files, remove) {
  return files.map((file) => {
    const face = file.picture ? [shownPicture(file.picture, file.name)] : [icon("file"), element("bdi", "", file.name)];
    const open = element("button", "quiet", ...face);
    Object.assign(open, { type: "button", title: file.name, onclick: () => preview(file) });
    const chip = element("span", file.picture ? "chip picture" : "chip", open);
    if (remove) chip.append(iconButton("cross", `Remove ${file.name}`, () => remove(files.filter((f) => f !== file))));
    return chip;
  });
}

/** @type {Attachment[]} */
let pending = [];
let changed = () => {};

/** The files that the next message will carry. */
export const pendingFiles = () => pending;

/** @param {Attachment[]} files */
export function setPendingFiles(files) {
  pending = files;
  byId("pending-files").replaceChildren(...fileChips(files, (left) => {
    setPendingFiles(left);
    byId("attach").focus();
  }));
  changed();
}

/** @param {File[]} files */
async function attach(files) {
  const problems = [];
  for (const file of files) {
    if (pending.length >= mostFiles) {
      problems.push(`A message takes at most ${mostFiles} files; send the rest with the next one.`);
      break;
    }
    try {
      const read = await readAttachment(file);
      setPendingFiles([...pending, read]);
    } catch (problem) {
      problems.push(sentence(problem));
    }
  }
  if (problems.length) toast(problems.slice(0, 3).join(" ") + (problems.length > 3 ? " Others were refused too." : ""));
}

function acceptDrops() {
  const hasFiles = (/** @type {DragEvent} */ event) => event.dataTransfer?.types.includes("Files");
  const highlight = (/** @type {boolean} */ on) => byId("composer").classList.toggle("dropping", on);
  // The whole window listens, because a browser would leave the page to open a file that missed the message box.
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", () => highlight(false));
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    highlight(false);
    if (byId("chat").hidden) byId("chat-tab").click();
    attach([...event.dataTransfer?.files ?? []]);
  });
}

/** @param {() => void} listener Hears when the pending files change. */
export function startAttachments(listener) {
  changed = listener;
  const picker = find("attach-files", HTMLInputElement);
  byId("attach").title = `Attach pictures, or text files of up to ${bytes(largestFile)} each`;
  byId("attach").addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    attach([...picker.files ?? []]);
    picker.value = "";
  });
  byId("draft").addEventListener("paste", (event) => {
    const files = [...event.clipboardData?.files ?? []];
    // An office program copies a picture of the selection along with its text.
    const isText = event.clipboardData?.getData("text/plain") && files.every((file) => file.type.startsWith("image/"));
    if (files.length === 0 || isText) return;
    event.preventDefault();
    attach(files);
  });
  acceptDrops();
}
