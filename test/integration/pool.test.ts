import { expect, onTestFinished, test, vi } from "vitest";
import { createController } from "../../src/index.ts";
import { endpoints, MemoryCluster, nodes, pod, podIP, service } from "../../src/testing/index.ts";
import { systemClock } from "../../src/util/clock.ts";
import { parseMetrics } from "../support/env/program.ts";
import { createObjectGenerator } from "../support/fixtures/random-objects.ts";
import { getClusterObjects } from "../support/oracle/facts.ts";
import { findMismatches } from "../support/oracle/reference-model.ts";

/** Worker threads need real time, so the cluster uses the system clock. */
function createCluster() {
  const cluster = new MemoryCluster({ clock: { ...systemClock, random: () => 0.5 } });
  const generator = createObjectGenerator(5);
  for (const node of nodes(6)) cluster.apply(node);
  for (const name of ["one", "two", "three"]) cluster.apply(service(name, generator.pickServiceOptions()));
  generator.times(400, (index) => cluster.apply(pod(`pod-${index}`, generator.pickPodOptions(["one"]))));
  cluster.apply(service("manual", { selector: null }));
  cluster.apply(endpoints("manual", generator.pickEndpointsOptions()));
  return cluster;
}

/** Runs a controller until its queues are empty, and returns the counts of pool and inline plan jobs. */
async function runUntilIdle(cluster, options) {
  await using controller = createController({ cluster, leaderElection: false, ...options });
  await controller.start();
  return await vi.waitFor(async () => {
    const getMetric = parseMetrics(await controller.metrics());
    expect(getMetric("slicekeeper_index_entries", { index: "queues" })).toBe(0);
    return Object.fromEntries(
      ["pool", "inline"].map((location) => [
        location,
        getMetric("slicekeeper_plan_jobs_total", { place: location }),
      ]),
    );
  }, 20_000);
}

function getPublishedObjects(cluster) {
  const objects = [...cluster.objects("EndpointSlice"), ...cluster.objects("Endpoints")];
  return Object.fromEntries(objects.map(({ metadata, ...content }) => [metadata.name, content]));
}

test("pool and inline planning write the same objects, initially and after an edit", async () => {
  const [inlineCluster, poolCluster] = [createCluster(), createCluster()];
  for (const targetPort of [undefined, 7000]) {
    for (const cluster of targetPort ? [inlineCluster, poolCluster] : []) {
      cluster.edit("Service", { namespace: "default", name: "one" }, ({ spec }) => {
        spec.ports = [{ name: "new", port: 70, targetPort }];
      });
    }
    expect((await runUntilIdle(inlineCluster, { workers: 0 })).pool).toBe(0);
    expect((await runUntilIdle(poolCluster, { workers: 2, poolThreshold: 0 })).inline).toBe(0);
    expect(getPublishedObjects(poolCluster)).toEqual(getPublishedObjects(inlineCluster));
  }
  expect(inlineCluster.objects("EndpointSlice").length).toBeGreaterThan(3);
});

test("a resync in the pool syncs exactly the Services that differ from their desired state", async () => {
  const cluster = new MemoryCluster();
  const generator = createObjectGenerator(9);
  for (const node of nodes(6)) cluster.apply(node);
  const names = generator.times(12, (index) => `app${index}`);
  for (const [serviceIndex, name] of names.entries()) {
    cluster.apply(
      service(name, { ...generator.pickServiceOptions(), selector: { app: name }, annotations: {} }),
    );
    generator.times(8, (index) =>
      cluster.apply(
        pod(`${name}-${index}`, {
          ...generator.pickPodOptions([name]),
          labels: { app: name },
          ip: [podIP(10 * serviceIndex + index), podIP(10 * serviceIndex + index, "IPv6")],
        }),
      ),
    );
  }
  await runUntilIdle(cluster, { workers: 0 });
  async function getSyncedServices() {
    const services = new Set();
    await using controller = createController({
      cluster,
      leaderElection: false,
      workers: 2,
      poolThreshold: 0,
    });
    controller.on("sync", ({ service }) => services.add(service));
    await controller.start();
    await vi.waitFor(() => expect(findMismatches(getClusterObjects(cluster))).toEqual([]), 20_000);
    expect(parseMetrics(await controller.metrics())("slicekeeper_plan_jobs_total", { place: "inline" })).toBe(
      0,
    );
    await controller.stop();
    return [...services].sort();
  }
  expect(await getSyncedServices()).toEqual([]);

  const [slice] = cluster.objects("EndpointSlice", { labelSelector: "kubernetes.io/service-name=app1" });
  const addLabel = ({ metadata }) => Object.assign(metadata.labels, { stray: "yes" });
  cluster.edit("EndpointSlice", slice.metadata, addLabel);
  cluster.edit("Endpoints", { namespace: "default", name: "app2" }, addLabel);
  cluster.apply(pod("app3-new", { ip: [podIP(900), podIP(900, "IPv6")] }));
  expect(await getSyncedServices()).toEqual(["app1", "app2", "app3"]);
});

test.for([
  ["during startup", (worker) => worker.terminate()],
  ["during a job", (worker) => worker.once("message", () => setImmediate(() => worker.terminate()))],
])("no plan is lost if a worker is killed %s", async ([, kill]) => {
  process.once("worker", kill);
  onTestFinished(() => void process.off("worker", kill));
  const [inlineCluster, poolCluster] = [createCluster(), createCluster()];
  await runUntilIdle(inlineCluster, { workers: 0 });
  const warn = vi.fn();
  const logger = { debug() {}, info() {}, warn, error: warn };
  const jobCounts = await runUntilIdle(poolCluster, { workers: 1, poolThreshold: 0, logger });
  expect(warn).toHaveBeenCalledWith(expect.anything(), "a worker failed; planning on the main thread");
  expect(jobCounts.inline).toBeGreaterThan(0);
  expect(getPublishedObjects(poolCluster)).toEqual(getPublishedObjects(inlineCluster));
});
