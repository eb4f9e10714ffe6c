// Render a message, and a thread as a tree.

import { createElement } from "./common.js";

const HUES = [255, 150, 45, 330, 200, 95, 295, 15]; // OKLCH; each is far from the previous one
const MAX_INDENT_DEPTH = 5;

/** Give `element` the hue of `speaker`, which follows from the order of appearance in `messages`. */
function setHue(element, speaker, messages) {
  const speakers = [...new Set([...messages.map((message) => message.speaker), speaker])];
  const index = speakers.indexOf(speaker);
  const hue = HUES[index % HUES.length] + 23 * Math.floor(index / HUES.length);
  element.style.setProperty("--hue", hue);
  return element;
}

export const createTag = (text, type = "", title = "") =>
  createElement("span", { className: `tag ${type}`, title }, text);

export const createSpeaker = (speaker, messages) =>
  setHue(createElement("bdi", { className: "speaker" }, speaker), speaker, messages);

/** Return the card of `message` in the thread `messages`; `before` and `after` extend its header. */
export function createMessage(message, messages, { before = [], after = [] } = {}) {
  const addressee = messages[message.reply_to]?.speaker;
  const header = createElement(
    "div",
    { className: "header" },
    before,
    createSpeaker(message.speaker, messages),
    message.role && createTag(message.role, "role", "Role"),
    addressee !== undefined &&
      createElement("span", { className: "link" }, "to ", createElement("bdi", {}, addressee)),
    message.act && createTag(message.act, "act", "Dialogue act"),
    after,
  );
  const text = createElement("div", { className: "text", dir: "auto" }, message.text);
  const card = createElement("div", { className: "message" }, header, text);
  return setHue(card, message.speaker, messages);
}

/** Return a list item per message, indented under its parent. `createCard(index)` is its content. */
export function createTreeRows(messages, createCard) {
  const children = Map.groupBy(messages.keys(), (index) => messages[index].reply_to);
  const stack = (children.get(null) ?? []).map((index) => [index, []]).reverse();
  const rows = [];
  while (stack.length) {
    const [index, ancestors] = stack.pop();
    const guides = ancestors.map((i) => setHue(createElement("i"), messages[i].speaker, messages));
    rows.push(createElement("li", { "data-index": index }, guides, createCard(index)));
    const path = [...ancestors, index].slice(-MAX_INDENT_DEPTH);
    for (const child of (children.get(index) ?? []).toReversed()) stack.push([child, path]);
  }
  return rows;
}

/** Mark message `index` of the list `tree` as the addressee, and scroll the list to it. */
export function markAddressee(tree, index) {
  for (const row of tree.children) {
    const isAddressee = row.dataset.index === String(index);
    if (isAddressee && !row.ariaCurrent) {
      const top = row.offsetTop - tree.scrollTop;
      if (top < 0 || top + row.offsetHeight > tree.clientHeight) {
        tree.scrollTop = row.offsetTop - Math.max(0, tree.clientHeight - row.offsetHeight - 4);
      }
    }
    row.ariaCurrent = isAddressee ? "true" : null;
  }
}

/** Return a `[value, label]` option for each of `messages`. */
export const listMessageOptions = (messages) =>
  messages.map(({ speaker, text }, index) => [index, `${index} ${speaker}: ${text}`.slice(0, 60)]);
