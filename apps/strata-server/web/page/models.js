// The models that the server lists, the picker that chooses one, and the button that unloads it.

import { fetchJson } from "./api.js";
import { byId, find, setText, toast } from "./dom.js";
import { sentence } from "./format.js";

/**
 * An entry of /v1/models.
 * @typedef {object} Model
 * @property {string} id
 * @property {string} [use]
 * @property {number} [max_model_len]
 * @property {{value: string}} [status]
 * @property {{input_modalities: string[]}} [architecture]
 */

const storageName = "strata.model";
const picker = find("model-picker", HTMLSelectElement);

/** @type {Model[]} */
let models = [];
let wanted = localStorage.getItem(storageName);
let changed = () => {};

/**
 * The user's choice if the server still lists it, and otherwise the server's default, which it lists first.
 * @returns {Model | undefined}
 */
export const chosenModel = () => models.find((model) => model.id === wanted) ?? models[0];

/** The `model` of a request. Until the list has arrived, it is the choice that this browser remembers. */
export const chosenName = () => chosenModel()?.id ?? wanted ?? undefined;

/** Until the list has arrived, the model is given the benefit of the doubt. */
export const chosenModelSees = () => chosenModel()?.architecture?.input_modalities.includes("image") ?? true;

export const hasSeveralModels = () => models.length > 1;

function draw() {
  const names = models.map((model) => model.id);
  // Replacing the options would close the menu, so that waits for a real change.
  if (JSON.stringify(names) !== JSON.stringify([...picker.options].map((option) => option.value))) {
    picker.replaceChildren(...names.map((name) => new Option(name, name)));
  }
  const name = chosenModel()?.id ?? "";
  if (picker.value !== name) picker.value = name;
  setText(byId("model"), name);
  picker.hidden = !hasSeveralModels();
  byId("model").hidden = hasSeveralModels();
  changed();
}

export async function refreshModels() {
  /** @type {Model[]} */
  const listed = (await fetchJson("v1/models")).data;
  models = listed.filter(({ use = "chat" }) => use === "chat");
  draw();
}

async function unload() {
  const button = find("unload", HTMLButtonElement);
  button.disabled = true;
  await fetchJson("v1/unload", { body: JSON.stringify({ model: chosenName() }) })
    .catch((problem) => toast(sentence(problem)));
  button.disabled = false;
}

/**
 * @param {object} listeners
 * @param {() => void} listeners.listed Hears each time that the list or the choice may have changed.
 * @param {() => void} listeners.acted Hears when the user has chosen or unloaded a model.
 */
export function startModels({ listed, acted }) {
  changed = listed;
  picker.addEventListener("change", () => {
    wanted = picker.value;
    localStorage.setItem(storageName, wanted);
    draw();
    acted();
  });
  byId("unload").addEventListener("click", () => unload().then(acted));
}
