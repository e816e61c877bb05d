import { expect, test } from "vitest";
import { node, nodes, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

const AUTO_HINTS = { annotations: { "service.kubernetes.io/topology-mode": "Auto" } };

/** Publishes 12 ready pods on 3 Nodes. */
async function createFixture(serviceOptions = {}, controllerOptions = {}) {
  const env = createMemoryEnv();
  env.cluster.apply(service("web", serviceOptions));
  env.putPods(12);
  const running = await env.start(controllerOptions);
  running.writes.length = 0;
  const deleteNodes = (...indexes) => {
    for (const index of indexes) env.cluster.remove("Node", ref(`node-${index}`, ""));
  };
  const countReady = () => env.getPublishedEndpoints().filter(({ conditions }) => conditions.ready).length;
  return { ...env, ...running, deleteNodes, countReady };
}

test("Nodes that register again after 5 s, at first NotReady and without a zone, cause no write", async () => {
  const { cluster, clock, writes, getPublishedEndpoints, deleteNodes } = await createFixture(AUTO_HINTS);
  expect(getPublishedEndpoints().filter(({ hints }) => hints)).toHaveLength(12);
  deleteNodes(0, 1, 2);
  await clock.advance(5000);
  for (const { metadata } of nodes(3)) cluster.apply(node(metadata.name, { ready: false }));
  await clock.advance(2000);
  for (const registered of nodes(3)) cluster.apply(registered);
  await clock.advance(60_000);
  expect(writes).toEqual([]);
});

test("the pods of a deleted Ready Node stay for 5 s and are withdrawn within 15 s", async () => {
  const { clock, deleteNodes, countReady, findMismatches } = await createFixture();
  deleteNodes(0);
  await clock.advance(5000);
  expect(countReady()).toBe(12);
  await clock.advance(10_000);
  expect(countReady()).toBe(8);
  expect(findMismatches()).toEqual([]);
});

test("the last ready endpoints stay through staggered deletions and a restart", async () => {
  const { clock, controller, writes, start, deleteNodes, countReady, findMismatches } = await createFixture();
  for (const index of [0, 1, 2]) {
    deleteNodes(index);
    await clock.advance(1000);
  }
  await clock.advance(60_000);
  await clock.until(controller.stop());
  const restarted = await start();
  await clock.advance(60_000);
  expect([...writes, ...restarted.writes]).toEqual([]);
  expect(countReady()).toBe(12);
  expect(findMismatches()).toEqual([]);
});

test.each([1000, 60_000])(
  "an unready or deleted pod is withdrawn at once, %i ms after its Node",
  async (ms) => {
    const { cluster, clock, putPod, deleteNodes, countReady } = await createFixture();
    deleteNodes(0, 1, 2);
    await clock.advance(ms);
    putPod(0, { state: "unready" });
    cluster.remove("Pod", ref("web-1"));
    await clock.advance(100);
    expect(countReady()).toBe(10);
  },
);

test("retained endpoints are withdrawn only after another ready endpoint is published", async () => {
  const { cluster, clock, putPod, deleteNodes, countReady } = await createFixture();
  deleteNodes(0, 1, 2);
  await clock.advance(60_000);
  const readyCounts = [];
  cluster.subscribe("EndpointSlice", () => readyCounts.push(countReady()));
  cluster.apply(node("node-3"));
  putPod(12, { node: "node-3" });
  await clock.advance(2000);
  expect(readyCounts.slice(-2)).toEqual([13, 1]);
});

test("a Node that returns in its grace period replaces the endpoints retained on other Nodes", async () => {
  const { cluster, clock, deleteNodes, countReady } = await createFixture();
  deleteNodes(1, 2);
  await clock.advance(6000);
  deleteNodes(0);
  await clock.advance(6000);
  expect(countReady()).toBe(12);
  cluster.apply(nodes(1)[0]);
  await clock.advance(1000);
  expect(countReady()).toBe(4);
});

test("the dry run reports no difference for retained endpoints", async () => {
  const { clock, start, deleteNodes, countReady } = await createFixture();
  const { controller } = await start({ dryRun: true });
  deleteNodes(0, 1, 2);
  await clock.advance(120_000);
  const summary = new Promise((resolve) => controller.on("summary", resolve));
  await clock.until(controller.stop());
  expect(countReady()).toBe(12);
  expect(await summary).toMatchObject({ unpublished: 0, gaps: 0, stayedWrong: 0 });
});

test("a pod that is not published is not added while its Node is deleted", async () => {
  const { clock, putPod, deleteNodes, countReady } = await createFixture();
  deleteNodes(0);
  await clock.advance(1000);
  putPod(12);
  await clock.advance(2000);
  expect(countReady()).toBe(12);
});

test("Nodes that are missing from a relist get the same grace period and retention", async () => {
  const { cluster, clock, faultyCluster, writes, deleteNodes, countReady, findMismatches } =
    await createFixture();
  const deleteUnobserved = (...indexes) => {
    faultyCluster.silenceWatches("Node");
    deleteNodes(...indexes);
    cluster.compact();
    faultyCluster.expireWatches("Node");
  };
  deleteUnobserved(0);
  await clock.advance(9000);
  expect(writes).toEqual([]);
  await clock.advance(6000);
  expect(countReady()).toBe(8);
  writes.length = 0;
  deleteUnobserved(1, 2);
  await clock.advance(60_000);
  expect(writes).toEqual([]);
  expect(findMismatches()).toEqual([]);
  // Only a controller that has observed the deletions withdraws the retained endpoints for a replacement.
  cluster.apply(nodes(1)[0]);
  await clock.advance(2000);
  expect(countReady()).toBe(4);
});

test.each([1000, 60_000])(
  "a standby that takes over %i ms after all Nodes are deleted retains the endpoints",
  async (delayMs) => {
    const { cluster, clock, controller, start, putPod, deleteNodes, countReady, findMismatches } =
      await createFixture({}, { leaderElection: true });
    const standby = await start({ leaderElection: true });
    deleteNodes(0, 1, 2);
    await clock.advance(delayMs);
    expect(standby.controller.leader).toBe(false);
    await clock.until(controller.stop());
    await clock.advance(60_000);
    expect(standby.controller.leader).toBe(true);
    expect(standby.writes).toEqual([]);
    expect(countReady()).toBe(12);
    cluster.apply(node("node-3"));
    putPod(12, { node: "node-3" });
    await clock.advance(2000);
    expect(countReady()).toBe(1);
    expect(findMismatches()).toEqual([]);
  },
);
