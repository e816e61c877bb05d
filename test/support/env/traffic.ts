import { get } from "node:http";
import { sleep } from "../wait.ts";

const TIMEOUT_MS = 2000;

/**
 * Sends one request on a new connection, so that it is load-balanced again. Rejects unless the status is 200.
 */
export function sendRequest(host: string, port: number): Promise<void> {
  return new Promise((resolve, reject) => {
    get({ host, port, agent: false, signal: AbortSignal.timeout(TIMEOUT_MS) }, (reply) => {
      reply.resume();
      if (reply.statusCode === 200) resolve();
      else reject(new Error(`HTTP ${reply.statusCode}`));
    }).on("error", reject);
  });
}

/** Calls `send` `perSecond` times a second, regardless of response latency, at most `maxCount` times. */
export function startTraffic(send: (index: number) => Promise<unknown>, perSecond: number, maxCount: number) {
  const counts = { sent: 0, failures: [] as string[] };
  const pending = new Set<Promise<unknown>>();
  let isRunning = true;
  const loop = (async () => {
    const startedAt = performance.now();
    while (isRunning && counts.sent < maxCount) {
      const attempt = send(counts.sent++)
        .catch((error: Error) => counts.failures.push(`${new Date().toISOString()} ${error.message}`))
        .finally(() => pending.delete(attempt));
      pending.add(attempt);
      await sleep(Math.max(0, startedAt + (counts.sent * 1000) / perSecond - performance.now()));
    }
  })();
  return {
    counts,
    async stop() {
      isRunning = false;
      await loop;
      await Promise.all(pending);
      return counts;
    },
  };
}
