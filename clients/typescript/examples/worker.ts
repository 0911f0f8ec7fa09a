// WORKER_SECRET=whsec_… node worker.ts http://127.0.0.1:9000   (or grpc://…)
import { serve } from "@hono/node-server";
import { Abort, Expired, fetchHandler, PENDING, Retry, serveGrpc, Worker } from "resque-bridge-client";

const worker = new Worker({ secret: process.env.WORKER_SECRET })
  .handle("Echo", (job) => job.args)
  .handle("Flaky", (job) => {
    if (job.attempt === 1) throw new Error("not this time");
  })
  .handle("Reject", () => {
    throw new Abort("no such user");
  })
  .handle("Throttled", (job) => {
    if (job.attempt === 1) throw new Retry("over the quota", { after: 1 });
  })
  .handle("Stale", () => {
    throw new Expired("the sale is over");
  })
  .handle("Describe", ({ id, queue, args, kwargs, traceparent }) => ({ id, queue, args, kwargs, traceparent }))
  .handle("Long", (job) => {
    // Whatever does the work takes the token, for the client's heartbeat and complete.
    console.log("pending", job.id, job.token);
    return PENDING;
  })
  .handleRaw((job) => console.log("raw", job.raw!.toHex()));

const { protocol, host, hostname, port } = new URL(process.argv[2] ?? "http://127.0.0.1:9000");
if (protocol === "grpc:") await serveGrpc(worker, host);
else serve({ fetch: fetchHandler(worker), hostname, port: Number(port) });
