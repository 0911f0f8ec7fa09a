// The foot of a paged table.

import { h, onPress, setEnabled, setText } from "./dom.js";

/** `turn(-1)` or `turn(1)` is called on a press. Returns a function that updates the foot. */
export function pager(footer, turn) {
  const summary = h("span", { class: "muted", role: "status" });
  const previous = onPress(h("button", {}, "Previous"), () => turn(-1), { repeats: true });
  const next = onPress(h("button", {}, "Next"), () => turn(1), { repeats: true });
  footer.append(summary, h("div", { class: "actions" }, previous, next));
  return (text, hasPrevious, hasNext) => {
    footer.hidden = !text;
    setText(summary, text);
    setEnabled(previous, hasPrevious);
    setEnabled(next, hasNext);
  };
}
