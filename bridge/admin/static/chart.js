// A live line chart of rates. The pointer or the arrow keys read off earlier values.

import { h, setText } from "./dom.js";
import { clock, compact, rate } from "./format.js";

const SHORTEST_SECONDS = 60;

export class Chart {
  #points = [];
  #start = 0;
  #span = SHORTEST_SECONDS;
  /** The point being read; without one, the newest is shown. */
  #chosen;
  #title;
  #unit;
  #value = h("strong");
  #note = h("span", { class: "muted" });
  #yAxis = axis("y");
  #xAxis = axis("x");
  #area = svg("path", { class: "area" });
  #line = svg("path", { class: "line" });
  #cursor = svg("path", { class: "cursor" });
  #plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", tabindex: 0 });

  constructor(figure, title, unit) {
    this.#title = title;
    this.#unit = unit;
    const plot = this.#plot;
    plot.append(svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }), this.#area, this.#line, this.#cursor);
    figure.append(h("figcaption", {}, h("h2", {}, title), this.#value, this.#note), this.#yAxis, plot, this.#xAxis);
    plot.addEventListener("pointermove", (event) => this.#chooseAt(event.clientX));
    plot.addEventListener("keydown", (event) => this.#step({ ArrowLeft: -1, ArrowRight: 1 }[event.key]));
    for (const name of ["pointerleave", "blur"]) plot.addEventListener(name, () => this.#choose(undefined));
  }

  draw(points, now) {
    this.#points = points;
    this.#span = Math.max(SHORTEST_SECONDS, now - (points[0]?.time ?? now));
    this.#start = now - this.#span;
    const peak = Math.max(0, ...points.map((point) => point.rate));
    const top = roundUp(peak);
    const runs = [];
    for (const point of points) {
      if (!point.joined || !runs.length) runs.push([]);
      runs.at(-1).push([this.#x(point), 100 - (100 * point.rate) / top]);
    }
    this.#line.setAttribute("d", runs.map((run) => `M${run[0]}L${run.join(" ")}`).join(""));
    this.#area.setAttribute("d", runs.map((run) => `M${run[0][0]},100L${run.join(" ")}V100Z`).join(""));
    label(this.#yAxis, (part) => compact(top * (1 - part)));
    label(this.#xAxis, (part) => clock(1000 * (this.#start + this.#span * part)));
    this.#plot.ariaLabel = `${this.#title} since ${clock(1000 * this.#start)}: at most ${rate(peak)} ${this.#unit}`;
    this.#choose(points.includes(this.#chosen) ? this.#chosen : undefined);
  }

  #x(point) {
    return (100 * (point.time - this.#start)) / this.#span;
  }

  #chooseAt(clientX) {
    const box = this.#plot.getBoundingClientRect();
    const distance = (point) => Math.abs(this.#x(point) - (100 * (clientX - box.left)) / box.width);
    this.#choose(this.#points.toSorted((a, b) => distance(a) - distance(b))[0]);
  }

  #step(by) {
    const index = this.#points.indexOf(this.#chosen ?? this.#points.at(-1));
    if (by) this.#choose(this.#points[Math.max(0, index + by)]);
  }

  #choose(chosen) {
    this.#chosen = chosen;
    const shown = chosen ?? this.#points.at(-1);
    setText(this.#value, shown ? rate(shown.rate) : "");
    setText(this.#note, shown ? this.#unit + (chosen ? ` at ${clock(1000 * chosen.time)}` : "") : "Measuring…");
    this.#cursor.setAttribute("d", chosen ? `M${this.#x(chosen)} 0V100` : "");
  }
}

function roundUp(peak) {
  const power = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= peak);
}

function axis(name) {
  return h("div", { class: `axis ${name}`, "aria-hidden": "true" }, h("span"), h("span"), h("span"));
}

function label({ children }, textAt) {
  [...children].forEach((tick, index) => setText(tick, textAt(index / (children.length - 1))));
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
