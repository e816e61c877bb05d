import { expect, onTestFinished, test } from "vitest";
import { watchEndpoints } from "../../src/index.ts";
import { FaultyCluster, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

const HTTP = [{ name: "http", port: 8080 }];
const buildEndpoint = (address, name, conditions) => ({
  addresses: [address],
  conditions,
  targetRef: name && { kind: "Pod", name },
});

function createEnv() {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  const faultyCluster = new FaultyCluster(cluster);
  const putSlice = (name, endpoints, { ports = HTTP, addressType = "IPv4", serviceName = "web" } = {}) => {
    const metadata = { ...ref(name), labels: { "kubernetes.io/service-name": serviceName } };
    cluster.apply({ kind: "EndpointSlice", metadata, addressType, ports, endpoints });
  };
  async function watch(name = "web") {
    const watched = await clock.until(watchEndpoints(`default/${name}`, { cluster: faultyCluster, clock }));
    onTestFinished(() => clock.until(watched.close()));
    const events = [];
    for (const type of ["change", "lost", "restored"])
      watched.on(type, (event) => events.push({ type, ...event }));
    return { watched, events };
  }
  return { ...env, faultyCluster, putSlice, watch };
}

test("watchEndpoints merges all slices according to the EndpointSlice API", async () => {
  const { putSlice, watch } = createEnv();
  putSlice("a", [
    buildEndpoint("10.0.0.1", "twice", { ready: false }),
    { addresses: ["10.0.0.2", "10.0.0.9"] },
  ]);
  putSlice("b", [
    buildEndpoint("10.0.0.1", "twice", { ready: true }),
    buildEndpoint("10.0.0.2", "named", { ready: true }),
  ]);
  putSlice("c", [buildEndpoint("10.0.0.1", "twice")], { ports: [{ name: "admin", port: 9000 }] });
  putSlice("d", [buildEndpoint("fd00::1", "twice", { ready: false, serving: true, terminating: true })], {
    addressType: "IPv6",
  });
  putSlice("e", [buildEndpoint("db.example.com")], { addressType: "FQDN" });
  putSlice("f", [buildEndpoint("10.0.0.3")], { serviceName: "other" });
  expect((await watch()).watched.backends).toMatchObject([
    { id: "twice", address: "10.0.0.1", ready: true, ports: { http: 8080, admin: 9000 } },
    { id: "named", address: "10.0.0.2", ready: true, serving: true, terminating: false },
    { id: "twice@fd00::1", ready: false, serving: true, terminating: true },
  ]);
});

test("one address with two numbers for a port name yields two backends", async () => {
  const { putSlice, watch } = createEnv();
  for (const port of [1, 2])
    putSlice(`s${port}`, [buildEndpoint("10.0.0.1")], { ports: [{ name: "", port }] });
  const { backends } = (await watch()).watched;
  expect(backends.map(({ ports }) => ports)).toEqual([{ "": 1 }, { "": 2 }]);
  expect(backends[0].id).not.toBe(backends[1].id);
});

test("each change is emitted once, and a move between slices emits nothing", async () => {
  const { putSlice, watch, clock, cluster } = createEnv();
  putSlice("a", [buildEndpoint("10.0.0.1", "one"), buildEndpoint("10.0.0.2", "two")]);
  const { events, watched } = await watch();
  const before = watched.backends;
  for (const step of [
    () => putSlice("b", [buildEndpoint("10.0.0.1", "one")]),
    () => putSlice("a", [buildEndpoint("10.0.0.2", "two")]),
    () => putSlice("a", [buildEndpoint("10.0.0.5", "two"), buildEndpoint("10.0.0.3", "three")]),
    () => cluster.remove("EndpointSlice", ref("b")),
  ]) {
    step();
    await clock.advance(10);
  }
  expect(events).toMatchObject([
    { added: [{ id: "three" }], changed: [{ id: "two", address: "10.0.0.5" }], removed: [] },
    { added: [], changed: [], removed: [{ id: "one" }] },
  ]);
  expect([before.length, watched.backends.map(({ id }) => id).sort()]).toEqual([2, ["three", "two"]]);
});

test("slices that are reused for other pods during a port change cause no gap", async () => {
  const { putSlice, watch, clock } = createEnv();
  const [firstPod, secondPod, removedPod] = ["one", "two", "gone"].map((name, i) =>
    buildEndpoint(`10.0.0.${i + 1}`, name),
  );
  putSlice("a", [firstPod, removedPod]);
  putSlice("b", [secondPod]);
  const { events } = await watch();
  const ports = [{ name: "http", port: 9090 }];
  putSlice("a", [secondPod], { ports });
  await clock.advance(1000);
  putSlice("b", [firstPod], { ports });
  await clock.advance(1000);
  expect(events.flatMap(({ removed }) => removed)).toEqual([]);
  await clock.advance(2000);
  expect(events.flatMap(({ removed }) => removed)).toMatchObject([{ id: "gone" }]);
});

test("a lost watch is reported, keeps the backends, and causes no gap for a move during the outage", async () => {
  const { putSlice, watch, clock, faultyCluster, cluster } = createEnv();
  // The list needs two pages, and the source and destination of the move are on different pages.
  for (let i = 0; i < 250; i++) putSlice(`m${i}`, []);
  putSlice("a", [buildEndpoint("10.0.0.1", "one")]);
  const { events, watched } = await watch();
  faultyCluster.fault = () => ({ refuse: 503 });
  faultyCluster.cutWatches();
  await clock.advance(30_000);
  expect([watched.live, watched.backends.length]).toEqual([false, 1]);

  putSlice("z", [buildEndpoint("10.0.0.1", "one")]);
  putSlice("a", []);
  cluster.compact();
  faultyCluster.fault = () => ({ delayMs: 100 });
  await clock.advance(30_000);
  expect(events).toMatchObject([
    { type: "lost", error: { message: expect.any(String) } },
    { type: "restored" },
  ]);
  expect(watched.live).toBe(true);
});

test("a rollout and a port change cause no gap, and publish accepts the emitted changes", async () => {
  const { cluster, clock, putPod, putPods, start, watch } = createEnv();
  for (const object of [service("web"), service("copy", { selector: null })]) cluster.apply(object);
  putPods(150);
  const { controller } = await start({ managedBy: "copy.example.com" });
  const [{ watched, events }, copy] = [await watch(), await watch("copy")];
  await clock.until(controller.publish("default/copy", watched.backends));
  watched.on("change", (change) => controller.publish("default/copy", change));

  cluster.apply(service("web", { ports: [{ name: "http", port: 80, targetPort: "http" }] }));
  for (let i = 0; i < 150; i += 3) putPod(i, { ports: [{ name: "http", containerPort: 9090 }] });
  putPod(1, { state: "terminating" });
  await clock.advance(5000);
  const indexById = ({ backends }) => Object.fromEntries(backends.map((backend) => [backend.id, backend]));
  expect(indexById(copy.watched)).toEqual(indexById(watched));
  expect(indexById(watched)["web-3"].ports).toEqual({ http: 9090 });
  expect([...events, ...copy.events].flatMap(({ removed }) => removed)).toEqual([]);
});

test("many Services share a few watches, which end when the last handle closes", async () => {
  const { putSlice, watch, clock, faultyCluster } = createEnv();
  let watchCount = 0;
  faultyCluster.fault = ({ verb }) => void (verb === "watch" && watchCount++);
  const results = [];
  for (let i = 0; i < 100; i++) {
    putSlice(`s${i}`, [buildEndpoint(`10.0.0.${i + 1}`)], { serviceName: `s${i}` });
    await clock.advance(1);
    results.push(await watch(`s${i}`));
  }
  putSlice("s99", [], { serviceName: "s99" });
  await clock.advance(10);
  expect(results.map(({ watched }) => watched.backends.length)).toEqual([...Array(99).fill(1), 0]);
  expect(watchCount).toBe(5);
  await clock.until(Promise.all(results.map(({ watched }) => watched.close())));
  await clock.advance(10);
  expect(clock.timers).toBe(0);
});

test("watchEndpoints rejects on 403, and waits for an unavailable server until its signal aborts", async () => {
  const { faultyCluster, clock } = createEnv();
  const options = { cluster: faultyCluster, clock };
  faultyCluster.fault = () => ({ refuse: 403 });
  await expect(clock.until(watchEndpoints("default/web", options))).rejects.toThrow(
    "cannot list endpointslices",
  );
  faultyCluster.fault = () => ({ refuse: 503 });
  const abort = new AbortController();
  clock.after(60_000, () => abort.abort(new Error("aborted by the test")));
  await expect(
    clock.until(watchEndpoints("default/web", { ...options, signal: abort.signal })),
  ).rejects.toThrow("aborted by the test");
  expect(clock.timers).toBe(0);
});

test("an evicted pod is removed at once when its slice becomes a placeholder", async () => {
  const { putSlice, watch, clock } = createEnv();
  putSlice("other-family", [], { ports: [], addressType: "IPv6" });
  putSlice("a", [buildEndpoint("10.0.0.1", "pod-1")]);
  const { watched } = await watch();
  for (let index = 2; index <= 9; index++) {
    putSlice("a", [], { ports: [] });
    await clock.advance(500);
    expect(watched.backends).toEqual([]);
    putSlice("a", [buildEndpoint(`10.0.0.${index}`, `pod-${index}`)]);
    await clock.advance(500);
  }
  expect(watched.backends).toMatchObject([{ id: "pod-9" }]);
});

test.each([
  [1, ["pod-9"]],
  [2, ["pod-8", "pod-9"]],
])("repeated port changes with %i slices do not accumulate removed pods", async (sliceCount, expected) => {
  const { putSlice, watch, clock } = createEnv();
  if (sliceCount > 1) putSlice("b", []);
  const { watched } = await watch();
  for (let port = 1; port <= 9; port++) {
    putSlice("a", [buildEndpoint(`10.0.0.${port}`, `pod-${port}`)], { ports: [{ name: "http", port }] });
    await clock.advance(1000);
  }
  expect(watched.backends.map(({ id }) => id)).toEqual(expected);
});
