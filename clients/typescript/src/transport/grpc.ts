import type { DescMessage, DescMethodUnary, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import * as grpc from "@grpc/grpc-js";
import { BridgeError, type FieldError, type Problem } from "../errors.js";
import * as pb from "../gen/bridge/v1/gateway_pb.js";
import type { JobState, JobStatus, PreparedJob, Receipt } from "../job.js";
import { parseJson } from "../json.js";
import type { Outcome } from "../outcome.js";
import { definition, duration, resultFields } from "../protobuf.js";
import type { Connection, Transport } from "./transport.js";

const methods = pb.GatewayService.method;

// For failures that come from gRPC or a proxy, and so have no `bridge-status` trailer.
const STATUSES: Partial<Record<grpc.status, number>> = {
  [grpc.status.UNAUTHENTICATED]: 401,
  [grpc.status.PERMISSION_DENIED]: 403,
  [grpc.status.RESOURCE_EXHAUSTED]: 413,
  [grpc.status.UNAVAILABLE]: 503,
  [grpc.status.CANCELLED]: 503,
  [grpc.status.INTERNAL]: 503,
  [grpc.status.DEADLINE_EXCEEDED]: 504,
};

export class GrpcTransport implements Transport {
  readonly #client: grpc.Client;
  readonly #metadata = new grpc.Metadata();
  readonly #timeout: number;

  constructor({ url, token, tls, timeout }: Connection) {
    const credentials =
      url.protocol === "grpcs:" ? grpc.credentials.createSsl(tls.ca, tls.key, tls.cert) : grpc.credentials.createInsecure();
    this.#client = new grpc.Client(url.host, credentials, {
      // By default the pause before reconnecting grows to two minutes.
      "grpc.initial_reconnect_backoff_ms": 100,
      "grpc.max_reconnect_backoff_ms": 2000,
      // Both cost time on every call; the client has its own retries.
      "grpc.enable_retries": 0,
      "grpc.enable_channelz": 0,
    });
    this.#timeout = timeout;
    if (token) this.#metadata.set("authorization", `Bearer ${token}`);
  }

  async enqueue(jobs: PreparedJob[], partial: boolean): Promise<(Receipt | Problem)[]> {
    const reply = await this.#call(methods.enqueueBatch, { jobs: jobs.map(encode), partial });
    return reply.jobs.map(({ id, queue, duplicate, error }) => error ?? { id, queue, duplicate });
  }

  async getJob(id: string, wait: number): Promise<JobStatus> {
    return status((await this.#call(methods.getJob, { id, wait: duration(wait) }, wait)).job!);
  }

  async cancel(id: string): Promise<JobStatus> {
    return status((await this.#call(methods.cancelJob, { id })).job!);
  }

  async heartbeat(token: string): Promise<void> {
    await this.#call(methods.heartbeat, { token });
  }

  async report(token: string, outcome: Outcome): Promise<void> {
    await this.#call(methods.reportResult, { token, ...resultFields(outcome) });
  }

  close(): void {
    this.#client.close();
  }

  #call<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    wait = 0,
  ): Promise<MessageShape<O>> {
    const { path, requestSerialize, responseDeserialize } = definition(method);
    const options = { deadline: Date.now() + (this.#timeout + wait) * 1000 };
    return new Promise((resolve, reject) => {
      const done: grpc.requestCallback<MessageShape<O>> = (error, reply) =>
        error ? reject(refusal(error)) : resolve(reply!);
      this.#client.makeUnaryRequest(path, requestSerialize, responseDeserialize, request, this.#metadata, options, done);
    });
  }
}

/** Written out in full, since `create` takes several times as long to fill in the same object. */
function encode({ className, argsJson, kwargsJson, options, key, window }: PreparedJob): pb.Job {
  return {
    $typeName: "bridge.v1.Job",
    queue: options.queue ?? "",
    className,
    argsJson,
    kwargs: kwargsJson ?? "",
    delay: duration(options.delay),
    runAt: options.runAt && timestampFromDate(options.runAt),
    ttl: duration(options.ttl),
    expiresAt: options.expiresAt && timestampFromDate(options.expiresAt),
    maxAttempts: options.maxAttempts,
    track: options.track ?? false,
    idempotencyKey: key,
    idempotencyWindow: duration(window),
    traceparent: options.traceparent ?? "",
  };
}

function status({ id, queue, state, attempts, error, outputJson }: pb.JobStatus): JobStatus {
  const name = pb.JobState[state].toLowerCase() as JobState;
  return { id, queue, state: name, attempts, error: error || null, output: parseJson(outputJson || "null") };
}

function refusal(cause: grpc.ServiceError): BridgeError {
  const trailer = (name: string) => cause.metadata?.get(name)[0];
  const problem = {
    status: Number(trailer("bridge-status") ?? STATUSES[cause.code] ?? 500),
    detail: cause.details,
    errors: fieldErrors(trailer("grpc-status-details-bin") as Buffer | undefined),
    retryAfter: Number(trailer("retry-after")) || undefined,
  };
  return BridgeError.from(problem, { cause });
}

/** Reads google.rpc.Status.details → Any.value → BadRequest.field_violations, sparing a dependency. */
function fieldErrors(status: Uint8Array = new Uint8Array()): FieldError[] {
  const text = (message: Uint8Array, number: number) => new TextDecoder().decode(fields(message, number)[0]);
  return fields(status, 3)
    .filter((any) => text(any, 1).endsWith("/google.rpc.BadRequest"))
    .flatMap((any) => fields(any, 2))
    .flatMap((badRequest) => fields(badRequest, 1))
    .map((violation) => ({ pointer: text(violation, 1), detail: text(violation, 2) }));
}

function fields(message: Uint8Array, wanted: number): Uint8Array[] {
  const found = [];
  for (const reader = new BinaryReader(message); reader.pos < reader.len; ) {
    const [number, type] = reader.tag();
    if (number === wanted && type === WireType.LengthDelimited) found.push(reader.bytes());
    else reader.skip(type, number);
  }
  return found;
}
