import { parseJson } from "../json.js";
import type { Outcome } from "../outcome.js";
import type { Entry, Header } from "./delivery.js";
import type { Worker } from "./worker.js";

// `bridge-result` decides; these are for access logs. None is one that would open the route's breaker.
const STATUSES = { success: 200, pending: 202, expired: 410, abort: 422, failed: 500 };

/** The worker as a webhook endpoint, for any server that speaks Request and Response. */
export function fetchHandler(worker: Worker): (request: Request) => Promise<Response> {
  return async (request) => {
    if (request.method !== "POST") return refuse(405, "jobs are delivered with POST", { allow: "POST" });
    const body = await read(request, worker.maxBytes);
    if (!body) return refuse(413, `the job is larger than this worker's maxBytes (${worker.maxBytes})`);
    const header: Header = (name) => request.headers.get(name) ?? undefined;
    const fault = worker.distrust(header, body);
    if (fault) return refuse(401, fault);

    const content = decode(body, header);
    if (!content) return refuse(400, 'the body must be JSON with "class" and "args"');
    const entry = {
      id: header("webhook-id") ?? "",
      queue: header("bridge-queue") ?? "",
      attempt: Number(header("bridge-attempt") ?? 1),
      ...content,
    };
    return answer(await worker.perform(entry, header));
  };
}

async function read(request: Request, limit: number): Promise<Buffer | undefined> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of request.body?.values({ preventCancel: true }) ?? []) {
    if ((size += chunk.length) > limit) return undefined;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function decode(body: Buffer, header: Header): Pick<Entry, "className" | "args" | "raw"> | undefined {
  if (header("content-type") === "application/octet-stream") return { className: "", args: [], raw: body };
  try {
    const { class: className, args = [] } = parseJson(body.toString()) as Record<string, unknown>;
    return typeof className === "string" && Array.isArray(args) ? { className, args } : undefined;
  } catch {
    return undefined;
  }
}

function answer({ result, outputJson, retryAfter, ...failure }: Outcome): Response {
  const headers = new Headers({ "bridge-result": result, "content-type": "application/json" });
  if (retryAfter !== undefined) headers.set("retry-after", `${Math.ceil(retryAfter)}`);
  const body = failure.error === undefined ? outputJson : JSON.stringify(failure);
  return new Response(body, { status: STATUSES[result], headers });
}

function refuse(status: number, error: string, headers?: Record<string, string>): Response {
  return Response.json({ error }, { status, headers });
}
