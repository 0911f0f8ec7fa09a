// The overview page: totals and charts, above the routes.

import { Chart } from "./chart.js";
import { find, h, setText } from "./dom.js";
import { compact, count } from "./format.js";
import { Rates } from "./rates.js";
import * as routes from "./routes.js";
import * as stranded from "./stranded.js";

const sum = (field) => (status) => status.queues.reduce((total, queue) => total + queue[field], 0);

const totals = Object.entries({
  Queued: sum("length"),
  "Running on routes": sum("running"),
  Retrying: sum("retrying"),
  Delayed: sum("delayed"),
  "Failed jobs": (status) => status.failed_jobs,
  Processed: (status) => status.processed,
}).map(([name, read]) => {
  const value = h("dd");
  find("#totals").append(h("div", {}, h("dt", {}, name), value));
  return { value, read };
});

const charts = [
  { counter: "processed", rates: new Rates(), chart: new Chart(find("#throughput"), "Throughput", "jobs/s") },
  { counter: "failed", rates: new Rates(), chart: new Chart(find("#failures"), "Failures", "failures/s") },
];

export function update(status) {
  find("#all-paused").hidden = !status.all_paused;
  for (const { value, read } of totals) {
    const total = read(status);
    setText(value, total < 1e8 ? count(total) : compact(total));
    value.title = count(total);
  }
  for (const { counter, rates, chart } of charts) {
    rates.add(status.time, status[counter]);
    chart.draw(rates.points, status.time);
  }
  routes.update(status);
  stranded.update(status);
}

/** Leaves a gap in the charts for the time without readings. */
export function interrupt() {
  for (const { rates } of charts) rates.interrupt();
}
