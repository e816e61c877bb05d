import { setTimeout as delay } from "node:timers/promises";
import { MemoryEnv, TIMEOUT_MS } from "../../env/memory/memory-env.ts";
import { pollUntil } from "../../poll.ts";
import { METRICS_PORT } from "../../workload/fleet.ts";
import { buildUniformApps } from "../../workload/shapes.ts";
import type { Row, Section } from "./section.ts";

const SMALL_SERVICE_POD_COUNT = 10;
/**
 * Measurement continues this long after a phase, to include deferred work such as the syncs after a relist.
 */
const SETTLE_MS = 300;

/**
 * Measures the longest stopwatch time between two ticks of a 1 ms timer during `runPhase`. This includes garbage
 * collection of the heap that the controller shares with the cluster.
 */
async function measureBlocking({ stopwatch }: MemoryEnv, runPhase: () => Promise<unknown>): Promise<Row> {
  const start = stopwatch.now();
  let [lastTickMs, maxBlockMs] = [start, 0];
  const timer = setInterval(() => {
    maxBlockMs = Math.max(maxBlockMs, stopwatch.now() - lastTickMs);
    lastTickMs = stopwatch.now();
  }, 1);
  await runPhase();
  const totalMs = stopwatch.now() - start;
  await delay(SETTLE_MS);
  clearInterval(timer);
  return { "Longest block ms": maxBlockMs, "Total ms": totalMs };
}

async function rewriteSlices(env: MemoryEnv): Promise<void> {
  const port = METRICS_PORT + 1;
  for (const app of env.fleet.apps) env.driver.setMetricsPort(app, port);
  const isRewritten = () => env.fleet.apps.every((app) => env.recorder.hasPort(app, port));
  await waitForController(() => env.stopwatch.exclude(isRewritten));
}

async function forceRelist(env: MemoryEnv, kindCount: number): Promise<void> {
  const expected = env.watchCount + kindCount;
  env.network.expireWatches();
  await waitForController(() => env.watchCount >= expected);
}

async function waitForController(condition: () => boolean): Promise<void> {
  if (!(await pollUntil(condition, TIMEOUT_MS)))
    throw new Error(`the phase did not finish within ${TIMEOUT_MS} ms`);
}

export const blockingSection: Section = {
  title: "The longest event loop block by the controller (target: 50 ms)",
  async *measure({ largePods }) {
    for (const apps of [
      [largePods],
      buildUniformApps(Math.ceil(largePods / SMALL_SERVICE_POD_COUNT), SMALL_SERVICE_POD_COUNT),
    ]) {
      const env = new MemoryEnv({ apps });
      const Shape = `${apps.length}x${apps[0]}`;
      yield { Shape, Phase: "start", ...(await measureBlocking(env, () => env.start())) };
      const kindCount = env.watchCount;
      yield { Shape, Phase: "rewrite", ...(await measureBlocking(env, () => rewriteSlices(env))) };
      yield { Shape, Phase: "relist", ...(await measureBlocking(env, () => forceRelist(env, kindCount))) };
      await env.finish();
    }
  },
};
