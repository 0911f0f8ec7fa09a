// Builds and updates elements. Strings only ever become text nodes, so job text stays text.

export const find = (selector) => document.querySelector(selector);

/** `h("a", {href, onclick}, "text")`: functions listen, and the rest are attributes. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

/** Leaves equal text alone, so a selection survives and a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Unlike `disabled`, this keeps the keyboard's focus on the button. */
export function setEnabled(button, enabled) {
  button.ariaDisabled = enabled ? null : "true";
}

/**
 * A click runs `action`, unless the button is off or its last action is still running.
 * A double click counts once: its second half would undo a pause, or hit the row that moved up.
 */
export function onPress(button, action, { repeats = false } = {}) {
  button.addEventListener("click", async (event) => {
    if (button.ariaDisabled || button.ariaBusy || (event.detail > 1 && !repeats)) return;
    button.ariaBusy = "true";
    try {
      await action();
    } finally {
      button.ariaBusy = null;
    }
  });
  return button;
}

/** A list of `[term, value]`, without those that have no value. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h("dl", { class: "facts" }, ...given.flatMap(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]));
}
