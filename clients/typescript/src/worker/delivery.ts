/** One attempt at a job. `Args` is what you expect the arguments to be; nothing checks it. */
export interface Delivery<Args = any[]> {
  /** The same on every attempt. */
  id: string;
  queue: string;
  /** From 1. */
  attempt: number;
  /** For Active Job, the job's own class. Empty for a raw entry. */
  className: string;
  args: Args;
  /** Active Job's keyword arguments. */
  kwargs: Record<string, any>;
  /** The entry's bytes, if it is not a Resque job. */
  raw?: Uint8Array;
  /** For `Client.heartbeat`, `complete` and `fail`. Only on routes with `pending_timeout`. */
  token?: string;
  traceparent?: string;
}

export type Header = (name: string) => string | undefined;

/** What a transport takes from its request. */
export type Entry = Pick<Delivery, "id" | "queue" | "attempt" | "className" | "args" | "raw">;
