import { expect, test } from "vitest";
import { podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

const buildBackends = (count, firstIndex, port) =>
  Array.from({ length: count }, (_, offset) => ({
    id: `vm-${firstIndex + offset}`,
    address: podIP(firstIndex + offset),
    ports: { pg: port },
  }));

/** Returns a function that gives the lowest number of ready endpoints since this call. */
function trackMinReadyCount({ cluster, getSlices }) {
  const countReady = (slice) => (slice.endpoints ?? []).filter(({ conditions }) => conditions.ready).length;
  const countsBySlice = new Map(getSlices().map((slice) => [slice.metadata.name, countReady(slice)]));
  let readyCount = [...countsBySlice.values()].reduce((sum, count) => sum + count, 0);
  let minReadyCount = readyCount;
  cluster.subscribe("EndpointSlice", (type, slice) => {
    const count = type === "DELETED" ? 0 : countReady(slice);
    readyCount += count - (countsBySlice.get(slice.metadata.name) ?? 0);
    countsBySlice.set(slice.metadata.name, count);
    minReadyCount = Math.min(minReadyCount, readyCount);
  });
  return () => minReadyCount;
}

test.for([
  [50, 5433],
  [3000, 5433],
  [3000, 6000],
  [13_000, 5433],
])("one call that replaces %i backends with others on port %i loses no capacity", async ([count, port]) => {
  const env = createMemoryEnv();
  env.cluster.apply(service("db", { selector: null, ports: [{ name: "pg", protocol: "TCP", port: 5432 }] }));
  const { controller, faultyCluster } = await env.start({
    controllers: [],
    managedBy: "inventory.example.com",
  });
  await env.clock.until(controller.publish("default/db", buildBackends(count, 0, 5433)));
  faultyCluster.fault = () => ({ replyMs: 2 });
  const getMinReadyCount = trackMinReadyCount(env);
  await env.clock.until(controller.publish("default/db", buildBackends(count, count, port)));
  expect(getMinReadyCount()).toBe(count);
  expect(env.getPublishedEndpoints()).toHaveLength(count);
});

test("a selector swap between two sets of 2,500 pods loses no capacity", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  for (let index = 0; index < 5000; index++) env.putPod(index, {}, index < 2500 ? "web" : "next");
  const { faultyCluster } = await env.start();
  faultyCluster.fault = () => ({ replyMs: 2 });
  const getMinReadyCount = trackMinReadyCount(env);
  env.cluster.edit("Service", ref("web"), ({ spec }) => (spec.selector = { app: "next" }));
  await env.clock.advance(5000);
  expect([getMinReadyCount(), env.findMismatches()]).toEqual([2500, []]);
});
