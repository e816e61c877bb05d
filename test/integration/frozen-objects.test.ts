import { describe, expect, test } from "vitest";
import { endpoints, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";
import {
  containsAnyAddress,
  createRejectingAdmission,
  getListedAddresses,
} from "../support/faults/admission.ts";

const getRange = (count) => Array.from({ length: count }, (_, index) => index);
const getAddresses = (indexes) => indexes.map((index) => podIP(index)).sort();
/** The policy rejects every fifth address. */
const isRejected = (index) => index % 5 === 4;

/** Publishes `count` endpoints from `source`, then installs a policy that rejects some of them. */
async function createServiceWithRejectedEndpoints(
  source,
  count = 20,
  { unready = [], getPodOptions = (_index) => ({}) } = {},
) {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  const ports = [{ name: "http", protocol: "TCP", port: 80, targetPort: 8080 }];
  cluster.apply(service("web", source === "pods" ? {} : { selector: null, ports }));
  const running = await env.start(source === "host" ? { controllers: [], managedBy: "example.com" } : {});
  async function scale(size, unreadyIndexes = []) {
    const indexes = getRange(size);
    const isReady = (index) => !unreadyIndexes.includes(index);
    if (source === "pods")
      for (const index of indexes)
        env.putPod(index, { state: isReady(index) ? "ready" : "unready", ...getPodOptions(index) });
    else if (source === "mirror") {
      const [ready, notReady] = [indexes.filter(isReady), unreadyIndexes].map(getAddresses);
      cluster.apply(endpoints("web", { ready, notReady }));
    } else {
      const backends = indexes
        .filter(isReady)
        .map((index) => ({ id: `vm-${index}`, address: podIP(index), ports: { http: 8080 } }));
      running.controller.publish("default/web", backends).catch(() => {});
    }
    await clock.advance(2000);
  }
  await scale(count, unready);
  const removePolicy = cluster.admit(
    createRejectingAdmission(containsAnyAddress(...getAddresses(getRange(400).filter(isRejected)))),
  );
  const getReady = () =>
    [
      ...new Set(
        env
          .getPublishedEndpoints()
          .flatMap((endpoint) => (endpoint.conditions.ready ? endpoint.addresses : [])),
      ),
    ].sort();
  return { ...env, ...running, scale, removePolicy, getReady };
}

describe.for(["pods", "mirror", "host"])("a policy rejects stored endpoints from %s", (source) => {
  test.for([20, 130])("additions to %i endpoints go to another slice", async (count) => {
    const env = await createServiceWithRejectedEndpoints(source, count);
    await env.scale(count + 10);
    const expected = getAddresses(getRange(count + 10).filter((i) => i < count || !isRejected(i)));
    expect(env.getReady()).toEqual(expected);

    let requestCount = 0;
    env.faultyCluster.onServed = ({ kind }) => (requestCount += Number(kind === "EndpointSlice"));
    const writeCount = env.writes.length;
    await env.clock.advance(300_000);
    expect(env.getReady()).toEqual(expected);
    expect(requestCount).toBeLessThan(300);
    expect(env.writes.length - writeCount).toBeLessThan(120);
    expect(env.cluster.objects("Event").filter(({ reason }) => reason === "WriteRefused")).toHaveLength(1);

    env.removePolicy();
    await env.clock.advance(30_000);
    expect(env.getReady()).toEqual(getAddresses(getRange(count + 10)));
    expect(env.getPublishedEndpoints()).toHaveLength(count + 10);
    if (source === "mirror") expect(env.getSlices()).toHaveLength(1);
    expect((await env.metrics())("slicekeeper_services_obstructed", { cause: "refused" })).toBe(0);
  });

  test("an endpoint that becomes ready is routed from another slice", async () => {
    const env = await createServiceWithRejectedEndpoints(source, 20, { unready: [0] });
    await env.scale(20);
    await env.clock.advance(60_000);
    expect(env.getReady()).toEqual(getAddresses(getRange(20)));
    env.removePolicy();
    await env.clock.advance(30_000);
    expect(env.getPublishedEndpoints()).toHaveLength(20);
  });

  test("a withdrawal still succeeds", async () => {
    const env = await createServiceWithRejectedEndpoints(source);
    await env.scale(21);
    await env.scale(21, [0]);
    expect(env.getReady()).toEqual(getAddresses(getRange(21).filter((i) => i > 0 && !isRejected(i))));
  });
});

test("an addition to an Endpoints waits, with WriteRefused", async () => {
  const env = await createServiceWithRejectedEndpoints("pods");
  const getStored = () => getListedAddresses(env.cluster.find("Endpoints", ref("web"))).sort();
  await env.scale(21);
  await env.clock.advance(60_000);
  expect(getStored()).toEqual(getAddresses(getRange(20)));
  expect(env.cluster.objects("Event").map(({ reason }) => reason)).toContain("WriteRefused");
  expect((await env.metrics())("slicekeeper_services_obstructed", { cause: "refused" })).toBe(1);
  env.removePolicy();
  await env.clock.advance(30_000);
  expect(env.findMismatches()).toEqual([]);
});

test.for([
  { labels: { tier: "a" } },
  { ports: [{ port: 80, targetPort: 9090 }] },
  { trafficDistribution: "PreferClose" },
])("a Service change with an addition drops no endpoint: %j", async (change) => {
  const env = await createServiceWithRejectedEndpoints("pods");
  env.cluster.apply(service("web", change));
  await env.scale(21);
  await env.clock.advance(60_000);
  expect(env.getReady()).toEqual(getAddresses(getRange(21)));
  env.removePolicy();
  await env.clock.advance(30_000);
  expect(env.findMismatches()).toEqual([]);
});

test("an endpoint that moves to another port group drops no other endpoint", async () => {
  const getPodOptions = (index) => ({
    ports: [{ name: "alt", containerPort: index === 0 ? 9090 : 8080, protocol: "TCP" }],
  });
  const env = await createServiceWithRejectedEndpoints("pods", 20, { getPodOptions });
  env.removePolicy();
  env.cluster.apply(service("web", { ports: [{ name: "http", port: 80, targetPort: 8080 }] }));
  await env.clock.advance(1000);
  env.cluster.admit(createRejectingAdmission(containsAnyAddress(podIP(4))));
  env.cluster.apply(service("web", { ports: [{ name: "http", port: 80, targetPort: "alt" }] }));
  await env.clock.advance(60_000);
  expect(env.getReady()).toEqual(getAddresses(getRange(20)));
});
