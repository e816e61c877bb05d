import { expect, test } from "vitest";
import { decodeObject, encodeObject } from "../../src/api/protobuf/plain.ts";
import {
  collectGarbage,
  FaultyCluster,
  MemoryCluster,
  service,
  VirtualClock,
} from "../../src/testing/index.ts";

const WEB = { namespace: "default", name: "web" };

function createFixture(options = {}) {
  const clock = new VirtualClock();
  const cluster = new MemoryCluster({ clock, ...options });
  const client = new FaultyCluster(cluster);
  const events = [];
  const onEvent = (type, bytes) =>
    events.push(`${type} ${decodeObject("Service", bytes).metadata.resourceVersion}`);
  const watch = (resourceVersion = "1") =>
    client
      .watch("Service", { resourceVersion, timeoutSeconds: 30 }, onEvent, new AbortController().signal)
      .then(
        () => events.push("end"),
        (error) => events.push(`error ${error.code}`),
      );
  const create = () => clock.until(client.create("Service", WEB, encodeObject("Service", service("web"))));
  return { clock, cluster, client, events, watch, create };
}

test("a lagging watch skips no delayed event, and the next watch has the same lag", async () => {
  const { clock, cluster, client, events, watch } = createFixture();
  client.setLag("Service", 40_000);
  cluster.apply(service("web"));
  await clock.until(watch());
  watch();
  await clock.advance(9_999);
  expect(events).toEqual(["BOOKMARK 1", "end"]);
  await clock.advance(60_000);
  expect(events.slice(2)).toEqual(["ADDED 2", "BOOKMARK 2", "end"]);
  expect(clock.timers).toBe(0);
});

test.each([
  ["cutWatches", ["error undefined"]],
  ["expireWatches", ["error 410"]],
  ["silenceWatches", []],
  ["crash", ["error undefined"]],
])("after %s a watch sends no event", async (fault, expected) => {
  const { clock, cluster, client, events, watch } = createFixture();
  watch();
  client[fault]();
  cluster.apply(service("web"));
  await clock.advance(60_000);
  expect(events).toEqual(expected);
});

test("a write can commit after its caller has seen it fail", async () => {
  const { clock, cluster, client, create } = createFixture();
  client.fault = () => ({ delayMs: 5000, loseReplyAfterMs: 1000, lostAs: 504 });
  await expect(create()).rejects.toMatchObject({ code: 504 });
  expect(cluster.find("Service", WEB)).toBeUndefined();
  await clock.advance(4000);
  expect(cluster.find("Service", WEB)).toBeDefined();
});

test("a rejected write, or a write by a crashed client, has no effect", async () => {
  const { cluster, client, create } = createFixture();
  client.fault = () => ({ refuse: 429 });
  await expect(create()).rejects.toMatchObject({ code: 429, retryAfterMs: 1000 });
  client.fault = () => client.crash();
  await expect(create()).rejects.toThrow("cut");
  expect(cluster.objects("Service")).toEqual([]);
});

test("the event history is bounded, so a watch from an old resourceVersion gets 410", async () => {
  const { cluster, events, watch } = createFixture({ history: 2 });
  for (const name of "abcde") cluster.apply(service(name));
  await watch();
  expect(events).toEqual(["error 410"]);
});

test("restoring a backup restores the objects and lowers the resourceVersion", () => {
  const { cluster } = createFixture();
  cluster.apply(service("web"));
  const restore = cluster.backUp();
  cluster.remove("Service", WEB);
  cluster.apply(service("lost"));
  restore();
  cluster.apply(service("db"));
  const versions = cluster
    .objects("Service")
    .map(({ metadata }) => `${metadata.name} ${metadata.resourceVersion}`);
  expect(versions).toEqual(["web 2", "db 3"]);
});

test("the garbage collector deletes only the slices of a replaced Service", async () => {
  const { clock, cluster } = createFixture();
  collectGarbage(cluster, 100);
  for (const name of ["old", "new"]) {
    cluster.remove("Service", WEB);
    cluster.apply(service("web"));
    const ownerReferences = [
      { kind: "Service", name: "web", uid: cluster.find("Service", WEB).metadata.uid },
    ];
    cluster.apply({
      kind: "EndpointSlice",
      addressType: "IPv4",
      metadata: { ...WEB, name, ownerReferences },
    });
  }
  await clock.advance(100);
  expect(cluster.objects("EndpointSlice").map(({ metadata }) => metadata.name)).toEqual(["new"]);
});
