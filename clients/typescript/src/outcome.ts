// What a handler returns or throws, and the result that the bridge is told.
import { stringifyJson } from "./json.js";

/** Return this from a handler whose result will follow through `Client.complete` or `Client.fail`. */
export const PENDING: unique symbol = Symbol("pending");

/** Throw this to bury the job without further attempts. */
export class Abort extends Error {
  override name = "Abort";
}

/** Throw this when the job is no longer worth doing. */
export class Expired extends Error {
  override name = "Expired";
}

/** Throw this to fail the attempt, with the next one at least `after` seconds away. */
export class Retry extends Error {
  override name = "Retry";
  readonly after: number;

  constructor(message: string, options: ErrorOptions & { after: number }) {
    super(message, options);
    if (!(options.after >= 0)) throw new RangeError("after must be a number of seconds");
    this.after = Math.min(options.after, 86_400);
  }
}

export interface Outcome {
  result: "success" | "failed" | "abort" | "expired" | "pending";
  outputJson?: string;
  error?: string;
  exception?: string;
  backtrace?: string[];
  retryAfter?: number;
}

export function returned(output: unknown): Outcome {
  return { result: "success", outputJson: output == null ? undefined : stringifyJson(output, "/output") };
}

export function thrown(cause: unknown): Outcome {
  const error = Error.isError(cause) ? cause : new Error(String(cause));
  const frames = (error.stack ?? "").split("\n").filter((line) => /^\s+at /.test(line));
  // The bridge reads 64 KiB of a reply, and cut JSON would lose all of it.
  return {
    result: error instanceof Abort ? "abort" : error instanceof Expired ? "expired" : "failed",
    error: error.message.slice(0, 4000).toWellFormed(),
    exception: error.name === "Error" ? error.constructor.name : error.name,
    backtrace: frames.slice(0, 50).map((line) => line.trim().slice(0, 300).toWellFormed()),
    retryAfter: error instanceof Retry ? error.after : undefined,
  };
}
