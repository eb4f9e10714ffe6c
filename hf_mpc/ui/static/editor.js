// The demo's left column: the thread, its undo history, and the Write, Paste and Copy tabs.

import {
  createElement, getElement, handleSubmit, readStorage, requestJson, setChildren, setLabelOptions,
  setOptions, showError, writeStorage,
} from "./common.js";
import { createMessage, createTag, createTreeRows, listMessageOptions, markAddressee } from "./thread.js";

const STORAGE_KEY = "hf-mpc thread";
const MAX_UNDO_COUNT = 100;
const EXAMPLE = [
  ["ana", null, "My wifi drops every few minutes since the upgrade. Any ideas?"],
  ["raj", 0, "Which wireless card is it?"],
  ["ana", 1, "An Intel card, with the iwlwifi driver."],
  ["kim", 0, "I had the same problem until I turned off power saving."],
  ["ana", 3, "How do I turn that off?"],
].map(([speaker, reply_to, text]) => ({ speaker, text, reply_to, act: null }));

/** A form for one message. Enter submits it, and Shift+Enter starts a new line. */
class MessageForm {
  constructor(idPrefix, buttonLabel, onSubmit) {
    this.element = getElement("message-form").content.firstElementChild.cloneNode(true);
    this.fields = this.element.elements;
    for (const label of this.element.querySelectorAll("label")) {
      label.htmlFor = label.nextElementSibling.id = `${idPrefix}-${label.nextElementSibling.name}`;
    }
    this.fields.confirm.textContent = buttonLabel;
    this.fields.text.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.element.requestSubmit();
    };
    handleSubmit(this.element, () => {
      const { speaker, text, reply_to, act, role } = Object.fromEntries(new FormData(this.element));
      if (!speaker.trim() || !text.trim()) return;
      const parent = reply_to === "" ? null : Number(reply_to);
      const message = { speaker: speaker.trim(), text: text.trim(), reply_to: parent, act: act || null };
      onSubmit(role ? { ...message, role } : message);
    });
  }

  setParents(messages, parent) {
    setOptions(this.fields.reply_to, [["", "(nobody)"], ...listMessageOptions(messages)], parent);
  }

  setLabels({ acts, roles }, act, role) {
    setLabelOptions(this.fields.act, "(none)", acts, act);
    setLabelOptions(this.fields.role, "(none)", roles, role);
  }
}

/** Return `messages` without the one at `index`. Its replies then answer its parent. */
function removeMessage(messages, index) {
  return messages.toSpliced(index, 1).map((message) => {
    const parent = message.reply_to === index ? messages[index].reply_to : message.reply_to;
    return { ...message, reply_to: parent > index ? parent - 1 : parent };
  });
}

export class ThreadEditor {
  #tree = getElement("tree");
  #history = [];
  #labels = { acts: [], roles: [] };
  #composer = new MessageForm("new", "Add", (message) => {
    this.#composer.fields.text.value = "";
    this.#composer.fields.act.value = "";
    this.addMessage(message);
  });

  /** `onChange()` follows every change to `messages`, and `onSelect(index)` a click on a message. */
  constructor(onChange, onSelect) {
    this.onChange = onChange;
    this.onSelect = onSelect;
    // Each tab has its own thread. A new tab starts with the one that was changed last.
    const stored = ["sessionStorage", "localStorage"].map((area) => readStorage(area, STORAGE_KEY));
    this.messages = stored.find(Array.isArray) ?? EXAMPLE;
    writeStorage("sessionStorage", STORAGE_KEY, this.messages);

    getElement("write").append(this.#composer.element);
    this.#composer.fields.speaker.oninput = () => this.#selectRoleOfSpeaker();
    getElement("undo").onclick = () => this.#applyThread(this.#history.pop());
    getElement("clear").onclick = () => this.#replaceThread([]);
    getElement("json").onfocus = (event) => event.target.select();
    handleSubmit(getElement("paste"), () => this.#pasteThread());
    const tabs = document.querySelectorAll("[role=tab]");
    for (const tab of tabs) tab.onclick = () => this.#selectTab(tabs, tab);
    this.#render();
  }

  addMessage(message) {
    this.#replaceThread([...this.messages, message]);
    this.#tree.querySelector(`[data-index="${this.messages.length - 1}"]`).scrollIntoView({ block: "nearest" });
  }

  /** Set the `acts` and `roles` that the forms offer. */
  setLabels(labels) {
    this.#labels = labels;
    this.#composer.setLabels(labels);
    this.#selectRoleOfSpeaker();
  }

  /** Mark the message at index `addressee`, and those for which `questions` is true. */
  showPlan(addressee, questions = []) {
    markAddressee(this.#tree, addressee);
    for (const tag of this.#tree.querySelectorAll(".question")) {
      tag.hidden = !questions[tag.closest("li").dataset.index];
    }
  }

  #replaceThread(messages) {
    this.#history = [...this.#history, this.messages].slice(-MAX_UNDO_COUNT);
    this.#applyThread(messages);
  }

  #applyThread(messages) {
    this.messages = messages;
    writeStorage("localStorage", STORAGE_KEY, messages);
    const isStored = writeStorage("sessionStorage", STORAGE_KEY, messages);
    this.#render();
    this.#showStatus(isStored ? "" : "This browser does not store the thread, so a reload loses it.");
    this.onChange();
  }

  async #pasteThread() {
    try {
      const { messages, notes } = await requestJson("page/paste", { text: getElement("pasted").value });
      this.#replaceThread(messages);
      const speakers = [...new Set(messages.map((message) => message.speaker))];
      const summary = `Messages read: ${messages.length}. Speakers: ${speakers.join(", ")}.`;
      this.#showStatus([summary, ...notes].join(" "));
    } catch (error) {
      showError(getElement("thread-error"), error.message);
    }
  }

  #showStatus(text) {
    Object.assign(getElement("thread-status"), { textContent: text, hidden: !text });
    showError(getElement("thread-error"));
  }

  #selectTab(tabs, selectedTab) {
    for (const tab of tabs) {
      tab.ariaSelected = tab === selectedTab;
      getElement(tab.getAttribute("aria-controls")).hidden = tab !== selectedTab;
    }
    showError(getElement("thread-error"));
  }

  #selectRoleOfSpeaker() {
    const { speaker, role } = this.#composer.fields;
    const message = this.messages.findLast((m) => m.speaker === speaker.value.trim() && m.role);
    setLabelOptions(role, "(none)", this.#labels.roles, message?.role ?? "");
  }

  #render() {
    const { messages } = this;
    const speakers = [...new Set(messages.map((message) => message.speaker))];
    setChildren(this.#tree, createTreeRows(messages, (index) => this.#createCard(index)));
    setChildren(getElement("speakers"), speakers.map((speaker) => new Option(speaker)));
    getElement("empty").hidden = messages.length > 0;
    getElement("undo").disabled = !this.#history.length;
    getElement("clear").disabled = !messages.length;
    getElement("json").value = `[\n${messages.map((m) => `  ${JSON.stringify(m)}`).join(",\n")}\n]`;
    this.#composer.fields.speaker.value ||= speakers[0] ?? "ana";
    this.#composer.setParents(messages, messages.length - 1);
    this.#selectRoleOfSpeaker();
  }

  #createCard(index) {
    const createAction = (label, onclick) =>
      createElement("button", { className: "plain", "aria-label": `${label} message ${index}`, onclick }, label);
    const actions = [
      createAction("Edit", () => this.#openForm(card, index)),
      createAction("Remove", () => this.#replaceThread(removeMessage(this.messages, index))),
    ];
    const card = createMessage(this.messages[index], this.messages, {
      before: createElement("span", { className: "number" }, String(index)),
      after: [
        Object.assign(createTag("?", "question", "This is a question"), { hidden: true }),
        createElement("span", { className: "addressee" }, "to be answered"),
        createElement("span", { className: "actions" }, actions),
      ],
    });
    card.onclick = (event) => {
      if (event.target.closest("button") || !getSelection().isCollapsed) return;
      this.#composer.fields.reply_to.value = index;
      this.onSelect(index);
    };
    return card;
  }

  #openForm(card, index) {
    const message = this.messages[index];
    const saveMessage = (edited) =>
      this.#replaceThread(this.messages.with(index, { ...message, role: undefined, ...edited }));
    const form = new MessageForm(`edit-${index}`, "Save", saveMessage);
    form.setParents(this.messages.slice(0, index), message.reply_to);
    form.setLabels(this.#labels, message.act, message.role);
    form.fields.speaker.value = message.speaker;
    form.fields.text.value = message.text;
    const closeForm = () => form.element.replaceWith(card);
    form.fields.confirm.after(createElement("button", { type: "button", onclick: closeForm }, "Cancel"));
    form.element.onkeydown = (event) => event.key === "Escape" && closeForm();
    card.replaceWith(form.element);
    form.fields.text.focus();
  }
}
