// The peer's gateway: node gateway.mjs REDIS_URL HTTP_PORT GRPC_PORT
import { randomUUID } from "node:crypto";
import grpc from "@grpc/grpc-js";
import Fastify from "fastify";
import { Queue } from "node-resque";
import { connect, grpcOptions, v1 } from "./shared.mjs";

const [redisUrl, httpPort, grpcPort] = process.argv.slice(2);
const resque = new Queue({ connection: connect(redisUrl) });
await resque.connect();

async function enqueue(queue, className, args) {
  await resque.enqueue(queue, className, args);
  return { id: randomUUID(), queue, duplicate: false };
}

const fromJson = (job) => enqueue(job.queue, job.class, job.args);
const fromProto = (job) => enqueue(job.queue, job.className, JSON.parse(job.argsJson));

const rpc = new grpc.Server(grpcOptions);
rpc.addService(v1.GatewayService.service, {
  enqueue: ({ request }, reply) => fromProto(request.job).then((job) => reply(null, { job }), reply),
  enqueueBatch: ({ request }, reply) => Promise.all(request.jobs.map(fromProto)).then((jobs) => reply(null, { jobs }), reply),
});
await new Promise((done) => rpc.bindAsync(`127.0.0.1:${grpcPort}`, grpc.ServerCredentials.createInsecure(), done));

const http = Fastify();
http.post("/v1/jobs", async ({ body }, reply) => {
  reply.code(202);
  return fromJson(body);
});
http.post("/v1/jobs/batch", async ({ body }, reply) => {
  reply.code(202);
  return { jobs: await Promise.all(body.jobs.map(fromJson)) };
});
await http.listen({ host: "127.0.0.1", port: Number(httpPort) });
