// Single enqueues, many at once, until stopped: node producer.mjs plain|client URL JOB_JSON IN_FLIGHT
import grpc from "@grpc/grpc-js";
import { Pool } from "undici";
import { grpcOptions, v1 } from "./shared.mjs";

const [kind, url, jobJson, inFlight] = process.argv.slice(2);
const { queue, class: className, args } = JSON.parse(jobJson);

let enqueue;
if (kind === "client") {
  const { Client } = await import("../../clients/typescript/dist/index.js");
  const client = new Client(url);
  enqueue = () => client.enqueue(className, args, { queue });
} else if (url.startsWith("http:")) {
  const pool = new Pool(url, { connections: Number(inFlight) });
  const request = { method: "POST", path: "/v1/jobs", headers: { "content-type": "application/json" } };
  enqueue = async () => {
    const reply = await pool.request({ ...request, body: JSON.stringify({ queue, class: className, args }) });
    await reply.body.json();
  };
} else {
  const stub = new v1.GatewayService(new URL(url).host, grpc.credentials.createInsecure(), grpcOptions);
  enqueue = () => {
    const job = { queue, className, argsJson: JSON.stringify(args) };
    return new Promise((done, fail) => stub.enqueue({ job }, (error) => (error ? fail(error) : done())));
  };
}

await Promise.all(
  Array.from({ length: Number(inFlight) }, async () => {
    for (;;) await enqueue();
  }),
);
