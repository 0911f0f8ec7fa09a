// JSON that keeps values exact: big integers are bigint, and what JSON would alter is refused.
import { InvalidError } from "./errors.js";

const MAX_DEPTH = 64;
// JSON.stringify writes these as `{}`.
const OPAQUE = [Promise, Error, RegExp, ArrayBuffer, Blob];
// Not yet in TypeScript's library declarations.
const json = JSON as JSON & {
  rawJSON(text: string): object;
  isRawJSON(value: unknown): value is { rawJSON: string };
};

/** Like `JSON.parse`, but an integer beyond 2^53 becomes a bigint. */
export function parseJson(text: string): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, context?: { source: string }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context!.source)
      ? BigInt(context!.source)
      : value,
  );
}

/** Like `JSON.stringify`, but takes bigint, and throws an InvalidError at `pointer` rather than lose a value. */
export function stringifyJson(value: unknown, pointer = ""): string {
  // A replacer is several times slower, so it is used only when there is a bigint.
  if (!inspect(value, pointer, 1)) return JSON.stringify(value);
  return JSON.stringify(value, function (key, item) {
    // Many applications give bigint a toJSON, which has made `item` a string by now.
    const exact = typeof this[key] === "bigint" ? this[key] : item;
    return typeof exact === "bigint" ? json.rawJSON(`${exact}`) : exact;
  });
}

export function invalid(pointer: string, detail: string): InvalidError {
  return new InvalidError({ status: 422, detail: `${pointer} ${detail}`, errors: [{ pointer, detail }] });
}

export function checkText(value: unknown, pointer: string): void {
  if (typeof value !== "string") throw invalid(pointer, "must be a string");
  if (!value.isWellFormed()) throw invalid(pointer, "holds a lone surrogate, which is not valid Unicode");
}

/** Checks a value, and tells whether it holds a bigint. */
function inspect(value: unknown, pointer: string, depth: number): boolean {
  switch (typeof value) {
    case "string":
      checkText(value, pointer);
      return false;
    case "number":
      if (!Number.isFinite(value)) throw invalid(pointer, `holds ${value}, which JSON cannot carry`);
      return false;
    case "boolean":
      return false;
    case "bigint":
      return true;
    case "object":
      return value !== null && inspectObject(value, pointer, depth);
    default:
      throw invalid(pointer, `holds a value of type ${typeof value}, which JSON cannot carry`);
  }
}

function inspectObject(value: object, pointer: string, depth: number): boolean {
  if (json.isRawJSON(value)) return inspect(parseJson(value.rawJSON), pointer, depth);
  if (value instanceof Date && Number.isNaN(value.getTime())) throw invalid(pointer, "holds an invalid Date");
  if ("toJSON" in value && typeof value.toJSON === "function") return inspect(value.toJSON(), pointer, depth);
  if (depth > MAX_DEPTH) throw invalid(pointer, `is nested more than ${MAX_DEPTH} levels deep, or is circular`);
  let big = false;
  if (Array.isArray(value)) {
    for (const item of value) big = inspect(item, pointer, depth + 1) || big;
  } else if (Symbol.iterator in value || OPAQUE.some((kind) => value instanceof kind)) {
    throw invalid(pointer, `holds an instance of ${value.constructor.name}; use an array or a plain object`);
  } else {
    for (const [key, item] of Object.entries(value)) {
      checkText(key, pointer);
      if (item !== undefined) big = inspect(item, pointer, depth + 1) || big;
    }
  }
  return big;
}
