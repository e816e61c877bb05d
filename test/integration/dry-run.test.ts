import { expect, test } from "vitest";
import { endpoints, service } from "../../src/testing/index.ts";
import { silentLogger } from "../../src/util/logger.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

const NO_WRITES = { create: 0, update: 0, delete: 0 };

/** Starts a dry run next to an active controller that has published a Service with three pods. */
async function startDryRun(options = {}) {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  env.putPods(3);
  const activeInstance = await env.start();
  const [logs, verbs] = [[], new Set()];
  const log = (fields, message) => logs.push({ ...fields, message });
  const logger = { ...silentLogger, warn: log, info: log };
  const dryRunInstance = await env.start(
    { dryRun: true, leaderElection: true, logger, ...options },
    (faultyCluster) => {
      faultyCluster.onArrival = ({ verb }) => verbs.add(verb);
    },
  );
  const stopAndGetSummary = async () => {
    const summaryEvent = new Promise((resolve) => dryRunInstance.controller.on("summary", resolve));
    await env.clock.until(dryRunInstance.controller.stop());
    return summaryEvent;
  };
  const stopController = () => env.clock.until(activeInstance.controller.stop());
  const editSlice = (edit) => env.cluster.edit("EndpointSlice", env.getSlices()[0].metadata, edit);
  return {
    ...env,
    activeInstance,
    dryRunInstance,
    logs,
    verbs,
    stopAndGetSummary,
    stopController,
    editSlice,
  };
}

test("a dry run measures the latency of each change until the active controller publishes it, and only reads", async () => {
  const { activeInstance, dryRunInstance, putPod, clock, stopAndGetSummary, verbs } = await startDryRun();
  activeInstance.faultyCluster.setLag("Pod", 700);
  putPod(0, { state: "unready" });
  await clock.advance(300);
  putPod(1, { state: "terminating" });
  await clock.advance(5000);
  putPod(3, { state: "unready" });
  await clock.advance(15_000);

  expect((await dryRunInstance.metrics())("slicekeeper_dry_run_latency_seconds_count")).toBe(3);
  expect(dryRunInstance.controller.leader).toBe(false);
  expect(await stopAndGetSummary()).toMatchObject({
    latency: { changes: 2, p50: 700, max: 700 },
    otherLatency: { changes: 1, max: 700 },
    sliceWrites: 3,
    unpublished: 0,
    gaps: 0,
    duplicates: 0,
    stayedWrong: 0,
    takeover: NO_WRITES,
  });
  expect([...verbs].filter((verb) => !["get", "list", "watch"].includes(verb))).toEqual([]);
});

test("a Service change counts once for each of its pods", async () => {
  const { activeInstance, cluster, clock, stopAndGetSummary } = await startDryRun();
  activeInstance.faultyCluster.setLag("Service", 400);
  cluster.apply(service("web", { ports: [{ name: "http", port: 80, targetPort: 9090 }] }));
  await clock.advance(2000);
  expect(await stopAndGetSummary()).toMatchObject({ latency: { changes: 3, p50: 400 }, gaps: 0 });
});

test("a Service that differs for 10 s is logged once, with the writes that would repair it", async () => {
  const { stopController, putPod, clock, logs, dryRunInstance, stopAndGetSummary, start } =
    await startDryRun();
  await stopController();
  logs.length = 0;
  putPod(1, { state: "unready" });
  await clock.advance(9000);
  expect(logs).toEqual([]);
  await clock.advance(30_000);
  expect(logs).toMatchObject([
    {
      message: "a Service has differed from its desired state for 10 s",
      service: "default/web",
      first: { problem: "stale", pod: "web-1" },
      wouldWrite: { update: 2 },
    },
  ]);
  expect((await dryRunInstance.metrics())("slicekeeper_dry_run_services_wrong")).toBe(1);

  await start();
  await clock.advance(2000);
  expect(logs.at(-1)).toEqual({
    message: "a Service matches its desired state again",
    service: "default/web",
  });
  expect(await stopAndGetSummary()).toMatchObject({
    stayedWrong: 1,
    repairs: { update: 2 },
    takeover: NO_WRITES,
  });
});

test("the predicted takeover writes equal the writes of an actual takeover", async () => {
  const { stopController, cluster, putPod, clock, stopAndGetSummary, start } = await startDryRun();
  await stopController();
  putPod(0, { state: "terminating" });
  for (const object of [service("db"), service("manual", { selector: null })]) cluster.apply(object);
  cluster.apply(endpoints("manual", { ready: ["192.0.2.1"] }));
  await clock.advance(100);
  const { takeover, unpublished } = await stopAndGetSummary();

  const { writes } = await start();
  const countWrites = (verb) => writes.filter((write) => write.verb === verb).length;
  expect(takeover).toEqual({ create: countWrites("create"), update: countWrites("update"), delete: 0 });
  expect([writes.length, unpublished]).toEqual([5, 1]);
});

test("a dry run counts a gap and a duplicate", async () => {
  const { stopController, editSlice, getSlices, cluster, clock, stopAndGetSummary } = await startDryRun();
  await stopController();
  const [original] = getSlices();
  editSlice((slice) => void slice.endpoints.pop());
  await clock.advance(50);
  editSlice((slice) => void Object.assign(slice, { endpoints: original.endpoints }));
  const { labels } = original.metadata;
  cluster.apply({
    ...original,
    metadata: { ...ref("copy"), labels },
    endpoints: original.endpoints.slice(0, 1),
  });
  await clock.advance(50);
  expect(await stopAndGetSummary()).toMatchObject({ gaps: 1, duplicates: 1 });
});

test("a slice event that arrives before its pod event is not a gap", async () => {
  const { dryRunInstance, cluster, clock, stopAndGetSummary } = await startDryRun();
  dryRunInstance.faultyCluster.setLag("Pod", 3000);
  cluster.remove("Pod", ref("web-0"));
  await clock.advance(20_000);
  expect(await stopAndGetSummary()).toMatchObject({
    gaps: 0,
    stayedWrong: 0,
    latency: { changes: 1, max: 0 },
  });
});

test("a dry run reports no difference while its watch is disconnected", async () => {
  const { dryRunInstance, putPod, clock, stopAndGetSummary } = await startDryRun();
  dryRunInstance.faultyCluster.fault = ({ kind }) => (kind === "EndpointSlice" ? { refuse: 503 } : undefined);
  dryRunInstance.faultyCluster.cutWatches("EndpointSlice");
  await clock.advance(2000);
  putPod(0, { state: "unready" });
  await clock.advance(30_000);
  expect(dryRunInstance.controller.ready).toBe(false);
  dryRunInstance.faultyCluster.fault = () => undefined;
  await clock.advance(30_000);
  expect(await stopAndGetSummary()).toMatchObject({
    stayedWrong: 0,
    unpublished: 0,
    latency: { changes: 0 },
  });
});

test("a change that is reverted before it is published adds no latency sample", async () => {
  const { stopController, putPod, clock, stopAndGetSummary } = await startDryRun();
  await stopController();
  for (const state of ["unready", "ready", "unready", "ready"]) {
    putPod(0, { state });
    await clock.advance(5000);
  }
  expect(await stopAndGetSummary()).toMatchObject({ undone: 2, unpublished: 0, latency: { changes: 0 } });
});

test("a pod change that a Node deletion supersedes is not counted as unpublished", async () => {
  const { activeInstance, cluster, putPod, clock, stopAndGetSummary } = await startDryRun();
  activeInstance.faultyCluster.setLag("Pod", 500);
  putPod(0, { state: "unready" });
  await clock.advance(100);
  cluster.remove("Node", ref("node-0", ""));
  await clock.advance(60_000);
  expect(await stopAndGetSummary()).toMatchObject({ unpublished: 0, gaps: 0 });
});
