/** Source of time and randomness. It is injectable so that a simulation can be replayed from a seed. */
export interface Clock {
  /** Returns milliseconds since the epoch. The value is monotonic. */
  now(): number;
  /**
   * Calls `callback` once after `ms` and returns a cancel function. If `ms` is 0, it runs after pending I/O.
   */
  after(ms: number, callback: () => void): () => void;
  /** Returns a random number in [0, 1). */
  random(): number;
}

const { timeOrigin } = performance;

export const systemClock: Clock = {
  now: () => timeOrigin + performance.now(),
  after(ms, callback) {
    if (ms <= 0) {
      const immediate = setImmediate(callback);
      return () => clearImmediate(immediate);
    }
    const timer = setTimeout(callback, ms);
    return () => clearTimeout(timer);
  },
  random: Math.random,
};

/** Resolves after `ms`, or as soon as `signal` aborts. */
export function sleep(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  if (signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const finish = (): void => {
      cancel();
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const cancel = clock.after(ms, finish);
    signal?.addEventListener("abort", finish);
  });
}

/**
 * Waits for `promise`, but resolves after `timeoutMs` if it is still pending. It does not cancel `promise`.
 */
export async function waitWithTimeout(
  clock: Clock,
  timeoutMs: number,
  promise: Promise<unknown>,
): Promise<void> {
  const timer = new AbortController();
  await Promise.race([promise, sleep(clock, timeoutMs, timer.signal)]).finally(() => timer.abort());
}

const BASE_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 4000;

/** Returns the capped exponential backoff, with jitter, after `failureCount` consecutive failures. */
export function getBackoffMs(clock: Clock, failureCount: number): number {
  return Math.min(MAX_BACKOFF_MS, BASE_BACKOFF_MS * 2 ** (failureCount - 1)) * (0.5 + clock.random() / 2);
}
