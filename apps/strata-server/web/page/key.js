// The API key, and the dialog that asks for it.

import { byId, find, setText } from "./dom.js";

const storageName = "strata.key";
const dialog = find("key-dialog", HTMLDialogElement);
const field = find("key", HTMLInputElement);

/** @type {Promise<boolean> | undefined} */
let question;

export const apiKey = () => sessionStorage.getItem(storageName) ?? localStorage.getItem(storageName) ?? "";

export function forgetKey() {
  sessionStorage.removeItem(storageName);
  localStorage.removeItem(storageName);
}

/** Says whether a key was given. Callers who ask at the same time share one dialog. */
export function askForKey() {
  question = question ?? new Promise((resolve) => {
    setText(byId("key-problem"), apiKey() ? "The server did not accept that key." : "");
    field.value = "";
    dialog.returnValue = "";
    dialog.showModal();
    dialog.onclose = () => {
      const given = dialog.returnValue === "given";
      forgetKey();
      const storage = find("remember-key", HTMLInputElement).checked ? localStorage : sessionStorage;
      if (given) storage.setItem(storageName, field.value.trim());
      question = undefined;
      resolve(given);
    };
  });
  return question;
}

byId("cancel-key").addEventListener("click", () => dialog.close());
