import { expect, test } from "vitest";
import { createController } from "../../src/index.ts";
import { FaultyCluster, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";
import { getObjectKey } from "../support/oracle/facts.ts";

const LEASE = ref("slicekeeper", "kube-system");

/** Starts a leader and a standby for the Services `web` and `idle`. */
async function startReplicas() {
  const env = createMemoryEnv();
  for (const name of ["web", "idle"]) {
    env.cluster.apply(service(name));
    env.putPods(3, {}, name);
  }
  const leader = await env.start({ leaderElection: true });
  const standby = await env.start({ leaderElection: true });
  return { ...env, leader, standby, getLeaseSpec: () => env.cluster.find("Lease", LEASE).spec };
}

const failLeaseUpdate = ({ verb, kind }) =>
  kind === "Lease" && verb === "update" ? { refuse: 500 } : undefined;

test("the Lease has client-go's format, and a renewal changes only renewTime", async () => {
  const { clock, cluster, getLeaseSpec } = await startReplicas();
  const before = getLeaseSpec();
  expect(before).toMatchObject({
    holderIdentity: expect.stringMatching(/^.+_[\da-f-]{36}$/),
    leaseDurationSeconds: 6,
    acquireTime: "2026-01-01T00:00:00.000000Z",
  });
  await clock.advance(5000);
  expect(getLeaseSpec()).toEqual({ ...before, renewTime: expect.any(String) });
  expect(Date.parse(getLeaseSpec().renewTime) - Date.parse(before.renewTime)).toBe(5000);
  expect(cluster.objects("Event")).toMatchObject([
    { type: "Normal", reason: "LeaderElection", involvedObject: { kind: "Lease", ...LEASE } },
  ]);
});

test("a standby is ready, and writes nothing", async () => {
  const { clock, putPod, findMismatches, standby } = await startReplicas();
  putPod(3);
  await clock.advance(60_000);
  expect(findMismatches()).toEqual([]);
  expect(standby.controller).toMatchObject({ ready: true, leader: false });
  expect(standby.writes).toEqual([]);
  expect((await standby.metrics())("leader_election_master_status", { name: "slicekeeper" })).toBe(0);
});

test("a leader that stops releases the Lease, and the standby takes over immediately", async () => {
  const { clock, putPod, findMismatches, leader, standby, getLeaseSpec } = await startReplicas();
  const before = getLeaseSpec();
  await clock.until(leader.controller.stop());
  putPod(3);
  await clock.advance(200);
  expect(standby.controller.leader).toBe(true);
  expect(findMismatches()).toEqual([]);
  expect(getLeaseSpec().leaseTransitions).toBe(1);
  expect(Date.parse(getLeaseSpec().acquireTime)).toBeGreaterThan(Date.parse(before.acquireTime));
});

test("a standby that stops does not modify the Lease", async () => {
  const { clock, standby, getLeaseSpec } = await startReplicas();
  const { holderIdentity } = getLeaseSpec();
  await clock.until(standby.controller.stop());
  expect(getLeaseSpec().holderIdentity).toBe(holderIdentity);
});

test("a stop during the first acquisition attempt still releases the Lease", async () => {
  const { clock, cluster } = createMemoryEnv();
  const faultyCluster = new FaultyCluster(cluster);
  faultyCluster.fault = ({ verb }) => (verb === "create" ? { replyMs: 500 } : undefined);
  const controller = createController({ cluster: faultyCluster, clock });
  const starting = expect(controller.start()).rejects.toThrow("stopped");
  await clock.advance(100);
  expect(cluster.find("Lease", LEASE).spec.holderIdentity).toBeTruthy();
  await clock.until(controller.stop());
  await starting;
  expect(cluster.find("Lease", LEASE).spec.holderIdentity).toBeFalsy();
});

test("after a leader crash the standby waits for the Lease to expire, then lists each kind at most once", async () => {
  const { clock, putPod, findMismatches, leader, standby } = await startReplicas();
  const lists = [];
  standby.faultyCluster.onArrival = ({ verb, kind }) => verb === "list" && lists.push(kind);
  leader.faultyCluster.crash();
  putPod(0, { state: "unready" });
  await clock.advance(4900);
  expect(standby.controller.leader).toBe(false);
  await clock.advance(1400);
  expect(findMismatches()).toEqual([]);
  expect(standby.writes.map(({ service }) => service)).toEqual(["web", "web"]);
  expect(lists).toEqual([...new Set(lists)]);
});

test.each([
  ["fail", { refuse: 500 }],
  ["hang", { delayMs: 10_000, refuse: 500 }],
])("while every replica's Lease updates %s, the leader continues to write", async (_, fault) => {
  const { clock, putPod, findMismatches, leader, standby } = await startReplicas();
  leader.faultyCluster.fault = standby.faultyCluster.fault = (request) => failLeaseUpdate(request) && fault;
  for (let tick = 0; tick < 300; tick++) {
    putPod(0, { state: tick % 2 ? "ready" : "unready" });
    await clock.advance(100);
    expect([tick, findMismatches()]).toEqual([tick, []]);
  }
  expect(standby.writes).toEqual([]);
});

test.each([
  ["immediately", 0, 100],
  ["at its next read, if its watch lags", 60_000, 1100],
])("if only the leader cannot renew, it yields to its successor %s", async (_, lagMs, overlapMs) => {
  const { clock, leader, standby } = await startReplicas();
  leader.faultyCluster.fault = failLeaseUpdate;
  leader.faultyCluster.setLag("Lease", lagMs);
  let measuredOverlapMs = 0;
  for (let tick = 0; tick < 200; tick++) {
    await clock.advance(50);
    if (leader.controller.leader && standby.controller.leader) measuredOverlapMs += 50;
  }
  expect([leader.controller.leader, standby.controller.leader]).toEqual([false, true]);
  expect(measuredOverlapMs).toBeLessThanOrEqual(overlapMs);
});

test("a leader that cannot reach its Lease stops writing before the standby starts, and can lead again", async () => {
  const { clock, putPod, findMismatches, leader, standby } = await startReplicas();
  leader.faultyCluster.fault = ({ kind }) => (kind === "Lease" ? { refuse: 500 } : undefined);
  for (let index = 3; index < 103; index++) {
    putPod(index);
    await clock.advance(100);
  }
  expect(standby.writes[0].at - leader.writes.at(-1).at).toBeGreaterThanOrEqual(2000);
  expect(leader.controller).toMatchObject({ ready: true, leader: false });

  leader.faultyCluster.fault = () => undefined;
  await clock.until(standby.controller.stop());
  putPod(103);
  await clock.advance(1000);
  expect(leader.controller.leader).toBe(true);
  expect(findMismatches()).toEqual([]);
});

test("a lost reply to a renewal does not interrupt leadership", async () => {
  const { clock, leader, getLeaseSpec } = await startReplicas();
  const { holderIdentity } = getLeaseSpec();
  let updateCount = 0;
  leader.faultyCluster.fault = ({ kind, verb }) =>
    kind === "Lease" && verb === "update" && updateCount++ === 0 ? { loseReplyAfterMs: 100 } : undefined;
  for (let tick = 0; tick < 100; tick++) {
    await clock.advance(100);
    expect(leader.controller.leader).toBe(true);
  }
  expect(getLeaseSpec().holderIdentity).toBe(holderIdentity);
});

test("a standby with a stalled Lease watch does not take the Lease from a live leader", async () => {
  const { clock, standby, getLeaseSpec } = await startReplicas();
  const { holderIdentity } = getLeaseSpec();
  standby.faultyCluster.silenceWatches("Lease");
  await clock.advance(60_000);
  expect(getLeaseSpec().holderIdentity).toBe(holderIdentity);
});

test("another holder's Lease expires after its leaseDurationSeconds on the local clock, regardless of renewTime", async () => {
  const { clock, cluster, leader, standby } = await startReplicas();
  const spec = {
    holderIdentity: "other",
    leaseDurationSeconds: 15,
    renewTime: "2001-01-01T00:00:00.000000Z",
  };
  cluster.edit("Lease", LEASE, (lease) => Object.assign(lease, { spec }));
  const countLeaders = () => [leader, standby].filter(({ controller }) => controller.leader).length;
  await clock.advance(100);
  expect(countLeaders()).toBe(0);
  await clock.advance(14_800);
  expect(countLeaders()).toBe(0);
  await clock.advance(200);
  expect(countLeaders()).toBe(1);
});

test("a deleted Lease is recreated, with one leader", async () => {
  const { clock, cluster, leader, standby, getLeaseSpec } = await startReplicas();
  cluster.remove("Lease", LEASE);
  await clock.advance(100);
  expect(getLeaseSpec().holderIdentity).toBeTruthy();
  expect(leader.controller.leader).toBe(!standby.controller.leader);
});

test("start rejects without RBAC permission to create the Lease", async () => {
  const starting = createMemoryEnv().start({ leaderElection: true }, (faultyCluster) => {
    faultyCluster.fault = ({ verb }) => (verb === "create" ? { refuse: 403 } : undefined);
  });
  await expect(starting).rejects.toThrow("cannot hold the Lease: injected 403");
});

test.for([
  [{ mode: "alongside" }, "kube-system/slicekeeper.alongside"],
  [{ namespace: "alongside" }, "kube-system/slicekeeper.namespace-alongside"],
  [{ controllers: ["endpoints-controller"] }, "kube-system/slicekeeper.endpoints"],
  [{ controllers: "*,-endpoint", shard: "1/3" }, "kube-system/slicekeeper.slices-mirroring.shard-1-of-3"],
  [{ shard: "1/3" }, "kube-system/slicekeeper.shard-1-of-3"],
  [{ mode: "alongside", shard: "1/4" }, "kube-system/slicekeeper.alongside.shard-1-of-4"],
  [{ leaseName: "mine", leaseNamespace: "ops", mode: "alongside" }, "ops/mine"],
  [{ leaseName: "mine", shard: "0/2" }, "kube-system/mine.shard-0-of-2"],
])("%j holds the Lease %s", async ([options, expected]) => {
  const { cluster, start } = createMemoryEnv();
  await start({ leaderElection: true, ...options });
  expect(cluster.objects("Lease").map(getObjectKey)).toEqual([expected]);
});
