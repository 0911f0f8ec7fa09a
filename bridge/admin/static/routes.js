// The routes, their health, and what an operator can do to them.

import { call } from "./api.js";
import { find, h, onPress, setEnabled, setText } from "./dom.js";
import { count, counted } from "./format.js";
import { report } from "./notices.js";
import { liveRows, numberCells } from "./rows.js";

const showRows = liveRows(find("#routes tbody"), routeRow);

export function update(status) {
  showRows(status.routes.map((route) => ({ ...route, allPaused: status.all_paused })));
}

/** `[label, tone, meaning]` for each thing that is true of the route, worst first. */
function health(route) {
  const faults = [
    !route.processes && ["No process", "bad", "No process is running this route"],
    route.breaker === "open" && ["Breaker open", "bad", "The target is down; sending only probes"],
    route.allPaused && ["All paused", "warn", "Resque’s workers are all paused"],
    route.paused && ["Paused", "warn", "Taking no new jobs"],
    route.retrying > 0 && ["Retrying", "warn", "Attempts have failed; their jobs wait to be sent again"],
  ].filter(Boolean);
  return faults.length ? faults : [["Healthy", "good", counted(route.processes, "process", "processes")]];
}

function routeRow(name) {
  let paused;
  const post = (action) => call("POST", `routes/${encodeURIComponent(name)}/${action}`);
  const pause = onPress(h("button"), () =>
    report(post(paused ? "resume" : "pause"), (reply) => `${reply.paused ? "Paused" : "Resumed"} ${name}.`),
  );
  const retry = onPress(h("button", { "aria-label": `Retry now on ${name}` }, "Retry now"), () =>
    report(post("retry-now"), ({ retried }) => `Retrying ${counted(retried, "job")} on ${name} now.`),
  );
  const [where, badges, meaning] = [h("small"), h("div"), h("small")];
  const numbers = numberCells("Queued", "Running", "Retrying", "Delayed");
  const element = h(
    "tr",
    {},
    h("td", {}, h("strong", {}, name), where),
    h("td", {}, badges, meaning),
    ...numbers.cells,
    h("td", {}, h("div", { class: "actions" }, retry, pause)),
  );
  function update(route) {
    const states = health(route);
    const queues = route.queues.join(", ");
    paused = route.paused;
    setText(where, queues === name ? route.target : `${queues} → ${route.target}`);
    badges.replaceChildren(...states.map(([label, tone]) => h("span", { class: "badge", "data-tone": tone }, label)));
    setText(meaning, states[0][2]);
    numbers.show(route.queued, `${count(route.running)} / ${count(route.concurrency)}`, route.retrying, route.delayed);
    setText(pause, paused ? "Resume" : "Pause");
    pause.ariaLabel = `${pause.textContent} ${name}`;
    setEnabled(retry, route.retrying > 0);
  }
  return { element, update };
}
