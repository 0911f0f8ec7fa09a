// Turns readings of a counter into rates per second.

const KEPT_SECONDS = 600;

export class Rates {
  /** `{time, rate, joined}`, oldest first. A point is not joined to the one before across a gap. */
  points = [];
  #last;

  add(time, total) {
    const last = this.#last;
    // A counter that was reset, or another Redis's clock, gives no rate.
    const follows = last && total >= last.total && time >= last.time;
    // A reading just after another, as after a click, would make a spike of a single job.
    if (follows && time - last.time < 1) return;
    if (follows) this.points.push({ time, rate: (total - last.total) / (time - last.time), joined: last.follows });
    this.points = this.points.filter((point) => point.time > time - KEPT_SECONDS && point.time <= time);
    this.#last = { time, total, follows };
  }

  interrupt() {
    this.#last = undefined;
  }
}
