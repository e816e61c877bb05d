import { describe, expect, test } from "vitest";
import { startInformer } from "./informer-env.ts";

const LAG_MS = 20_000;

describe("confirm by name", () => {
  test("sends one GET without delay if urgent, while the watch lags and LISTs are slow", async () => {
    const env = await startInformer(3, LAG_MS);
    env.client.fault = ({ verb }) => (verb === "list" ? { delayMs: 3000 } : undefined);
    const startedAt = env.clock.now();
    for (let round = 0; round < 12; round++) {
      const version = env.putPod(0);
      await env.clock.until(env.confirm(env.getRef(0), true));
      expect(env.getCachedVersion(0)).toBe(version);
    }
    await env.clock.until(env.confirm(env.getRef(1), true));
    expect(env.clock.now()).toBe(startedAt);
    expect(env.getVerbs()).toEqual(Array(13).fill("get"));
  });

  test("proves absence with a LIST, so that older watch events do not restore the object", async () => {
    const env = await startInformer(1, LAG_MS);
    env.putPod(0);
    await env.clock.advance(1000);
    env.cluster.remove("Pod", env.getRef(0));
    await env.clock.until(env.confirm(env.getRef(0)));
    await env.clock.advance(LAG_MS - 500);
    expect([env.getVerbs(), env.getCachedVersion(0)]).toEqual([["get", "list"], undefined]);
  });

  test("uses LIST once RBAC has denied a GET", async () => {
    const env = await startInformer(1, LAG_MS);
    env.client.fault = ({ verb }) => (verb === "get" ? { refuse: 403 } : undefined);
    for (let round = 0; round < 2; round++) {
      const version = env.putPod(0);
      await env.clock.until(env.confirm(env.getRef(0)));
      expect(env.getCachedVersion(0)).toBe(version);
    }
    expect(env.getVerbs()).toEqual(["get", "list", "list"]);
  });

  test("uses LIST if the cluster has no get method", async () => {
    const env = await startInformer(1, LAG_MS);
    env.client.get = undefined;
    const version = env.putPod(0);
    await env.clock.until(env.confirm(env.getRef(0)));
    expect([env.getVerbs(), env.getCachedVersion(0)]).toEqual([["list"], version]);
  });

  test("merges a burst of 100 names into 4 GETs and one LIST", async () => {
    const env = await startInformer(100, LAG_MS);
    const versions = Array.from({ length: 100 }, (_, index) => env.putPod(index));
    await env.clock.until(Promise.all(versions.map((_, index) => env.confirm(env.getRef(index)))));
    expect(versions.map((_, index) => env.getCachedVersion(index))).toEqual(versions);
    expect(env.getVerbs()).toEqual([...Array(4).fill("get"), "list"]);
  });

  test("detects an etcd restore", async () => {
    const env = await startInformer(1);
    const [restoredVersion, restore] = [env.getCachedVersion(0), env.cluster.backUp()];
    env.putPod(0);
    await env.clock.advance(1000);
    env.client.fault = ({ verb }) => (verb === "watch" ? { delayMs: 10_000 } : undefined);
    restore();
    await expect(env.clock.until(env.confirm(env.getRef(0)))).rejects.toThrow("decreased");
    await env.clock.advance(1000);
    expect(env.getCachedVersion(0)).toBe(restoredVersion);
  });
});

describe("confirm by label selector", () => {
  const buildScope = (labelSelector) => ({ namespace: "default", labelSelector, matches: () => true });

  test.each([{ refuse: 500 }, { delayMs: 60_000 }])(
    "is unaffected by the fault %o in another read of its batch",
    async (fault) => {
      const env = await startInformer(1, LAG_MS);
      env.client.fault = ({ ref }) => (ref.labelSelector === "other" ? fault : undefined);
      const [version, startedAt] = [env.putPod(0), env.clock.now()];
      env.confirm(buildScope("other")).catch(() => {});
      await env.clock.until(env.confirm(buildScope("edit")));
      expect([env.getCachedVersion(0), env.clock.now() - startedAt]).toEqual([version, 10]);
    },
  );

  test.each([400, 414, 431])(
    "reads the namespace if the server rejects the selector with %i",
    async (refuse) => {
      const env = await startInformer(1, LAG_MS);
      env.client.fault = ({ ref }) => (ref.labelSelector ? { refuse } : undefined);
      const version = env.putPod(0);
      await env.clock.until(env.confirm(buildScope("app in (odd,,)")));
      expect(env.getCachedVersion(0)).toBe(version);
    },
  );

  test("does not send a selector of over 64 kB", async () => {
    const env = await startInformer(1, LAG_MS);
    const version = env.putPod(0);
    await env.clock.until(env.confirm(buildScope(`app notin (${"a,".repeat(40_000)}a)`)));
    expect(env.requests.map(({ ref }) => ref.labelSelector)).toEqual([undefined]);
    expect(env.getCachedVersion(0)).toBe(version);
  });
});

describe("confirmAll", () => {
  async function confirmAll({ clock, informer: { freshness } }) {
    const since = clock.now();
    await clock.until(freshness.confirmAll(since));
    return freshness.isFreshAt("", since);
  }

  test("reads a small cache with one LIST", async () => {
    const env = await startInformer(3, LAG_MS);
    const version = env.putPod(0);
    expect([await confirmAll(env), env.getCachedVersion(0), env.getVerbs()]).toEqual([
      true,
      version,
      ["list"],
    ]);
  });

  test("confirms a large, idle cache with one lookup and a bookmark", async () => {
    const env = await startInformer(2100);
    env.cluster.apply({ kind: "Node", metadata: { name: "node" } });
    expect(await confirmAll(env)).toBe(true);
    expect(env.requests.map(({ ref }) => ref.name)).toEqual(["slicekeeper"]);
  });

  test("retries a failed read, and resolves if every attempt fails", async () => {
    const env = await startInformer(3, LAG_MS);
    let remainingFailures = Infinity;
    env.client.fault = ({ verb }) =>
      verb === "list" && remainingFailures-- > 0 ? { refuse: 429 } : undefined;
    expect(await confirmAll(env)).toBe(false);
    remainingFailures = 3;
    expect(await confirmAll(env)).toBe(true);
  });

  test("sends nothing after an abort", async () => {
    const env = await startInformer(3);
    env.abortController.abort();
    expect([await confirmAll(env), env.requests]).toEqual([false, []]);
  });
});
