// The peer's route: node forwarder.mjs REDIS_URL TARGET_URL QUEUE CLASS SECRET WORKERS
import { createHmac, randomUUID } from "node:crypto";
import grpc from "@grpc/grpc-js";
import { Worker } from "node-resque";
import { Pool } from "undici";
import { connect, grpcOptions, v1 } from "./shared.mjs";

const [redisUrl, targetUrl, queue, className, secret, workers] = process.argv.slice(2);
const target = new URL(targetUrl);
const key = Buffer.from(secret.replace("whsec_", ""), "base64");

function signed(id, body) {
  const timestamp = String(Math.floor(Date.now() / 1000));
  const signature = createHmac("sha256", key).update(`${id}.${timestamp}.${body}`).digest("base64");
  return { "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": `v1,${signature}` };
}

function byWebhook() {
  const pool = new Pool(target.origin, { connections: Number(workers) });
  return async (...args) => {
    const body = JSON.stringify({ class: className, args });
    const headers = { ...signed(randomUUID(), body), "content-type": "application/json" };
    const reply = await pool.request({ method: "POST", path: target.pathname, headers, body });
    await reply.body.dump();
    if (reply.statusCode >= 300) throw new Error(`HTTP ${reply.statusCode}`);
  };
}

function byGrpc() {
  const stub = new v1.WorkerService(target.host, grpc.credentials.createInsecure(), grpcOptions);
  return (...args) => {
    const request = { id: randomUUID(), queue, attempt: 1, className, argsJson: JSON.stringify(args) };
    const metadata = new grpc.Metadata();
    for (const [name, value] of Object.entries(signed(request.id, `${className}\n${request.argsJson}`))) {
      metadata.set(name, value);
    }
    return new Promise((done, fail) => stub.perform(request, metadata, (error) => (error ? fail(error) : done())));
  };
}

const connection = connect(redisUrl);
const jobs = { [className]: { perform: target.protocol === "grpc:" ? byGrpc() : byWebhook() } };
for (let n = 0; n < Number(workers); n++) {
  const worker = new Worker({ connection, queues: [queue], name: `peer:${process.pid}+${n}` }, jobs);
  await worker.connect();
  worker.start();
}
