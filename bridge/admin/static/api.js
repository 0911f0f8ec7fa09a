// Calls the admin API. Its address is relative, so a proxy may serve the page under any path.

import { sentence } from "./format.js";
import { token } from "./token.js";

/** `status` is the one in the service's own problem, or 0 when the service did not answer. */
export class ApiError extends Error {
  constructor(status, detail) {
    super(sentence(detail));
    this.status = status;
  }
}

/** Gives the reply's JSON, or nothing for a 204. */
export function call(method, path, options) {
  return send(method, path, options, (response) => (response.status === 204 ? undefined : response.json()));
}

/** Runs a bulk call, gives each line of progress to `report`, and returns the last. */
export function callWithProgress(path, options, report) {
  return send("POST", path, options, async (response) => {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    let last;
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      for (const line of lines) {
        last = JSON.parse(line);
        if (last.error) throw new ApiError(last.error.status, last.error.detail);
        report(last);
      }
    }
    if (!last?.finished) throw new ApiError(0, "the service stopped answering before it had finished");
    return last;
  });
}

async function send(method, path, { body, signal } = {}, read) {
  const headers = {};
  // A header holds bytes, and the service compares a token's UTF-8.
  if (token.get()) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token.get()))}`;
  if (body) headers["content-type"] = "application/json";
  try {
    const response = await fetch(`v1/admin/${path}`, { method, headers, signal, body: JSON.stringify(body) });
    if (response.ok) return await read(response);
    if (!response.headers.get("content-type")?.startsWith("application/problem+json")) {
      throw new ApiError(0, `a proxy answered ${response.status} in its place`);
    }
    throw new ApiError(response.status, (await response.json()).detail);
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError(0, "the request got no reply from the service");
  }
}
