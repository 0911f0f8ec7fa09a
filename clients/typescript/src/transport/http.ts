import { once } from "node:events";
import * as http from "node:http";
import * as https from "node:https";
import { text } from "node:stream/consumers";
import { BridgeError, type Problem, UnavailableError } from "../errors.js";
import type { JobStatus, PreparedJob, Receipt } from "../job.js";
import { parseJson } from "../json.js";
import type { Outcome } from "../outcome.js";
import type { Connection, Transport } from "./transport.js";

export class HttpTransport implements Transport {
  readonly #base: string;
  readonly #timeout: number;
  readonly #agent: http.Agent;
  readonly #request: typeof http.request;
  readonly #headers: http.OutgoingHttpHeaders = { "content-type": "application/json" };

  constructor({ url, token, tls, timeout }: Connection) {
    const { Agent, request } = url.protocol === "https:" ? https : http;
    this.#base = url.origin + url.pathname.replace(/\/$/, "");
    this.#timeout = timeout;
    this.#agent = new Agent({ keepAlive: true, ...tls });
    this.#request = request;
    if (token) this.#headers.authorization = `Bearer ${token}`;
  }

  async enqueue(jobs: PreparedJob[], partial: boolean): Promise<(Receipt | Problem)[]> {
    const body = `{"partial":${partial},"jobs":[${jobs.map(encode).join(",")}]}`;
    const reply = (await this.#call("POST", "/v1/jobs/batch", body)) as { jobs: (Receipt & { error?: Problem })[] };
    return reply.jobs.map((answer) => answer.error ?? answer);
  }

  async getJob(id: string, wait: number): Promise<JobStatus> {
    const path = `/v1/jobs/${encodeURIComponent(id)}?wait=${Math.ceil(wait * 1000)}ms`;
    return (await this.#call("GET", path, undefined, wait)) as JobStatus;
  }

  async cancel(id: string): Promise<JobStatus> {
    return (await this.#call("DELETE", `/v1/jobs/${encodeURIComponent(id)}`)) as JobStatus;
  }

  async heartbeat(token: string): Promise<void> {
    await this.#call("POST", `/v1/deliveries/${encodeURIComponent(token)}/heartbeat`);
  }

  async report(token: string, { outputJson, retryAfter, ...rest }: Outcome): Promise<void> {
    const body = withJson(JSON.stringify({ ...rest, retry_after: retryAfter }), "output", outputJson);
    await this.#call("POST", `/v1/deliveries/${encodeURIComponent(token)}/result`, body);
  }

  close(): void {
    this.#agent.destroy();
  }

  async #call(method: string, path: string, body?: string, wait = 0): Promise<unknown> {
    const signal = AbortSignal.timeout(Math.ceil((this.#timeout + wait) * 1000));
    const request = this.#request(this.#base + path, { method, headers: this.#headers, agent: this.#agent, signal });
    // A later error also breaks the reply's stream, and is reported from there.
    request.on("error", () => {}).end(body);
    let response: http.IncomingMessage;
    let reply: string;
    try {
      [response] = await once(request, "response");
      reply = await text(response);
    } catch (cause) {
      const reason = signal.aborted ? "timed out" : (cause as Error).message || (cause as NodeJS.ErrnoException).code;
      throw new UnavailableError({ status: 503, detail: `no answer from ${this.#base}: ${reason}` }, { cause });
    }

    const status = response.statusCode!;
    if (status === 204) return undefined;
    const isJson = /^application\/(problem\+)?json/.test(response.headers["content-type"] ?? "");
    if (isJson && status < 300) return parseJson(reply);
    // A proxy's error page is not a problem document.
    throw BridgeError.from({
      detail: `${this.#base} answered ${status}: ${reply.slice(0, 200)}`,
      ...(isJson ? (parseJson(reply) as object) : {}),
      status,
      retryAfter: Number(response.headers["retry-after"]) || undefined,
    });
  }
}

function encode({ className, argsJson, kwargsJson, options, key, window }: PreparedJob): string {
  const fields = JSON.stringify({
    class: className,
    queue: options.queue,
    delay: options.delay,
    run_at: options.runAt,
    ttl: options.ttl,
    expires_at: options.expiresAt,
    max_attempts: options.maxAttempts,
    track: options.track || undefined,
    idempotency_key: key,
    idempotency_window: window,
    traceparent: options.traceparent,
  });
  return withJson(withJson(fields, "args", argsJson), "kwargs", kwargsJson);
}

/** Adds an encoded member to an encoded, non-empty object. */
function withJson(object: string, name: string, json: string | undefined): string {
  return json === undefined ? object : `{"${name}":${json},${object.slice(1)}`;
}
