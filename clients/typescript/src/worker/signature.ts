// Standard Webhooks signatures, over bytes, since a raw entry need not be text.
import { createHmac, timingSafeEqual } from "node:crypto";
import type { Header } from "./delivery.js";

const TOLERANCE_SECONDS = 300;

export function decodeSecret(secret: string): Buffer {
  const encoded = /^(?:whsec_)?([A-Za-z0-9+/]{2,}=*)$/.exec(secret)?.[1];
  if (!encoded) throw new TypeError("a secret is whsec_ and base64; make one with `resque-bridge secret`");
  return Buffer.from(encoded, "base64");
}

/** Why the request is not to be trusted, if it isn't. */
export function signatureFault(keys: Buffer[], header: Header, body: Uint8Array): string | undefined {
  const [id, timestamp, signatures] = ["id", "timestamp", "signature"].map((name) => header(`webhook-${name}`));
  if (!id || !timestamp || !signatures) return "the request is not signed; set `secret` on the route";
  if (!(Math.abs(Date.now() / 1000 - Number(timestamp)) <= TOLERANCE_SECONDS)) {
    return "the signature's time is more than 5 minutes off; check both clocks";
  }
  const offered = signatures.split(" ").map((signature) => Buffer.from(signature));
  for (const key of keys) {
    const digest = createHmac("sha256", key).update(`${id}.${timestamp}.`).update(body).digest("base64");
    const expected = Buffer.from(`v1,${digest}`);
    if (offered.some((one) => one.length === expected.length && timingSafeEqual(one, expected))) return undefined;
  }
  return "the signature does not match; the route and the worker need the same secret";
}
