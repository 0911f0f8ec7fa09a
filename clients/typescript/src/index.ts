export { Client, type ClientOptions } from "./client.js";
export * from "./errors.js";
export type { Job, JobOptions, JobState, JobStatus, Receipt } from "./job.js";
export { parseJson, stringifyJson } from "./json.js";
export { Abort, Expired, PENDING, Retry } from "./outcome.js";
export type { Delivery } from "./worker/delivery.js";
export { fetchHandler } from "./worker/fetch.js";
export { serveGrpc } from "./worker/grpc.js";
export { type Handler, Worker, type WorkerOptions } from "./worker/worker.js";
