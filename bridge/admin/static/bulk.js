// Retries or deletes every failed job that matches a filter: count, confirm, then show progress.

import { callWithProgress } from "./api.js";
import { closeButton, openDialog } from "./dialog.js";
import { facts, h, onPress, setEnabled } from "./dom.js";
import { count, counted, sentence } from "./format.js";
import { refreshStatus } from "./status.js";

const WORDS = {
  Retry: { done: "Retried", effect: "will be queued again, with attempts starting over", style: "primary" },
  Delete: { done: "Deleted", effect: "will be gone for good", style: "primary danger" },
};

/** `verb` is "Retry" or "Delete". Returns, once the dialog has closed, whether the list may have changed. */
export async function runBulk(verb, filter) {
  const words = WORDS[verb];
  const conditions = Object.entries(filter).map(([name, value]) => [sentence(name).slice(0, -1), value]);
  const path = `failed/${verb.toLowerCase()}`;
  const body = conditions.length ? filter : { all: true };

  const message = h("p", { role: "status" }, "Counting…");
  const detail = h("p", { class: "muted" });
  const problem = h("p", { class: "error", role: "alert" });
  const bar = h("progress", { "aria-label": "Progress" });
  const cancel = closeButton("Cancel");
  const go = h("button", { class: words.style, "aria-disabled": "true" }, verb);
  const { dialog, closed } = openDialog(
    {},
    h("h2", {}, `${verb} ${conditions.length ? "matching" : "all"} failed jobs`),
    conditions.length > 0 && facts(conditions),
    message,
    bar,
    detail,
    problem,
    h("div", { class: "actions" }, cancel, go),
  );
  const counting = new AbortController();
  let running;

  function showProgress({ scanned, matched, done }) {
    if (done) Object.assign(bar, { max: matched, value: done });
    detail.textContent = done ? `${count(done)} of ${count(matched)}` : `Looked through ${counted(scanned, "job")}`;
  }

  function showEnd(text, note) {
    bar.hidden = true;
    message.textContent = text;
    detail.textContent = note;
  }

  function showCount(found) {
    if (!found.matched) return showEnd(`There is nothing to ${verb.toLowerCase()}.`, skipped(found));
    const note = `${skipped(found)} Matching jobs that fail before you confirm are included too.`;
    showEnd(`${counted(found.matched, "job")} ${words.effect}.`, note);
    go.textContent = `${verb} ${counted(found.matched, "job")}`;
    setEnabled(go, true);
  }

  async function run() {
    let done = 0;
    dialog.setAttribute("closedby", "none");
    go.hidden = cancel.hidden = true;
    bar.hidden = false;
    message.textContent = "Working. Keep this page open.";
    detail.textContent = "";
    try {
      const end = await callWithProgress(path, { body }, (progress) => {
        done = progress.done;
        showProgress(progress);
      });
      const missed = end.matched - end.done;
      const note = missed ? `${counted(missed, "job")} changed meanwhile or could not be moved.` : "";
      showEnd(`${words.done} ${counted(end.done, "job")}.`, `${skipped(end)} ${note}`);
    } catch (error) {
      showEnd(`Stopped after at least ${counted(done, "job")}.`, "The rest are still in the list.");
      problem.textContent = error.message;
    }
    dialog.removeAttribute("closedby");
    cancel.hidden = false;
    cancel.textContent = "Close";
    cancel.focus();
    refreshStatus();
  }

  onPress(go, () => (running = run()));
  callWithProgress(path, { body: { ...body, dry_run: true }, signal: counting.signal }, showProgress).then(
    showCount,
    (error) => {
      showEnd("The jobs could not be counted. Nothing was changed.", "");
      problem.textContent = error.message;
    },
  );
  await closed;
  counting.abort();
  await running;
  return Boolean(running);
}

function skipped(progress) {
  const why = "already retried in resque-web, or with no job or queue to retry";
  return progress.skipped ? `Skipped: ${counted(progress.skipped, "entry", "entries")} ${why}.` : "";
}
