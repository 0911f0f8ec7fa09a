import { randomUUID } from "node:crypto";
import { checkText, invalid, stringifyJson } from "./json.js";

/** Durations are seconds. */
export interface JobOptions {
  /** Required unless the class has a queue in the bridge's configuration. */
  queue?: string;
  /** Keyword arguments, for Active Job classes. */
  kwargs?: Record<string, unknown>;
  delay?: number;
  runAt?: Date;
  /** Routed queues only, like the next three. */
  ttl?: number;
  expiresAt?: Date;
  maxAttempts?: number;
  /** Keep the job's state and output for `getJob`. */
  track?: boolean;
  /** Default: a random one, which makes only this call's retries safe. */
  idempotencyKey?: string;
  idempotencyWindow?: number;
  traceparent?: string;
}

export interface Job extends JobOptions {
  className: string;
  args?: readonly unknown[];
}

export interface Receipt {
  id: string;
  queue: string;
  /** Your idempotency key was seen before, and this is the first receipt. */
  duplicate: boolean;
}

export type JobState =
  | "scheduled"
  | "queued"
  | "running"
  | "retrying"
  | "succeeded"
  | "buried"
  | "expired"
  | "cancelled";

export interface JobStatus {
  id: string;
  queue: string;
  state: JobState;
  attempts: number;
  error: string | null;
  output: unknown;
}

/** A job that any transport can encode, so that it cannot spoil the batch that it joins. */
export interface PreparedJob {
  className: string;
  argsJson: string;
  kwargsJson: string | undefined;
  options: JobOptions;
  key: string;
  window: number | undefined;
  /** At least its size in any encoding. */
  bytes: number;
}

type Check = (value: unknown, pointer: string) => void;

const must =
  (test: (value: any) => boolean, what: string): Check =>
  (value, pointer) => {
    if (!test(value)) throw invalid(pointer, `must be ${what}`);
  };
const seconds = must((value) => typeof value === "number" && value >= 0 && value < 1e11, "a number of seconds");
const time = must((value) => value instanceof Date && value.getTime() >= 0 && value.getUTCFullYear() < 1e4, "a Date");
const array = must(Array.isArray, "an array");
const name: Check = (value, pointer) => {
  checkText(value, pointer);
  // Protobuf reads an empty string as absent.
  if (value === "") throw invalid(pointer, "must not be empty");
};

const OPTIONS = new Map<string, [pointer: string, Check]>(
  Object.entries({
    queue: ["/queue", name],
    kwargs: ["/kwargs", must((value) => typeof value === "object" && !Array.isArray(value), "an object")],
    delay: ["/delay", seconds],
    runAt: ["/run_at", time],
    ttl: ["/ttl", seconds],
    expiresAt: ["/expires_at", time],
    maxAttempts: ["/max_attempts", must((value) => typeof value === "number" && value === value >>> 0, "a count")],
    track: ["/track", must((value) => typeof value === "boolean", "true or false")],
    idempotencyKey: ["/idempotency_key", name],
    idempotencyWindow: ["/idempotency_window", seconds],
    traceparent: ["/traceparent", checkText],
  } satisfies Record<keyof JobOptions, [string, Check]>),
);

/** `window` is how long the bridge is to remember a made-up key. */
export function prepare(className: string, args: readonly unknown[], given: JobOptions, window: number): PreparedJob {
  name(className, "/class");
  array(args, "/args");
  // A copy, since the caller may reuse its object before the batch is sent.
  const options: JobOptions = {};
  let characters = className.length;
  for (const option in given) {
    const rule = OPTIONS.get(option);
    if (!rule) throw invalid(`/${option}`, `is not an option; there are ${[...OPTIONS.keys()].join(", ")}`);
    const value = given[option as keyof JobOptions];
    if (value == null) continue;
    rule[1](value, rule[0]);
    if (typeof value === "string") characters += value.length;
    (options as Record<string, unknown>)[option] = value instanceof Date ? new Date(value) : value;
  }
  const argsJson = stringifyJson(args, "/args");
  const kwargsJson = options.kwargs && stringifyJson(options.kwargs, "/kwargs");
  return {
    className,
    argsJson,
    kwargsJson,
    options,
    key: options.idempotencyKey ?? randomUUID(),
    window: options.idempotencyWindow ?? (options.idempotencyKey ? undefined : window),
    // An escaped character takes six bytes; names, times and numbers take under 500.
    bytes: Buffer.byteLength(argsJson) + Buffer.byteLength(kwargsJson ?? "") + 6 * characters + 500,
  };
}
