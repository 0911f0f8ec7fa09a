import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { type PerformRequest, WorkerService } from "../gen/bridge/v1/worker_pb.js";
import { parseJson } from "../json.js";
import { definition, resultFields } from "../protobuf.js";
import type { Header } from "./delivery.js";
import type { Worker } from "./worker.js";

export interface GrpcServer extends AsyncDisposable {
  port: number;
  /** Stops listening, and waits for the jobs under way. */
  close(): Promise<void>;
}

/** Serves the worker at `host:port`, in plain text unless given credentials. */
export async function serveGrpc(
  worker: Worker,
  address: string,
  credentials = grpc.ServerCredentials.createInsecure(),
): Promise<GrpcServer> {
  const server = new grpc.Server({ "grpc.max_receive_message_length": worker.maxBytes });
  const perform: grpc.handleUnaryCall<PerformRequest, unknown> = (call, done) => {
    respond(worker, call.request, call.metadata).then((response) => done(null, response), done);
  };
  server.addService({ perform: definition(WorkerService.method.perform) }, { perform });
  const port = await promisify(server.bindAsync).call(server, address, credentials);
  const close = promisify(server.tryShutdown).bind(server);
  return { port, close, [Symbol.asyncDispose]: close };
}

async function respond(worker: Worker, request: PerformRequest, metadata: grpc.Metadata) {
  const { id, queue, attempt, className, argsJson, raw } = request;
  const header: Header = (name) => metadata.get(name)[0]?.toString();
  const fault = worker.distrust(header, raw ?? Buffer.from(`${className}\n${argsJson}`));
  if (fault) throw Object.assign(new Error(fault), { code: grpc.status.UNAUTHENTICATED });

  const content = raw ? { className: "", args: [], raw } : { className, args: parseJson(argsJson || "[]") as unknown[] };
  // The id in the metadata is the one that the signature covers.
  const entry = { id: header("webhook-id") ?? id, queue, attempt, ...content };
  return resultFields(await worker.perform(entry, header));
}
