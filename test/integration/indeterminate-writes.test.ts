import { expect, test, vi } from "vitest";
import { ConnectionError } from "../../src/client/errors.ts";
import { endpoints, node, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";

function createEnv(podCount = 2) {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  env.putPods(podCount);
  return env;
}

/** Injects `fault` into the next request for which `matches` returns true. */
function injectFaultOnce(faultyCluster, matches, fault) {
  faultyCluster.fault = (request) => {
    if (!matches(request)) return undefined;
    faultyCluster.fault = () => undefined;
    return fault;
  };
}

test.each(["EndpointSlice", "Endpoints"])(
  "an indeterminate %s update cannot commit after its pod change is reverted",
  async (kind) => {
    const env = createEnv(3);
    const at = env.clock.now();
    const { faultyCluster } = await env.start();
    // A pod deletion removes the trigger time, so the retry would be identical to the stored object.
    env.cluster.remove("Pod", ref("web-2"));
    await env.clock.advance(100);
    const storedObjects = [];
    env.cluster.subscribe(kind, (_, object) => storedObjects.push(JSON.stringify(object)));
    injectFaultOnce(faultyCluster, (request) => request.kind === kind && request.verb === "update", {
      delayMs: 5000,
      loseReplyAfterMs: 500,
    });
    env.putPod(0, { state: "unready", at });
    await env.clock.advance(100);
    env.putPod(0, { at });
    await env.clock.advance(10_000);
    expect(storedObjects.filter((text) => /"ready":false|notReadyAddresses/.test(text))).toEqual([]);
    expect([storedObjects.length, env.findMismatches()]).toEqual([1, []]);
  },
);

test.each(["EndpointSlice", "Endpoints"])(
  "a failed %s update is retried while all list requests fail",
  async (kind) => {
    const env = createEnv();
    const { faultyCluster } = await env.start();
    const failures = [500, 503, 504];
    faultyCluster.fault = (request) => {
      if (request.verb === "list") return { refuse: 429 };
      return request.kind === kind && failures.length > 0 ? { refuse: failures.shift() } : undefined;
    };
    env.putPod(0, { state: "unready" });
    await env.clock.advance(2000);
    expect([failures, env.findMismatches()]).toEqual([[], []]);
  },
);

test.each([
  ["rejected", { refuse: 429 }],
  ["delayed", { delayMs: 50_000 }],
])("a deleted slice is recreated while multi-object lists are %s", async (_, fault) => {
  const env = createEnv();
  const { faultyCluster } = await env.start();
  faultyCluster.fault = ({ verb, ref }) => (verb === "list" && !ref.name ? fault : undefined);
  env.cluster.remove("EndpointSlice", env.getSlices()[0].metadata);
  env.putPod(0, { state: "unready" });
  await env.clock.advance(12_000);
  expect(env.findMismatches()).toEqual([]);
});

test("a bookmark from a lagging watch does not confirm the cache", async () => {
  const env = createEnv();
  const { faultyCluster, writes } = await env.start(SLICES_ONLY);
  faultyCluster.fault = ({ verb, ref }) => (verb === "list" && !ref.name ? { refuse: 429 } : undefined);
  faultyCluster.setLag("Pod", 30_000);
  writes.length = 0;
  env.putPod(0, { state: "unready" });
  env.cluster.edit("EndpointSlice", env.getSlices()[0].metadata, ({ endpoints }) => {
    endpoints[0].conditions = { ready: false, serving: false, terminating: false };
  });
  await env.clock.advance(40_000);
  expect(writes).toEqual([]);
});

test.each([
  [10_000, 0],
  [30_000, 1],
])("after %i ms of connection failures, pods are relisted %i times", async (outageMs, expected) => {
  const env = createEnv();
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const recoveredAt = env.clock.now() + outageMs;
  const watch = faultyCluster.watch.bind(faultyCluster);
  faultyCluster.watch = (...request) =>
    env.clock.now() < recoveredAt ? Promise.reject(new ConnectionError("refused")) : watch(...request);
  const list = vi.spyOn(faultyCluster, "list");
  faultyCluster.cutWatches("Pod");
  env.putPod(0, { state: "unready" });
  await env.clock.advance(outageMs + 5000);
  const lists = list.mock.calls.filter(([kind, page]) => kind === "Pod" && !page.name);
  expect([lists.length, env.findMismatches({ only: ["slices"] })]).toEqual([expected, []]);
});

test("a mirrored slice with an indeterminate delete keeps its ports if they are desired again", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  const buildSubset = (port, index) => ({
    addresses: [{ ip: podIP(index) }],
    ports: [{ name: "http", port, protocol: "TCP" }],
  });
  cluster.apply(service("web", { selector: null }));
  cluster.apply(endpoints("web", { subsets: [buildSubset(9090, 0)] }));
  const { faultyCluster } = await env.start();
  const [{ metadata }] = env.getSlices();
  faultyCluster.fault = ({ verb }) => (verb === "delete" ? { refuse: 504 } : undefined);
  cluster.apply(endpoints("web", { subsets: [] }));
  await clock.advance(5000);
  cluster.apply(endpoints("web", { subsets: [buildSubset(8080, 1), buildSubset(9090, 0)] }));
  await clock.advance(10_000);
  expect([cluster.find("EndpointSlice", metadata).ports[0].port, env.findMismatches()]).toEqual([9090, []]);
});

test("a lagging watch does not restore a deleted slice to the cache", async () => {
  const env = createEnv();
  const { faultyCluster, writes, metrics } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 1 });
  faultyCluster.setLag("EndpointSlice", 5000);
  env.putPod(1, { state: "unready" });
  await env.clock.advance(1000);
  env.cluster.remove("Pod", ref("web-1"));
  await env.clock.advance(4500);
  expect((await metrics())("endpoint_slice_controller_num_endpoint_slices")).toBe(1);
  await env.clock.advance(5000);
  expect(writes.slice(2).map(({ verb }) => verb)).toEqual(["update", "delete"]);
});

test("a lagging Service watch does not cause deletion of a recreated Service's objects", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(service("db", { selector: null }));
  env.cluster.apply(endpoints("db", { ready: ["10.0.0.1"] }));
  const { faultyCluster, writes } = await env.start();
  for (const kind of ["Service", "Endpoints"]) faultyCluster.setLag(kind, 5000);
  env.cluster.remove("Service", ref("db"));
  await env.clock.advance(1000);
  env.cluster.apply(service("db", { selector: null }));
  env.cluster.apply(endpoints("db", { ready: ["10.0.0.1"] }));
  await env.clock.advance(10_000);
  expect([writes.filter(({ verb }) => verb === "delete"), env.findMismatches()]).toEqual([[], []]);
});

test("a write conflict with another tool backs off, while pod changes are still published immediately", async () => {
  const env = createEnv();
  const { writes } = await env.start(SLICES_ONLY);
  const addLabel = ({ metadata }) => Object.assign(metadata.labels, { external: "yes" });
  const unsubscribe = env.cluster.subscribe("EndpointSlice", (_, { metadata }, manager) => {
    if (manager === "slicekeeper")
      env.clock.after(5, () => env.cluster.edit("EndpointSlice", metadata, addLabel));
  });
  env.putPod(2);
  await env.clock.advance(60_000);
  expect(writes.length).toBeLessThan(16);
  env.putPod(3);
  await env.clock.advance(200);
  expect(env.getPublishedEndpoints()).toHaveLength(4);
  unsubscribe();
});

test("a leader that cannot watch pods lets a standby take over", async () => {
  const env = createEnv();
  const [leader, standby] = [
    await env.start({ leaderElection: true }),
    await env.start({ leaderElection: true }),
  ];
  leader.faultyCluster.fault = ({ kind }) => (kind === "Pod" ? { refuse: 503 } : undefined);
  leader.faultyCluster.cutWatches("Pod");
  env.putPod(0, { state: "unready" });
  await env.clock.advance(35_000);
  expect([leader.controller.leader, standby.controller.leader, env.findMismatches()]).toEqual([
    false,
    true,
    [],
  ]);
});

test("one hanging renewal does not lose the Lease", async () => {
  const env = createEnv();
  const { faultyCluster, controller } = await env.start({ leaderElection: true });
  injectFaultOnce(faultyCluster, ({ kind, verb }) => kind === "Lease" && verb === "update", {
    delayMs: 60_000,
    loseReplyAfterMs: 10_000,
  });
  for (let second = 0; second < 12; second++) {
    await env.clock.advance(1000);
    expect(controller.leader).toBe(true);
  }
});

test("a new leader keeps an Endpoints whose Service does not exist yet", async () => {
  const env = createMemoryEnv();
  const first = await env.start({ leaderElection: true });
  env.cluster.apply(endpoints("early", { ready: ["10.0.0.1"] }));
  const second = await env.start({ leaderElection: true });
  await env.clock.until(first.controller.stop());
  await env.clock.advance(5000);
  expect([second.controller.leader, env.cluster.objects("Endpoints").length]).toEqual([true, 1]);
});

test("a throttled watch is retried without a list", async () => {
  const env = createEnv();
  const { faultyCluster } = await env.start();
  const lists = [];
  faultyCluster.fault = ({ verb, ref }) => {
    if (verb === "list" && !ref.name) lists.push(ref);
    return verb === "watch" ? { refuse: 429 } : undefined;
  };
  await env.clock.advance(90_000);
  expect(lists).toEqual([]);
});

test("late watch events for the controller's own writes cause no read and no write", async () => {
  const env = createEnv(5);
  const { faultyCluster, writes } = await env.start();
  const requests = [];
  for (const kind of ["EndpointSlice", "Endpoints"]) faultyCluster.setLag(kind, 3000);
  faultyCluster.onArrival = ({ verb }) => requests.push(verb);
  for (let index = 0; index < 5; index++) {
    env.putPod(index, { state: "unready" });
    await env.clock.advance(1000);
  }
  await env.clock.advance(5000);
  expect([requests, writes.length]).toEqual([Array(10).fill("update"), 12]);
});

test("a slice with an indeterminate create is kept until that create can no longer commit", async () => {
  const env = createEnv(1);
  const { faultyCluster } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 1 });
  injectFaultOnce(faultyCluster, ({ verb }) => verb === "create", { delayMs: 30_000, loseReplyAfterMs: 100 });
  env.putPod(1);
  await env.clock.advance(1000);
  env.cluster.remove("Pod", ref("web-1"));
  await env.clock.advance(1000);
  const sizes = [];
  env.cluster.subscribe("EndpointSlice", (type, slice) => sizes.push([type, slice.endpoints?.length ?? 0]));
  await env.clock.advance(130_000);
  expect(sizes).toEqual([["DELETED", 0]]);
});

test("all resources are relisted after an outage, since etcd may have been restored and passed the cached resourceVersion", async () => {
  const env = createEnv(2);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const restore = env.cluster.backUp();
  env.putPod(2);
  await env.clock.advance(100);
  faultyCluster.fault = () => ({ refuse: 503 });
  faultyCluster.cutWatches();
  restore();
  for (let index = 3; index < 10; index++) env.putPod(index);
  await env.clock.advance(60);
  faultyCluster.fault = () => undefined;
  await env.clock.advance(10_000);
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});

test("a late watch event for an earlier external edit does not restore a deleted slice to the cache", async () => {
  const env = createEnv();
  const { faultyCluster, metrics } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 1 });
  faultyCluster.setLag("EndpointSlice", 5000);
  const { metadata } = env.getSlices()[1];
  env.cluster.edit("EndpointSlice", metadata, (slice) =>
    Object.assign(slice.metadata, { annotations: { a: "b" } }),
  );
  await env.clock.advance(1000);
  env.cluster.remove("Pod", ref("web-1"));
  await env.clock.advance(4500);
  expect((await metrics())("endpoint_slice_controller_num_endpoint_slices")).toBe(1);
});

test("a 409 without a newer resourceVersion leaves an earlier update indeterminate", async () => {
  const env = createEnv(3);
  const { faultyCluster } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 2 });
  const [, { metadata }] = env.getSlices();
  const faults = [{ delayMs: 5000, loseReplyAfterMs: 100 }, { refuse: 409 }];
  faultyCluster.fault = ({ verb, ref }) =>
    verb === "update" && ref.name === metadata.name ? faults.shift() : undefined;
  const podNames = [];
  env.cluster.subscribe("EndpointSlice", () =>
    podNames.push(env.getPublishedEndpoints().map(({ targetRef }) => targetRef.name)),
  );
  env.putPod(3);
  await env.clock.advance(50);
  env.cluster.remove("Pod", ref("web-3"));
  await env.clock.advance(10_000);
  expect([faults, podNames.flat().includes("web-3")]).toEqual([[], false]);
});

test("an indeterminate create whose slice was externally deleted is not retried from a lagging pod cache", async () => {
  const env = createEnv(1);
  const { faultyCluster, writes } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 1 });
  injectFaultOnce(faultyCluster, ({ verb }) => verb === "create", { loseReplyAfterMs: 500 });
  env.putPod(1);
  await env.clock.advance(100);
  faultyCluster.setLag("Pod", 5000);
  env.cluster.remove("Pod", ref("web-1"));
  env.cluster.remove("EndpointSlice", env.getSlices()[1].metadata);
  await env.clock.advance(2000);
  expect([writes.length > 1, env.getPublishedEndpoints().length]).toEqual([true, 1]);
});

test("an edit that reuses a cached resourceVersion after an etcd restore is repaired", async () => {
  const env = createEnv(2);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const annotate = ({ metadata }) => Object.assign(metadata, { annotations: { a: "b" } });
  await env.clock.advance(1000);
  const restore = env.cluster.backUp();
  const { metadata } = env.getSlices()[0];
  env.cluster.edit("EndpointSlice", metadata, annotate);
  const cachedVersion = env.getSlices()[0].metadata.resourceVersion;
  await env.clock.advance(100);
  faultyCluster.fault = () => ({ refuse: 503 });
  faultyCluster.cutWatches();
  restore();
  env.cluster.edit("EndpointSlice", metadata, ({ endpoints }) => endpoints.pop());
  expect(env.getSlices()[0].metadata.resourceVersion).toBe(cachedVersion);
  await env.clock.advance(3000);
  faultyCluster.fault = () => undefined;
  await env.clock.advance(10_000);
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});

test("a pod of a terminating Service is published once an existing slice has capacity", async () => {
  const env = createEnv(2);
  await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 2 });
  env.cluster.edit("Service", ref("web"), ({ metadata }) =>
    Object.assign(metadata, { finalizers: ["example.com/hold"] }),
  );
  env.cluster.remove("Service", ref("web"));
  await env.clock.advance(100);
  env.putPod(2);
  await env.clock.advance(100);
  env.cluster.remove("Pod", ref("web-0"));
  await env.clock.advance(100);
  expect(env.getPublishedEndpoints().map(({ targetRef }) => targetRef.name)).toEqual(["web-1", "web-2"]);
});

test("a terminating Service fills its existing slices, even if not all pods fit", async () => {
  const env = createEnv(2);
  await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 3 });
  env.cluster.edit("Service", ref("web"), ({ metadata }) => {
    metadata.finalizers = ["example.com/hold"];
  });
  env.cluster.remove("Service", ref("web"));
  await env.clock.advance(1000);
  for (const index of [2, 3]) env.putPod(index);
  await env.clock.advance(1000);
  expect(env.getPublishedEndpoints()).toHaveLength(3);
});

test("the first leader does not release the Lease during a 10 s initial cache sync", async () => {
  const env = createEnv();
  const holders = new Set();
  env.cluster.subscribe("Lease", (_, { spec }) => holders.add(spec.holderIdentity));
  await env.start({ leaderElection: true }, (faultyCluster) => {
    faultyCluster.fault = ({ verb, kind }) =>
      verb === "list" && kind === "Pod" ? { delayMs: 10_000 } : undefined;
  });
  expect(holders.size).toBe(1);
});

test("a slice that another replica deletes during startup is not recreated from an older pod list", async () => {
  const env = createEnv();
  const options = { ...SLICES_ONLY, maxEndpointsPerSlice: 1 };
  await env.start(options);
  env.clock.after(500, () => env.cluster.remove("Pod", ref("web-1")));
  const { writes } = await env.start(options, (faultyCluster) => {
    faultyCluster.setLag("Pod", 5000);
    faultyCluster.fault = ({ verb, kind }) =>
      verb === "list" && kind === "Service" ? { replyMs: 1000 } : undefined;
  });
  await env.clock.advance(10_000);
  expect(writes).toEqual([]);
});

test("of two copies of an endpoint, the correct one is kept until the other is repaired", async () => {
  const env = createEnv(1);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const [slice] = env.getSlices();
  faultyCluster.fault = ({ verb }) => (verb === "update" ? { delayMs: 500 } : undefined);
  const { labels, ownerReferences } = slice.metadata;
  const endpoints = [{ ...slice.endpoints[0], addresses: ["10.9.9.9"] }];
  env.cluster.apply({ ...slice, metadata: { ...ref("a-lower-name"), labels, ownerReferences }, endpoints });
  const isRoutedSamples = new Set();
  env.cluster.subscribe("EndpointSlice", () =>
    isRoutedSamples.add(JSON.stringify(env.getPublishedEndpoints()).includes(podIP(0))),
  );
  await env.clock.advance(5000);
  expect([[...isRoutedSamples], env.findMismatches({ only: ["slices"] })]).toEqual([[true], []]);
});

test("an IP family's last slice, deleted after another slice, is not recreated from a lagging pod cache", async () => {
  const env = createEnv();
  const { faultyCluster } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 1 });
  env.cluster.remove("Pod", ref("web-0"));
  await env.clock.advance(1000);
  faultyCluster.setLag("Pod", 5000);
  // Another replica, which has not observed the first slice's deletion, deletes the second slice along with
  // its pod.
  env.cluster.remove("Pod", ref("web-1"));
  env.cluster.remove("EndpointSlice", env.getSlices()[0].metadata);
  await env.clock.advance(1000);
  expect([env.getSlices().length, env.getPublishedEndpoints()]).toEqual([1, []]);
});

test("an IP family's last slice is kept while the create of its replacement is indeterminate", async () => {
  const env = createEnv(1);
  const { faultyCluster } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 1 });
  faultyCluster.fault = ({ verb }) =>
    verb === "create" ? { delayMs: 5000, loseReplyAfterMs: 100 } : undefined;
  const sliceCounts = [];
  env.cluster.subscribe("EndpointSlice", () => sliceCounts.push(env.getSlices().length));
  env.putPod(1);
  await env.clock.advance(50);
  env.cluster.remove("Pod", ref("web-0"));
  await env.clock.advance(30_000);
  expect([Math.min(...sliceCounts), sliceCounts.at(-1), env.findMismatches({ only: ["slices"] })]).toEqual([
    1,
    1,
    [],
  ]);
});

test("a zone that another writer published is not reverted from a lagging Node cache", async () => {
  const env = createEnv(1);
  const { faultyCluster, writes } = await env.start(SLICES_ONLY);
  faultyCluster.setLag("Node", 5000);
  env.cluster.apply(node("node-0", { zone: "zone-z" }));
  env.cluster.edit("EndpointSlice", env.getSlices()[0].metadata, ({ endpoints }) => {
    endpoints[0].zone = "zone-z";
  });
  await env.clock.advance(10_000);
  expect(writes).toHaveLength(1);
});

test("deduplication keeps the copy in the lowest-named slice despite an indeterminate write to it, as other replicas do", async () => {
  const env = createEnv(2);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const [slice] = env.getSlices();
  injectFaultOnce(faultyCluster, ({ verb }) => verb === "update", { refuse: 504, replyMs: 500 });
  env.putPod(1, { state: "unready" });
  await env.clock.advance(100);
  const { labels, ownerReferences } = slice.metadata;
  const metadata = { ...ref("z-higher-name"), labels, ownerReferences };
  env.cluster.apply({ ...slice, metadata, endpoints: slice.endpoints.slice(0, 1) });
  await env.clock.advance(5000);
  expect(env.getSlices()).toMatchObject([{ metadata: { name: slice.metadata.name }, endpoints: [{}, {}] }]);
});

test("an endpoint whose removal is indeterminate is not added to another slice", async () => {
  const env = createEnv(2);
  const { faultyCluster } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 2 });
  const faults = [{ refuse: 504 }, { delayMs: 500 }];
  faultyCluster.fault = ({ verb }) => (verb === "update" ? faults.shift() : undefined);
  const copyCounts = new Set();
  env.cluster.subscribe("EndpointSlice", () =>
    copyCounts.add(env.getPublishedEndpoints().filter(({ addresses }) => addresses[0] === podIP(0)).length),
  );
  env.putPod(0, { labels: {} });
  env.putPod(2);
  await env.clock.advance(50);
  env.putPod(0);
  await env.clock.advance(5000);
  expect([copyCounts.has(2), env.findMismatches({ only: ["slices"] })]).toEqual([false, []]);
});
