import { Registry } from "prom-client";
import { expect, test, vi } from "vitest";
import { createController } from "../../src/index.ts";
import { collectGarbage, MemoryCluster, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";

test("a controller emits typed events, and a listener that throws has no effect on it", async () => {
  const env = createMemoryEnv();
  const { controller, faultyCluster } = await env.start(SLICES_ONLY);
  const events = [];
  controller.on("write", () => {
    throw new Error("listener failed");
  });
  const unsubscribers = ["write", "sync", "error"].map((type) =>
    controller.on(type, (event) => events.push([type, event])),
  );
  let remainingFailureCount = 1;
  faultyCluster.fault = ({ verb }) =>
    verb === "create" && remainingFailureCount-- > 0 ? { refuse: 403 } : undefined;
  env.cluster.apply(service("web"));
  await env.clock.advance(1000);
  for (const unsubscribe of unsubscribers) unsubscribe();
  env.putPod(0);
  await env.clock.advance(1000);
  const expectedFields = { controller: "endpointslice-controller", namespace: "default", service: "web" };
  expect(events).toMatchObject([
    ["error", { ...expectedFields, error: { code: 403 } }],
    ["sync", { ...expectedFields, result: "error", writes: 0 }],
    ["write", { ...expectedFields, verb: "create", kind: "EndpointSlice" }],
    ["sync", { ...expectedFields, result: "success", writes: 1 }],
  ]);
  expect(env.getPublishedEndpoints()).toHaveLength(1);
});

test("two controllers share a process, and leak no timer, listener or metric", async () => {
  const getProcessResources = () => [
    process.getActiveResourcesInfo().filter((resource) => resource === "Timeout").length,
    process.eventNames(),
  ];
  const before = getProcessResources();
  const registry = new Registry();
  const clusters = [new MemoryCluster(), new MemoryCluster()];
  {
    await using first = createController({ cluster: clusters[0], registry });
    await using second = createController({ cluster: clusters[1] });
    await Promise.all([first.start(), second.start()]);
    for (const cluster of clusters) cluster.apply(service("web"));
    await vi.waitFor(() =>
      expect(clusters.map((cluster) => cluster.objects("EndpointSlice").length)).toEqual([1, 1]),
    );
    expect([first.ready, first.leader, first.port]).toEqual([true, true, undefined]);
    expect(await registry.metrics()).toContain('endpoint_slice_controller_changes{operation="create"} 1');
    await expect(createController({ cluster: clusters[1], registry }).start()).rejects.toThrow(
      "give each controller its own",
    );
    expect(registry.getMetricsAsArray()).not.toEqual([]);
  }
  expect(registry.getMetricsAsArray()).toEqual([]);
  expect(getProcessResources()[0]).toBeLessThanOrEqual(before[0]);
  expect(getProcessResources()[1]).toEqual(before[1]);
});

test("an abort signal stops a controller during startup", async () => {
  const env = createMemoryEnv();
  const abort = new AbortController();
  const starting = env.start({ signal: abort.signal }, (faultyCluster) => {
    faultyCluster.fault = ({ kind }) => {
      if (kind === "Pod") abort.abort(new Error("aborted by the test"));
      return { delayMs: 100 };
    };
  });
  await expect(starting).rejects.toThrow("aborted by the test");
});

test.each([
  ["endpointslice-controller", ["EndpointSlice", "Node", "Pod", "Service"]],
  ["endpointslice-mirroring-controller", ["EndpointSlice", "Endpoints", "Service"]],
  ["endpoints-controller", ["Endpoints", "Pod", "Service"]],
])("%s alone reads only the kinds that it needs", async (name, kinds) => {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  const readKinds = new Set();
  await env.start({ controllers: [name] }, (faultyCluster) => {
    faultyCluster.onArrival = ({ kind }) => readKinds.add(kind);
  });
  expect([...readKinds].sort()).toEqual(kinds);
});

test("every index returns to its initial size after the objects are deleted", async () => {
  const env = createMemoryEnv();
  const stopCollecting = collectGarbage(env.cluster, 10);
  const { metrics } = await env.start();
  const before = (await metrics())("slicekeeper_index_entries");
  env.cluster.apply(service("web"));
  env.putPods(150);
  await env.clock.advance(1000);
  expect((await metrics())("slicekeeper_index_entries")).toBeGreaterThan(before + 150);
  env.cluster.remove("Service", ref("web"));
  for (const { metadata } of env.cluster.objects("Pod")) env.cluster.remove("Pod", metadata);
  await env.clock.advance(60_000);
  expect((await metrics())("slicekeeper_index_entries")).toBe(before);
  stopCollecting();
});
