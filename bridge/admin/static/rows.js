// Table rows that are updated in place, so that new numbers disturb no focus, selection or click.

import { h, setText } from "./dom.js";
import { count } from "./format.js";

/** `makeRow(name)` gives `{element, update(item)}`. Returns a function that shows a list of named items. */
export function liveRows(body, makeRow) {
  let rows = new Map();
  return (items) => {
    const focused = document.activeElement;
    const old = rows;
    rows = new Map(items.map(({ name }) => [name, old.get(name) ?? makeRow(name)]));
    for (const [name, row] of old) if (!rows.has(name)) row.element.remove();
    items.forEach((item, index) => {
      const { element, update } = rows.get(item.name);
      update(item);
      if (body.children[index] !== element) body.insertBefore(element, body.children[index] ?? null);
    });
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  };
}

/** One cell for each label; narrow screens show the label beside the number. */
export function numberCells(...labels) {
  const cells = labels.map((label) => h("td", { class: "number", "data-label": label }));
  const show = (...values) =>
    values.forEach((value, index) => {
      setText(cells[index], typeof value === "number" ? count(value) : value);
      cells[index].classList.toggle("muted", value === 0 || value === "–");
    });
  return { cells, show };
}
