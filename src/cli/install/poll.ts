import { setTimeout } from "node:timers/promises";

const POLL_INTERVAL_MS = 500;

/** Calls `listPending` until its result is empty or `timeoutMs` has elapsed, and returns the last result. */
export async function pollUntilEmpty<T>(
  timeoutMs: number,
  listPending: () => Promise<readonly T[]>,
): Promise<readonly T[]> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const pending = await listPending();
    if (pending.length === 0 || performance.now() >= deadline) return pending;
    await setTimeout(POLL_INTERVAL_MS);
  }
}
