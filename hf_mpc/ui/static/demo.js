// The demo page: connects the thread editor, the settings and one panel per selected model.

import {
  getElement, handleSubmit, readStorage, requestJson, setChildren, setLabelOptions, setOptions,
  showError, writeStorage,
} from "./common.js";
import { ThreadEditor } from "./editor.js";
import { ModelPanel } from "./panel.js";
import { listMessageOptions } from "./thread.js";

const STORAGE_KEY = "hf-mpc settings";
const TYPING_DELAY_MS = 300;
const MAX_REPLY_COUNT = 8;

const form = getElement("settings");
const fields = form.elements;
const editor = new ThreadEditor(handleThreadChange, selectAddressee);
let models = [];
let panels = [];
let planTimer;

function readTurn() {
  return {
    messages: editor.messages,
    speaker: fields.speaker.value.trim() || null,
    to: fields.to.value === "" ? null : Number(fields.to.value),
    role: fields.role.value || null,
    act: fields.act.value || null,
  };
}

function readDecoding() {
  const method = fields.method.value;
  const n = method === "greedy" ? 1 : Number(fields.n.value);
  const beams = method === "beam" && n > 4 ? { beams: n } : {};
  return { method, n, temperature: Number(fields.temperature.value), seed: Number(fields.seed.value), ...beams };
}

const storeSettings = () =>
  writeStorage("sessionStorage", STORAGE_KEY, Object.fromEntries(new FormData(form)));

function renderPanelState() {
  const plan = panels[0]?.plan;
  editor.showPlan(readTurn().to ?? plan?.reply_to, plan?.questions);
  getElement("stop").disabled = !panels.some((panel) => panel.isGenerating);
}

/** Discard the plans and replies, which no longer match the page, and request new plans. */
function refreshPlans(delayMs = 0) {
  storeSettings();
  showError(getElement("reply-error"));
  for (const panel of panels) panel.reset();
  clearTimeout(planTimer);
  planTimer = setTimeout(() => panels.forEach((panel) => panel.updatePlan(readTurn())), delayMs);
}

function setAddressee(index) {
  setOptions(fields.to, [["", "(auto)"], ...listMessageOptions(editor.messages)], index);
}

function selectAddressee(index) {
  setAddressee(index);
  refreshPlans();
}

function handleThreadChange() {
  fields.speaker.value = "";
  selectAddressee("");
}

/** Show a panel per selected model. A model that stays selected keeps its panel. */
function updatePanels(act = fields.act.value, role = fields.role.value) {
  const others = models.map(({ name }) => [name, name]).filter(([name]) => name !== fields.model.value);
  setOptions(fields.otherModel, [["", "(none)"], ...others]);
  const names = [fields.model.value, fields.otherModel.value].filter(Boolean);
  const listLabels = (key) => models.filter(({ name }) => names.includes(name)).flatMap((m) => m[key]);
  setLabelOptions(fields.act, "(auto)", listLabels("reply_acts"), act);
  setLabelOptions(fields.role, "(auto)", listLabels("roles"), role);
  editor.setLabels({ acts: listLabels("message_acts"), roles: listLabels("roles") });

  for (const panel of panels) if (!names.includes(panel.model)) panel.reset();
  panels = names.map((name) => panels.find((panel) => panel.model === name) ?? createPanel(name));
  setChildren(getElement("panels"), panels.map((panel) => panel.element));
  renderPanelState();
}

function createPanel(name) {
  const panel = new ModelPanel(name, renderPanelState, (message) => editor.addMessage(message));
  panel.updatePlan(readTurn());
  return panel;
}

function generateReplies() {
  const decoding = readDecoding();
  let problem = "";
  if (!editor.messages.length) problem = "the thread is empty; add a message to answer";
  else if (!(decoding.n >= 1 && decoding.n <= MAX_REPLY_COUNT)) {
    problem = `ask for 1 to ${MAX_REPLY_COUNT} replies, under Decoding`;
  }
  showError(getElement("reply-error"), problem);
  if (problem) return;
  clearTimeout(planTimer);
  storeSettings();
  for (const panel of panels) panel.generateReplies(readTurn(), decoding);
}

handleSubmit(form, generateReplies);
getElement("stop").onclick = () => panels.forEach((panel) => panel.stopGenerating());
getElement("again").onclick = () => {
  fields.seed.value = Number(fields.seed.value) + 1;
  generateReplies();
};
form.oninput = ({ target: { name } }) => {
  if (name === "model" || name === "otherModel") updatePanels();
  else if (name === "speaker") refreshPlans(TYPING_DELAY_MS);
  else if (["to", "role", "act"].includes(name)) refreshPlans();
  storeSettings();
};

const settings = readStorage("sessionStorage", STORAGE_KEY) ?? {};
for (const name of ["speaker", "method", "n", "temperature", "seed"]) {
  fields[name].value = settings[name] ?? fields[name].value;
}
setAddressee(settings.to);
try {
  models = await requestJson("page/models");
  const options = models.map(({ name }) => [name, name]);
  setOptions(fields.model, options, settings.model);
  setOptions(fields.otherModel, [["", "(none)"], ...options], settings.otherModel);
  getElement("model-fields").hidden = models.length < 2;
  updatePanels(settings.act, settings.role);
} catch (error) {
  showError(getElement("reply-error"), `${error.message}; reload the page`);
}
