import type { Registry } from "prom-client";
import { DURATION_BUCKETS, MetricSet } from "../../telemetry/metric-set.ts";
import { DRIFT_THRESHOLD_MS } from "./drift-detector.ts";

export function createDryRunMetrics(registry: Registry, getDriftedServiceCount: () => number) {
  const metricSet = new MetricSet(registry);
  metricSet.addGauge(
    "slicekeeper_dry_run_services_wrong",
    `Services that have differed from their desired state for ${DRIFT_THRESHOLD_MS / 1000} s or more.`,
    getDriftedServiceCount,
  );
  const latency = metricSet.addHistogram(
    "slicekeeper_dry_run_latency_seconds",
    "Time that the running controller took to publish a pod's change.",
    DURATION_BUCKETS,
    "moves_traffic",
  );
  const seen = metricSet.addCounter(
    "slicekeeper_dry_run_seen_total",
    "Observed slice writes, gaps, duplicates, and pod changes reverted before they were published.",
    "what",
  );
  for (const observation of ["write", "gap", "duplicate", "undone"]) seen.add(observation, 0);
  return { latency, seen, register: () => metricSet.register(), unregister: () => metricSet.unregister() };
}
