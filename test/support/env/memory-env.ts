import { Registry } from "prom-client";
import { onTestFinished } from "vitest";
import { createController } from "../../../src/index.ts";
import { registerProcessMetrics } from "../../../src/telemetry/process-metrics.ts";
import { FaultyCluster, MemoryCluster, nodes, pod, podIP, VirtualClock } from "../../../src/testing/index.ts";
import { getClusterObjects } from "../oracle/facts.ts";
import { findMismatches } from "../oracle/reference-model.ts";
import { parseMetrics } from "./program.ts";

/** Creates an in-memory cluster with three Nodes in virtual time. Its controllers stop when the test ends. */
export function createMemoryEnv(seed = 1) {
  const clock = new VirtualClock(seed);
  const cluster = new MemoryCluster({ clock });
  for (const node of nodes(3)) cluster.apply(node);

  const putPod = (index: number, options = {}, app = "web") =>
    cluster.apply(
      pod(`${app}-${index}`, { ip: podIP(index), node: `node-${index % 3}`, at: clock.now(), ...options }),
    );

  /** Starts a controller and advances the clock by 1 s. `prepare` can inject faults before the start. */
  async function start(options = {}, prepare = (_faultyCluster: FaultyCluster) => {}) {
    const faultyCluster = new FaultyCluster(cluster);
    prepare(faultyCluster);
    const controller = createController({
      cluster: faultyCluster,
      clock,
      leaderElection: false,
      workers: 0,
      ...options,
    });
    const writes = [];
    controller.on("write", (write) => writes.push({ ...write, at: clock.now() }));
    onTestFinished(() => clock.until(controller.stop()));
    await clock.until(controller.start());
    await clock.advance(1000);
    return {
      controller,
      faultyCluster,
      writes,
      metrics: async () => parseMetrics(await controller.metrics()),
    };
  }

  return {
    clock,
    cluster,
    start,
    putPod,
    putPods: (count: number, options = {}, app = "web") => {
      for (let index = 0; index < count; index++) putPod(index, options, app);
    },
    getSlices: () => cluster.objects("EndpointSlice"),
    getPublishedEndpoints: () => cluster.objects("EndpointSlice").flatMap((slice) => slice.endpoints ?? []),
    findMismatches: (options = {}) => findMismatches(getClusterObjects(cluster), options),
  };
}

export const ref = (name: string, namespace = "default") => ({ namespace, name });
export const SLICES_ONLY = { controllers: ["endpointslice-controller"] };

/** Returns the definitions of all controller, dry-run and process metrics. */
export async function getAllMetrics() {
  const [liveRegistry, dryRunRegistry] = [new Registry(), new Registry()];
  await createMemoryEnv().start({ registry: liveRegistry });
  await createMemoryEnv().start({ registry: dryRunRegistry, dryRun: true });
  onTestFinished(registerProcessMetrics(liveRegistry));
  const metrics = [liveRegistry, dryRunRegistry].flatMap((registry) => registry.getMetricsAsArray());
  return [...new Map(metrics.map((metric) => [metric.name, metric])).values()];
}
