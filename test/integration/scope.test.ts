import { expect, test } from "vitest";
import { service } from "../../src/testing/index.ts";
import { createMemoryEnv } from "../support/env/memory-env.ts";

const NAMESPACES = Array.from({ length: 12 }, (_, index) => `team-${index}`);

function createTenants() {
  const env = createMemoryEnv();
  for (const namespace of NAMESPACES) {
    env.cluster.apply(service("web", { namespace }));
    env.putPods(2, { namespace });
  }
  return env;
}

const getWrittenNamespaces = ({ writes }) => [...new Set(writes.map(({ namespace }) => namespace))];

test("with the namespace option, only Nodes are requested outside that namespace", async () => {
  const { clock, start, putPod, findMismatches } = createTenants();
  const kindsOutsideNamespace = new Set();
  const instance = await start(
    { namespace: "team-1", leaderElection: true, leaseNamespace: "team-1" },
    (faultyCluster) => {
      faultyCluster.fault = ({ kind, ref }) =>
        void (ref.namespace === "team-1" || kindsOutsideNamespace.add(kind));
    },
  );
  putPod(2, { namespace: "team-1" });
  instance.faultyCluster.cutWatches();
  await clock.advance(10_000);

  expect([...kindsOutsideNamespace]).toEqual(["Node"]);
  expect(getWrittenNamespaces(instance)).toEqual(["team-1"]);
  expect(findMismatches().filter((mismatch) => mismatch.includes("team-1/"))).toEqual([]);
});

test("shards partition the namespaces, and each caches only its own pods", async () => {
  const { clock, start, putPod, findMismatches } = createTenants();
  const shards = [];
  for (const index of [0, 1, 2]) shards.push(await start({ shard: `${index}/3`, leaderElection: true }));
  for (const namespace of NAMESPACES) putPod(2, { namespace });
  await clock.advance(1000);

  expect(findMismatches()).toEqual([]);
  expect(shards.flatMap(getWrittenNamespaces).sort()).toEqual(NAMESPACES.toSorted());
  for (const shard of shards) {
    const podCount = (await shard.metrics())("slicekeeper_index_entries", { index: "pods" });
    expect(podCount).toBe(3 * getWrittenNamespaces(shard).length);
  }
});
