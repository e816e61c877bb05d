import { expect, test, vi } from "vitest";
import { decodeIdentity } from "../../../src/api/protobuf/identity.ts";
import { encodeObject } from "../../../src/api/protobuf/plain.ts";
import { Cache } from "../../../src/informer/cache.ts";
import { ConsistentReader } from "../../../src/informer/consistent-read.ts";
import { MemoryCluster, service } from "../../../src/testing/index.ts";
import { systemClock } from "../../../src/util/clock.ts";

test("a read that predates a delete does not restore the object, even after the watch delivers its last write", () => {
  const cache = new Cache((_, id) => id, systemClock);
  const bytes = encodeObject("Endpoints", {
    metadata: { namespace: "shop", name: "web", uid: "u", resourceVersion: "5" },
  });
  const id = decodeIdentity(bytes);
  cache.endList("4");
  cache.applyWrite(id);
  cache.applyDelete(id);
  cache.applyEvent(id, bytes);
  cache.applyRead(id, "7", bytes);
  expect(cache.get("shop", "web")).toBeUndefined();
});

test("a consistent read detects an etcd restore that lost only writes that the watch had not delivered", async () => {
  const cluster = new MemoryCluster();
  const cache = new Cache((_, id) => id, systemClock);
  const onRestored = vi.fn();
  const context = { cluster, signal: new AbortController().signal };
  const reader = new ConsistentReader(context, {
    kind: "Service",
    cache,
    scope: {},
    filter: () => true,
    onRestored,
  });
  cache.endList(await reader.fetchResourceVersion());
  const restore = cluster.backUp();
  const ref = { namespace: "default", name: "web" };
  cache.applyWrite(
    decodeIdentity(await cluster.create("Service", ref, encodeObject("Service", service("web")))),
  );
  restore();
  await expect(reader.refresh(ref)).rejects.toThrow("decreased");
  expect(onRestored).toHaveBeenCalledOnce();
});
