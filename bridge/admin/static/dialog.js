// Modal dialogs. The browser keeps the focus inside one, closes it on Escape, and gives the focus back.

import { h } from "./dom.js";

/** Gives the dialog, and a promise of the value that it is closed with. */
export function openDialog(attributes, ...content) {
  const dialog = document.body.appendChild(h("dialog", attributes, ...content));
  dialog.ariaLabel = dialog.querySelector("h2").textContent;
  const closed = new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue)));
  closed.then(() => dialog.remove());
  dialog.showModal();
  return { dialog, closed };
}

export function closeButton(label, value = "", attributes = {}) {
  return h("button", { ...attributes, onclick: (event) => event.target.closest("dialog").close(value) }, label);
}

/** The focus starts on Cancel, so a stray Enter does no harm. */
export async function confirm(title, text, verb, style = "") {
  const buttons = [closeButton("Cancel"), closeButton(verb, "yes", { class: `primary ${style}` })];
  const { closed } = openDialog({}, h("h2", {}, title), h("p", {}, text), h("div", { class: "actions" }, ...buttons));
  return (await closed) === "yes";
}
