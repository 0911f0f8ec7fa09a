export interface FieldError {
  /** A JSON pointer, such as `/args/0`. */
  pointer: string;
  detail: string;
}

/** An RFC 9457 problem. Over gRPC too, `status` is the HTTP one. */
export interface Problem {
  status: number;
  detail: string;
  errors?: FieldError[];
  /** Seconds. */
  retryAfter?: number;
}

export class BridgeError extends Error {
  readonly status: number;
  readonly errors: FieldError[];
  readonly retryAfter: number | undefined;

  constructor(problem: Problem, options?: ErrorOptions) {
    super(problem.detail, options);
    this.name = new.target.name;
    this.status = problem.status;
    this.errors = problem.errors ?? [];
    this.retryAfter = problem.retryAfter;
  }

  /** The error of the class that fits the problem's status. */
  static from(problem: Problem, options?: ErrorOptions): BridgeError {
    return new (BY_STATUS[problem.status] ?? BridgeError)(problem, options);
  }
}

/** The job or request is malformed or too large. Nothing was written. */
export class InvalidError extends BridgeError {}
/** The token is missing or unknown. */
export class UnauthorizedError extends BridgeError {}
/** The token may not use this queue or class. */
export class ForbiddenError extends BridgeError {}
/** The token has no such job. */
export class NotFoundError extends BridgeError {}
/** The idempotency key belongs to another job, or the job can no longer be cancelled. */
export class ConflictError extends BridgeError {}
/** The delivery's attempt is over, so stop working on it. */
export class AttemptOverError extends BridgeError {}
/** The queue stayed full for as long as the client retried. */
export class QueueFullError extends BridgeError {}
/** No usable answer for as long as the client retried. The job may or may not be in Redis. */
export class UnavailableError extends BridgeError {}

const BY_STATUS: Record<number, typeof BridgeError> = {
  400: InvalidError,
  401: UnauthorizedError,
  403: ForbiddenError,
  404: NotFoundError,
  409: ConflictError,
  410: AttemptOverError,
  413: InvalidError,
  422: InvalidError,
  429: QueueFullError,
  502: UnavailableError,
  503: UnavailableError,
  504: UnavailableError,
};
