import { BridgeError, type Problem, UnavailableError } from "./errors.js";
import type { PreparedJob, Receipt } from "./job.js";

const MAX_JOBS = 1000;
const MAX_BYTES = 4 * 1024 * 1024;
const MAX_IN_FLIGHT = 4;
const SPLIT_FROM = 32;

type Send = (jobs: PreparedJob[]) => Promise<(Receipt | Problem)[]>;

interface Call {
  job: PreparedJob;
  sendBy: number;
  resolve(receipt: Receipt): void;
  reject(error: unknown): void;
}

/** Sends the calls of one turn of the event loop, or those that waited for a free slot, as one batch. */
export class Batcher {
  readonly #send: Send;
  #waiting: Call[] = [];
  #inFlight = 0;
  #scheduled = false;

  constructor(send: Send) {
    this.#send = send;
  }

  /** After `sendBy` (by `performance.now()`) the job's key may be forgotten, so it fails unsent. */
  submit(job: PreparedJob, sendBy: number): Promise<Receipt> {
    this.#schedule();
    return new Promise((resolve, reject) => this.#waiting.push({ job, sendBy, resolve, reject }));
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      while (this.#waiting.length > 0 && this.#inFlight < MAX_IN_FLIGHT) {
        const calls = this.#take();
        if (calls.length > 0) void this.#dispatch(calls);
      }
    });
  }

  #take(): Call[] {
    // In two halves, the bridge works on one while we prepare the other: 10 to 20% more jobs a second.
    const split = this.#inFlight === 0 && this.#waiting.length >= SPLIT_FROM;
    const limit = Math.min(MAX_JOBS, split ? this.#waiting.length >> 1 : Infinity);
    let count = 0;
    let bytes = 0;
    for (const { job } of this.#waiting) {
      bytes += job.bytes;
      if (count === limit || (count > 0 && bytes > MAX_BYTES)) break;
      count++;
    }
    const now = performance.now();
    return this.#waiting.splice(0, count).filter((call) => {
      if (now <= call.sendBy) return true;
      call.reject(new UnavailableError({ status: 503, detail: "the job waited too long behind other calls" }));
      return false;
    });
  }

  async #dispatch(calls: Call[]): Promise<void> {
    this.#inFlight++;
    try {
      const answers = await this.#send(calls.map((call) => call.job));
      calls.forEach((call, index) => {
        const answer = answers[index]!;
        if ("id" in answer) call.resolve(answer);
        else call.reject(refusal(answer, index));
      });
    } catch (error) {
      // A proxy may have a smaller limit than the bridge's.
      if (error instanceof BridgeError && error.status === 413 && calls.length > 1) {
        const half = calls.length >> 1;
        await Promise.all([this.#dispatch(calls.slice(0, half)), this.#dispatch(calls.slice(half))]);
      } else {
        for (const call of calls) call.reject(error);
      }
    } finally {
      this.#inFlight--;
      if (this.#waiting.length > 0) this.#schedule();
    }
  }
}

/** The caller sent one job, so its place in the batch would only confuse. */
function refusal(problem: Problem, index: number): BridgeError {
  const place = `/jobs/${index}`;
  return BridgeError.from({
    status: problem.status,
    detail: problem.detail.replaceAll(`${place}/`, "/"),
    errors: problem.errors?.map(({ pointer, detail }) => ({ pointer: pointer.replace(place, ""), detail })),
  });
}
