// One failed job: its details, retry and delete. Each action says whether the job has left the list.

import { call } from "./api.js";
import { closeButton, confirm, openDialog } from "./dialog.js";
import { facts, h } from "./dom.js";
import { moment } from "./format.js";
import { indent } from "./json.js";
import { report } from "./notices.js";

export const nameOf = (job) => job.class || "(no class)";

export function retryJob(job) {
  return report(call("POST", `failed/${job.id}/retry`), () => `Put ${nameOf(job)} back on ${job.queue}.`);
}

export async function deleteJob(job) {
  const sure = await confirm("Delete this failed job?", `${nameOf(job)} will be gone for good.`, "Delete", "danger");
  return sure && report(call("DELETE", `failed/${job.id}`), () => `Deleted ${nameOf(job)}.`);
}

export async function inspectJob(job) {
  const buttons = h(
    "div",
    { class: "actions" },
    closeButton("Retry", "retry"),
    closeButton("Delete", "delete", { class: "danger" }),
    closeButton("Close", "", { autofocus: "" }),
  );
  const header = h("header", {}, h("h2", {}, nameOf(job)), buttons);
  const { dialog, closed } = openDialog({ class: "sheet", closedby: "any" }, header, ...details(job));
  if (job.truncated) {
    const note = h("p", { class: "banner", "data-tone": "warn" }, "Long texts are cut until the rest has loaded.");
    header.after(note);
    call("GET", `failed/${job.id}`).then(
      (whole) => {
        while (header.nextSibling) header.nextSibling.remove();
        dialog.append(...details(whole));
      },
      (error) => (note.textContent = `Long texts are cut. ${error.message}`),
    );
  }
  return { retry: retryJob, delete: deleteJob }[await closed]?.(job);
}

function details(job) {
  const time = (text) => text && moment(new Date(text));
  const block = (title, text) =>
    h("section", {}, h("h3", {}, title), text ? h("pre", {}, text) : h("p", { class: "muted" }, "None was recorded."));
  return [
    facts([
      ["Queue", job.queue],
      ["Failed", time(job.failed_at)],
      ["Retried", time(job.retried_at)],
      ["Worker", job.worker],
      ["Job id", job.job_id],
    ]),
    block("Error", [job.exception, job.error].filter(Boolean).join(": ")),
    block("Payload", indent(job.payload)),
    block("Backtrace", job.backtrace.join("\n")),
  ];
}
