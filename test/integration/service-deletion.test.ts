import { expect, test } from "vitest";
import { endpoints, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

// From Kubernetes 1.37 on, the API server does not delete an Endpoints together with its Service.

test.for([
  ["unchanged", undefined, 0],
  ["updated immediately before", { labels: { team: "red" } }, 0],
  ["changed to have no selector", { selector: null }, 5000],
])("the generated Endpoints is deleted with a Service that was %s", async ([, update, delayMs]) => {
  const { clock, cluster, start, putPods } = createMemoryEnv();
  cluster.apply(service("web"));
  putPods(2);
  await start();
  expect(cluster.objects("Endpoints")).toHaveLength(1);

  if (update) cluster.apply(service("web", update));
  if (delayMs > 0) await clock.advance(delayMs);
  cluster.remove("Service", ref("web"));
  await clock.advance(1000);
  expect(cluster.objects("Endpoints")).toEqual([]);
});

test("a user-managed Endpoints outlives its Service, and its mirrored slice is deleted", async () => {
  const { clock, cluster, start, getSlices } = createMemoryEnv();
  cluster.apply(service("db", { selector: null }));
  cluster.apply(endpoints("db", { ready: ["192.0.2.1"] }));
  await start();
  expect(getSlices()).toHaveLength(1);

  cluster.remove("Service", ref("db"));
  await clock.advance(1000);
  expect(getSlices()).toEqual([]);
  await clock.advance(3_600_000);
  expect(cluster.objects("Endpoints")).toHaveLength(1);
});
