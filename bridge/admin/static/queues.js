// The queues page. Only one page of rows is drawn, however many queues there are.

import { find, h, setText } from "./dom.js";
import { count, counted } from "./format.js";
import { pager } from "./pager.js";
import { liveRows, numberCells } from "./rows.js";

const PER_PAGE = 50;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const search = find("#queue-search");
const showRows = liveRows(find("#queues tbody"), queueRow);
const showPager = pager(find("#queues footer"), (by) => draw(page + by));
let sortedBy = find("#queues [aria-sort]");
let queues = [];
let page = 0;

search.addEventListener("input", () => draw(0));
for (const heading of document.querySelectorAll("#queues [data-sort]")) {
  heading.addEventListener("click", () => {
    const ascending = heading === sortedBy ? heading.ariaSort === "descending" : heading.dataset.sort === "name";
    sortedBy.ariaSort = null;
    sortedBy = heading;
    heading.ariaSort = ascending ? "ascending" : "descending";
    draw(0);
  });
}

export function update(status) {
  queues = status.queues;
  draw(page);
}

function draw(wanted) {
  const text = search.value.trim().toLowerCase();
  const field = sortedBy.dataset.sort;
  const sign = sortedBy.ariaSort === "ascending" ? 1 : -1;
  const compare = field === "name" ? byName : (a, b) => a - b;
  const found = queues
    .filter((queue) => queue.name.toLowerCase().includes(text))
    .sort((a, b) => sign * compare(a[field], b[field]) || byName(a.name, b.name));
  page = Math.max(0, Math.min(wanted, Math.ceil(found.length / PER_PAGE) - 1));
  const start = page * PER_PAGE;
  const end = Math.min(start + PER_PAGE, found.length);
  showRows(found.slice(start, end));
  const summary = `${count(start + 1)}–${count(end)} of ${counted(found.length, "queue")}`;
  showPager(found.length ? summary : "", page > 0, end < found.length);
  setText(find("#queues .empty"), text ? "No queue has that in its name." : "There are no queues yet.");
}

function queueRow(name) {
  const route = h("td");
  const numbers = numberCells("Queued", "Running", "Retrying", "Delayed");
  // The filter takes a glob, and this name must match only itself.
  const filter = new URLSearchParams({ queue: name.replace(/[*?[]/g, "[$&]") });
  const link = h("a", { href: `#/failed?${filter}`, "aria-label": `Failed jobs of ${name}` }, "Failed jobs");
  function update(queue) {
    setText(route, queue.route === null ? "Resque workers" : `route ${queue.route}`);
    route.classList.toggle("muted", queue.route === null);
    // What Resque's own workers have in hand is not counted, so a zero would mislead.
    const held = (number) => (queue.route === null && !number ? "–" : number);
    numbers.show(queue.length, held(queue.running), held(queue.retrying), queue.delayed);
  }
  return { element: h("tr", {}, h("td", {}, h("strong", {}, name)), route, ...numbers.cells, h("td", {}, link)), update };
}
