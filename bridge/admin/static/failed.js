// The failed jobs page. The filter lives in the address, so a view can be shared or reloaded.

import { call } from "./api.js";
import { runBulk } from "./bulk.js";
import { find, h, onPress, setEnabled, setText } from "./dom.js";
import { deleteJob, inspectJob, nameOf, retryJob } from "./failed-job.js";
import { clock, counted, day } from "./format.js";
import { pager } from "./pager.js";

const form = find("#filter");
const fields = [...form.querySelectorAll("input")];
const table = find("#failed table");
const body = table.tBodies[0];
const empty = find("#failed .empty");
const problem = find("#failed-error");
const bulkButtons = { Retry: find("#retry-many"), Delete: find("#delete-many") };
const showPager = pager(find("#failed footer"), turn);

/** The filter of the rows on show, which bulk actions use; the form may hold one not yet applied. */
let filter = {};
/** The cursors that led to this page. */
let cursors = [];
let page;
let request;

form.addEventListener("submit", (event) => {
  event.preventDefault();
  go(given((field) => field.value));
});
form.addEventListener("reset", () => go({}));
onPress(find("#failed-refresh"), () => load([]));
for (const [verb, button] of Object.entries(bulkButtons)) {
  onPress(button, async () => (await runBulk(verb, filter)) && load([]));
}

export function open(query) {
  filter = given((field) => query.get(field.name) ?? "");
  for (const field of fields) field.value = filter[field.name] ?? "";
  for (const [verb, button] of Object.entries(bulkButtons)) setText(button, `${verb} ${filtered() ? "matching" : "all"}…`);
  body.replaceChildren();
  load([]);
}

/** After an outage, loads the list again only if it is missing, so nobody loses their place. */
export function recover() {
  if (problem.textContent) load(cursors);
}

function filtered() {
  return Object.keys(filter).length > 0;
}

function given(read) {
  return Object.fromEntries(fields.map((field) => [field.name, read(field).trim()]).filter(([, value]) => value));
}

function go(wanted) {
  const query = new URLSearchParams(wanted);
  const address = query.size ? `#/failed?${query}` : "#/failed";
  if (address !== location.hash) history.pushState(null, "", address);
  open(query);
}

async function turn(by) {
  await load(by > 0 ? [...cursors, page.next] : cursors.slice(0, -1));
  find("#failed").scrollIntoView({ block: "start" });
}

async function load(path) {
  request?.abort();
  const { signal } = (request = new AbortController());
  const query = new URLSearchParams(path.length ? { ...filter, cursor: path.at(-1) } : filter);
  table.ariaBusy = "true";
  problem.textContent = "";
  empty.textContent = "Searching…";
  if (!body.rows.length) showControls(undefined);
  const reply = await call("GET", `failed?${query}`, { signal }).catch((error) => ({ error }));
  if (signal.aborted) return;
  table.ariaBusy = null;
  cursors = path;
  body.replaceChildren(...(reply.jobs ?? []).map(jobRow));
  problem.textContent = reply.error?.message ?? "";
  empty.textContent = reply.error ? "" : filtered() ? "No failed job matches this filter." : "No failed jobs.";
  showControls(reply.error ? undefined : reply);
}

function showControls(shown) {
  page = shown;
  const any = body.rows.length > 0;
  for (const button of Object.values(bulkButtons)) setEnabled(button, any);
  const summary = any ? `Page ${cursors.length + 1} · ${counted(page.total, "failed job")} in all` : "";
  showPager(summary, cursors.length > 0, Boolean(page?.next));
}

function jobRow(job) {
  const button = (attributes, label, action) =>
    onPress(h("button", attributes, label), async () => (await action(job)) && removeRow(row));
  const at = job.failed_at && new Date(job.failed_at);
  const row = h(
    "tr",
    {},
    h(
      "td",
      {},
      button({ class: "link", "aria-haspopup": "dialog" }, nameOf(job), inspectJob),
      h("small", {}, [job.queue, job.retried_at && "already retried"].filter(Boolean).join(" · ")),
    ),
    h("td", {}, h("strong", {}, job.exception), h("small", {}, job.error)),
    h("td", {}, ...(at ? [clock(at), h("small", {}, day(at))] : ["Unknown"])),
    h(
      "td",
      {},
      h(
        "div",
        { class: "actions" },
        button({ "aria-label": `Retry ${nameOf(job)}` }, "Retry", retryJob),
        button({ "aria-label": `Delete ${nameOf(job)}`, class: "danger" }, "Delete", deleteJob),
      ),
    ),
  );
  return row;
}

/** The other rows stay as they are: loading again would put new failures under the pointer. */
async function removeRow(row) {
  if (!row.isConnected) return;
  const neighbour = row.nextElementSibling ?? row.previousElementSibling;
  if (row.contains(document.activeElement)) (neighbour?.querySelector("button") ?? find("#failed h1")).focus();
  row.remove();
  if (neighbour) showControls({ ...page, total: page.total - 1 });
  else await load(cursors.slice(0, -1));
}
