import { type Clock, sleep, systemClock } from "../../src/util/clock.ts";
import { mapConcurrently } from "../../test/support/wait.ts";
import { pollUntil } from "../poll.ts";
import { groupBy } from "../report/stats.ts";
import { type App, type Fleet, type FleetPod, METRICS_PORT, type Stage } from "./fleet.ts";
import type { LatencyRecorder } from "./latency-recorder.ts";
import type { Scenario } from "./shapes.ts";

/** Applies changes to a real or in-memory cluster. */
export interface Driver {
  /** Moves a pod to `stage`. The `pending` stage creates it. */
  advance(fleetPod: FleetPod, stage: Stage): Promise<void> | void;
  /** Creates a pod that is already ready. */
  createReadyPod(fleetPod: FleetPod): Promise<void> | void;
  /** Deletes a pod with no grace period. */
  forceDeletePod(fleetPod: FleetPod): Promise<void> | void;
  setMetricsPort(app: App, port: number): Promise<void> | void;
  /** Updates the Services of `app` to select its current pods, after `Fleet.swapColours`. */
  swapSelector(app: App): Promise<void> | void;
}

interface WorkloadContext {
  readonly fleet: Fleet;
  readonly recorder: LatencyRecorder;
  readonly driver: Driver;
  /** Schedules the changes. @default the system clock */
  readonly clock?: Clock;
}

export interface Workload extends WorkloadContext {
  readonly seconds: number;
  /** Pods replaced each second. */
  readonly rate: number;
  readonly peak?: number;
  /** The timeout of each wait for the controller. */
  readonly timeoutMs: number;
}

export interface ScenarioResult {
  /** How long each rewrite of the large Services took. */
  readonly rewritesMs?: readonly number[];
  /** The number of writes during the scale-up. */
  readonly writesUp?: number;
}

/** How long a terminating pod keeps serving in `rollOutInWaves`. */
const SHUTDOWN_MS = 1000;

export type Step = readonly [fleetPod: FleetPod, stage: Stage];

/**
 * Yields the six changes that replace `podToReplace`, by default the oldest pod. Updates `app.pods` as it goes.
 */
export function* generateReplacementSteps(fleet: Fleet, app: App, podToReplace?: FleetPod): Generator<Step> {
  const newPod = fleet.createPod(app, app.pods.values().next().value?.colour);
  yield [newPod, "pending"];
  yield [newPod, "unready"];
  yield [newPod, "ready"];
  app.pods.add(newPod);
  const [oldest = newPod] = app.pods;
  const oldPod = podToReplace ?? oldest;
  app.pods.delete(oldPod);
  yield [oldPod, "terminating"];
  yield [oldPod, "stopped"];
  yield [oldPod, "gone"];
}

/** Starts `count` tasks on a fixed schedule, so that a slow controller or server cannot reduce the load. */
async function runAtFixedRate(
  count: number,
  seconds: number,
  task: (index: number) => unknown,
  clock = systemClock,
): Promise<void> {
  await Promise.all(
    Array.from({ length: count }, async (_, index) => {
      await sleep(clock, (index * seconds * 1000) / count);
      await task(index);
    }),
  );
}

/**
 * The interval between steps, in replacement periods. The extra sixth interleaves overlapping replacements
 * evenly.
 */
const STEP_INTERVAL_PERIODS = 3 + 1 / 6;

async function applySteps(
  { recorder, driver, rate, clock = systemClock }: Workload,
  steps: Iterable<Step>,
): Promise<void> {
  let dueAt = clock.now();
  for (const [fleetPod, stage] of steps) {
    recorder.expect(fleetPod, stage);
    await driver.advance(fleetPod, stage);
    dueAt += (STEP_INTERVAL_PERIODS * 1000) / rate;
    if (stage !== "gone") await sleep(clock, dueAt - clock.now());
  }
}

async function runRolling(
  workload: Workload,
  getApp = (index: number) => workload.fleet.getApp(index),
): Promise<ScenarioResult> {
  const { fleet, seconds, rate, clock } = workload;
  await runAtFixedRate(
    Math.ceil(seconds * rate),
    seconds,
    (index) => applySteps(workload, generateReplacementSteps(fleet, getApp(index))),
    clock,
  );
  return {};
}

/** Replaces an average Node's pod count at once, from the Node with the most pods, at the same mean rate. */
async function runDrain(workload: Workload): Promise<ScenarioResult> {
  const { fleet, seconds, rate } = workload;
  const podsPerNode = Math.ceil(fleet.listPods().length / fleet.nodeCount);
  const evicted = new Set<FleetPod>();
  await runAtFixedRate(Math.ceil((seconds * rate) / podsPerNode), seconds, () => {
    const remaining = fleet.listPods().filter((fleetPod) => !evicted.has(fleetPod));
    const [busiestNodePods = []] = [...groupBy(remaining, ({ node }) => node).values()].sort(
      (a, b) => b.length - a.length,
    );
    const podsToReplace = busiestNodePods.slice(0, podsPerNode);
    for (const fleetPod of podsToReplace) evicted.add(fleetPod);
    return Promise.all(
      podsToReplace.map((evictedPod) =>
        applySteps(workload, generateReplacementSteps(fleet, evictedPod.app, evictedPod)),
      ),
    );
  });
  return {};
}

/** Scales from zero pods to `peak` in the first half of `seconds`, and back to zero in the second. */
async function runScale({
  fleet,
  recorder,
  driver,
  seconds,
  peak = 0,
  timeoutMs,
}: Workload): Promise<ScenarioResult> {
  const fleetPods = Array.from({ length: peak * fleet.apps.length }, (_, i) =>
    fleet.createPod(fleet.getApp(i)),
  );
  const changeAllPods = (stage: Stage, send: (fleetPod: FleetPod) => unknown): Promise<void> =>
    runAtFixedRate(fleetPods.length, seconds / 2, (index) => {
      recorder.expect(fleetPods[index] as FleetPod, stage, true);
      return send(fleetPods[index] as FleetPod);
    });
  const writesBefore = recorder.writeCount;
  await changeAllPods("ready", (fleetPod) => driver.createReadyPod(fleetPod));
  await pollUntil(() => recorder.pendingCount === 0, timeoutMs);
  const writesUp = recorder.writeCount - writesBefore;
  await changeAllPods("gone", (fleetPod) => driver.forceDeletePod(fleetPod));
  return { writesUp };
}

/**
 * Rolls the first, small app while `change` is applied repeatedly to the others. `change` returns a predicate
 * that is true once the slices reflect it, and the next one starts then.
 */
async function repeatDuringChurn(
  workload: Workload,
  change: (largeApps: App[]) => Promise<() => boolean>,
): Promise<ScenarioResult> {
  const { fleet } = workload;
  const rewritesMs: number[] = [];
  let isRolloutDone = false;
  const repeatChange = async (): Promise<void> => {
    while (!isRolloutDone) {
      const start = performance.now();
      await pollUntil(await change(fleet.apps.slice(1)), workload.timeoutMs);
      rewritesMs.push(performance.now() - start);
    }
  };
  const rollout = runRolling(workload, () => fleet.getApp(0)).finally(() => {
    isRolloutDone = true;
  });
  await Promise.all([rollout, repeatChange()]);
  return { rewritesMs };
}

function runRewrite(workload: Workload): Promise<ScenarioResult> {
  const { fleet, recorder, driver } = workload;
  return repeatDuringChurn(workload, async (largeApps) => {
    const port = METRICS_PORT + (recorder.hasPort(fleet.getApp(1), METRICS_PORT) ? 1 : 0);
    await Promise.all(largeApps.map((app) => driver.setMetricsPort(app, port)));
    return () => largeApps.every((app) => recorder.hasPort(app, port));
  });
}

/** Moves Services from blue pods to green ones, and back. */
function runSwap(workload: Workload): Promise<ScenarioResult> {
  const { recorder, driver } = workload;
  return repeatDuringChurn(workload, async (largeApps) => {
    for (const app of largeApps) for (const fleetPod of app.pods) recorder.expect(fleetPod, "gone");
    for (const app of largeApps) workload.fleet.swapColours(app);
    await Promise.all(largeApps.map((app) => driver.swapSelector(app)));
    return () => largeApps.every((app) => recorder.hasExactPods(app));
  });
}

/** Replaces pods as a Deployment does: `surgeCount` at once, and the next batch when those are ready. */
export async function rollOutInWaves(
  workload: WorkloadContext,
  app: App,
  surgeCount: number,
  readyMs: number,
): Promise<void> {
  const { fleet, recorder, driver, clock = systemClock } = workload;
  const advance = (fleetPods: readonly FleetPod[], stage: Stage) =>
    mapConcurrently(fleetPods, async (fleetPod) => {
      recorder.expect(fleetPod, stage);
      await driver.advance(fleetPod, stage);
    });
  const oldPods = [...app.pods];
  const terminations: Promise<unknown>[] = [];
  while (oldPods.length > 0) {
    const podsToReplace = oldPods.splice(0, surgeCount);
    const newPods = podsToReplace.map(() => fleet.createPod(app));
    await advance(newPods, "pending");
    await advance(newPods, "unready");
    await sleep(clock, readyMs);
    await advance(newPods, "ready");
    for (const fleetPod of newPods) app.pods.add(fleetPod);
    for (const fleetPod of podsToReplace) app.pods.delete(fleetPod);
    await advance(podsToReplace, "terminating");
    const stop = sleep(clock, SHUTDOWN_MS).then(() => advance(podsToReplace, "stopped"));
    terminations.push(stop.then(() => advance(podsToReplace, "gone")));
  }
  await Promise.all(terminations);
}

async function runWaves(workload: Workload): Promise<ScenarioResult> {
  await Promise.all(
    workload.fleet.apps.map((app) => rollOutInWaves(workload, app, Math.ceil(app.pods.size / 4), 2000)),
  );
  return {};
}

export const SCENARIOS: Record<Scenario, (workload: Workload) => Promise<ScenarioResult>> = {
  rolling: runRolling,
  drain: runDrain,
  scale: runScale,
  rewrite: runRewrite,
  swap: runSwap,
  waves: runWaves,
};
