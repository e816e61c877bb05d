import { expect, test } from "vitest";
import { startInformer } from "./informer-env.ts";

async function beginWrite(lagMs = 0) {
  const env = await startInformer(1, lagMs);
  const { cache } = env.informer;
  const changes = [];
  cache.subscribe({ onChange: (_, after, origin) => changes.push([after?.resourceVersion, origin]) });
  cache.beginWrite(env.getRef(0));
  return { ...env, changes, endWrite: (origin?) => cache.endWrite(env.getRef(0), origin) };
}

test.each([
  ["read", "watch"],
  ["possiblyOwnWrite", "possiblyOwnWrite"],
])("endWrite(%s) replays every watch event in order, with the origin %s", async (origin, expectedOrigin) => {
  const env = await beginWrite();
  const versions = [env.putPod(0), env.putPod(0)];
  await env.clock.advance(10);
  expect(env.changes).toEqual([]);
  env.endWrite(origin);
  expect(env.changes).toEqual(versions.map((version) => [version, expectedOrigin]));
});

test("a full buffer drops the oldest events, and reports the gap as a read", async () => {
  const env = await beginWrite();
  const versions = Array.from({ length: 40 }, () => env.putPod(0));
  await env.clock.advance(10);
  env.endWrite();
  expect(env.changes).toEqual(
    versions.slice(-16).map((version, index) => [version, index ? "watch" : "read"]),
  );
});

test("a lagging watch does not revert a read that was buffered", async () => {
  const env = await beginWrite(5000);
  env.putPod(0);
  const version = env.putPod(0);
  await env.clock.until(env.confirm(env.getRef(0)));
  env.endWrite();
  await env.clock.advance(10_000);
  expect(env.changes).toEqual([[version, "read"]]);
});
