import { expect } from "vitest";
import { test } from "../support/env/real-test.ts";
import { waitUntil } from "../support/wait.ts";

const DUAL_STACK = { ipFamilies: ["IPv4", "IPv6"] };
const flags = ["--max-endpoints-per-slice=8"];

// These tests stop the shared control plane, so they run sequentially.

test("a rollout survives the API server being killed and restarted", async ({ plane, env }) => {
  const program = await env.startWithService(30, DUAL_STACK, { kubeconfig: plane.kubeconfig, flags });
  await env.runRollingUpdate(30, async () => {
    await plane.killApiServer();
    await waitUntil(async () => expect((await program.get("/readyz")).status).toBe(503));
    await plane.startApiServer();
  });
  await env.waitForConvergence();
  env.assertNoGapOrDuplicate();
  await waitUntil(async () => expect((await program.get("/readyz")).status).toBe(200));
});

test("a rollout survives the controller being killed and restarted", async ({ env }) => {
  let program = await env.startWithService(40, DUAL_STACK, { flags });
  await env.runRollingUpdate(40, async () => {
    for (let killCount = 0; killCount < 3; killCount++) {
      await program.kill();
      program = await env.start({ flags });
    }
  });
  await env.waitForConvergence();
  env.assertNoGapOrDuplicate();
  await env.waitUntilIdle();
});

test("objects converge with no further event after etcd is restored from an older snapshot", async ({
  plane,
  env,
}) => {
  await env.startWithService(10, DUAL_STACK, { flags });
  // The snapshot contains an unpublished pod change, so the restored state needs a write.
  const release = env.proxy.stallWatches("pods");
  await env.setReady("web-9", false);
  const restore = plane.snapshotEtcd();
  release();
  await env.runRollingUpdate(8);
  await env.addService({ selector: { app: "web" } }, "later");
  await env.waitForConvergence();

  await restore();
  expect(await env.admin.find("Service", env.ref("later"))).toBeUndefined();
  await env.waitForConvergence();
  await env.setReady("web-0", false);
  await env.addPods(2);
  await env.waitForConvergence();
  await env.waitUntilIdle();
  expect(await env.admin.find("Endpoints", env.ref("later"))).toBeUndefined();
});
