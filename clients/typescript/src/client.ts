import { setTimeout as sleep } from "node:timers/promises";
import { Batcher } from "./batcher.js";
import { QueueFullError, UnavailableError } from "./errors.js";
import { type Job, type JobOptions, type JobStatus, type PreparedJob, prepare, type Receipt } from "./job.js";
import { returned, thrown } from "./outcome.js";
import { GrpcTransport } from "./transport/grpc.js";
import { HttpTransport } from "./transport/http.js";
import type { Tls, Transport } from "./transport/transport.js";

export interface ClientOptions {
  token?: string;
  /** Seconds for one request. Default 10. */
  timeout?: number;
  /** Seconds for which a call is retried after 429, 503 or a lost connection. Default 30. */
  retryFor?: number;
  /** A private certificate authority, or a client certificate. */
  tls?: Tls;
}

const ENDED = new Set(["succeeded", "buried", "expired", "cancelled"]);
const MAX_WAIT = 60;

/** A connection to the bridge. Make one and share it: concurrent calls travel together. */
export class Client {
  readonly #transport: Transport;
  readonly #batcher: Batcher;
  readonly #retryFor: number;
  readonly #keyWindow: number;
  #calls = 0;
  #closing: PromiseWithResolvers<void> | undefined;

  /** `url` is `http://`, `https://`, `grpc://` or `grpcs://`, with the host and port. */
  constructor(url: string, { token, timeout = 10, retryFor = 30, tls }: ClientOptions = {}) {
    const parsed = URL.parse(url);
    if (!parsed?.host || !/^(http|grpc)s?:$/.test(parsed.protocol)) {
      throw new TypeError("the bridge's URL must start with http://, https://, grpc:// or grpcs://");
    }
    if (tls && !parsed.protocol.endsWith("s:")) throw new TypeError("tls needs an https:// or grpcs:// URL");
    if (token && !/^[ -~]+$/.test(token)) throw new TypeError("the token must be printable ASCII, with no newline");
    if (!(timeout > 0 && retryFor >= 0 && Number.isFinite(timeout + retryFor))) {
      throw new RangeError("timeout and retryFor must be numbers of seconds");
    }
    const Kind = parsed.protocol.startsWith("grpc") ? GrpcTransport : HttpTransport;
    this.#transport = new Kind({ url: parsed, token, tls: tls ?? {}, timeout });
    this.#batcher = new Batcher((jobs) => this.#transport.enqueue(jobs, true));
    this.#retryFor = retryFor;
    // A made-up key must outlive every retry of its call.
    this.#keyWindow = Math.max(120, 2 * (retryFor + timeout));
  }

  async enqueue(className: string, args: readonly unknown[] = [], options: JobOptions = {}): Promise<Receipt> {
    const job = prepare(className, args, options, this.#keyWindow);
    const sendBy = performance.now() + (this.#keyWindow / 2) * 1000;
    return forCaller(job, await this.#retry(() => this.#batcher.submit(job, sendBy)));
  }

  /** Enqueues up to 1,000 jobs and 4 MiB in order, all or nothing. */
  async enqueueAll(jobs: readonly Job[]): Promise<Receipt[]> {
    const all = jobs.map(({ className, args = [], ...options }) => prepare(className, args, options, this.#keyWindow));
    if (all.length === 0) return [];
    const receipts = (await this.#retry(() => this.#transport.enqueue(all, false))) as Receipt[];
    return receipts.map((receipt, index) => forCaller(all[index]!, receipt));
  }

  /** A tracked job's status, as soon as it has ended or `wait` seconds have passed. */
  async getJob(id: string, { wait = 0 }: { wait?: number } = {}): Promise<JobStatus> {
    if (!(wait >= 0)) throw new RangeError("wait must be a number of seconds");
    const until = performance.now() + wait * 1000;
    const left = () => Math.max(0, until - performance.now()) / 1000;
    while (true) {
      const status = await this.#retry(() => this.#transport.getJob(id, Math.min(left(), MAX_WAIT)), until);
      if (ENDED.has(status.state) || left() === 0) return status;
    }
  }

  /** Cancels a delayed job, or a tracked one that is not running. */
  async cancel(id: string): Promise<JobStatus> {
    return this.#retry(() => this.#transport.cancel(id));
  }

  /** Keeps a pending delivery alive. `token` is the delivery's, here and below. */
  async heartbeat(token: string): Promise<void> {
    await this.#retry(() => this.#transport.heartbeat(token));
  }

  /** Ends a pending delivery as if its handler had returned `output`. */
  async complete(token: string, output?: unknown): Promise<void> {
    const outcome = returned(output);
    await this.#retry(() => this.#transport.report(token, outcome));
  }

  /** Ends a pending delivery as if its handler had thrown `error`. */
  async fail(token: string, error: unknown): Promise<void> {
    await this.#retry(() => this.#transport.report(token, thrown(error)));
  }

  /** Waits for the calls under way, then disconnects. */
  async close(): Promise<void> {
    this.#closing ??= Promise.withResolvers();
    if (this.#calls > 0) await this.#closing.promise;
    this.#transport.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #retry<T>(request: () => Promise<T>, waitsUntil = 0): Promise<T> {
    if (this.#closing) throw new Error("the client is closed");
    let deadline = performance.now() + this.#retryFor * 1000;
    this.#calls++;
    try {
      for (let backoff = 0.1; ; backoff = Math.min(2 * backoff, 2)) {
        const sent = performance.now();
        try {
          return await request();
        } catch (error) {
          if (!(error instanceof UnavailableError || error instanceof QueueFullError)) throw error;
          // Waiting for a job uses up none of `retryFor`.
          deadline += Math.max(0, Math.min(performance.now(), waitsUntil) - sent);
          const pause = 1000 * Math.max(error.retryAfter ?? 0, backoff) * (1 + Math.random() / 4);
          if (performance.now() + pause > deadline) throw error;
          await sleep(pause);
        }
      }
    } finally {
      if (--this.#calls === 0) (this.#closing as PromiseWithResolvers<void> | undefined)?.resolve();
    }
  }
}

/** A made-up key repeats only in our own retry, which is no duplicate to the caller. */
function forCaller(job: PreparedJob, receipt: Receipt): Receipt {
  return receipt.duplicate && !job.options.idempotencyKey ? { ...receipt, duplicate: false } : receipt;
}
