// Turns Active Job's wrapper into the class and arguments that `perform_later` was given.
import type { Delivery } from "./delivery.js";

const WRAPPER = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper";
const MARKERS = new Set(["_aj_ruby2_keywords", "_aj_symbol_keys", "_aj_hash_with_indifferent_access"]);

export function unwrap(className: string, args: any[]): Pick<Delivery, "className" | "args" | "kwargs"> {
  const job = args[0];
  if (className !== WRAPPER || typeof job?.job_class !== "string" || !Array.isArray(job.arguments)) {
    return { className, args, kwargs: {} };
  }
  const plainArgs = job.arguments.map(plain);
  // `_aj_symbol_keys` alone marks a positional hash.
  const kwargs = job.arguments.at(-1)?._aj_ruby2_keywords ? plainArgs.pop() : {};
  return { className: job.job_class, args: plainArgs, kwargs };
}

function plain(value: any): unknown {
  if (Array.isArray(value)) return value.map(plain);
  if (typeof value !== "object" || value === null) return value;
  // Rails' own serializers: symbols, times, durations, decimals.
  if (String(value._aj_serialized).startsWith("ActiveJob::Serializers::") && "value" in value) return value.value;
  const entries = Object.entries(value).filter(([key]) => !MARKERS.has(key));
  return Object.fromEntries(entries.map(([key, item]) => [key, plain(item)]));
}
