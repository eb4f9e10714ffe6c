// DOM construction, requests and storage. Strings always become text nodes, never markup.

export const getElement = (id) => document.getElementById(id);

/** Return a new element. `properties` are DOM properties, or attributes if their name has a "-". */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  setChildren(element, ...children);
  return element;
}

/** Replace the content of `element`. Arrays are flattened, and falsy children are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
}

export const createNote = (text) => createElement("p", { className: "note" }, text);

/** Show `message` as a sentence in the alert `element`, or hide the alert if it is empty. */
export function showError(element, message = "") {
  element.textContent = message.charAt(0).toUpperCase() + message.slice(1);
  element.hidden = !message;
}

/** A failed request. `status` is 0 if the server could not be reached. */
export class RequestError extends Error {
  constructor(message = "the server cannot be reached", status = 0) {
    super(message);
    this.status = status;
  }
}

/** POST `body` as JSON, or GET without one, and return the successful `Response`. */
export async function sendRequest(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : {};
  const response = await fetch(path, { ...options, signal }).catch(() => {
    throw new RequestError();
  });
  if (response.ok) return response;
  const content = await response.json().catch(() => ({}));
  throw new RequestError(content.error ?? `the server answered ${response.status}`, response.status);
}

export const requestJson = async (...args) => (await sendRequest(...args)).json();

/** Return the JSON value under `key` in "localStorage" or "sessionStorage", or null. */
export function readStorage(area, key) {
  try {
    return JSON.parse(window[area].getItem(key));
  } catch {
    return null; // storage is blocked in some embedded frames
  }
}

/** Store `value` under `key`, or remove the key for null. Return whether that succeeded. */
export function writeStorage(area, key, value) {
  try {
    if (value === null) window[area].removeItem(key);
    else window[area].setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

/** Fill `select` with `[value, label]` options, and select `value` if it is among them. */
export function setOptions(select, options, value = select.value) {
  setChildren(select, options.map(([key, label]) => new Option(label, key)));
  select.value = value ?? "";
  if (select.selectedIndex < 0) select.selectedIndex = 0;
}

/** Offer `labels` and `value` in `select`, after the empty option; hide it if there are none. */
export function setLabelOptions(select, emptyLabel, labels, value = select.value) {
  const names = [...new Set([...labels, value].filter(Boolean))];
  setOptions(select, [["", emptyLabel], ...names.map((name) => [name, name])], value);
  select.parentElement.hidden = !names.length;
}

/** Call `handler` instead of submitting `form`. */
export function handleSubmit(form, handler) {
  form.onsubmit = (event) => {
    event.preventDefault();
    handler();
  };
}
