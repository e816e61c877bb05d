import { describe, expect, test } from "vitest";
import { endpoints, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";
import { createQuotaAdmission, getListedAddresses } from "../support/faults/admission.ts";
import { LABELS } from "../support/oracle/facts.ts";
import { recordGaps } from "../support/oracle/record-gaps.ts";

function createCluster(podCount, serviceOptions = {}) {
  const env = createMemoryEnv();
  env.cluster.apply(service("web", serviceOptions));
  env.putPods(podCount);
  return env;
}

const getSliceNames = (env) => env.getSlices().map(({ metadata }) => metadata.name);

test("a removal that leaves the generation unchanged is not reverted from a stale pod cache", async () => {
  const env = createCluster(2);
  const { cluster, clock } = env;
  const { faultyCluster, writes } = await env.start(SLICES_ONLY);
  const [{ metadata }] = env.getSlices();
  writes.length = 0;
  faultyCluster.setLag("Pod", 5000);
  cluster.remove("Pod", ref("web-1"));
  cluster.edit("EndpointSlice", metadata, (slice) => slice.endpoints.pop(), {
    generation: metadata.generation,
  });
  await clock.advance(10_000);
  expect(writes).toEqual([]);
});

test("a pod that turns unready during a port change stays in its slice", async () => {
  const env = createCluster(3);
  const { faultyCluster, writes } = await env.start(SLICES_ONLY);
  writes.length = 0;
  // The port change and the withdrawal are both queued behind this write.
  faultyCluster.fault = ({ verb }) => (verb === "update" ? { replyMs: 50 } : undefined);
  env.putPod(2, { state: "unready" });
  await env.clock.advance(10);
  env.cluster.apply(service("web", { ports: [{ name: "http", port: 80, targetPort: 9090 }] }));
  env.putPod(0, { state: "unready" });
  await env.clock.advance(1000);
  expect(writes.map(({ verb }) => verb)).toEqual(["update", "update"]);
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});

test("compaction under a quota keeps the lowest slice names, as an instance unaware of the quota does", async () => {
  const env = createCluster(110);
  const { cluster, clock } = env;
  await env.start(SLICES_ONLY);
  const names = getSliceNames(env).sort();
  // The slice with the lowest name becomes the smallest.
  for (const { targetRef } of cluster.find("EndpointSlice", ref(names[0])).endpoints.slice(9))
    cluster.remove("Pod", ref(targetRef.name));
  await clock.advance(1000);
  cluster.admit(createQuotaAdmission(names.length, () => cluster.refs("EndpointSlice").length));
  cluster.apply(service("other"));
  await clock.advance(5000);
  expect(names.filter((name) => getSliceNames(env).includes(name))).toEqual(names.slice(0, 2));
});

test("a new leader deletes an ownerless placeholder whose replacement it planned as a standby", async () => {
  // Above 100 pods a sync reads only the slices that are queued. No pod has an IPv6 address.
  const env = createCluster(101, { ipFamilies: ["IPv4", "IPv6"] });
  const options = { ...SLICES_ONLY, leaderElection: true };
  const leader = await env.start(options);
  await env.start(options);
  const findPlaceholders = () => env.getSlices().filter(({ addressType }) => addressType === "IPv6");
  leader.faultyCluster.crash();
  const [{ metadata }] = findPlaceholders();
  env.cluster.edit("EndpointSlice", metadata, (slice) => (slice.metadata.ownerReferences = []));
  await env.clock.advance(30_000);
  expect(findPlaceholders()).toMatchObject([{ metadata: { ownerReferences: [{ name: "web" }] } }]);
});

describe("handover", () => {
  test("completes after an indeterminate delete of the built-in controller's slice has expired", async () => {
    const env = createCluster(2);
    const { cluster, clock } = env;
    const builtIn = await env.start(SLICES_ONLY);
    await clock.until(builtIn.controller.stop());
    const builtInSlices = env.getSlices();
    const { faultyCluster } = await env.start({ mode: "alongside" });
    faultyCluster.fault = ({ verb }) =>
      verb === "delete" ? { refuse: 504, loseReplyAfterMs: 100 } : undefined;
    cluster.apply(service("web", { selector: null, annotations: { "slicekeeper/selector": "app=web" } }));
    await clock.advance(1000);
    cluster.apply(service("web"));
    await clock.advance(1000);
    faultyCluster.fault = () => undefined;

    // The API server may commit the delete for up to 120 s.
    await clock.advance(100_000);
    expect(env.getSlices()).toHaveLength(2);
    await clock.advance(30_000);
    expect(env.getSlices()).toEqual(builtInSlices);
  });

  test("to mirrored slices waits for an in-flight mirror write that removes an address", async () => {
    const env = createCluster(1);
    const { cluster, clock } = env;
    const applyAddresses = (...ready) => cluster.apply(endpoints("web", { ready }));
    applyAddresses(podIP(0), "192.0.2.1");
    const { faultyCluster } = await env.start({
      controllers: ["endpointslice-controller", "endpointslice-mirroring-controller"],
    });
    const gaps = recordGaps(env, podIP(0));
    faultyCluster.fault = ({ verb }) => ({ delayMs: { list: 300, update: 3000 }[verb] });
    // The address is removed and restored during the consistent reads that precede the handover.
    cluster.subscribe("EndpointSlice", (type) => {
      if (type !== "ADDED") return;
      clock.after(50, () => applyAddresses("192.0.2.1"));
      clock.after(200, () => applyAddresses(podIP(0), "192.0.2.1"));
    });
    cluster.apply(service("web", { selector: null }));
    await clock.advance(20_000);
    expect(gaps).toEqual([]);
    expect(env.getSlices().map(({ metadata }) => metadata.labels[LABELS.sliceManager])).toEqual([
      "endpointslicemirroring-controller.k8s.io",
    ]);
    expect(env.getSlices().flatMap(getListedAddresses).sort()).toEqual([podIP(0), "192.0.2.1"]);
  });
});
