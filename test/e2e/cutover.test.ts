import { expect } from "vitest";
import { readObjects } from "../support/env/cluster-env.ts";
import { getStrictIpFlags, TUNED_FLAGS } from "../support/env/control-plane.ts";
import { createTest } from "../support/env/real-test.ts";
import { createRandomCluster, resyncBuiltIn } from "../support/fixtures/random-cluster.ts";
import { getObjectKey } from "../support/oracle/facts.ts";
import { findMismatches } from "../support/oracle/reference-model.ts";
import { sleep, waitUntil } from "../support/wait.ts";

// Some random pods have legacy IP formats, which a strict server refuses to create.
const test = createTest({ flags: getStrictIpFlags(false) });

test("taking over and restarting write nothing, and the built-in controllers take over again", async ({
  plane,
  env,
}) => {
  const { admin } = plane;
  const cluster = createRandomCluster(101, { hasInvalidPods: false });
  const readCluster = () => readObjects(admin, [...cluster.namespaces, env.namespace]);

  /**
   * Resyncs mismatched Services, because the built-in controllers can sync before they have cached the Nodes.
   */
  const waitForBuiltInConvergence = (isTolerated = (_mismatch) => false) =>
    waitUntil(async () => {
      await sleep(500);
      const objects = await readCluster();
      const mismatches = findMismatches(objects).filter((mismatch) => !isTolerated(mismatch));
      const mismatchedKeys = objects.services
        .map(getObjectKey)
        .filter((key) => mismatches.some((mismatch) => mismatch.includes(key)));
      await resyncBuiltIn(mismatchedKeys)(admin);
      expect(mismatches).toEqual([]);
    }, 60_000);

  async function startWithoutWriting() {
    const writeCount = env.proxy.writes().length;
    const program = await env.start({ clusterWide: true });
    // Readiness follows the initial resync, so every Service that needs a sync is already queued.
    await waitUntil(async () =>
      expect((await program.metrics())("slicekeeper_index_entries", { index: "queues" })).toBe(0),
    );
    expect((await env.waitUntilIdle()).slice(writeCount)).toEqual([]);
    return program;
  }

  await cluster.build()(admin);
  await Promise.all([env.addService({ ipFamilies: ["IPv4", "IPv6"] }), env.addPods(120)]);
  const builtIn = plane.startControllerManager({ flags: TUNED_FLAGS });
  await waitForBuiltInConvergence();
  await builtIn.kill();
  env.watcher.reset();

  const first = await startWithoutWriting();
  await env.addService({ selector: { app: "web" } }, "made-by-us");
  await Promise.all([cluster.change()(admin), env.runRollingUpdate(10)]);
  await waitUntil(async () => expect(findMismatches(await readCluster())).toEqual([]));
  await first.stop();
  await (await startWithoutWriting()).stop();

  plane.startControllerManager({ flags: TUNED_FLAGS });
  await Promise.all([env.setReady("web-50", false), admin.delete("Pod", env.ref("web-51")), env.addPods(5)]);
  await env.waitForConvergence();
  // The built-in controller keeps existing hints regardless of zone load.
  await waitForBuiltInConvergence((mismatch) => mismatch.endsWith("another zone could give"));
  env.assertNoGapOrDuplicate();
});
