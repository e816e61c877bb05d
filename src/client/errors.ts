export interface Cause {
  readonly reason: string;
  readonly message: string;
  /** A path such as `endpoints[0].addresses[0]`. */
  readonly field: string;
}

interface Details {
  readonly causes?: readonly Cause[];
  readonly retryAfterSeconds?: number;
}

/** An error response from the API server or from a proxy in front of it. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  /** The HTTP status. */
  readonly code: number;
  /**
   * The Status reason, such as `Conflict`, `AlreadyExists` or `Expired`. Empty if the body was not a Status.
   */
  readonly reason: string;
  readonly causes: readonly Cause[];
  readonly retryAfterMs: number;

  constructor(code: number, reason: string, message: string, details: Details = {}) {
    super(message);
    this.code = code;
    this.reason = reason;
    this.causes = details.causes ?? [];
    this.retryAfterMs = (details.retryAfterSeconds ?? 0) * 1000;
  }
}

/** The server was unreachable, or its response was lost. */
export class ConnectionError extends Error {
  override readonly name = "ConnectionError";
}

/** Returns true if retrying the same request may succeed. */
export function isTransient(error: unknown): boolean {
  if (error instanceof ApiError) return error.code >= 500 || hasCode(error, 408, 410, 429);
  return error instanceof ConnectionError;
}

export function hasCode(error: unknown, ...codes: number[]): error is ApiError {
  return error instanceof ApiError && codes.includes(error.code);
}

/**
 * Returns true if the request certainly had no effect. After a 5xx, a timeout or a connection error, a write
 * may still commit.
 */
export function isDefiniteFailure(error: unknown): error is ApiError {
  return error instanceof ApiError && ((error.code < 500 && error.code !== 408) || isAdmissionDenied(error));
}

/**
 * Returns true if an admission webhook or policy denied the request. They choose the status code, so only the
 * message identifies them.
 */
export function isAdmissionDenied(error: unknown): boolean {
  return (
    error instanceof ApiError &&
    /(admission webhook|ValidatingAdmissionPolicy|^policy) .* denied (the )?request/.test(error.message)
  );
}

export function isOverQuota(error: unknown): boolean {
  return (
    hasCode(error, 403) && /(exceeded|failed|insufficient) quota|status unknown for quota/.test(error.message)
  );
}

/**
 * The start of the authorizer's message. Admission plugins share the prefix up to the colon, followed by
 * arbitrary text.
 */
const AUTHORIZER_MESSAGE = /^[^":]+( "[^"]*")? is forbidden: User ".*" cannot \S+ resource "/;

/** Returns true if `error` comes from authentication, the authorizer or a proxy, which can differ between replicas. */
export function isAccessDenied(error: unknown): error is ApiError {
  if (!hasCode(error, 401, 403) || isAdmissionDenied(error)) return false;
  return error.code === 401 || error.reason === "" || AUTHORIZER_MESSAGE.test(error.message);
}

/**
 * Returns true if the server rejected the object's content, so that it may accept a subset of the endpoints.
 */
export function isContentRejected(error: unknown): boolean {
  if (isAdmissionDenied(error)) return !hasCode(error, 429);
  if (!hasCode(error, 403)) return hasCode(error, 400, 413, 422);
  const isAdmissionStarting = error.message.endsWith("not yet ready to handle request");
  return !isOverQuota(error) && !isAdmissionStarting && !AUTHORIZER_MESSAGE.test(error.message);
}

export function getRetryAfterMs(error: unknown): number {
  return error instanceof ApiError ? error.retryAfterMs : 0;
}
