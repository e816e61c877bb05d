import { setTimeout as delay } from "node:timers/promises";

/**
 * Polls `condition` every `intervalMs`. Returns false if it is still false after `timeoutMs`. Unlike the
 * tests' `waitUntil`, the interval is fixed, which bounds the error of a measured duration.
 */
export async function pollUntil(
  condition: () => boolean | Promise<boolean>,
  timeoutMs: number,
  intervalMs = 10,
): Promise<boolean> {
  const deadline = performance.now() + timeoutMs;
  while (!(await condition())) {
    if (performance.now() > deadline) return false;
    await delay(intervalMs);
  }
  return true;
}
