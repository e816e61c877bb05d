import { describe, expect } from "vitest";
import { IS_HTTP1_ONLY } from "../support/env/control-plane.ts";
import { RUNTIME_NAMES } from "../support/env/program.ts";
import { test } from "../support/env/real-test.ts";
import { startBalancer } from "../support/faults/balancer.ts";
import { startWebhook, WEBHOOK_LABELS } from "../support/faults/webhook.ts";
import { createGate, mapConcurrently, sleep, waitUntil } from "../support/wait.ts";

// These tests assert the order of events. test/integration/slow-server.test.ts covers timing, in virtual
// time.

const RENEWAL = { verb: "update", resource: "leases" };
const isFullList = ({ verb, query }) => verb === "list" && !query.has("fieldSelector");
const getLogMessages = (program, ...levels) =>
  program.getLogs().flatMap(({ level, msg }) => (levels.includes(level) ? msg : []));
const getRoleChanges = (program) =>
  getLogMessages(program, "info").filter((message) => message.startsWith("became"));

/** Returns the names of the Services whose slices list an unready endpoint. */
const getWithdrawnServices = (env) =>
  env
    .getSlices()
    .filter(({ endpoints }) => endpoints?.some(({ conditions }) => !conditions.ready))
    .map(({ metadata }) => metadata.ownerReferences[0].name);

/** Adds the Service `otherPod` with one pod, and returns the pod's name. */
async function addOtherService(env) {
  await env.addService({}, "other");
  return (await env.addPods(1, { labels: { app: "other" } }))[0].metadata.name;
}

describe.concurrent.each(RUNTIME_NAMES)("on %s", (runtime) => {
  test("a load balancer that closes idle connections causes no warning and no readiness failure", async ({
    plane,
    env,
    onTestFinished,
  }) => {
    const balancer = await startBalancer([plane.url], { idleMs: 20_000 });
    onTestFinished(balancer.stop);
    const kubeconfig = plane.writeKubeconfig({ server: balancer.url });
    const program = await env.startWithService(2, {}, { runtime, kubeconfig });
    for (let second = 0; second < 30; second++) {
      expect((await program.get("/readyz")).status).toBe(200);
      await sleep(1000);
    }
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    expect(getLogMessages(program, "warn", "error")).toEqual([]);
    // HTTP/1.1 has no pings, so its watches are closed and then resumed.
    expect(balancer.counts.idled > 0).toBe(IS_HTTP1_ONLY);
  });

  test.for([2200, 4500])(
    "when every request takes %i ms, one of two replicas leads throughout and publishes 15 withdrawals",
    async (delayMs, { env }) => {
      const leader = await env.startWithService(15, {}, { runtime, leaderElect: true });
      const standby = await env.start({ runtime, leaderElect: true });
      const listCount = env.proxy.requests({ verb: "list", resource: "pods" }).length;
      env.proxy.inject({}, { delayMs });
      for (let index = 0; index < 15; index++) {
        await env.setReady(`web-${index}`, false);
        await sleep(1000);
      }
      await env.waitForConvergence();
      const lease = { namespace: "kube-system", name: `slicekeeper.namespace-${env.namespace}` };
      const { spec } = await env.admin.get("Lease", lease);
      expect([spec.leaseTransitions, spec.leaseDurationSeconds > 6, getRoleChanges(standby)]).toEqual([
        0,
        true,
        [],
      ]);
      expect(getRoleChanges(leader).at(-1)).toBe("became the leader");
      expect(env.proxy.requests({ verb: "list", resource: "pods" })).toHaveLength(listCount);
    },
  );

  test("when only Lease writes take 3 s, a single replica leads throughout", async ({ env }) => {
    // Two renewals still exceed the renew deadline, but the longer Lease does not expire under load.
    const flags = ["--leader-elect-lease-duration=15s"];
    const program = await env.start({ runtime, leaderElect: true, flags });
    const before = env.proxy.requests({ ...RENEWAL, status: 200 }).length;
    env.proxy.inject(RENEWAL, { delayMs: 3000 });
    await waitUntil(() => env.proxy.requests({ ...RENEWAL, status: 200 }).length > before + 4, 60_000);
    expect(getRoleChanges(program)).toEqual(["became the leader"]);
  });

  test("the leader keeps publishing while Lease writes fail", async ({ env }) => {
    const program = await env.startWithService(2, {}, { runtime, leaderElect: true });
    env.proxy.inject(RENEWAL, { status: 500 });
    await waitUntil(() => env.proxy.requests({ ...RENEWAL, status: 500 }).length > 8, 60_000);
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    expect(getRoleChanges(program).at(-1)).toBe("became the leader");
  });

  test("a write waits for the timeout of a webhook that never responds", async ({
    plane,
    env,
    onTestFinished,
  }) => {
    await env.startWithService(2, { labels: WEBHOOK_LABELS }, { runtime, kubeconfig: plane.kubeconfig });
    const webhook = await startWebhook(plane, env.namespace);
    onTestFinished(webhook.stop);
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    expect(webhook.getCallCount()).toBe(2);
  });

  test("a watch that is admitted 12 s late causes no relist", async ({ env }) => {
    const program = await env.startWithService(2, {}, { runtime });
    const listCount = env.proxy.requests(isFullList).length;
    env.proxy.inject({ verb: "watch" }, { delayMs: 12_000 });
    // A watch that is reset immediately after it opens counts as a failure.
    await env.waitUntilIdle();
    env.proxy.resetWatches();
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    expect([env.proxy.requests(isFullList).length, getLogMessages(program, "warn")]).toEqual([listCount, []]);
  });

  test("black-holed connections are replaced", async ({ plane, env, onTestFinished }) => {
    const balancer = await startBalancer([plane.url]);
    onTestFinished(balancer.stop);
    await env.startWithService(
      2,
      {},
      { runtime, kubeconfig: plane.writeKubeconfig({ server: balancer.url }) },
    );
    balancer.blackHole();
    await env.setReady("web-0", false);
    await waitUntil(() => getWithdrawnServices(env).length > 0, IS_HTTP1_ONLY ? 150_000 : 50_000);
  });

  test("watch events keep arriving while the read between two watches hangs", async ({ env }) => {
    const program = await env.startWithService(2, {}, { runtime });
    const isConsistentRead = ({ verb, resource, query }) =>
      verb === "list" && resource === "pods" && query.has("fieldSelector");
    env.proxy.inject(isConsistentRead, { holdUntil: createGate().opened });
    env.proxy.resetWatches("pods");
    await waitUntil(() => env.proxy.requests(isConsistentRead).length > 0);
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    expect(env.proxy.requests(isConsistentRead).filter(({ status }) => status)).toEqual([]);
    expect((await program.get("/readyz")).status).toBe(200);
  });

  test("Retry-After delays only the request that got it", async ({ env }) => {
    await env.addPods(1);
    const otherPod = await addOtherService(env);
    await env.startWithService(0, {}, { runtime });
    const update = { verb: "update", resource: "endpointslices" };
    env.proxy.inject(update, { status: 429, headers: { "retry-after": "60" } }, 1);
    await env.setReady("web-0", false);
    await waitUntil(() => env.proxy.requests(update).some(({ status }) => status === 429));
    await env.setReady(otherPod, false);
    await waitUntil(() => getWithdrawnServices(env).length > 0);
    expect(getWithdrawnServices(env)).toEqual(["other"]);
  });
});

// Each of these tests briefly saturates the CPU, so they run sequentially.
test.for(RUNTIME_NAMES)(
  "a hanging webhook on 119 Services blocks neither another Service nor shutdown, on %s",
  async (runtime, { plane, env, onTestFinished }) => {
    const names = Array.from({ length: 119 }, (_, index) => `covered-${index}`);
    await mapConcurrently(names, (name) =>
      env.addService({ selector: { app: "web" }, labels: WEBHOOK_LABELS }, name),
    );
    await env.addPods(2);
    const otherPod = await addOtherService(env);
    const program = await env.start({ runtime, kubeconfig: plane.kubeconfig, leaderElect: true });
    await env.waitForConvergence();
    const webhook = await startWebhook(plane, env.namespace, { timeoutSeconds: 30 });
    onTestFinished(webhook.stop);

    await env.setReady("web-0", false);
    await waitUntil(() => webhook.getCallCount() === 2 * names.length);
    await env.setReady(otherPod, false);
    await waitUntil(() => getWithdrawnServices(env).length > 0);
    expect(await program.stop()).toEqual({ code: 0, signal: null });
    expect(getWithdrawnServices(env)).toEqual(["other"]);
  },
);
