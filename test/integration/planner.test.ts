import { describe, expect, onTestFinished, test, vi } from "vitest";
import { DEFAULT_PACKING } from "../../src/planner/packing.ts";
import { AutoHints } from "../../src/planner/topology/auto-hints.ts";
import { endpoints, node, pod, podIP, service, Watcher } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";
import { createObjectGenerator, NODE_NAMES } from "../support/fixtures/random-objects.ts";

const AUTO = { annotations: { "service.kubernetes.io/topology-mode": "Auto" } };
const TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time";
const getSliceSizes = (env) => env.getSlices().map((slice) => slice.endpoints?.length ?? 0);

/** Populates the cluster from `seed`, and returns a function that applies one to three random changes. */
function createRandomMutator({ cluster, clock }, seed, podCount) {
  const generator = createObjectGenerator(seed);
  const putPod = (index) =>
    cluster.apply(pod(`pod-${index}`, { at: clock.now(), ...generator.pickPodOptions(["web"]) }));
  const putNode = (name) => cluster.apply(node(name, generator.pickNodeOptions(name)));
  const remove = (kind, objectRef) => cluster.find(kind, objectRef) && cluster.remove(kind, objectRef);
  const putManualEndpoints = () => cluster.apply(endpoints("manual", generator.pickEndpointsOptions()));
  const edit = (object) => {
    const { labels, annotations, ...spec } = generator.pickMutableServiceOptions();
    Object.assign(object.metadata, { labels, annotations });
    Object.assign(object.spec, spec);
  };
  const replacePod = (index = generator.nextInt(podCount)) => {
    remove("Pod", ref(`pod-${index}`));
    putPod(index);
  };
  NODE_NAMES.forEach(putNode);
  generator.times(podCount, putPod);
  cluster.apply(service("web", generator.pickServiceOptions()));
  cluster.apply(service("manual", { selector: null }));
  const changes = [
    replacePod,
    replacePod,
    () => remove("Pod", ref(`pod-${generator.nextInt(podCount)}`)),
    () => putNode(generator.pick(NODE_NAMES)),
    () => cluster.edit("Service", ref("web"), edit),
    putManualEndpoints,
  ];
  return () => generator.times(1 + generator.nextInt(3), () => generator.pick(changes)());
}

test.each(Array.from({ length: 24 }, (_, seed) => seed))(
  "after random changes, the incremental planner's output matches the reference model (seed %d)",
  async (seed) => {
    const env = createMemoryEnv(seed);
    const change = createRandomMutator(env, seed, seed % 6 === 0 ? 300 : 30);
    await env.start({ maxEndpointsPerSlice: [undefined, 1, 4][seed % 3] });
    for (let step = 0; step < 12; step++) {
      change();
      await env.clock.advance(1100);
      expect(env.findMismatches()).toEqual([]);
    }
  },
);

describe("packing", () => {
  test("a Service of up to 100 pods stays in one slice", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web"));
    await env.start();
    for (let index = 0; index < 100; index++) {
      env.putPod(index);
      await env.clock.advance(10);
    }
    await env.clock.advance(300);
    expect(getSliceSizes(env)).toEqual([100]);
  });

  test("a larger Service gets small slices, and a pod change rewrites only one", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web"));
    env.putPods(DEFAULT_PACKING.largeFill * 10);
    const { writes } = await env.start(SLICES_ONLY);
    expect(getSliceSizes(env)).toEqual(Array(10).fill(DEFAULT_PACKING.largeFill));
    env.putPod(7, { state: "unready" });
    await env.clock.advance(100);
    expect(writes.slice(10).map(({ verb }) => verb)).toEqual(["update"]);
  });

  test("slices are filled to an explicit maxEndpointsPerSlice", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web"));
    env.putPods(250);
    await env.start({ maxEndpointsPerSlice: 100 });
    expect(getSliceSizes(env)).toEqual([100, 100, 50]);
  });

  test("endpoints stay in their slices when the port changes, also over several rounds", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web"));
    env.putPods(2500);
    await env.start(SLICES_ONLY);
    const getSliceMembers = () =>
      env.getSlices().map((slice) => slice.endpoints.map(({ addresses }) => addresses[0]).join());
    const before = getSliceMembers();
    env.cluster.edit("Service", ref("web"), ({ spec }) => {
      spec.ports[0].targetPort = 81;
    });
    await env.clock.advance(1000);
    expect(getSliceMembers()).toEqual(before);
    expect(new Set(env.getSlices().map(({ ports }) => ports[0].port))).toEqual(new Set([81]));
  });

  test("while slice creates fail, withdrawals are still published and no endpoint is dropped", async () => {
    const env = createMemoryEnv();
    const watcher = new Watcher(() => env.clock.now());
    for (const kind of ["Pod", "EndpointSlice"])
      env.cluster.subscribe(kind, (type, object) => watcher.observe(type, object));
    env.cluster.apply(service("web"));
    env.putPods(3);
    const { faultyCluster } = await env.start(SLICES_ONLY);
    faultyCluster.fault = ({ verb }) => (verb === "create" ? { refuse: 403 } : undefined);
    env.cluster.remove("Service", ref("web"));
    env.cluster.apply(service("web"));
    await env.clock.advance(1000);
    env.putPod(1, { state: "unready" });
    await env.clock.advance(100);
    expect(env.getPublishedEndpoints().map(({ conditions }) => conditions.ready)).toEqual([
      true,
      false,
      true,
    ]);
    faultyCluster.fault = () => undefined;
    await env.clock.advance(5000);
    expect([env.findMismatches({ only: ["slices"] }), watcher.gaps]).toEqual([[], []]);
  });
});

describe("Auto hints", () => {
  const getHints = (env) =>
    new Map(
      env
        .getPublishedEndpoints()
        .map((endpoint) => [endpoint.targetRef.name, endpoint.hints?.forZones[0].name]),
    );
  const countHintsByZone = (env) =>
    ["a", "b", "c"].map(
      (zone) => [...getHints(env).values()].filter((hint) => hint === `zone-${zone}`).length,
    );

  test("pods of one zone are distributed across zones, and a removal within the tolerance changes no hint", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web", AUTO));
    env.putPods(30, { node: "node-0" });
    await env.start();
    expect(countHintsByZone(env)).toEqual([10, 10, 10]);
    const before = getHints(env);
    env.cluster.remove("Pod", ref("web-0"));
    before.delete("web-0");
    await env.clock.advance(100);
    expect(getHints(env)).toEqual(before);
  });

  test("endpoints are hinted for their own zone once the other zones have enough endpoints", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web", AUTO));
    env.putPods(9, { node: "node-0" });
    await env.start();
    for (let index = 9; index < 27; index++) {
      env.putPod(index, { node: `node-${1 + (index % 2)}` });
      await env.clock.advance(10);
    }
    expect(env.getPublishedEndpoints().filter(({ zone, hints }) => hints.forZones[0].name !== zone)).toEqual(
      [],
    );
  });

  test("hints follow a Node's CPU, and a restart does not change them", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web", AUTO));
    env.putPods(24);
    const first = await env.start();
    env.cluster.apply(node("node-0", { zone: "zone-a", cpu: "8" }));
    await env.clock.advance(100);
    expect(countHintsByZone(env)).toEqual([12, 6, 6]);
    await env.clock.until(first.controller.stop());
    expect((await env.start()).writes).toEqual([]);
  });

  test("a small zone gets its minimum allocation, even if the distribution is within the tolerance", async () => {
    const env = createMemoryEnv();
    for (const [index, cpu] of ["4", "20", "20"].entries())
      env.cluster.apply(node(`node-${index}`, { zone: `zone-${"abc"[index]}`, cpu }));
    env.cluster.apply(service("web", AUTO));
    for (let index = 0; index < 15; index++) env.putPod(index, { node: `node-${index && 1 + (index % 2)}` });
    await env.start();
    expect(countHintsByZone(env).toSorted()).toEqual([2, 6, 7]);
  });

  test("a standby adopts the leader's hints per slice, and takes over without a write", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web", AUTO));
    env.putPods(300, { node: "node-0" });
    const leader = await env.start({ ...SLICES_ONLY, leaderElection: true });
    const standby = await env.start({ ...SLICES_ONLY, leaderElection: true });
    const adoptSpy = vi.spyOn(AutoHints.prototype, "adoptHints");
    onTestFinished(() => adoptSpy.mockRestore());
    const before = leader.writes.length;
    for (let index = 300; index < 330; index++) {
      env.putPod(index);
      await env.clock.advance(index % 4 === 0 ? 1000 : 10);
    }
    await env.clock.advance(1000);
    expect(adoptSpy.mock.calls.length).toBeLessThanOrEqual(leader.writes.length - before);
    await env.clock.until(leader.controller.stop());
    await env.clock.advance(10_000);
    expect([standby.controller.leader, standby.writes, env.findMismatches({ only: ["slices"] })]).toEqual([
      true,
      [],
      [],
    ]);
  });

  test("hints are removed from all other slices of a large Service while one slice's update is rejected", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web", AUTO));
    env.putPods(4200);
    const { faultyCluster } = await env.start(SLICES_ONLY);
    const rejectedName = env.getSlices()[0].metadata.name;
    faultyCluster.fault = ({ verb, ref }) =>
      verb === "update" && ref.name === rejectedName ? { refuse: 403 } : undefined;
    env.cluster.apply(node("without-zone"));
    await env.clock.advance(2000);
    expect(env.getPublishedEndpoints().filter(({ hints }) => hints)).toHaveLength(DEFAULT_PACKING.largeFill);
  });

  test("Events report when hints are enabled, and which safeguard disables them", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web", AUTO));
    env.putPods(3);
    await env.start();
    env.putPod(3);
    await env.clock.advance(1000);
    expect(env.cluster.objects("Event").map(({ type, reason, message }) => [type, reason, message])).toEqual([
      ["Normal", "TopologyAwareHintsEnabled", "Topology aware hints for IPv4 are on"],
      ["Normal", "TopologyAwareHintsDisabled", expect.stringContaining("to give each zone its minimum")],
    ]);
  });
});

test("the trigger time is the Service's creation time, then a pod's transition time, and is removed on a pod deletion", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  const { creationTimestamp } = env.cluster.find("Service", ref("web")).metadata;
  env.putPods(2);
  await env.start();
  const getTriggerTimes = () =>
    [...env.getSlices(), ...env.cluster.objects("Endpoints")].map(
      (object) => object.metadata.annotations?.[TRIGGER_TIME],
    );
  expect(getTriggerTimes()).toEqual(Array(2).fill(creationTimestamp.replace("Z", "+00:00")));
  await env.clock.advance(60_000);
  env.putPod(0, { state: "unready" });
  const [{ lastTransitionTime }] = env.cluster.find("Pod", ref("web-0")).status.conditions;
  await env.clock.advance(100);
  expect(getTriggerTimes()).toEqual(Array(2).fill(lastTransitionTime.replace("Z", "+00:00")));
  env.cluster.remove("Pod", ref("web-1"));
  await env.clock.advance(100);
  expect(getTriggerTimes()).toEqual([undefined, undefined]);
});

describe("a truncated Endpoints", () => {
  test("is valid with a single-address subset, and is not rewritten while its content is unchanged", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web", { ports: [{ name: "http", port: 80, targetPort: "http" }] }));
    env.putPods(1500);
    env.putPod(2000, { ports: [{ name: "http", containerPort: 9090 }] });
    const options = { controllers: ["endpoints-controller"] };
    const { writes, controller } = await env.start(options);
    expect(env.findMismatches({ only: ["endpoints"] })).toEqual([]);
    env.putPod(3000, { ip: "99.0.0.1" });
    await env.clock.advance(100);
    expect(writes).toHaveLength(1);
    await env.clock.until(controller.stop());
    expect((await env.start(options)).writes).toEqual([]);
  });
});

describe("mirroring", () => {
  test("prefers ready addresses under the limit, and records an Event for the skipped ones", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("db", { selector: null }));
    env.cluster.apply(endpoints("db", { ready: [podIP(5), podIP(6)], notReady: [podIP(0), podIP(1)] }));
    await env.start({ mirroringMaxEndpointsPerSubset: 3 });
    expect(env.getPublishedEndpoints().map(({ addresses }) => addresses[0])).toEqual([
      podIP(5),
      podIP(6),
      podIP(0),
    ]);
    expect(env.cluster.objects("Event").map(({ reason }) => reason)).toEqual(["TooManyAddressesToMirror"]);
  });

  test("puts two ports with the same name in separate slices, since port names are unique within a slice", async () => {
    const env = createMemoryEnv();
    env.cluster.apply(service("db", { selector: null }));
    const ports = [5432, 5433].map((port) => ({ name: "sql", port, protocol: "TCP" }));
    env.cluster.apply(endpoints("db", { ready: [podIP(0)], ports }));
    await env.start();
    expect(env.getSlices().map((slice) => slice.ports)).toEqual(ports.map((port) => [port]));
  });
});
