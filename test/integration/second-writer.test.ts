import { expect, test } from "vitest";
import { podIP, service } from "../../src/testing/index.ts";
import { silentLogger } from "../../src/util/logger.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";

const TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time";

/**
 * Publishes `web` and `other`. By default, `writeAsSecondWriter` reverses the endpoints in the slice of
 * `web`.
 */
async function startWithSecondWriter() {
  const env = createMemoryEnv();
  const { clock, cluster } = env;
  for (const name of ["web", "other"]) {
    cluster.apply(service(name));
    env.putPods(3, {}, name);
  }
  const warnings = [];
  let writeCount = 0;
  const logger = { ...silentLogger, warn: (_, message) => warnings.push(message) };
  const running = await env.start({ ...SLICES_ONLY, logger });
  const { metadata } = env.getSlices().find(({ metadata }) => metadata.name.startsWith("web"));
  const writeAsSecondWriter = (
    change = ({ endpoints }) => endpoints.reverse(),
    manager = "kube-controller-manager",
  ) => {
    const setTriggerTime = (slice) =>
      Object.assign(slice.metadata, {
        annotations: { [TRIGGER_TIME]: new Date(clock.now() + ++writeCount).toISOString() },
      });
    const write = (slice) => [change(slice), manager === "kubectl" || setTriggerTime(slice)];
    cluster.edit("EndpointSlice", metadata, write, { manager });
  };

  /** Applies a pod change, and returns the time until the next write. */
  async function measureDelayMs(...change) {
    const startedAt = clock.now();
    env.putPod(...change);
    await clock.until(new Promise((resolve) => running.controller.on("write", resolve)));
    return clock.now() - startedAt;
  }
  return { ...env, ...running, warnings, writeAsSecondWriter, measureDelayMs };
}

const dropZones = ({ endpoints }) => {
  for (const endpoint of endpoints) delete endpoint.zone;
};

/** Makes the second writer revert each controller write after 100 ms. */
function startWriteConflict({ clock, controller, writeAsSecondWriter }) {
  writeAsSecondWriter(dropZones);
  return controller.on("write", () => clock.after(100, () => writeAsSecondWriter(dropZones)));
}

test("a second writer is counted, and logged once with the flag that disables it", async () => {
  const { clock, cluster, metrics, warnings, writeAsSecondWriter } = await startWithSecondWriter();
  writeAsSecondWriter();
  writeAsSecondWriter();
  await clock.advance(1000);
  expect(warnings).toEqual([expect.stringContaining("append ,-endpointslice-controller")]);
  expect(cluster.objects("Event")).toMatchObject([{ reason: "SecondWriter" }]);
  const metric = await metrics();
  expect(metric("slicekeeper_second_writer_writes_total")).toBe(2);
  expect(metric("slicekeeper_services_yielding")).toBe(1);
});

test("a manual edit is not a second writer, and is repaired immediately", async () => {
  const { clock, findMismatches, warnings, writeAsSecondWriter } = await startWithSecondWriter();
  writeAsSecondWriter(dropZones, "kubectl");
  await clock.advance(200);
  expect([...findMismatches({ only: ["slices"] }), ...warnings]).toEqual([]);
});

test("yielding delays only additions to the affected Service, and no withdrawal", async () => {
  const { clock, writeAsSecondWriter, measureDelayMs } = await startWithSecondWriter();
  writeAsSecondWriter();
  expect(await measureDelayMs(3, {}, "other")).toBeLessThan(200);
  expect(await measureDelayMs(0, { state: "unready" })).toBeLessThan(200);
  // The round that confirms the withdrawal includes the additions that are queued by then.
  await clock.advance(200);
  const additionDelayMs = await measureDelayMs(3);
  expect(additionDelayMs).toBeGreaterThanOrEqual(2500);
  expect(additionDelayMs).toBeLessThan(3000);
});

test("a withdrawal is not published before the additions that were deferred to the second writer", async () => {
  const { clock, putPod, getSlices, writeAsSecondWriter } = await startWithSecondWriter();
  writeAsSecondWriter();
  for (const index of [3, 4, 5]) putPod(index);
  await clock.advance(500);
  for (const index of [0, 1, 2]) putPod(index, { state: "terminating" });
  await clock.advance(200);
  const { endpoints } = getSlices().find(({ metadata }) => metadata.name.startsWith("web"));
  const ready = endpoints.filter(({ conditions }) => conditions.ready).map(({ targetRef }) => targetRef.name);
  expect(ready.sort()).toEqual(["web-3", "web-4", "web-5"]);
});

test("another slicekeeper installation, as in an upgrade, is not a second writer", async () => {
  const { clock, putPod, start, faultyCluster, warnings, metrics } = await startWithSecondWriter();
  putPod(0, { state: "unready" });
  await start(SLICES_ONLY);
  faultyCluster.setLag("Pod", 500);
  putPod(0);
  await clock.advance(2000);
  expect([warnings, (await metrics())("slicekeeper_services_yielding")]).toEqual([[], 0]);
});

test("a change that the second writer publishes within the delay is not written again", async () => {
  const { clock, putPod, writes, writeAsSecondWriter } = await startWithSecondWriter();
  const setReady = (ready) => (slice) =>
    Object.assign(slice.endpoints[0].conditions, { ready, serving: ready });
  putPod(0, { state: "unready" });
  await clock.advance(1000);
  writeAsSecondWriter(({ endpoints }) => endpoints.push(endpoints.splice(1, 1)[0]));
  await clock.advance(10);
  const before = writes.length;

  putPod(0);
  await clock.advance(2000);
  writeAsSecondWriter(setReady(true));
  await clock.advance(60_000);
  expect(writes).toHaveLength(before);
});

test("yielding ends 10 s after the second writer's last write", async () => {
  const { clock, metrics, writeAsSecondWriter, measureDelayMs } = await startWithSecondWriter();
  writeAsSecondWriter();
  await clock.advance(10_100);
  expect((await metrics())("slicekeeper_services_yielding")).toBe(0);
  expect(await measureDelayMs(3)).toBeLessThan(200);
});

test("a write conflict backs off to one write in five minutes", async () => {
  const env = await startWithSecondWriter();
  const before = env.writes.length;
  startWriteConflict(env);
  await env.clock.advance(1_300_000);
  const times = env.writes.slice(before).map(({ at }) => at);
  const intervalsSeconds = times.slice(1).map((at, index) => Math.floor((at - times[index]) / 1000));
  expect(intervalsSeconds).toEqual([5, 10, 20, 40, 80, 160, 300, 300, 300]);
});

test("write conflict backoff does not apply to a new pod", async () => {
  const env = await startWithSecondWriter();
  startWriteConflict(env);
  await env.clock.advance(200_000);
  expect(await env.measureDelayMs(3)).toBeLessThan(4000);
});

test("an Endpoints update, which replaces all addresses, keeps an address that the second writer added", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  cluster.apply(service("web"));
  env.putPods(300);
  await env.start({ controllers: ["endpoints-controller"] });
  const writeAsSecondWriter = (change) =>
    cluster.edit("Endpoints", ref("web"), ({ subsets }) => change(subsets[0].addresses), {
      manager: "kube-controller-manager",
    });
  for (const _ of [1, 2]) writeAsSecondWriter((addresses) => addresses.reverse());
  await clock.advance(5000);
  env.putPod(300);
  const { metadata } = cluster.objects("Pod").find((candidate) => candidate.metadata.name === "web-300");
  const targetRef = { kind: "Pod", ...ref("web-300"), uid: metadata.uid };
  const isListedSamples = [];
  cluster.subscribe("Endpoints", (_, { subsets }) =>
    isListedSamples.push(JSON.stringify(subsets).includes("web-300")),
  );
  writeAsSecondWriter((addresses) => addresses.push({ ip: podIP(300), nodeName: "node-0", targetRef }));
  env.putPod(0, { state: "unready" });
  await clock.advance(5000);
  expect(isListedSamples).toEqual([true, true]);
});
