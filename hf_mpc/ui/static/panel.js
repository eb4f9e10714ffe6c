// One model's plan and replies. A panel belongs to one model, and a new request aborts the previous
// one, so a late response can never be shown under another model, thread or addressee.

import {
  RequestError, createElement, createNote, requestJson, sendRequest, setChildren, showError,
} from "./common.js";
import { createMessage, createSpeaker, createTag } from "./thread.js";

const VISIBLE_ACT_COUNT = 4;

function createBar(label, probability) {
  return createElement(
    "div",
    { className: "bar" },
    createElement("span", {}, label),
    createElement("progress", { value: probability, "aria-label": label }),
    createElement("span", {}, `${Math.round(100 * probability)}%`),
  );
}

function createPlan(plan, messages) {
  const actBars = Object.entries(plan.acts).sort((a, b) => b[1] - a[1]).map((act) => createBar(...act));
  const otherBars = actBars.splice(VISIBLE_ACT_COUNT);
  if (otherBars.length) {
    const summary = createElement("summary", {}, `${otherBars.length} more`);
    actBars.push(createElement("details", {}, summary, otherBars));
  }
  const probability = plan.respond_probability;
  const rows = {
    Turn: [
      createSpeaker(plan.speaker, messages),
      plan.role && ` (${plan.role})`,
      " answers ",
      createSpeaker(messages[plan.reply_to].speaker, messages),
      `, message ${plan.reply_to}`,
    ],
    Respond: typeof probability === "number" ? [createBar("Probability", probability)] : [],
    Act: actBars,
    Topic: plan.topics.map((word) => createTag(word)),
    Entities: plan.entities.map((entity) => createTag(entity)),
  };
  const entries = Object.entries(rows)
    .filter(([, content]) => content.length)
    .flatMap(([name, content]) => [createElement("dt", {}, name), createElement("dd", {}, content)]);
  return createElement("dl", {}, entries);
}

function createSource({ title, url, thread_id }) {
  const label = title || `Thread ${thread_id}`;
  const link = { href: url, target: "_blank", rel: "noreferrer" };
  return createElement("li", {}, /^https?:\/\//i.test(url) ? createElement("a", link, label) : label);
}

/** Yield each line of the body of `response` as JSON. */
async function* readJsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  while (true) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (buffer + value).split("\n");
    buffer = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

export class ModelPanel {
  #planView = createElement("div", { className: "plan stack" });
  #replyList = createElement("div", { className: "replies stack" });
  #error = createElement("p", { role: "alert", hidden: true });
  #planController = null;
  #replyController = null;
  plan = null;

  /** `onUpdate()` follows a change of `plan` or `isGenerating`, and `onAdd(message)` an Add click. */
  constructor(model, onUpdate, onAdd) {
    Object.assign(this, { model, onUpdate, onAdd });
    const output = createElement("div", { className: "stack" }, this.#error, this.#replyList);
    const heading = createElement("h3", {}, model);
    this.element = createElement("section", { className: "panel" }, heading, this.#planView, output);
  }

  get isGenerating() {
    return this.#replyController !== null;
  }

  /** Abort all requests, and remove the replies. */
  reset() {
    this.#planController?.abort();
    this.plan = null;
    this.#planView.ariaBusy = "true";
    this.#clearReplies();
  }

  /** Abort the generation. The text so far stays visible. */
  stopGenerating() {
    this.#replyController?.abort();
    this.#replyController = null;
    for (const card of this.#replyList.querySelectorAll("[aria-busy]")) {
      card.ariaBusy = null;
      card.querySelector(".header").append(createTag("stopped", "truncated"));
      if (!card.querySelector(".text").textContent) card.remove();
    }
    this.onUpdate();
  }

  /** Show the plan for `turn`: `messages`, and the chosen `speaker`, `to`, `role` and `act`. */
  async updatePlan(turn) {
    this.#planController?.abort();
    const { signal } = (this.#planController = new AbortController());
    let content = [];
    try {
      if (turn.messages.length) {
        const { plan, notes } = await requestJson("page/plan", { ...turn, model: this.model }, signal);
        signal.throwIfAborted();
        this.plan = plan;
        content = [createPlan(plan, turn.messages), ...notes.map(createNote)];
      }
    } catch (error) {
      if (signal.aborted) return;
      showError(this.#error, error.message);
    }
    setChildren(this.#planView, content);
    this.#planView.ariaBusy = null;
    this.onUpdate();
  }

  /** Stream replies for `turn`, with the options `decoding`. */
  async generateReplies(turn, decoding) {
    this.#clearReplies();
    const { signal } = (this.#replyController = new AbortController());
    this.onUpdate();
    const cards = [];
    const addCard = () => cards.push(this.#replyList.appendChild(this.#createPendingCard(turn)));
    addCard();
    try {
      if (!this.plan) {
        await this.updatePlan(turn);
        signal.throwIfAborted();
        cards.pop().remove();
        addCard();
      }
      const response = await sendRequest("page/replies", { ...turn, ...decoding, model: this.model }, signal);
      for await (const event of readJsonLines(response)) {
        signal.throwIfAborted();
        if (event.error) throw new RequestError(event.error);
        if (event.done) return;
        while (cards.length <= event.rank) addCard();
        const card = this.#createReply(event, turn.messages);
        cards[event.rank].replaceWith(card);
        cards[event.rank] = card;
      }
      throw new RequestError("the connection to the server was lost");
    } catch (error) {
      if (!signal.aborted) showError(this.#error, error.message);
    } finally {
      if (!signal.aborted) this.stopGenerating();
    }
  }

  #clearReplies() {
    this.stopGenerating();
    setChildren(this.#replyList);
    showError(this.#error);
  }

  #createPendingCard({ messages, speaker }) {
    const { reply_to, role } = this.plan ?? {};
    const message = { speaker: this.plan?.speaker ?? speaker ?? "…", reply_to, role, text: "" };
    return Object.assign(createMessage(message, messages), { ariaBusy: "true" });
  }

  #createReply({ rank, is_final, message: { truncated, sources, ...message } }, messages) {
    if (!is_final) return Object.assign(createMessage(message, messages), { ariaBusy: "true" });
    const onclick = () => this.onAdd(message);
    const card = createMessage(message, messages, {
      after: [
        truncated && createTag("cut off", "truncated", "The reply reached the model's token limit"),
        createElement("button", { "aria-label": `Add reply ${rank + 1}`, onclick }, "Add"),
      ],
    });
    if (sources?.length) {
      card.append(createElement("ol", { className: "sources", "aria-label": "Sources" }, sources.map(createSource)));
    }
    return card;
  }
}
