interface BackoffPolicy {
  /** The initial and the maximum delay of a write that affects traffic. */
  readonly trafficMs: readonly [initial: number, max: number];
  /** The same for any other write. */
  readonly otherMs: readonly [initial: number, max: number];
}

/** The delay before a repair. It leaves 500 ms for the reads and the write within the promised 3 s. */
export const REPAIR_DELAY_MS = 2500;
export const MAX_BACKOFF_MS = 300_000;

/** The backoff policies for one Service's writes, by reason. */
const POLICIES = {
  /** The server sent Retry-After. The multiplier is that header's value. Nothing bypasses it. */
  retryAfter: { trafficMs: [1000, 60_000], otherMs: [1000, 60_000] },
  /** Admission rejected every form of a write. A change of endpoints bypasses it. */
  rejected: { trafficMs: [0, 0], otherMs: [15_000, 15_000] },
  /** Admission altered a write or rejected part of it. It delays only the retry of that write. */
  admission: { trafficMs: [3000, 30_000], otherMs: [15_000, MAX_BACKOFF_MS] },
  /** Another writer keeps reverting our writes. A change of the source bypasses it. */
  dispute: { trafficMs: [REPAIR_DELAY_MS, REPAIR_DELAY_MS], otherMs: [REPAIR_DELAY_MS, MAX_BACKOFF_MS] },
  /** Another writer keeps reverting our labels or annotations. A change of the source bypasses it. */
  metadata: { trafficMs: [0, 0], otherMs: [REPAIR_DELAY_MS, MAX_BACKOFF_MS] },
  /** Rounds follow one another with no change of an endpoint. Such a change bypasses it. */
  loop: { trafficMs: [REPAIR_DELAY_MS, REPAIR_DELAY_MS], otherMs: [REPAIR_DELAY_MS, MAX_BACKOFF_MS] },
} satisfies Record<string, BackoffPolicy>;

export interface Backoff {
  readonly reason: keyof typeof POLICIES;
  readonly startedAt: number;
  /** The delay is the policy's initial delay times this, up to the policy's maximum. */
  readonly multiplier: number;
}

/** Returns the time at which `backoff` ends for a write, or -Infinity if `backoff` is undefined. */
export function getNotBefore(backoff: Backoff | undefined, affectsTraffic = false): number {
  if (!backoff) return -Infinity;
  const [initialMs, maxMs] = POLICIES[backoff.reason][affectsTraffic ? "trafficMs" : "otherMs"];
  return backoff.startedAt + Math.min(maxMs, initialMs * backoff.multiplier);
}
