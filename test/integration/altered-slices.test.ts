import { describe, expect, test } from "vitest";
import { endpoints, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";
import { getListedAddresses, MUTATIONS } from "../support/faults/admission.ts";
import { recordGaps } from "../support/oracle/record-gaps.ts";

const MIRRORING_ONLY = { controllers: ["endpointslice-mirroring-controller"] };

function buildSubset(port, ...indexes) {
  return { addresses: indexes.map((index) => ({ ip: podIP(index) })), ports: [{ name: "http", port }] };
}

function findSlicesListing({ getSlices }, ip) {
  return getSlices().filter((slice) => getListedAddresses(slice).includes(ip));
}

describe("two instances create duplicate slices whose ports a webhook alters", () => {
  /** Leaves one slice for each of `count` addresses, where `count` is 1 or 2. */
  function setAddressCount({ cluster, putPods }, count, isMirrored) {
    if (isMirrored) {
      const subsets = [buildSubset(8080, 0), buildSubset(9090, 1)].slice(0, count);
      cluster.apply(endpoints("web", { subsets }));
    } else {
      cluster.remove("Pod", ref("web-1"));
      putPods(count);
    }
  }

  /** Returns while both creates for `podIP(1)` are in flight. They commit within 500 ms, and a delete takes 1 s. */
  async function startDuplicateCreates({ isMirrored }) {
    const env = createMemoryEnv();
    const { cluster, clock } = env;
    const options = isMirrored ? MIRRORING_ONLY : { ...SLICES_ONLY, maxEndpointsPerSlice: 1 };
    cluster.apply(service("web", isMirrored ? { selector: null } : {}));
    cluster.admit(MUTATIONS.appProtocol());
    setAddressCount(env, 2, isMirrored);
    const first = await env.start(options);
    const nextName = findSlicesListing(env, podIP(1))[0].metadata.name;
    setAddressCount(env, 1, isMirrored);
    await clock.advance(1000);
    const second = await env.start(options);

    // The second instance sees `nextName` as taken, so the two creates do not conflict.
    cluster.apply({ kind: "EndpointSlice", metadata: ref(nextName), addressType: "IPv4" });
    await clock.advance(1000);
    second.faultyCluster.setLag("EndpointSlice", 400);
    cluster.remove("EndpointSlice", ref(nextName));
    await clock.advance(10);
    for (const { faultyCluster } of [first, second])
      faultyCluster.fault = ({ verb }) =>
        verb === "create" || verb === "delete" ? { delayMs: 1000 } : undefined;
    setAddressCount(env, 2, isMirrored);
    await clock.advance(900);
    second.faultyCluster.setLag("EndpointSlice", 0);
    return env;
  }

  async function expectDeduplicationWithoutGap(env) {
    expect(findSlicesListing(env, podIP(1))).toHaveLength(2);
    const gaps = recordGaps(env, podIP(1));
    await env.clock.advance(10_000);
    expect(gaps).toEqual([]);
    expect(findSlicesListing(env, podIP(1))).toHaveLength(1);
  }

  test.for([false, true])("both delete the same duplicate (mirrored: %s)", async (isMirrored) => {
    const env = await startDuplicateCreates({ isMirrored });
    await env.clock.advance(500);
    await expectDeduplicationWithoutGap(env);
  });

  test("both delete the same duplicate when its pod's readiness flaps before the slices are reconciled", async () => {
    const env = await startDuplicateCreates({ isMirrored: false });
    // A write by kube-controller-manager delays all work except withdrawals by 2.5 s.
    const [slice] = findSlicesListing(env, podIP(0));
    const { labels, ownerReferences } = slice.metadata;
    env.cluster.apply(
      { ...slice, metadata: { ...ref("web-built-in"), labels, ownerReferences }, endpoints: [] },
      { manager: "kube-controller-manager" },
    );
    env.putPod(1, { state: "unready" });
    await env.clock.advance(10);
    env.putPod(1);
    await env.clock.advance(500);
    await expectDeduplicationWithoutGap(env);
  });
});

test("a slice whose desired ports equal the altered ports of another slice is not rewritten", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  const applySubsets = (...indexes) =>
    cluster.apply(endpoints("web", { subsets: [buildSubset(8080, ...indexes), buildSubset(15_001, 9)] }));
  cluster.apply(service("web", { selector: null }));
  cluster.admit(MUTATIONS.portNumber());
  applySubsets(0);
  const { writes } = await env.start(MIRRORING_ONLY);
  const [altered] = findSlicesListing(env, podIP(0));
  writes.length = 0;
  applySubsets(0, 1);
  await clock.advance(1000);
  expect(writes.map(({ name }) => name)).toEqual([altered.metadata.name]);
});

test("a move keeps the old copy if another instance has deleted the altered destination slice", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  cluster.apply(service("web"));
  env.putPods(1);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const [{ metadata: sourceSlice }] = env.getSlices();
  cluster.admit(MUTATIONS.appProtocol());
  faultyCluster.fault = ({ verb }) => (verb === "create" ? { replyMs: 50 } : undefined);
  const gaps = recordGaps(env, podIP(0));
  const unsubscribe = cluster.subscribe("EndpointSlice", (type, { metadata }) => {
    if (type !== "ADDED") return;
    unsubscribe();
    faultyCluster.setLag("EndpointSlice", 5000);
    clock.after(10, () => cluster.remove("EndpointSlice", metadata));
  });
  // A slice without an owner is replaced, which moves its endpoints.
  cluster.edit("EndpointSlice", sourceSlice, ({ metadata }) => (metadata.ownerReferences = []));
  await clock.advance(20_000);
  expect(gaps).toEqual([]);
  expect(env.getPublishedEndpoints()).toHaveLength(1);
  expect(cluster.find("EndpointSlice", sourceSlice)).toBeUndefined();
});

test("an altered write whose reply is lost does not suppress the next withdrawal", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  cluster.apply(service("web"));
  env.putPods(2);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  const removeWebhook = cluster.admit(MUTATIONS.allReady());
  env.putPod(0, { state: "unready" });
  // The periodic retry of the altered write is then more than 10 s away.
  await clock.advance(50_000);

  // This write changes only the trigger-time annotation of the stored slice.
  faultyCluster.fault = ({ verb }) => (verb === "update" ? { loseReplyAfterMs: 100 } : undefined);
  env.putPod(0);
  await clock.advance(50);
  faultyCluster.fault = () => undefined;
  removeWebhook();
  env.putPod(0, { state: "unready" });
  await clock.advance(1000);
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});
