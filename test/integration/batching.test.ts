import { expect, test } from "vitest";
import { DEFAULT_PACKING } from "../../src/planner/packing.ts";
import { podIP, rollingUpdate, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";
import { getListedAddresses } from "../support/faults/admission.ts";

async function startWithService(podCount: number, serviceOptions = {}, options: object = SLICES_ONLY) {
  const env = createMemoryEnv();
  env.cluster.apply(service("web", serviceOptions));
  env.putPods(podCount);
  const running = await env.start(options);
  await env.clock.advance(1000);
  running.writes.length = 0;
  return {
    ...env,
    ...running,
    /** Applies a pod change, and advances the clock far enough for writes that are not batched. */
    async changePod(...change: Parameters<typeof env.putPod>) {
      env.putPod(...change);
      await env.clock.advance(10);
    },
    getReadiness: (index) =>
      env.getPublishedEndpoints().find(({ targetRef }) => targetRef.name === `web-${index}`)?.conditions
        .ready,
  };
}

const UNREADY = { state: "unready" };

test.for([3, 200])(
  "with %i pods, a new unready pod is published immediately when idle, and within 1 s after a recent write",
  async (podCount) => {
    const env = await startWithService(podCount, {}, {});
    await env.changePod(500, UNREADY);
    await env.changePod(501, UNREADY);
    expect([env.getReadiness(500), env.getReadiness(501)]).toEqual([false, undefined]);
    await env.clock.advance(1000);
    expect(env.findMismatches()).toEqual([]);
  },
);

test.for([
  ["readiness gates", {}, { spec: { readinessGates: [{ conditionType: "example.com/registered" }] } }],
  ["publishNotReadyAddresses", { publishNotReadyAddresses: true }, {}],
])("with %s, new unready pods are not batched", async ([, serviceOptions, podOptions]) => {
  const env = await startWithService(3, serviceOptions);
  for (const index of [3, 4, 5]) await env.changePod(index, { ...UNREADY, ...podOptions });
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});

test("an addition goes to the slice with a deferred removal, and both share one write", async () => {
  const env = await startWithService(10 * DEFAULT_PACKING.largeFill);
  await env.changePod(40, { state: "stopped" });
  env.cluster.remove("Pod", ref("web-40"));
  await env.changePod(500);
  await env.clock.advance(2000);
  expect(env.writes.map(({ verb, name }) => `${verb} ${name}`)).toEqual(
    Array(2).fill(`update ${env.writes[0].name}`),
  );
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});

test("a withdrawal does not flush the deferred removal of another slice", async () => {
  const env = await startWithService(10 * DEFAULT_PACKING.largeFill);
  const [first, second] = env
    .getSlices()
    .map(({ endpoints }) => Number(endpoints[0].targetRef.name.slice(4)));
  await env.changePod(first, { state: "stopped" });
  env.cluster.remove("Pod", ref(`web-${first}`));
  await env.changePod(second, UNREADY);
  expect([env.writes.length, env.getReadiness(first), env.getReadiness(second)]).toEqual([2, false, false]);
});

test("a removal is not deferred if a new pod reuses its address", async () => {
  const env = await startWithService(10 * DEFAULT_PACKING.largeFill);
  for (const index of [1, 100]) await env.changePod(index, { state: "stopped" });
  for (const index of [1, 100]) env.cluster.remove("Pod", ref(`web-${index}`));
  await env.changePod(500, { ip: podIP(100) });
  expect(
    env
      .getSlices()
      .flatMap(getListedAddresses)
      .filter((ip) => ip === podIP(100)),
  ).toHaveLength(1);
});

test("a removal is not deferred if an existing pod already has its address", async () => {
  const env = await startWithService(10 * DEFAULT_PACKING.largeFill);
  await env.changePod(100, { state: "stopped" });
  await env.changePod(502, { ip: podIP(100), node: "node-1" });
  env.cluster.remove("Pod", ref("web-100"));
  await env.clock.advance(10);
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});

test("on a slow server, a burst of changes across many slices starves no withdrawal", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  for (let index = 0; index < 1700; index++) env.putPod(index, index < 100 ? {} : UNREADY);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  faultyCluster.fault = () => ({ delayMs: 50, replyMs: 50 });
  for (let step = 0; step < 900; step++) {
    env.putPod(100 + ((step * 37) % 1600));
    if (step % 30 === 0) env.putPod(step / 30, UNREADY);
    await env.clock.advance(3);
  }
  const withdrawn = env
    .getPublishedEndpoints()
    .filter(({ targetRef, conditions }) => Number(targetRef.name.slice(4)) < 30 && !conditions.ready);
  expect(withdrawn.length).toBeGreaterThan(24);
});

test.for([10, 1000])("replacing one of %i pods takes about three writes", async (podCount) => {
  const { cluster, clock, putPod, writes, findMismatches } = await startWithService(podCount);
  const applyChange = (index, generation, state) =>
    state === "gone"
      ? cluster.remove("Pod", ref(`web-${index}`))
      : putPod(generation === "new" ? podCount + index : index, { state });
  await clock.until(
    rollingUpdate({
      replacements: 100,
      perSecond: podCount > 10 ? 15 : 1,
      stepMs: 211,
      clock,
      change: applyChange,
    }),
  );
  await clock.advance(1100);
  expect(findMismatches({ only: ["slices"] })).toEqual([]);
  expect(writes.length).toBeLessThan(320);
});

test("a burst of additions is batched, and a withdrawal flushes them and follows without delay", async () => {
  const env = await startWithService(200);
  for (let index = 200; index < 1200; index++) {
    env.putPod(index);
    await env.clock.advance(2);
  }
  expect(env.writes.length).toBeLessThan(25 + 10 + 1000 / DEFAULT_PACKING.largeFill + 10);
  await env.clock.advance(250);
  env.putPod(1200);
  await env.clock.advance(5);
  expect(env.getReadiness(1200)).toBeUndefined();
  const order = [];
  env.cluster.subscribe("EndpointSlice", () => order.push([env.getReadiness(1200), env.getReadiness(0)]));
  await env.changePod(0, UNREADY);
  expect(order).toEqual([
    [true, true],
    [true, false],
  ]);
});

test("a flapping pod in 200 Services stays withdrawn until its readiness is stable", async () => {
  const env = await startWithService(3);
  for (let index = 1; index < 200; index++)
    env.cluster.apply(service(`web${index}`, { selector: { app: "web" } }));
  await env.clock.advance(2000);
  env.writes.length = 0;
  for (let flap = 0; flap < 100; flap++) {
    env.putPod(0, flap % 2 ? {} : UNREADY);
    await env.clock.advance(50);
  }
  await env.clock.advance(300);
  expect(env.writes.length).toBeLessThan(10 * 200);
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});

test("the first update clears the managedFields of a slice, but not of an Endpoints", async () => {
  const env = await startWithService(3, {}, {});
  expect(env.getSlices()[0].metadata.managedFields).toHaveLength(1);
  await env.changePod(0, UNREADY);
  expect([env.writes.length, env.getSlices()[0].metadata.managedFields]).toEqual([2, undefined]);
  expect(env.cluster.find("Endpoints", ref("web")).metadata.managedFields).toHaveLength(1);
});

test("managedFields entries of server-side apply are kept", async () => {
  const env = await startWithService(3);
  const applyEntry = { manager: "gitops", operation: "Apply", fieldsV1: { "f:metadata": {} } };
  env.cluster.edit("EndpointSlice", env.getSlices()[0].metadata, ({ metadata }) =>
    metadata.managedFields.push(applyEntry),
  );
  await env.changePod(0, UNREADY);
  expect(env.getSlices()[0].metadata.managedFields).toContainEqual(applyEntry);
});

test("a large Service is initially packed by zone", async () => {
  const env = await startWithService(30 * DEFAULT_PACKING.largeFill);
  expect(env.getSlices().map(({ endpoints }) => new Set(endpoints.map(({ zone }) => zone)).size)).toEqual(
    Array(30).fill(1),
  );
});

test("a selector swap keeps many writes in flight despite pod churn and a high round-trip time", async () => {
  const env = await startWithService(0, { selector: { app: "blue" } });
  for (const app of ["blue", "green"]) env.putPods(2000, {}, app);
  env.cluster.apply(service("small"));
  await env.clock.advance(2000);
  env.faultyCluster.fault = () => ({ delayMs: 40, replyMs: 40 });
  for (let step = 0; step < 60; step++) {
    env.putPod(0, step % 2 ? {} : UNREADY, "small");
    if (step === 45) env.cluster.apply(service("web", { selector: { app: "green" } }));
    await env.clock.advance(100);
  }
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});
