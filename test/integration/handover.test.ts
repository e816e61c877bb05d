import { expect, onTestFinished, test, vi } from "vitest";
import { Store } from "../../src/informer/store.ts";
import { endpoints, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";
import { containsAnyAddress, createRejectingAdmission } from "../support/faults/admission.ts";
import { getLiveSlices, LABELS, MANAGERS } from "../support/oracle/facts.ts";
import { recordGaps } from "../support/oracle/record-gaps.ts";

const buildAnnotatedService = () =>
  service("web", { selector: null, annotations: { "slicekeeper/selector": "app=web" } });

test("a selector added during the mirroring controller's consistent reads causes a consistent read of its pods", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  cluster.apply(service("web", { selector: null }));
  cluster.apply(endpoints("web", { ready: [podIP(0)] }));
  const { faultyCluster } = await env.start({
    controllers: ["endpointslice-controller", "endpointslice-mirroring-controller"],
  });
  faultyCluster.setLag("Pod", 20_000);
  env.putPod(0);
  const gaps = recordGaps(env, podIP(0));
  faultyCluster.fault = ({ verb }) => (verb === "list" ? { delayMs: 200 } : undefined);
  faultyCluster.onArrival = ({ verb }) => {
    if (verb !== "list") return;
    faultyCluster.onArrival = () => {};
    cluster.apply(service("web"));
  };
  cluster.edit("EndpointSlice", env.getSlices()[0].metadata, ({ endpoints }) => {
    endpoints[0].hostname = "edited";
  });
  await clock.advance(10_000);
  expect(gaps).toEqual([]);
  expect(getLiveSlices(env.getSlices(), MANAGERS.mirrored)).toEqual([]);
  expect(getLiveSlices(env.getSlices(), MANAGERS.slices)).toMatchObject([
    { endpoints: [{ addresses: [podIP(0)] }] },
  ]);
});

test("a pod that admission rejects does not block a handover", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  env.putPods(3);
  env.cluster.admit(createRejectingAdmission(containsAnyAddress(podIP(2))));
  await env.start(SLICES_ONLY);
  expect(env.getPublishedEndpoints()).toHaveLength(2);
  const gaps = recordGaps(env, podIP(0));
  env.cluster.apply(buildAnnotatedService());
  await env.clock.advance(20_000);
  expect([gaps, getLiveSlices(env.getSlices(), MANAGERS.slices), env.getPublishedEndpoints().length]).toEqual(
    [[], [], 2],
  );
});

test("while a handover is pending, cache lookups per pod event do not grow with the pod count", async () => {
  const getSpy = vi.spyOn(Store.prototype, "get");
  onTestFinished(() => getSpy.mockRestore());
  async function countLookupsPerEvent(podCount) {
    const env = createMemoryEnv();
    env.cluster.apply(buildAnnotatedService());
    env.putPods(podCount);
    await env.start({ mode: "alongside" });
    // No built-in controller runs, so no successor slice is ever created.
    env.cluster.apply(service("web"));
    await env.clock.advance(1000);
    getSpy.mockClear();
    for (let index = 0; index < 10; index++) {
      env.putPod(index, { state: "unready" });
      await env.clock.advance(100);
    }
    expect(env.getPublishedEndpoints()).toHaveLength(podCount);
    return getSpy.mock.calls.length / 10;
  }
  expect(await countLookupsPerEvent(1000)).toBeLessThan((await countLookupsPerEvent(50)) * 1.5);
});

test("an empty slice is deleted if the Service becomes ExternalName while the create is indeterminate", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  const { faultyCluster } = await env.start(SLICES_ONLY);
  faultyCluster.fault = ({ verb }) => {
    if (verb !== "create") return undefined;
    faultyCluster.fault = () => undefined;
    return { delayMs: 3000, loseReplyAfterMs: 1000 };
  };
  cluster.apply(service("web"));
  env.putPod(0);
  await clock.advance(500);
  cluster.apply(service("web", { type: "ExternalName", externalName: "db.example.com" }));
  cluster.remove("Pod", ref("web-0"));
  await clock.advance(130_000);
  expect(env.getSlices().filter(({ endpoints }) => !endpoints?.length)).toEqual([]);
});

test("an externally emptied slice is deleted, although the other slices are kept until a successor exists", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  env.putPods(2);
  await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 1 });
  env.cluster.apply(service("web", { selector: null }));
  await env.clock.advance(1000);
  env.cluster.edit("EndpointSlice", env.getSlices()[0].metadata, (slice) => delete slice.endpoints);
  await env.clock.advance(1000);
  expect(env.getSlices().map(({ endpoints }) => endpoints?.length)).toEqual([1]);
});

test("a successor slice with the wrong ports does not complete a handover", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  cluster.apply(buildAnnotatedService());
  env.putPod(0);
  await env.start({ mode: "alongside" });
  const [{ metadata, ...ownedSlice }] = env.getSlices();
  const labels = { ...metadata.labels, [LABELS.sliceManager]: MANAGERS.slices };
  const buildSuccessor = (ports) => ({ ...ownedSlice, metadata: { ...ref("built-in"), labels }, ports });
  cluster.apply(service("web"));
  cluster.apply(buildSuccessor([{ name: "http", port: 1, protocol: "TCP" }]));
  await clock.advance(10_000);
  expect(env.getSlices()).toHaveLength(2);
  cluster.apply(buildSuccessor(ownedSlice.ports));
  await clock.advance(1000);
  expect(env.getSlices()).toMatchObject([{ metadata: { name: "built-in" } }]);
});

test("reverting a handover while the old slice's delete is in flight keeps the successor slice", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(buildAnnotatedService());
  env.putPod(0);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const gaps = recordGaps(env, podIP(0));
  faultyCluster.fault = ({ verb }) => {
    if (verb !== "delete") return undefined;
    faultyCluster.fault = () => undefined;
    env.clock.after(10, () => env.cluster.apply(buildAnnotatedService()));
    return { delayMs: 900 };
  };
  env.cluster.apply(service("web"));
  await env.clock.advance(10_000);
  expect([gaps, env.findMismatches({ only: ["annotated"] }), env.getSlices().length]).toEqual([[], [], 1]);
});

test("a mirrored address whose ports split into two subsets stays routed on both ports", async () => {
  const env = createMemoryEnv();
  const [firstPort, secondPort] = [80, 81].map((port) => ({ name: `p${port}`, port, protocol: "TCP" }));
  const buildSubset = (port, ...ips) => ({ ports: [port], addresses: ips.map((ip) => ({ ip })) });
  env.cluster.apply(service("web", { selector: null }));
  env.cluster.apply(endpoints("web", { ready: ["10.0.0.1"], ports: [firstPort, secondPort] }));
  const { faultyCluster } = await env.start();
  faultyCluster.fault = ({ verb }) => (verb === "create" ? { delayMs: 500 } : undefined);
  const routedPortCounts = new Set();
  env.cluster.subscribe("EndpointSlice", () =>
    routedPortCounts.add(new Set(env.getSlices().flatMap(({ ports }) => ports.map(({ port }) => port))).size),
  );
  env.cluster.apply(
    endpoints("web", {
      subsets: [buildSubset(firstPort, "10.0.0.1", "10.0.0.2"), buildSubset(secondPort, "10.0.0.1")],
    }),
  );
  await env.clock.advance(5000);
  expect([[...routedPortCounts], env.findMismatches()]).toEqual([[2], []]);
});

test("a handover stops deleting slices when the successor's Endpoints is deleted", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(buildAnnotatedService());
  env.putPods(4);
  env.cluster.apply(endpoints("web", { ready: ["192.0.2.1"] }));
  const { faultyCluster } = await env.start({ maxEndpointsPerSlice: 1, maxWritesInFlight: 1 });
  faultyCluster.fault = ({ verb }) => {
    if (verb !== "delete") return undefined;
    faultyCluster.fault = () => undefined;
    env.clock.after(10, () => env.cluster.remove("Endpoints", ref("web")));
    return { delayMs: 50 };
  };
  env.cluster.apply(service("web", { selector: null }));
  await env.clock.advance(10_000);
  expect(getLiveSlices(env.getSlices(), MANAGERS.annotated)).toHaveLength(3);
});

test("an indeterminate delete is not retried after the handover is reverted", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(buildAnnotatedService());
  env.putPod(0);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const [{ metadata }] = env.getSlices();
  faultyCluster.fault = ({ verb }) => {
    if (verb !== "delete") return undefined;
    faultyCluster.fault = () => undefined;
    env.clock.after(10, () => env.cluster.apply(buildAnnotatedService()));
    return { refuse: 504, replyMs: 50 };
  };
  env.cluster.apply(service("web"));
  await env.clock.advance(10_000);
  expect(env.getSlices()).toMatchObject([{ metadata: { uid: metadata.uid }, endpoints: [{}] }]);
});

test("a successor slice that is deleted during an in-flight update does not complete a handover", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  cluster.apply(buildAnnotatedService());
  env.putPod(0);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const gaps = recordGaps(env, podIP(0));
  faultyCluster.fault = ({ verb, kind }) => {
    if (verb !== "list" || kind !== "EndpointSlice") return undefined;
    faultyCluster.fault = ({ verb }) => (verb === "update" ? { replyMs: 900 } : undefined);
    clock.after(1, () => env.putPod(1, { state: "unready" }));
    clock.after(20, () =>
      cluster.remove("EndpointSlice", getLiveSlices(env.getSlices(), MANAGERS.slices)[0].metadata),
    );
    return { delayMs: 50 };
  };
  cluster.apply(service("web"));
  await clock.advance(10_000);
  expect([gaps, getLiveSlices(env.getSlices(), MANAGERS.annotated)]).toEqual([[], []]);
});

test("after the selector is removed, slices are kept until another manager's slice has a ready endpoint", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  const labels = { [LABELS.service]: "web", [LABELS.sliceManager]: "mesh" };
  const foreignSlice = {
    kind: "EndpointSlice",
    metadata: { ...ref("external"), labels },
    addressType: "IPv4",
  };
  cluster.apply(service("web"));
  cluster.apply({ ...foreignSlice, endpoints: [] });
  env.putPods(2);
  await env.start(SLICES_ONLY);
  cluster.apply(service("web", { selector: null }));
  await clock.advance(20_000);
  expect(env.getPublishedEndpoints()).toHaveLength(2);

  cluster.apply({ ...foreignSlice, endpoints: [{ addresses: ["192.0.2.1"] }] });
  await clock.advance(1000);
  expect(env.getPublishedEndpoints()).toMatchObject([{ addresses: ["192.0.2.1"] }]);
});
