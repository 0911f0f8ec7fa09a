// Held jobs of queues whose route has left the configuration.

import { call } from "./api.js";
import { confirm } from "./dialog.js";
import { find, h, onPress } from "./dom.js";
import { counted } from "./format.js";
import { report } from "./notices.js";
import { liveRows, numberCells } from "./rows.js";

const showRows = liveRows(find("#stranded tbody"), strandedRow);

export function update(status) {
  const queues = status.queues.filter((queue) => queue.route === null && queue.running + queue.retrying > 0);
  find("#stranded").hidden = !queues.length;
  showRows(queues);
}

function strandedRow(name) {
  const numbers = numberCells("Running", "Retrying");
  const button = onPress(h("button", { "aria-label": `Release ${name}` }, "Release"), () => release(name));
  const action = h("td", {}, h("div", { class: "actions" }, button));
  return {
    element: h("tr", {}, h("td", {}, h("strong", {}, name)), ...numbers.cells, action),
    update: (queue) => numbers.show(queue.running, queue.retrying),
  };
}

async function release(name) {
  const text = `They go back on ${name}, where any Resque worker on that queue will take them.`;
  if (!(await confirm("Release the held jobs?", text, "Release"))) return;
  await report(call("POST", `queues/${encodeURIComponent(name)}/release`), ({ released, running }) => {
    const left = running ? ` Still running, and so still held: ${counted(running, "job")}.` : "";
    return `Put ${counted(released, "job")} back on ${name}.${left}`;
  });
}
