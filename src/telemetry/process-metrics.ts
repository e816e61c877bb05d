import type { Registry } from "prom-client";
import { VERSION } from "../util/version.ts";
import { DURATION_BUCKETS, type GaugeSamples, MetricSet } from "./metric-set.ts";

const SAMPLE_INTERVAL_MS = 1000;

/**
 * Registers the build and API client metrics. `getCertificateExpiry` returns milliseconds since the epoch.
 */
export function registerClientMetrics(registry: Registry, getCertificateExpiry: () => number | undefined) {
  const metricSet = new MetricSet(registry);
  const runtime = ["bun", "deno", "node"].find((name) => process.versions[name]) as string;
  const buildInfo: GaugeSamples = [[[VERSION, `${runtime} ${process.versions[runtime]}`], 1]];
  metricSet.addGauge("slicekeeper_build_info", "Always 1.", () => buildInfo, "version", "runtime");
  metricSet.addGauge(
    "slicekeeper_client_certificate_expiry_timestamp_seconds",
    "When the client certificate expires, or 0 if there is none.",
    () => (getCertificateExpiry() ?? 0) / 1000,
  );
  const requests = metricSet.addCounter(
    "rest_client_requests_total",
    "Requests to the API server. Without a response, the code is `<error>`.",
    "method",
    "code",
  );
  metricSet.register();
  return {
    countRequest: (method: string, code: number | undefined): void =>
      requests.add(`${method},${code ?? "<error>"}`),
    unregister: () => metricSet.unregister(),
  };
}

/**
 * Registers the process metrics, and returns a function that unregisters them. prom-client's default metrics
 * are not used because they wake the process 100 times per second.
 */
export function registerProcessMetrics(registry: Registry): () => void {
  const metricSet = new MetricSet(registry);
  metricSet.addCounterFunc("process_cpu_seconds_total", "CPU time of all threads.", () => {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  });
  metricSet.addGauge("process_resident_memory_bytes", "Resident memory.", () => process.memoryUsage().rss);
  const startSeconds = performance.timeOrigin / 1000;
  metricSet.addGauge("process_start_time_seconds", "When the process started.", () => startSeconds);
  const getHeapBytes = (): number => process.memoryUsage().heapUsed;
  metricSet.addGauge("nodejs_heap_size_used_bytes", "Used heap of the main thread.", getHeapBytes);
  const delay = metricSet.addHistogram(
    "slicekeeper_event_loop_delay_seconds",
    "Event loop delay, sampled once a second.",
    DURATION_BUCKETS,
  );
  metricSet.register();

  let sampledAt = performance.now();
  const timer = setInterval(() => {
    const now = performance.now();
    delay.observe(Math.max(0, now - sampledAt - SAMPLE_INTERVAL_MS) / 1000);
    sampledAt = now;
  }, SAMPLE_INTERVAL_MS).unref();
  return () => {
    clearInterval(timer);
    metricSet.unregister();
  };
}
