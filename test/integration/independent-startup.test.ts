import { expect, onTestFinished, test } from "vitest";
import { createController } from "../../src/index.ts";
import { endpoints, FaultyCluster, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

const LIST_FAULTS = [
  ["fails", { refuse: 500 }],
  ["hangs", { delayMs: 60_000 }],
];
const injectListFault =
  (failingKind, fault) =>
  ({ verb, kind }) =>
    verb === "list" && kind === failingKind ? fault : undefined;

function createEnv() {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  env.putPods(2);
  /** Starts a controller without waiting for its caches. */
  function launchController(fault, options = {}) {
    const { clock } = env;
    const faultyCluster = Object.assign(new FaultyCluster(env.cluster), { fault });
    const controller = createController({
      cluster: faultyCluster,
      clock,
      leaderElection: false,
      workers: 0,
      ...options,
    });
    const started = controller.start();
    started.catch(() => {});
    onTestFinished(() => clock.until(controller.stop()));
    return { controller, faultyCluster, started };
  }
  const countAddresses = () => env.cluster.find("Endpoints", ref("web"))?.subsets?.[0]?.addresses?.length;
  const removeSelector = (name) => env.cluster.edit("Service", ref(name), ({ spec }) => delete spec.selector);
  return { ...env, launchController, countAddresses, removeSelector };
}

test.each([...LIST_FAULTS, ["is rejected", { refuse: 400 }]])(
  "slices are published while the Endpoints list %s, and the other controllers catch up",
  async (_, fault) => {
    const env = createEnv();
    const { controller, faultyCluster, started } = env.launchController(injectListFault("Endpoints", fault));
    await env.clock.advance(3000);
    expect(env.getPublishedEndpoints()).toHaveLength(2);
    env.putPod(2);
    await env.clock.advance(1000);
    expect([env.getPublishedEndpoints().length, env.countAddresses(), controller.ready]).toEqual([
      3,
      undefined,
      false,
    ]);
    env.cluster.apply(service("external"));
    env.removeSelector("external");
    env.cluster.apply(endpoints("external", { ready: ["192.0.2.1"] }));
    faultyCluster.fault = () => undefined;
    await env.clock.until(started);
    await env.clock.advance(10_000);
    expect([env.getPublishedEndpoints().length, env.countAddresses(), controller.ready]).toEqual([
      4,
      3,
      true,
    ]);
  },
);

test.each(["EndpointSlice", "Node"].flatMap((kind) => LIST_FAULTS.map((listFault) => [kind, ...listFault])))(
  "Endpoints are published while the %s list %s",
  async (kind, _, fault) => {
    const env = createEnv();
    env.launchController(injectListFault(kind, fault));
    await env.clock.advance(3000);
    expect([env.countAddresses(), env.getSlices()]).toEqual([2, []]);
  },
);

test("a controller that starts late does not publish from a pod cache older than its Endpoints", async () => {
  const env = createEnv();
  const { faultyCluster, started } = env.launchController(injectListFault("Endpoints", { refuse: 500 }));
  await env.clock.advance(3000);
  expect(env.getPublishedEndpoints()).toHaveLength(2);
  faultyCluster.setLag("Pod", 600_000);
  env.putPod(2);
  const other = await env.start({ controllers: ["endpoints-controller"] });
  await env.clock.until(other.controller.stop());
  faultyCluster.fault = () => undefined;
  await env.clock.until(started);
  await env.clock.advance(1000);
  expect(env.countAddresses()).toBe(3);
});

test("handovers that wait for Endpoints keep their slices and occupy no worker", async () => {
  const env = createEnv();
  const { controller } = await env.start();
  await env.clock.until(controller.stop());
  env.removeSelector("web");
  env.launchController(injectListFault("Endpoints", { refuse: 500 }), { concurrentServiceEndpointSyncs: 1 });
  await env.clock.advance(3000);
  env.cluster.apply(service("api"));
  env.putPod(5, {}, "api");
  await env.clock.advance(20_000);
  expect(
    env
      .getPublishedEndpoints()
      .map(({ targetRef }) => targetRef.name)
      .sort(),
  ).toEqual(["api-5", "web-0", "web-1"]);
});

test("mirrored slices stay until the pods of their successor have synced", async () => {
  const env = createEnv();
  env.removeSelector("web");
  env.cluster.apply(endpoints("web", { ready: ["192.0.2.1"] }));
  const { controller } = await env.start();
  await env.clock.until(controller.stop());
  const [mirroredSlice] = env.getSlices();
  env.cluster.apply(service("web"));
  const labels = {
    ...mirroredSlice.metadata.labels,
    "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
  };
  env.cluster.apply({ ...mirroredSlice, metadata: { ...ref("web-empty"), labels }, endpoints: [] });
  env.launchController(({ kind, ref }) =>
    kind === "Pod" && !ref.labelSelector ? { refuse: 500 } : undefined,
  );
  await env.clock.advance(30_000);
  expect(env.getPublishedEndpoints().map(({ addresses }) => addresses[0])).toEqual(["192.0.2.1"]);
});

test.each(["at startup", "on a relist"])("the leader keeps its Lease if Endpoints fail %s", async (phase) => {
  const env = createEnv();
  const fault = injectListFault("Endpoints", { refuse: 500 });
  const replicas = [0, 1].map(() =>
    env.launchController(phase === "at startup" ? fault : () => undefined, { leaderElection: true }),
  );
  await env.clock.advance(5000);
  for (const { faultyCluster } of replicas) {
    faultyCluster.fault = fault;
    faultyCluster.expireWatches("Endpoints");
  }
  const holders = [];
  env.cluster.subscribe("Lease", () => holders.push(env.cluster.objects("Lease")[0].spec.holderIdentity));
  await env.clock.advance(200_000);
  env.putPod(2);
  await env.clock.advance(1000);
  expect([new Set(holders.filter(Boolean)).size, env.getPublishedEndpoints().length]).toEqual([1, 3]);
  expect(holders.filter((holder) => !holder).length).toBeLessThanOrEqual(1);
  expect(await replicas[0].controller.metrics()).toContain(
    'slicekeeper_informer_blind{resource="endpoints"} 1',
  );
});

test("start rejects if listing Endpoints is forbidden", async () => {
  const env = createEnv();
  const { started } = env.launchController(injectListFault("Endpoints", { refuse: 403 }));
  await expect(env.clock.until(started)).rejects.toThrow("cannot list endpoints");
});

test("start rejects for a missing permission while the Endpoints list fails", async () => {
  const env = createEnv();
  const { started, faultyCluster } = env.launchController(injectListFault("Endpoints", { refuse: 500 }));
  faultyCluster.may = async ({ verb, kind }) => !(verb === "update" && kind === "EndpointSlice");
  const outcome = Promise.race([started, env.clock.advance(10_000)]);
  await expect(outcome).rejects.toThrow("update endpointslices");
});
