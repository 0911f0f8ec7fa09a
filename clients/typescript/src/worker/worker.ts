import { Abort, type Outcome, PENDING, returned, thrown } from "../outcome.js";
import { unwrap } from "./active-job.js";
import type { Delivery, Entry, Header } from "./delivery.js";
import { decodeSecret, signatureFault } from "./signature.js";

/** Returns the job's output or PENDING, or throws. May be async. */
export type Handler<Args = any[]> = (job: Delivery<Args>) => unknown;

export interface WorkerOptions {
  /** The route's secret; several while rotating. */
  secret?: string | readonly string[];
  /** In place of a secret: let anyone who can reach this worker run its handlers. */
  allowUnsigned?: boolean;
  /** The largest request. Default 4 MiB. */
  maxBytes?: number;
  /** Told of each failed attempt. Default: `console.error`. */
  onError?: (error: unknown, job: Delivery) => void;
}

const RAW = Symbol("raw");

/** A handler per class. Serve it with `fetchHandler` or `serveGrpc`. */
export class Worker {
  readonly maxBytes: number;
  readonly #keys: Buffer[];
  readonly #onError: NonNullable<WorkerOptions["onError"]>;
  readonly #handlers = new Map<string | typeof RAW, Handler<any>>();

  constructor({ secret = [], allowUnsigned, maxBytes = 4 * 1024 * 1024, onError = log }: WorkerOptions) {
    this.#keys = [secret].flat().map(decodeSecret);
    if (this.#keys.length === 0 && allowUnsigned !== true) {
      throw new TypeError("a worker needs the route's `secret`, or else `allowUnsigned: true`");
    }
    this.maxBytes = maxBytes;
    this.#onError = onError;
  }

  handle<Args = any[]>(className: string, handler: Handler<Args>): this {
    if (this.#handlers.has(className)) throw new Error(`${className} already has a handler`);
    this.#handlers.set(className, handler);
    return this;
  }

  /** Handles entries that are not Resque jobs; their bytes are in `job.raw`. */
  handleRaw(handler: Handler<[]>): this {
    this.#handlers.set(RAW, handler);
    return this;
  }

  /** For transports: why a request must be refused, if it must. */
  distrust(header: Header, signed: Uint8Array): string | undefined {
    return this.#keys.length === 0 ? undefined : signatureFault(this.#keys, header, signed);
  }

  /** For transports: runs a trusted request's handler. */
  async perform(entry: Entry, header: Header): Promise<Outcome> {
    const context = { token: header("bridge-token"), traceparent: header("traceparent") };
    const job: Delivery = { ...entry, ...unwrap(entry.className, entry.args), ...context };
    try {
      const handler = this.#handlers.get(job.raw ? RAW : job.className);
      // Retried, since the next deploy may bring the handler.
      if (!handler) throw new Error(`this worker has no handler for ${job.raw ? "raw entries" : job.className}`);
      return conclude(await handler(job), job);
    } catch (error) {
      this.#onError(error, job);
      return thrown(error);
    }
  }
}

/** The work is done by now, so a mistake here must not cause another attempt. */
function conclude(output: unknown, job: Delivery): Outcome {
  if (output === PENDING) {
    if (!job.token) throw new Abort("the handler returned PENDING, but the route has no `pending_timeout`");
    return { result: "pending" };
  }
  try {
    return returned(output);
  } catch (cause) {
    throw new Abort(`the handler ran, but its return value is not JSON: ${(cause as Error).message}`, { cause });
  }
}

function log(error: unknown, job: Delivery): void {
  console.error("%s %s failed on attempt %d:", job.className, job.id, job.attempt, error);
}
