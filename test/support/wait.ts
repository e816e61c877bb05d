import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

/** Polls until `check` neither throws nor returns false, and resolves to what it returned. */
export async function waitUntil<T>(check: () => T | Promise<T>, timeoutMs = 30_000): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  for (let intervalMs = 10; ; intervalMs = Math.min(intervalMs * 1.5, 200)) {
    const startedAt = performance.now();
    try {
      const result = await check();
      if (result !== false) return result;
      throw new Error(`Still false after ${timeoutMs} ms: ${check}`);
    } catch (error) {
      if (performance.now() > deadline) throw error;
    }
    // Sleeping as long as `check` took leaves CPU time to the process under test when `check` is expensive.
    await sleep(Math.max(intervalMs, Math.min(performance.now() - startedAt, 1000)));
  }
}

/** Maps `items` with at most `concurrency` calls in flight, and keeps their order. */
export async function mapConcurrently<T, R>(
  items: readonly T[],
  map: (item: T) => Promise<R>,
  concurrency = 16,
) {
  const results: R[] = [];
  const entries = items.entries();
  const runWorker = async () => {
    for (const [index, item] of entries) results[index] = await map(item);
  };
  await Promise.all(Array.from({ length: concurrency }, runWorker));
  return results;
}

/** Returns a promise, `opened`, that resolves when the test calls `open`. */
export function createGate() {
  let open = () => {};
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}
