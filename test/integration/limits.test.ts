import { expect, test } from "vitest";
import { MAX_PORTS } from "../../src/api/service.ts";
import { nodes, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";

const isWrite = ({ verb, kind }) => kind === "EndpointSlice" && ["create", "update", "delete"].includes(verb);

function createServices(env, count, podCount = 1) {
  for (let index = 0; index < count; index++) {
    env.cluster.apply(service(`app${index}`));
    env.putPods(podCount, {}, `app${index}`);
  }
}

test("--kube-api-qps and --kube-api-burst rate-limit the writes", async () => {
  const env = createMemoryEnv();
  createServices(env, 40);
  const { writes } = await env.start({ ...SLICES_ONLY, kubeApiQps: 10, kubeApiBurst: 5 });
  expect(writes.length).toBeOneOf([14, 15]);
  await env.clock.advance(3000);
  expect(writes).toHaveLength(40);
});

test("concurrent writes do not exceed maxWritesInFlight", async () => {
  const env = createMemoryEnv();
  createServices(env, 40);
  const sentAt = [];
  await env.start({ ...SLICES_ONLY, maxWritesInFlight: 8 }, (faultyCluster) => {
    faultyCluster.fault = (request) =>
      isWrite(request) && sentAt.push(env.clock.now()) ? { replyMs: 50 } : undefined;
  });
  const maxInFlight = Math.max(
    ...sentAt.map((at) => sentAt.filter((other) => other <= at && other > at - 50).length),
  );
  expect([sentAt.length, maxInFlight > 1 && maxInFlight <= 8]).toEqual([40, true]);
});

test("the write budget coalesces changes, prioritizes withdrawals and is shared fairly between Services", async () => {
  const env = createMemoryEnv();
  for (const node of nodes(1000)) env.cluster.apply(node);
  createServices(env, 2, 1000);
  env.cluster.apply(service("web"));
  env.putPods(3);
  const writes = [];
  env.cluster.subscribe("EndpointSlice", (_, { metadata }) =>
    writes.push({ service: metadata.ownerReferences[0].name }),
  );
  await env.start({ ...SLICES_ONLY, writeBudget: "10M" });
  await env.clock.advance(3000);
  const countWrites = (name) => writes.filter((write) => write.service === name).length;
  expect(countWrites("app0") + countWrites("app1")).toBeLessThan(30);
  expect(Math.min(countWrites("app0"), countWrites("app1"))).toBeGreaterThanOrEqual(6);

  const before = writes.length;
  for (let changeIndex = 0; changeIndex < 21; changeIndex++) {
    env.putPod(0, { state: changeIndex % 2 ? "ready" : "unready" });
    await env.clock.advance(5);
  }
  await env.clock.advance(600);
  expect(writes.slice(before, before + 2).map((write) => write.service)).toContain("web");
  expect(countWrites("web")).toBeLessThanOrEqual(4);
  await env.clock.advance(60_000);
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});

test("the default budget allows as many writes as the built-in rate limit, at any Node count", async () => {
  const env = createMemoryEnv();
  createServices(env, 50, 100);
  const { writes } = await env.start(SLICES_ONLY);
  for (const node of nodes(10_000)) env.cluster.apply(node);
  await env.clock.advance(5000);
  writes.length = 0;
  for (let index = 0; index < 50; index++) env.putPod(0, { state: "unready" }, `app${index}`);
  await env.clock.advance(10);
  expect(writes).toHaveLength(30);
  await env.clock.advance(1000);
  expect(writes).toHaveLength(50);
});

test("the batch period starts at the first pod change, and does not delay a Service edit", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  const { writes } = await env.start({ ...SLICES_ONLY, endpointsliceUpdatesBatchPeriod: "1s" });
  const startedAt = env.clock.now();
  for (let index = 0; index < 5; index++) {
    env.putPod(index);
    await env.clock.advance(100);
  }
  await env.clock.advance(1500);
  env.cluster.apply(service("web", { labels: { team: "red" } }));
  await env.clock.advance(100);
  expect(writes.slice(1).map(({ at }) => Math.round((at - startedAt) / 100))).toEqual([10, 20]);
});

test("a Service whose writes hang does not block another Service in the same queue shard", async () => {
  const env = createMemoryEnv();
  createServices(env, 2);
  const { faultyCluster, writes } = await env.start({ ...SLICES_ONLY, queueShards: 1 });
  faultyCluster.fault = (request) =>
    isWrite(request) && request.ref.name.startsWith("app0") ? { delayMs: 9000 } : undefined;
  for (const app of ["app0", "app1"]) env.putPod(0, { state: "unready" }, app);
  await env.clock.advance(10);
  expect(writes.slice(2).map((write) => write.service)).toEqual(["app1"]);
  await env.clock.advance(9000);
});

test.each([403, 500])(
  "while every write fails with %d, memory stays bounded and no change is lost",
  async (refuse) => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web"));
    env.putPods(5);
    const { faultyCluster, metrics } = await env.start();
    const getIndexEntryCount = async () => (await metrics())("slicekeeper_index_entries");
    const before = await getIndexEntryCount();
    faultyCluster.fault = ({ verb }) =>
      ["create", "update", "delete"].includes(verb) ? { refuse } : undefined;
    for (let index = 5; index < 300; index++) {
      env.putPod(index);
      env.cluster.remove("Pod", ref(`web-${index - 5}`));
      await env.clock.advance(2000);
    }
    expect(await getIndexEntryCount()).toBeLessThan(before + 10);
    faultyCluster.fault = () => undefined;
    await env.clock.advance(4500);
    expect(env.findMismatches()).toEqual([]);
  },
);

test("repeated Events are aggregated into one, which is written once a minute", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  let eventWriteCount = 0;
  await env.start(SLICES_ONLY, (faultyCluster) => {
    faultyCluster.fault = (request) => {
      if (request.kind === "Event") eventWriteCount++;
      return isWrite(request) ? { refuse: 403 } : undefined;
    };
  });
  await env.clock.advance(150_000);
  const [event, ...others] = env.cluster.objects("Event");
  expect([event.reason, event.count > 30, others, eventWriteCount]).toEqual([
    "FailedToUpdateEndpointSlices",
    true,
    [],
    3,
  ]);
});

test("a Service that exceeds the port limit of a slice is skipped with an Event, and affects no other Service", async () => {
  const env = createMemoryEnv();
  const ports = Array.from({ length: MAX_PORTS + 1 }, (_, index) => ({ name: `p${index}`, port: index + 1 }));
  env.cluster.apply(service("wide", { ports }));
  env.cluster.apply(service("web"));
  await env.start();
  expect(env.getSlices().map(({ metadata }) => metadata.generateName)).toEqual(["web-"]);
  expect(env.cluster.objects("Event")[0].message).toContain("20001 ports");
});

test("a large Service whose writes hang does not block a new Service during pod churn", async () => {
  const env = createMemoryEnv();
  createServices(env, 1, 400);
  env.cluster.apply(service("web"));
  const { faultyCluster, writes } = await env.start(SLICES_ONLY);
  faultyCluster.fault = (request) =>
    isWrite(request) && request.ref.name.startsWith("app0") ? { delayMs: 9000 } : undefined;
  env.putPod(0);
  await env.clock.advance(10);
  env.cluster.apply(service("app0", { labels: { team: "red" } }));
  await env.clock.advance(10);
  env.cluster.apply(service("fresh"));
  await env.clock.advance(10);
  expect(writes.at(-1).service).toBe("fresh");
  faultyCluster.fault = () => undefined;
  await env.clock.advance(10_000);
});
