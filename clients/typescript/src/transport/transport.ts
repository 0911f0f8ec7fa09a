import type { Problem } from "../errors.js";
import type { JobStatus, PreparedJob, Receipt } from "../job.js";
import type { Outcome } from "../outcome.js";

/** PEM contents, not paths. */
export interface Tls {
  ca?: Buffer;
  cert?: Buffer;
  key?: Buffer;
}

export interface Connection {
  url: URL;
  token: string | undefined;
  tls: Tls;
  /** Seconds for one request, beyond any `wait`. */
  timeout: number;
}

/** Each method makes one request, and throws a BridgeError if it is refused or lost. */
export interface Transport {
  enqueue(jobs: PreparedJob[], partial: boolean): Promise<(Receipt | Problem)[]>;
  getJob(id: string, wait: number): Promise<JobStatus>;
  cancel(id: string): Promise<JobStatus>;
  heartbeat(token: string): Promise<void>;
  report(token: string, outcome: Outcome): Promise<void>;
  close(): void;
}
