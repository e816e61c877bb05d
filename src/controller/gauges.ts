import { ANNOTATION_MANAGER, MIRROR_MANAGER, SELECTOR_MANAGER } from "../api/well-known.ts";
import { RESOURCES } from "../client/cluster.ts";
import { TRAFFIC_DISTRIBUTIONS } from "../planner/desired/pod-rules.ts";
import { getFillSize, resolvePacking } from "../planner/packing.ts";
import type { SliceIndex } from "../planner/slice-index.ts";
import { getSecondWriterDelayMs } from "../reconcile/backoff/write-conflict.ts";
import type { SyncState } from "../reconcile/tracker/sync-state.ts";
import type { GaugeSources } from "../telemetry/metrics.ts";
import { sumBy } from "../util/numbers.ts";
import { CONDITION_REASONS, getConditions } from "./conditions.ts";
import type { ControllerContext, ControllerInstance } from "./context.ts";
import { getLeaseName } from "./settings.ts";

/** Returns the functions that compute the gauges from the tracker, the workqueues and the informers on a scrape. */
export function createGaugeReaders(context: Omit<ControllerContext, "metrics" | "reporter">): GaugeSources {
  const { clock, settings, informers, tracker, controllers, startedControllers, quotas, isLeader } = context;
  const getControllers = (...managers: string[]): ControllerInstance[] =>
    controllers.filter(({ reconciler }) => reconciler.enabled && managers.includes(reconciler.manager));
  const getPodControllers = () => getControllers(SELECTOR_MANAGER, ANNOTATION_MANAGER);
  const getMaxPerService = (getValue: (state: SyncState) => number | undefined): number[] => {
    const values: number[] = [];
    for (const { states } of tracker.entries()) {
      let max: number | undefined;
      for (const { state } of states.values()) {
        const value = getValue(state);
        if (value !== undefined) max = Math.max(value, max ?? value);
      }
      if (max !== undefined) values.push(max);
    }
    return values;
  };

  return {
    getSliceCounts(kind) {
      const total = { endpoints: 0, slices: 0, idealSlices: 0 };
      const packing = resolvePacking(settings.maxEndpointsPerSlice);
      for (const { reconciler } of kind === "mirror" ? getControllers(MIRROR_MANAGER) : getPodControllers()) {
        for (const entry of tracker.entries()) {
          if (!reconciler.manages(entry)) continue;
          const slices = entry.getSlices(reconciler.manager);
          const fill = kind === "mirror" ? Infinity : getFillSize(slices.keyCount, packing);
          total.slices += slices.size;
          for (const size of getGroupSizes(slices)) {
            total.endpoints += size;
            total.idealSlices += Math.max(1, Math.ceil(size / fill));
          }
        }
      }
      return total;
    },
    countTrafficDistributions() {
      const podControllers = getPodControllers();
      const counts = new Map(TRAFFIC_DISTRIBUTIONS.map((name) => [name, 0]));
      for (const entry of tracker.entries()) {
        const { trafficDistribution = "", autoHints } = entry.service ?? {};
        const count = counts.get(trafficDistribution);
        if (count === undefined || autoHints) continue;
        if (podControllers.some(({ reconciler }) => reconciler.manages(entry)))
          counts.set(trafficDistribution, count + 1);
      }
      return [...counts].map(([name, count]) => [[name], count]);
    },
    getStaleSeconds: () =>
      getMaxPerService(({ expectations }) => {
        const since = [...expectations.values()].find(({ waitsFor }) => waitsFor)?.failedAt;
        return since && (clock.now() - since) / 1000;
      }),
    countFailingServices: () => getMaxPerService(({ failureCount }) => failureCount || undefined).length,
    countYieldingServices: () =>
      getMaxPerService(({ dispute }) => getSecondWriterDelayMs(dispute, clock.now()) || undefined).length,
    countObstructedServices() {
      const counts = new Map([...Object.keys(CONDITION_REASONS), "quota"].map((cause) => [cause, 0]));
      const now = clock.now();
      for (const entry of isLeader() ? tracker.entries() : []) {
        const causes = new Set<string>();
        for (const { reconciler } of startedControllers)
          for (const { cause } of getConditions(reconciler, entry, now)) causes.add(cause);
        const isFailing = [...entry.states.values()].some(({ state }) => state.failureCount > 0);
        if (isFailing && entry.service && quotas.getState(entry.namespace) !== "ample") causes.add("quota");
        for (const cause of causes) counts.set(cause, (counts.get(cause) ?? 0) + 1);
      }
      return [...counts].map(([cause, count]) => [[cause], count]);
    },
    getQueueStats: () =>
      controllers.map(({ reconciler, queue }) => ({
        name: reconciler.queueName,
        depth: queue.depth,
        runningSeconds: queue.listRunning().map(({ since }) => (clock.now() - since) / 1000),
      })),
    getWatchFailures: () =>
      informers.all
        .filter(({ hasSynced, lastError }) => hasSynced || lastError !== undefined)
        .map(({ kind, lastError }) => [[RESOURCES[kind].plural], Number(lastError !== undefined)]),
    getIndexSizes: () => [
      ...informers.all.map(({ kind, cache }) => [[RESOURCES[kind].plural], cache.size] as const),
      [["selectors"], informers.selectors.size],
      [["pods_by_node"], informers.podsByNode.size],
      [["tracker"], tracker.size],
      [["queues"], sumBy(controllers, ({ queue }) => queue.size)],
    ],
    getLeaderStatus: () => (settings.leaderElection ? [[[getLeaseName(settings)], Number(isLeader())]] : []),
  };
}

function getGroupSizes(slices: SliceIndex): Iterable<number> {
  const sizes = new Map<string, number>();
  for (const { group, keys } of slices.listAll()) sizes.set(group, (sizes.get(group) ?? 0) + keys.length);
  return sizes.values();
}
