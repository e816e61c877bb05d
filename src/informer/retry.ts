import { getRetryAfterMs, hasCode, isTransient } from "../client/errors.ts";
import { getBackoffMs, sleep } from "../util/clock.ts";
import type { InformerContext } from "./context.ts";

/**
 * Non-transient errors are retried too, because a new RBAC binding takes a moment to reach the authorizer.
 */
const MAX_DEFINITE_FAILURES = 3;

/** Sleeps for the backoff of `failureCount` or the Retry-After of `error`, whichever is longer. */
export function sleepBeforeRetry(
  { clock, signal }: InformerContext,
  error: unknown,
  failureCount: number,
): Promise<void> {
  return sleep(clock, Math.max(getBackoffMs(clock, failureCount), getRetryAfterMs(error)), signal);
}

/**
 * Retries the startup step `attempt` while the server is unavailable or starting, and calls `onRetry` each
 * time. Rejects after `MAX_DEFINITE_FAILURES` consecutive errors of any other kind.
 */
export async function retryUntilAvailable(
  context: InformerContext,
  attempt: () => Promise<void>,
  onRetry: (error: unknown, failureCount: number) => void,
): Promise<void> {
  const { cluster, signal } = context;
  for (let [failureCount, definiteFailureCount] = [1, 0]; ; failureCount++) {
    try {
      return await attempt();
    } catch (error) {
      const isRetriable =
        isTransient(error) || (hasCode(error, 401, 403) && (await cluster.isStarting?.(signal)));
      signal.throwIfAborted();
      definiteFailureCount = isRetriable ? 0 : definiteFailureCount + 1;
      if (definiteFailureCount === MAX_DEFINITE_FAILURES) throw error;
      if (isRetriable) onRetry(error, failureCount);
      await sleepBeforeRetry(context, error, failureCount);
      signal.throwIfAborted();
    }
  }
}
