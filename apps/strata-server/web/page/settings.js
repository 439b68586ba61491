// What the user has chosen, kept in this browser, and the dialog that changes it.

import { byId, find, toast } from "./dom.js";
import { count, sentence } from "./format.js";
import { apiKey, forgetKey } from "./key.js";
import { exportConversations, importConversations } from "./store.js";

const storageName = "strata.settings.1";
const dialog = find("settings", HTMLDialogElement);
const system = find("system", HTMLTextAreaElement);
const theme = find("theme", HTMLSelectElement);
const effort = find("effort", HTMLSelectElement);
const useTools = find("use-tools", HTMLInputElement);
const sampling = [...byId("sampling").querySelectorAll("input")];
const fields = [system, theme, effort, ...sampling];

export const systemMessage = () => system.value.trim();
export const wantsTools = () => useTools.checked;

/** The fields of a request that the user has set. */
export function chosenSampling() {
  const numbers = sampling.filter((field) => field.value && field.validity.valid);
  return {
    ...Object.fromEntries(numbers.map((field) => [field.name, field.valueAsNumber])),
    reasoning_effort: effort.value || undefined,
  };
}

function save() {
  const values = Object.fromEntries(fields.map((field) => [field.name, field.value]));
  localStorage.setItem(storageName, JSON.stringify({ ...values, tools: useTools.checked }));
  document.documentElement.dataset.theme = theme.value;
}

function restore() {
  const saved = JSON.parse(localStorage.getItem(storageName) ?? "{}");
  for (const field of fields) field.value = saved[field.name] ?? "";
  useTools.checked = saved.tools ?? true;
  document.documentElement.dataset.theme = theme.value;
}

async function download() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await exportConversations());
  link.download = `strata-conversations-${new Date().toISOString().slice(0, 10)}.json`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

async function upload() {
  const picker = find("import-file", HTMLInputElement);
  const file = picker.files?.[0];
  if (!file) return;
  dialog.close();
  toast(await importConversations(file).then((added) => `Imported ${count(added, "conversation")}.`, sentence));
  picker.value = "";
}

export function startSettings() {
  restore();
  addEventListener("storage", restore);
  for (const field of [...fields, useTools]) field.addEventListener("input", save);
  byId("open-settings").addEventListener("click", () => {
    byId("key-setting").hidden = !apiKey();
    dialog.showModal();
    byId("settings-title").focus(); // A field would raise a phone's keyboard.
  });
  byId("export").addEventListener("click", download);
  byId("import").addEventListener("click", () => byId("import-file").click());
  byId("import-file").addEventListener("change", upload);
  byId("forget-key").addEventListener("click", () => {
    forgetKey();
    dialog.close();
  });
}
