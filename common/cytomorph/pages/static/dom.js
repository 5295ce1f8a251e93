// Elements, messages and keys. Text from users only ever becomes a text node.

const TOAST_MILLISECONDS = 5000;

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const span = (className, text = "") => element("span", { className }, text);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

let toastTimer;

export function toast(message) {
  Object.assign(byId("toast"), { textContent: message, hidden: !message });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast(""), message ? TOAST_MILLISECONDS : 2 ** 30);
}

/** Show a message that stays, with a button if there is a remedy. Without a message, take it away. */
export function alarm(message, remedy, act) {
  byId("alarm").hidden = !message;
  byId("alarm-text").textContent = message ?? "";
  Object.assign(byId("alarm-action"), { hidden: !remedy, textContent: remedy ?? "", onclick: act });
}

/** Connect buttons by their ids, and keys by names such as "Ctrl+z" or "Shift+ArrowUp". */
export function bind(buttons, keys) {
  const showHelp = () => byId("help").showModal();
  for (const [id, act] of Object.entries({ ...buttons, "help-open": showHelp })) {
    byId(id).onclick = () => act();
  }
  for (const button of document.querySelectorAll("[data-close]")) {
    button.onclick = () => button.closest("dialog").close();
  }
  // A control that kept the focus after a click would take the next Enter or arrow key for itself.
  const release = (event) =>
    event.target.closest("dialog") || event.target.closest("button, select, [type=range]")?.blur();
  addEventListener("click", (event) => event.detail && !event.target.closest("select") && release(event));
  addEventListener("change", (event) => event.target.matches("select") && release(event));
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.addEventListener("close", () => document.activeElement.blur());
  }
  addEventListener("keydown", (event) => {
    const isForControl =
      event.target.matches("input, select") || (event.target.matches("button") && event.key === "Enter");
    const act = { ...keys, "?": showHelp }[keyName(event)];
    if (act && !isForControl && !event.altKey && !document.querySelector("dialog[open]")) {
      event.preventDefault();
      act(event);
    }
  });
}

function keyName({ key, ctrlKey, metaKey, shiftKey }) {
  const isSign = key.length === 1 && key.toLowerCase() === key.toUpperCase();
  const modifiers = `${ctrlKey || metaKey ? "Ctrl+" : ""}${shiftKey && !isSign ? "Shift+" : ""}`;
  return modifiers + (key.length === 1 ? key.toLowerCase() : key);
}
