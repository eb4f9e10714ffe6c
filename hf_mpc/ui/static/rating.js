// The rating page. The browser stores the rater's name and all answers that are not saved yet.

import {
  createElement, getElement, handleSubmit, readStorage, requestJson, setChildren, showError,
  writeStorage,
} from "./common.js";
import { createMessage, createTreeRows, markAddressee } from "./thread.js";

const LETTERS = ["A", "B"];
const SCALES = {
  coherence: ["Coherence", "Does it fit the message it answers, and the conversation?"],
  meaningfulness: ["Meaningfulness", "Does it say something of substance here?"],
};
const SCORES = { 0: "0 bad", 1: "1 fair", 2: "2 good" };
const PREFERENCES = { A: "A is better", E: "Equal", B: "B is better" };
const PREFERENCE_KEYS = { a: "A", e: "E", b: "B" };
const PREFERENCE_DIGITS = { 1: "A", 0: "E", 2: "B" };

const form = getElement("form");
let studyId;
let view = null; // the server's latest answer: rater, saved_count, item_count and item
let isBusy = false;

const listQuestions = () => [...form.querySelectorAll("fieldset")];
const readAnswers = () => Object.fromEntries(new FormData(form));
const listUnanswered = () => listQuestions().filter((question) => !question.querySelector(":checked"));
const getRaterKey = () => `hf-mpc rater ${studyId}`;
const getDraftKey = () => `hf-mpc answers ${JSON.stringify([studyId, view.rater, view.item.index])}`;

function convertToRating(answers) {
  const scores = Object.keys(SCALES).map((scale) => [
    scale, LETTERS.map((letter) => Number(answers[`${scale}-${letter}`])),
  ]);
  const better = answers.better === "E" ? null : LETTERS.indexOf(answers.better);
  return { better, ...Object.fromEntries(scores) };
}

function convertToAnswers(rating) {
  if (!rating) return {};
  const scores = Object.keys(SCALES).flatMap((scale) =>
    LETTERS.map((letter, side) => [`${scale}-${letter}`, String(rating[scale][side])]),
  );
  return { better: LETTERS[rating.better] ?? "E", ...Object.fromEntries(scores) };
}

function hasUnsavedAnswers() {
  const saved = convertToAnswers(view.item.rating);
  return Object.entries(readAnswers()).some(([name, value]) => saved[name] !== value);
}

function createQuestion(name, title, hint, options, answers, quotations = {}) {
  const labels = Object.entries(options).map(([value, label]) => {
    const checked = answers[name] === value;
    const input = createElement("input", { type: "radio", name, value, checked, "aria-label": label });
    const quotation =
      value in quotations && createElement("div", { className: "text", dir: "auto" }, quotations[value]);
    return createElement("label", {}, input, label, quotation);
  });
  const legend = createElement(
    "legend", {}, createElement("strong", {}, title), " ", createElement("span", { className: "note" }, hint),
  );
  return createElement("fieldset", { id: name }, legend, createElement("div", { className: "options" }, labels));
}

function renderItem({ messages, speaker, to, replies, rating }) {
  const answers = readStorage("localStorage", getDraftKey()) ?? convertToAnswers(rating);
  const createCard = (index) => {
    const marker = createElement("span", { className: "addressee" }, "The replies answer this message");
    return createMessage(messages[index], messages, { after: marker });
  };
  setChildren(getElement("tree"), createTreeRows(messages, createCard));
  markAddressee(getElement("tree"), to);
  const sections = LETTERS.map((letter, side) =>
    createElement(
      "section",
      { id: `reply-${letter}`, className: "reply" },
      createElement("h2", {}, `Reply ${letter}`),
      createMessage({ speaker, reply_to: to, text: replies[side] }, messages),
      Object.entries(SCALES).map(([scale, [title, hint]]) =>
        createQuestion(`${scale}-${letter}`, `${title} of ${letter}`, hint, SCORES, answers),
      ),
    ),
  );
  setChildren(getElement("replies"), sections);
  const title = "Which continues the conversation better?";
  const quotations = { A: replies[0], B: replies[1] };
  setChildren(getElement("preference"), createQuestion("better", title, "", PREFERENCES, answers, quotations));
  focusQuestion(listQuestions()[0], { preventScroll: true });
}

function renderStatus() {
  const { rater, saved_count, item } = view;
  const state = item && (hasUnsavedAnswers() ? "has unsaved answers" : item.rating && "is saved");
  getElement("status").textContent = `${rater}: ${saved_count} saved${state ? `. This item ${state}.` : ""}`;
}

/** Show the server's answer `newView`, or the name form for null. */
function showView(newView) {
  view = newView;
  const item = view?.item;
  const visibility = {
    entrance: !view, progress: view, navigation: view, "change-rater": view, identity: false,
    form: item, save: item, next: item, keys: item, finished: view && !item,
  };
  for (const [id, isVisible] of Object.entries(visibility)) getElement(id).hidden = !isVisible;
  showError(getElement("error"));
  writeStorage("localStorage", getRaterKey(), view?.rater ?? null);
  writeStorage("sessionStorage", getRaterKey(), view && { rater: view.rater, index: item?.index });
  window.scrollTo(0, 0);
  if (!view) {
    getElement("title").textContent = "Blind rating";
    getElement("status").textContent = "";
    getElement("name").select();
    return;
  }
  getElement("title").textContent = item ? `Item ${item.index + 1} of ${view.item_count}` : "All done";
  getElement("progress").value = view.saved_count / view.item_count;
  getElement("back").disabled = item?.index === 0;
  getElement("next").disabled = item?.index === view.item_count - 1;
  if (item) renderItem(item);
  renderStatus();
}

function focusQuestion(question, options) {
  (question.querySelector(":checked") ?? question.querySelector("input")).focus(options);
}

/** Ask `question`, and call `onConfirm` if the rater says that the name is theirs. */
function confirmIdentity(question, onConfirm) {
  getElement("identity-question").textContent = question;
  getElement("identity").hidden = false;
  getElement("same-person").onclick = () => runAction(onConfirm);
  getElement("identity").tabIndex = -1;
  getElement("identity").focus(); // not a button, so that a second Enter answers nothing
}

/** Run one request at a time, and report its failure without changing the page. */
async function runAction(action) {
  if (isBusy) return;
  isBusy = true;
  try {
    await action();
  } catch (error) {
    const isUnsaved = view?.item && hasUnsavedAnswers();
    const advice = isUnsaved ? " Your answers are not saved yet, but they are kept in this browser." : "";
    showError(getElement("error"), `${error.message}.${advice}${error.status ? "" : " Try again."}`);
    getElement("error").scrollIntoView({ block: "nearest" });
  } finally {
    isBusy = false;
  }
}

const requestItem = (rater, index) => requestJson("page/item", { study: studyId, rater, index });

/** Save the answers, and show the item at `nextIndex`, or else the next unrated one. */
async function saveRating(nextIndex, replaces = view.item.rating) {
  const { rater, item } = view;
  const body = { study: studyId, rater, index: item.index, rating: convertToRating(readAnswers()) };
  let newView;
  try {
    newView = await requestJson("page/rating", { ...body, replaces });
  } catch (error) {
    if (error.status !== 409) throw error;
    const question = `Someone has just rated this item as ${rater} in another window. Was that you?`;
    return confirmIdentity(`${question} Yes replaces that rating.`, () => saveRating(nextIndex, "any"));
  }
  writeStorage("localStorage", getDraftKey(), null);
  item.rating = body.rating;
  showView(nextIndex === undefined ? newView : await requestItem(rater, nextIndex));
}

/** Show another item. Complete answers are saved first; incomplete ones stay in the browser. */
function moveBy(offset) {
  const index = (view.item?.index ?? view.item_count) + offset;
  if (index < 0 || index >= view.item_count) return;
  runAction(async () => {
    if (view.item && hasUnsavedAnswers() && !listUnanswered().length) await saveRating(index);
    else showView(await requestItem(view.rater, index));
  });
}

function submitAnswers() {
  const unanswered = listUnanswered();
  if (!unanswered.length) return runAction(() => saveRating());
  for (const question of unanswered) question.ariaInvalid = "true";
  const titles = unanswered.map((question) => question.querySelector("strong").textContent);
  showError(getElement("error"), `Still to answer: ${titles.join(", ")}`);
  focusQuestion(unanswered[0], { preventScroll: true });
  unanswered[0].scrollIntoView({ block: "center" });
}

function selectAnswer(question, value) {
  question.querySelector(`[value="${value}"]`).click();
  const questions = listQuestions();
  focusQuestion(questions[questions.indexOf(question) + 1] ?? listUnanswered()[0] ?? question);
}

function handleKey(event) {
  if (!view || isBusy || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (!getElement("identity").hidden) return;
  const key = event.key.toLowerCase();
  const question = event.target.closest("fieldset") ?? listUnanswered()[0] ?? listQuestions()[0];
  if (key === "p" || key === "n") moveBy(key === "p" ? -1 : 1);
  else if (!view.item) return;
  else if (key === "enter" && !event.target.closest("button")) submitAnswers();
  else if (key in PREFERENCE_KEYS) selectAnswer(getElement("better"), PREFERENCE_KEYS[key]);
  else if (key in SCORES) selectAnswer(question, question.id === "better" ? PREFERENCE_DIGITS[key] : key);
  else return;
  event.preventDefault();
}

async function enterName() {
  const newView = await requestItem(getElement("name").value);
  const { rater, saved_count } = newView;
  if (!saved_count) return showView(newView);
  const count = `${saved_count} item${saved_count === 1 ? "" : "s"}`;
  confirmIdentity(`Someone has already rated ${count} as ${rater}. Was that you?`, () => showView(newView));
}

handleSubmit(form, submitAnswers);
handleSubmit(getElement("entrance"), () => runAction(enterName));
form.onchange = (event) => {
  event.target.closest("fieldset").ariaInvalid = null;
  if (!listUnanswered().length) showError(getElement("error"));
  writeStorage("localStorage", getDraftKey(), hasUnsavedAnswers() ? readAnswers() : null);
  renderStatus();
};
getElement("name").oninput = () => (getElement("identity").hidden = true);
getElement("back").onclick = () => moveBy(-1);
getElement("next").onclick = () => moveBy(1);
getElement("change-rater").onclick = () => showView(null);
getElement("other-person").onclick = () => showView(null);
document.onkeydown = handleKey;

runAction(async () => {
  studyId = (await requestJson("page/study")).id;
  const position = readStorage("sessionStorage", getRaterKey());
  const rater = position?.rater ?? readStorage("localStorage", getRaterKey());
  showView(rater ? await requestItem(rater, position?.index) : null);
});
