import { expect, test, vi } from "vitest";
import { PageTooLargeError } from "../../../src/client/limits.ts";
import { listAll } from "../../../src/informer/list.ts";
import { VirtualClock } from "../../../src/testing/index.ts";
import { createInformerEnv, startInformer } from "./informer-env.ts";

const PAGE_DELAY_MS = 14_000;
const delayPages = ({ verb, ref }) =>
  verb === "list" && !ref.name && !ref.labelSelector ? { delayMs: PAGE_DELAY_MS } : undefined;

/** Starts a relist of 600 pods, and returns between its two pages. Pods 598 and 599 changed before it. */
async function startRelist() {
  const env = await startInformer(600);
  env.client.fault = delayPages;
  env.client.expireWatches();
  const missedVersion = env.putPod(599);
  env.cluster.remove("Pod", env.getRef(598));
  await env.clock.advance(PAGE_DELAY_MS + 1000);
  expect(env.informer.cache.isListing).toBe(true);
  return { ...env, missedVersion };
}

test("events during a relist are applied at once, and survive the later pages and the sweep", async () => {
  const env = await startRelist();
  const expected = [env.putPod(0), env.putPod(550), env.putPod(600), undefined];
  env.cluster.remove("Pod", env.getRef(551));
  const getVersions = () => [0, 550, 600, 551].map(env.getCachedVersion);
  await env.clock.advance(1);
  expect(getVersions()).toEqual(expected);
  await env.clock.advance(PAGE_DELAY_MS);
  expect([env.informer.cache.isListing, env.informer.lastError]).toEqual([false, undefined]);
  expect(getVersions()).toEqual(expected);
  expect([598, 599].map(env.getCachedVersion)).toEqual([undefined, env.missedVersion]);
});

test("a read by name during a relist returns changes that precede the list's resourceVersion", async () => {
  const env = await startRelist();
  await env.clock.until(Promise.all([598, 599].map((index) => env.confirm(env.getRef(index)))));
  expect([598, 599].map(env.getCachedVersion)).toEqual([undefined, env.missedVersion]);
  expect(env.informer.cache.isListing).toBe(true);
});

test("a later page does not revert a read that is ahead of the watch", async () => {
  const env = await startRelist();
  env.client.setLag("Pod", 50_000);
  const expected = [env.putPod(550), env.putPod(600), undefined];
  env.cluster.remove("Pod", env.getRef(551));
  await env.clock.until(Promise.all([550, 600, 551].map((index) => env.confirm(env.getRef(index)))));
  await env.clock.advance(PAGE_DELAY_MS);
  expect([550, 600, 551].map(env.getCachedVersion)).toEqual(expected);
});

test("a watch that reaches the server's resourceVersion proves no freshness until the relist ends", async () => {
  const env = await startRelist();
  const missedAt = env.clock.now() - PAGE_DELAY_MS - 1000;
  await env.clock.until(env.confirm(env.getRef(598)));
  env.putPod(0);
  await env.clock.advance(1000);
  expect(env.informer.freshness.isFreshAt("", missedAt)).toBe(false);
  await env.clock.advance(PAGE_DELAY_MS);
  expect(env.informer.freshness.isFreshAt("", missedAt)).toBe(true);
});

test("a relist whose second page keeps failing reports the error although its watch is open", async () => {
  const env = await startInformer(600);
  env.client.fault = ({ ref }) => (ref.continue ? { delayMs: 2000, refuse: 500 } : undefined);
  env.client.expireWatches();
  const errors = [];
  env.informer.onErrorChange = () => errors.push(env.informer.lastError);
  await env.clock.advance(10_000);
  expect(errors).not.toContain(undefined);
  expect(env.informer.lastError).toContain("cannot list pods");
  env.client.fault = () => undefined;
  await env.clock.advance(10_000);
  expect([env.informer.cache.isListing, env.informer.lastError]).toEqual([false, undefined]);
});

test.each(["initial list", "relist"])(
  "a slow %s that outlasts the watch history ends in a working watch",
  async (phase) => {
    const env = createInformerEnv(3010, { history: 5 });
    if (phase === "relist") await env.start();
    env.client.fault = delayPages;
    env.client.expireWatches();
    void env.informer.waitForCacheSync();
    for (let second = 0; second < 120; second++) {
      const version = env.putPod(3009 - second);
      await env.clock.advance(1000);
      if (second > PAGE_DELAY_MS / 1000) expect(env.getCachedVersion(3009 - second)).toBe(version);
    }
    expect([env.informer.cache.records.size, env.informer.cache.isListing]).toEqual([3010, false]);
    expect(env.requests.map(({ ref }) => ref.limit)).toEqual([500, 1071, 2295]);
  },
);

test.each([
  { name: "stays constant if pages are fast", getDurationMs: () => 900, expected: [500, 500, 500, 500] },
  { name: "grows if each request is slow", getDurationMs: () => 2000, expected: [500, 2000, 8000, 32_000] },
  {
    name: "stops growing at 30 s per page",
    getDurationMs: (limit) => limit * 10,
    expected: [500, 2000, 3000, 3000],
  },
  { name: "stops growing at 16 MiB", objectBytes: 4096, expected: [500, 2000, 4096, 4096] },
  { name: "does not grow again after an oversized page", maxLimit: 1000, expected: [500, 2000, 500, 500] },
])(
  "the page size $name",
  async ({ getDurationMs = () => 2000, objectBytes = 1, maxLimit = Infinity, expected }) => {
    const clock = new VirtualClock();
    const list = vi.fn(async (_kind, { limit }, visit) => {
      if (limit > maxLimit) throw new PageTooLargeError();
      await clock.advance(getDurationMs(limit));
      const object = new Uint8Array(objectBytes);
      for (let index = 0; index < limit; index++) visit(object);
      return { resourceVersion: "1", continue: list.mock.calls.length < expected.length ? "next" : "" };
    });
    await listAll({ list }, "Pod", {}, () => {}, new AbortController().signal, undefined, clock);
    expect(list.mock.calls.map(([, { limit }]) => limit)).toEqual(expected);
  },
);
