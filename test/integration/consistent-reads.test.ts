import { expect, onTestFinished, test, vi } from "vitest";
import { FreshnessTracker } from "../../src/informer/freshness.ts";
import { service } from "../../src/testing/index.ts";
import { WorkQueue } from "../../src/workqueue/workqueue.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

/** Creates `count` Services with two pods each, spread over three namespaces. */
function createServices(count) {
  const env = createMemoryEnv();
  const names = Array.from({ length: count }, (_, index) => `app${index}`);
  const putPod = (index, podIndex, options = {}) =>
    env.putPod(2 * index + podIndex, { namespace: `team${index % 3}`, ...options }, names[index]);
  for (const [index, name] of names.entries()) {
    env.cluster.apply(service(name, { namespace: `team${index % 3}` }));
    for (const podIndex of [0, 1]) putPod(index, podIndex);
  }
  return {
    ...env,
    withdrawOnePodPerService: () => names.forEach((_, index) => void putPod(index, 0, { state: "unready" })),
  };
}

function recordReads(view, verbs = ["list"]) {
  const reads = [];
  view.onArrival = ({ verb, kind }) => {
    if (verbs.includes(verb) && kind !== "Lease") reads.push(kind);
  };
  return reads;
}

test("ordinary pod changes cause no consistent read", async () => {
  const env = createServices(30);
  const { faultyCluster } = await env.start();
  const reads = recordReads(faultyCluster, ["get", "list"]);
  env.withdrawOnePodPerService();
  await env.clock.advance(5000);
  expect([reads, env.findMismatches()]).toEqual([[], []]);
});

test.each([30, 300])(
  "a failover with %i outdated Services causes at most 12 consistent reads",
  async (count) => {
    const env = createServices(count);
    const leader = await env.start({ leaderElection: true });
    const standby = await env.start({ leaderElection: true });
    const reads = recordReads(standby.faultyCluster);
    leader.faultyCluster.crash();
    env.withdrawOnePodPerService();
    await env.clock.advance(12_000);
    expect(env.findMismatches()).toEqual([]);
    expect(reads.length).toBeGreaterThan(0);
    expect(reads.length).toBeLessThanOrEqual(12);
  },
);

test.each([30, 300])(
  "an external delete of the slices of %i Services causes at most 12 consistent reads",
  async (count) => {
    const env = createServices(count);
    const { faultyCluster } = await env.start();
    const reads = recordReads(faultyCluster);
    for (const { metadata } of env.getSlices()) env.cluster.remove("EndpointSlice", metadata);
    await env.clock.advance(3000);
    expect(env.findMismatches()).toEqual([]);
    expect(reads.length).toBeLessThanOrEqual(12);
  },
);

test("a stop that aborts a consistent read reports no error", async () => {
  const env = createServices(1);
  const { controller, faultyCluster } = await env.start();
  faultyCluster.fault = ({ verb }) => (verb === "get" || verb === "list" ? { replyMs: 50 } : undefined);
  const errors = [];
  controller.on("error", (event) => errors.push(event));
  for (const { metadata } of env.getSlices()) env.cluster.remove("EndpointSlice", metadata);
  await env.clock.advance(5);
  await env.clock.until(controller.stop());
  expect([env.getSlices(), errors, env.cluster.objects("Event")]).toEqual([[], [], []]);
});

test("a standby drops the queued keys of a deleted Service", async () => {
  const env = createMemoryEnv();
  const leader = await env.start({ leaderElection: true });
  leader.faultyCluster.setLag("Service", 60_000);
  await env.start({ leaderElection: true });
  const addSpy = vi.spyOn(WorkQueue.prototype, "add");
  onTestFinished(() => addSpy.mockRestore());
  env.cluster.apply(service("web"));
  await env.clock.advance(1000);
  const countQueuedKeys = () => [...new Set(addSpy.mock.contexts)].reduce((sum, { size }) => sum + size, 0);
  expect(countQueuedKeys()).toBeGreaterThan(0);
  env.cluster.remove("Service", ref("web"));
  await env.clock.advance(1000);
  expect(countQueuedKeys()).toBe(0);
});

test("consistent reads retain bounded state while a stalled watch never catches up", async () => {
  const confirmSpy = vi.spyOn(FreshnessTracker.prototype, "confirm");
  onTestFinished(() => confirmSpy.mockRestore());
  const env = createServices(1);
  const { faultyCluster } = await env.start();
  for (const kind of ["Pod", "Service"]) faultyCluster.setLag(kind, 600_000);
  for (let round = 0; round < 100; round++) {
    env.cluster.remove("EndpointSlice", env.getSlices()[0].metadata);
    await env.clock.advance(3000);
  }
  expect(confirmSpy.mock.calls.length).toBeGreaterThanOrEqual(100);
  expect(Math.max(...confirmSpy.mock.contexts.map(({ size }) => size))).toBeLessThan(20);
});
