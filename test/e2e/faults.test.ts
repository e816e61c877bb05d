import { describe, expect } from "vitest";
import { pod } from "../../src/testing/builders.ts";
import { test } from "../support/env/real-test.ts";
import { mapConcurrently, sleep, waitUntil } from "../support/wait.ts";

const LAG_MS = 5000;

const getReadyzStatus = async (program) => (await program.get("/readyz")).status;

/** Ends the watch of `resource` and answers the next one with 410, which forces a relist. */
function expireWatch(proxy, resource) {
  proxy.inject({ verb: "watch", resource }, { status: 410 }, 1);
  proxy.resetWatches(resource);
}

describe.concurrent("with network faults", () => {
  // This test idles for over a minute, so it starts first.
  test("a stalled watch fails /readyz, and its changes are still published", async ({ env }) => {
    const program = await env.startWithService(3);
    const release = env.proxy.stallWatches("pods");
    await env.setReady("web-0", false);
    await waitUntil(async () => expect(await getReadyzStatus(program)).toBe(503), 120_000);
    expect((await program.get("/healthz")).status).toBe(200);
    await env.waitForConvergence();

    release();
    await waitUntil(async () => expect(await getReadyzStatus(program)).toBe(200));
    env.assertNoGapOrDuplicate();
  });

  test("nine withdrawals are published without waiting for a lagging slice watch", async ({ env }) => {
    await env.startWithService(10);
    env.watcher.reset();
    env.proxy.lag("endpointslices", LAG_MS);
    for (let index = 0; index < 9; index++) {
      await env.setReady(`web-${index}`, false);
      await sleep(100);
    }
    await env.waitForConvergence();
    expect([...env.watcher.latencies, ...env.watcher.waits]).toHaveLength(9);
    expect(env.watcher.latency(1)).toBeLessThan(LAG_MS);

    const writeCount = (await env.waitUntilIdle()).length;
    await sleep(LAG_MS);
    expect(env.proxy.writes(), "delayed watch events cause no write").toHaveLength(writeCount);
    env.assertNoGapOrDuplicate();
  });

  test("a create whose response is lost while the watch lags causes no duplicate", async ({ env }) => {
    const create = { verb: "create", resource: "endpointslices" };
    env.proxy.lag("endpointslices", LAG_MS);
    env.proxy.inject(create, { reply: "lost" }, 1);
    await env.startWithService(3);
    await env.addPods(2);
    await env.waitForConvergence();
    await sleep(LAG_MS);

    expect(env.proxy.requests(create)[0].status).toBe(201);
    expect(env.getSlices()).toHaveLength(1);
    env.assertNoGapOrDuplicate();
  });

  test.for(["services", "pods", "nodes", "endpoints", "endpointslices"])(
    "a failed, truncated or corrupt list of %s is never treated as empty",
    async (resource, { env }) => {
      const { proxy } = env;
      const isFullList = (request) =>
        request.verb === "list" && request.resource === resource && !request.query.has("fieldSelector");
      const program = await env.startWithService(3);
      const writeCount = proxy.writes().length;

      proxy.inject(isFullList, { status: 500 }, 1);
      proxy.inject(isFullList, { reply: "partial" }, 1);
      proxy.inject(isFullList, { status: 200 }, 1);
      const removeFault = proxy.inject(isFullList, { status: 404 });
      expireWatch(proxy, resource);
      await waitUntil(() => proxy.requests(isFullList).at(-1).status === 404);
      expect(await getReadyzStatus(program)).toBe(503);

      removeFault();
      await waitUntil(async () => expect(await getReadyzStatus(program)).toBe(200));
      expect(await env.waitUntilIdle()).toHaveLength(writeCount);
      await env.setReady("web-0", false);
      await env.waitForConvergence();
    },
  );

  test("a list whose second page fails withdraws nothing, at startup or on a relist", async ({ env }) => {
    const { proxy, namespace } = env;
    const firstPage = Array.from({ length: 500 }, (_, index) => pod(`early-${index}`, { namespace }));
    await mapConcurrently(firstPage, (object) => env.admin.create(object));
    await (await env.startWithService(3)).stop();
    const writeCount = proxy.writes().length;

    const isSecondPage = ({ resource, query }) => resource === "pods" && Boolean(query.get("continue"));
    const failTwice = () => [500, 410].map((status) => proxy.inject(isSecondPage, { status }, 1));
    const getStatuses = () => proxy.requests(isSecondPage).map(({ status }) => status);
    failTwice();
    await env.start();
    failTwice();
    expireWatch(proxy, "pods");
    await waitUntil(() => expect(getStatuses()).toEqual([200, 500, 410, 200, 500, 410, 200]));
    expect(await env.waitUntilIdle()).toHaveLength(writeCount);
  });

  test.for([
    ["write", { verb: "update", resource: "endpointslices" }],
    ["watch", { verb: "watch", resource: "pods" }],
  ])("a throttled %s is not retried before its Retry-After", async ([, match], { env }) => {
    const { proxy } = env;
    await env.startWithService(3);
    proxy.inject(match, { status: 429, headers: { "retry-after": "3" } }, 1);
    proxy.resetWatches("pods");
    await env.setReady("web-0", false);
    const throttled = await waitUntil(
      () => proxy.requests(match).find(({ status }) => status === 429) ?? false,
    );
    await env.setReady("web-1", false);
    await env.waitForConvergence();

    const retry = proxy.requests(match).find(({ at }) => at > throttled.at);
    expect(retry.at - throttled.at).toBeGreaterThan(2990);
  });
});
