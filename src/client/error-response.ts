import { readStatus, type Status } from "../api/protobuf/envelope.ts";
import { MAX_TEXT_LENGTH, sanitizeLine } from "../util/text.ts";
import { ApiError } from "./errors.ts";

export function createStatusError(
  status: Status,
  code = status.code || 500,
  retryAfterSeconds = 0,
): ApiError {
  return new ApiError(code, sanitizeLine(status.reason), sanitizeLine(status.message) || `HTTP ${code}`, {
    causes: status.details?.causes.map(({ reason, message, field }) => ({
      reason,
      message: sanitizeLine(message),
      field,
    })),
    retryAfterSeconds: Math.max(retryAfterSeconds, status.details?.retryAfterSeconds ?? 0),
  });
}

/**
 * Converts an error response. `body` is a Status if it comes from the API server, and arbitrary if from a
 * proxy.
 */
export function parseErrorResponse(code: number, body: Buffer, retryAfter = "", format?: string): ApiError {
  const retryAfterSeconds = parseRetryAfter(retryAfter);
  try {
    return createStatusError(
      format === "json" ? parseJsonStatus(body) : readStatus(body),
      code,
      retryAfterSeconds,
    );
  } catch {
    const text = body.toString("utf8", 0, 4 * MAX_TEXT_LENGTH);
    return new ApiError(code, "", sanitizeLine(`HTTP ${code} ${text}`), { retryAfterSeconds });
  }
}

function parseJsonStatus(body: Buffer): Status {
  const { message, reason = "", code } = JSON.parse(body.toString()) as Status;
  return { message, reason, code, details: null };
}

/** Returns the delay in seconds from a Retry-After header, which holds either seconds or a date. */
function parseRetryAfter(retryAfter: string): number {
  const seconds = /^\d{1,9}$/.test(retryAfter)
    ? Number(retryAfter)
    : (Date.parse(retryAfter) - Date.now()) / 1000;
  return Math.max(seconds || 0, 0);
}
