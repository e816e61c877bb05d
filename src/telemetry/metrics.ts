import type { Registry } from "prom-client";
import { sum } from "../util/numbers.ts";
import { createExponentialBuckets, DURATION_BUCKETS, type GaugeSamples, MetricSet } from "./metric-set.ts";

type SliceCounts = Record<"endpoints" | "slices" | "idealSlices", number>;
type QueueStats = { name: string; depth: number; runningSeconds: readonly number[] };

/** Callbacks that supply the gauges' values on each scrape. */
export interface GaugeSources {
  getSliceCounts(manager: "selector" | "mirror"): SliceCounts;
  countTrafficDistributions(): GaugeSamples;
  /** Returns how long each Service with a stale cache has waited, in seconds. */
  getStaleSeconds(): readonly number[];
  countFailingServices(): number;
  countYieldingServices(): number;
  countObstructedServices(): GaugeSamples;
  getQueueStats(): readonly QueueStats[];
  getWatchFailures(): GaugeSamples;
  getIndexSizes(): GaugeSamples;
  getLeaderStatus(): GaugeSamples;
}

const SLICE_PREFIX = "endpoint_slice_controller_";
const MIRROR_PREFIX = "endpoint_slice_mirroring_controller_";
const COUNT_BUCKETS = createExponentialBuckets(2, 15);
const DEFAULT_BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];
const WORKQUEUE_BUCKETS = Array.from({ length: 10 }, (_, i) => Number(`1e${i - 8}`));

export type Metrics = ReturnType<typeof createMetrics>;

/**
 * Creates the built-in controllers' metrics under their upstream names, and additional ones prefixed
 * `slicekeeper_`.
 */
export function createMetrics(registry: Registry, sources: GaugeSources) {
  const metricSet = new MetricSet(registry);
  const addCountHistogram = (name: string, help: string) => metricSet.addHistogram(name, help, COUNT_BUCKETS);
  const addQueueHistogram = (name: string, help: string) =>
    metricSet.addHistogram(name, help, WORKQUEUE_BUCKETS, "name");
  const addQueueGauge = (name: string, help: string, read: (queue: QueueStats) => number): void => {
    const readAll = (): GaugeSamples => sources.getQueueStats().map((queue) => [[queue.name], read(queue)]);
    metricSet.addGauge(name, help, readAll, "name");
  };

  const createSliceMetrics = (prefix: string, manager: "selector" | "mirror") => {
    const addCountGauge = (name: string, help: string, field: keyof SliceCounts): void =>
      metricSet.addGauge(name, help, () => sources.getSliceCounts(manager)[field]);
    addCountGauge(`${prefix}endpoints_desired`, "Endpoints in the managed slices.", "endpoints");
    addCountGauge(`${prefix}num_endpoint_slices`, "Managed slices.", "slices");
    addCountGauge(
      `${prefix}desired_endpoint_slices`,
      "Slices that perfect packing would need.",
      "idealSlices",
    );
    const changes = [metricSet.addCounter(`${prefix}changes`, "Slice writes.", "operation")];
    // Kubernetes 1.38 adds `changes_total`. An OpenMetrics registry already exposes `changes` under that
    // name.
    if (manager === "selector" && !registry.contentType.includes("openmetrics")) {
      const help = "Slice writes, under the alias that Kubernetes 1.38 adds.";
      changes.push(metricSet.addCounter(`${prefix}changes_total`, help, "operation"));
    }
    for (const counter of changes) for (const verb of ["create", "update", "delete"]) counter.add(verb, 0);
    return {
      changes,
      added: addCountHistogram(`${prefix}endpoints_added_per_sync`, "Endpoints added by a sync."),
      removed: addCountHistogram(`${prefix}endpoints_removed_per_sync`, "Endpoints removed by a sync."),
    };
  };

  const slices = {
    ...createSliceMetrics(SLICE_PREFIX, "selector"),
    syncs: metricSet.addCounter(`${SLICE_PREFIX}syncs`, "Syncs: success, stale or error.", "result"),
    changed: metricSet.addHistogram(
      `${SLICE_PREFIX}endpointslices_changed_per_sync`,
      "Slices written by a sync.",
      DEFAULT_BUCKETS,
      "topology",
      "traffic_distribution",
    ),
  };
  const mirror = {
    ...createSliceMetrics(MIRROR_PREFIX, "mirror"),
    updated: addCountHistogram(`${MIRROR_PREFIX}endpoints_updated_per_sync`, "Endpoints updated by a sync."),
    skipped: addCountHistogram(
      `${MIRROR_PREFIX}addresses_skipped_per_sync`,
      "Invalid or surplus addresses in a sync.",
    ),
    duration: metricSet.addHistogram(
      `${MIRROR_PREFIX}endpoints_sync_duration`,
      "Duration of a sync in seconds.",
      DURATION_BUCKETS.slice(0, 15),
    ),
  };
  const metrics = {
    slices,
    mirror,
    queue: {
      adds: metricSet.addCounter("workqueue_adds_total", "Keys that became ready in the workqueue.", "name"),
      retries: metricSet.addCounter("workqueue_retries_total", "Syncs that must be repeated.", "name"),
      queueDuration: addQueueHistogram(
        "workqueue_queue_duration_seconds",
        "Time that a ready key waited in the workqueue.",
      ),
      workDuration: addQueueHistogram("workqueue_work_duration_seconds", "Duration of a sync."),
    },
    latency: metricSet.addHistogram(
      "slicekeeper_event_to_write_seconds",
      "Time from a watch event to the response to the resulting write.",
      DURATION_BUCKETS,
      "controller",
    ),
    watchLag: metricSet.addHistogram(
      "slicekeeper_watch_lag_seconds",
      "Time from a write's response to its watch event.",
      DURATION_BUCKETS,
      "resource",
    ),
    jobs: metricSet.addCounter("slicekeeper_plan_jobs_total", "Planner jobs: inline or pool.", "place"),
    confirmations: metricSet.addCounter(
      "slicekeeper_confirmations_total",
      "Consistent reads that confirmed the caches before a write.",
    ),
    secondWriterWrites: metricSet.addCounter(
      "slicekeeper_second_writer_writes_total",
      "Writes by kube-controller-manager to objects that slicekeeper manages.",
    ),
    register: () => metricSet.register(),
    unregister: () => metricSet.unregister(),
  };
  for (const result of ["success", "stale", "error"]) slices.syncs.add(result, 0);
  for (const executor of ["inline", "pool"]) metrics.jobs.add(executor, 0);

  metricSet.addGauge(
    `${SLICE_PREFIX}services_count_by_traffic_distribution`,
    "Services by trafficDistribution.",
    sources.countTrafficDistributions,
    "traffic_distribution",
  );
  addQueueGauge("workqueue_depth", "Keys that are ready to sync.", ({ depth }) => depth);
  addQueueGauge("workqueue_unfinished_work_seconds", "Summed age of the running syncs.", (queue) =>
    sum(queue.runningSeconds),
  );
  addQueueGauge("workqueue_longest_running_processor_seconds", "Age of the oldest running sync.", (queue) =>
    Math.max(0, ...queue.runningSeconds),
  );
  metricSet.addGauge(
    "leader_election_master_status",
    "1 on the leader, 0 on a standby.",
    sources.getLeaderStatus,
    "name",
  );
  metricSet.addGauge(
    "slicekeeper_services_awaiting_cache",
    "Services that wait for the cache after a conflict or an indeterminate write.",
    () => sources.getStaleSeconds().length,
  );
  metricSet.addGauge(
    "slicekeeper_services_awaiting_cache_seconds",
    "Summed wait of the Services that wait for the cache.",
    () => sum(sources.getStaleSeconds()),
  );
  metricSet.addGauge(
    "slicekeeper_services_failing",
    "Services whose last sync failed.",
    sources.countFailingServices,
  );
  metricSet.addGauge(
    "slicekeeper_services_yielding",
    "Services whose writes are backed off because of a second writer.",
    sources.countYieldingServices,
  );
  metricSet.addGauge(
    "slicekeeper_services_obstructed",
    "Services that cannot be fully reconciled, by cause: altered, refused, quota, disputed, loop or unowned.",
    sources.countObstructedServices,
    "cause",
  );
  metricSet.addGauge(
    "slicekeeper_informer_blind",
    "1 while a watch is failing or stalled.",
    sources.getWatchFailures,
    "resource",
  );
  metricSet.addGauge(
    "slicekeeper_index_entries",
    "Entries in each cache and index.",
    sources.getIndexSizes,
    "index",
  );
  return metrics;
}
