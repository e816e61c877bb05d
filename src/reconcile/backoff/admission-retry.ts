import { TokenBucket } from "../../util/token-bucket.ts";
import type { TransitionInput, WriteResult } from "../protocol.ts";
import type { AdmissionResult, AdmissionRetry, SyncState } from "../tracker/sync-state.ts";
import { getNotBefore } from "./policy.ts";

type AdmissionRetries = SyncState["admissionRetries"];

/** Limits the retries of altered and rejected writes across all Services, since one webhook can cover them all. */
export class RetryBudget {
  readonly #traffic = new TokenBucket(10, 100);
  readonly #other = new TokenBucket(1, 100);

  /** Returns false if no token is available. */
  takeToken({ affectsTraffic }: AdmissionResult, now: number): boolean {
    const bucket = affectsTraffic ? this.#traffic : this.#other;
    if (bucket.getDelayMs(now) > 0) return false;
    bucket.take(1);
    return true;
  }

  /** A successful retry suggests that others will succeed too, so it returns ten tokens. */
  recordSuccess({ affectsTraffic }: AdmissionResult): void {
    (affectsTraffic ? this.#traffic : this.#other).take(-10);
  }
}

/** Marks the retries whose backoff has ended as due. A rejection is kept even if its object must be created again. */
export function markDueRetries(retries: AdmissionRetries, input: TransitionInput): AdmissionRetries {
  if (retries.size === 0) return retries;
  const next = new Map(retries);
  for (const [name, retry] of retries) {
    if (retry.type === "altered" && !input.differsFromIntent(name)) next.delete(name);
    else if (getRetryAt(retry) <= input.now) {
      const backoff = { ...retry.backoff, startedAt: input.now };
      next.set(name, { ...retry, backoff, isDue: input.takeRetryToken(retry) });
    }
  }
  return next;
}

/** Drops the retries of objects that were deleted or replaced. Call it when nothing is left to write. */
export function pruneRetries(retries: AdmissionRetries, input: TransitionInput): AdmissionRetries {
  if (retries.size === 0) return retries;
  return new Map([...retries].filter(([name]) => input.differsFromIntent(name)));
}

export function recordAdmission(
  retries: AdmissionRetries,
  results: readonly WriteResult[],
  now: number,
): AdmissionRetries {
  const stored = results.filter((result) => result.type === "done");
  if (retries.size === 0 && !stored.some(({ admission }) => admission)) return retries;
  const next = new Map(retries);
  for (const { write, admission } of stored) {
    const previous = retries.get(write.name);
    next.delete(write.name);
    if (!admission) continue;
    const continued = previous?.affectsTraffic === admission.affectsTraffic ? previous : undefined;
    const wasRetry = continued?.isDue && !isBisectionPending(continued);
    const multiplier = (continued?.backoff.multiplier ?? 1) * (wasRetry ? 2 : 1);
    const backoff = { reason: "admission", startedAt: now, multiplier } as const;
    const retry = { ...admission, backoff, isDue: isBisectionPending(admission) };
    // Other writes to the object must not postpone its retry.
    const isEarlier = continued && getRetryAt(continued) < getRetryAt(retry);
    next.set(write.name, isEarlier ? { ...retry, backoff: continued.backoff } : retry);
  }
  return next;
}

/** Returns the time at which `retry` becomes due, or Infinity if it is due already. */
export function getRetryAt({ backoff, affectsTraffic, isDue }: AdmissionRetry): number {
  return isDue ? Infinity : getNotBefore(backoff, affectsTraffic);
}

/** Returns true if the object `name` must be written although the cache shows it as desired. */
export function isRetryDue({ admissionRetries }: SyncState, name: string): boolean {
  return admissionRetries.get(name)?.isDue === true;
}

/** Returns true if some entries of a rejected write have not been tried yet. */
export function isBisectionPending(admission: AdmissionResult | undefined): boolean {
  return admission?.type === "refused" && !admission.leftOut.isComplete;
}
