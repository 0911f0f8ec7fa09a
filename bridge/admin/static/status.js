// Asks for the service's status, again and again, one request at a time.

import { call } from "./api.js";

const EVERY = 2000;
const EVERY_WHEN_HIDDEN = 15_000;
// Longer than the service waits for Redis, so that it can say when Redis is the one away.
const PATIENCE = 10_000;

let listener;
let timer;
let request;

export function watchStatus(onStatus, onError) {
  listener = { onStatus, onError };
  document.addEventListener("visibilitychange", () => document.hidden || (timer && refreshStatus()));
  refreshStatus();
}

/** Asks now. An answer still on its way is dropped, since it may be from before a change. */
export async function refreshStatus() {
  stopWatching();
  const { signal } = (request = new AbortController());
  const deliver = await call("GET", "status", { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]) }).then(
    (status) => () => listener.onStatus(status),
    (error) => () => listener.onError(error),
  );
  if (signal.aborted) return;
  timer = setTimeout(refreshStatus, document.hidden ? EVERY_WHEN_HIDDEN : EVERY);
  deliver();
}

export function stopWatching() {
  request?.abort();
  clearTimeout(timer);
  timer = undefined;
}
