import { expect } from "vitest";
import { pod, podIP, service } from "../../src/testing/builders.ts";
import { getShardIndex } from "../../src/util/hash.ts";
import { readObjects } from "../support/env/cluster-env.ts";
import { buildReadyStatus } from "../support/env/kubelet.ts";
import { startProgram } from "../support/env/program.ts";
import { test } from "../support/env/real-test.ts";
import { startChurn } from "../support/fixtures/churn.ts";
import { findMismatches } from "../support/oracle/reference-model.ts";
import { mapConcurrently, waitUntil } from "../support/wait.ts";

const TENANTS = Array.from({ length: 36 }, (_, index) => `team-${index}`);
const ROLLING_POD_COUNT = 4;

test("three shards converge a cluster, survive the loss of one and a change to four", async ({
  plane: { admin, kubeconfig },
  env,
  onTestFinished,
}) => {
  async function startShard(index, count) {
    const shard = await startProgram({ kubeconfig, leaderElect: true, flags: [`--shard=${index}/${count}`] });
    onTestFinished(shard.kill);
    return shard;
  }
  const startShards = (count) => Promise.all(Array.from({ length: count }, (_, i) => startShard(i, count)));
  // The empty name lists every namespace.
  const waitForConvergence = (namespaces = [""]) =>
    waitUntil(async () => expect(findMismatches(await readObjects(admin, namespaces))).toEqual([]), 60_000);
  const setReady = (ready) =>
    mapConcurrently(TENANTS, (namespace) =>
      admin.patchStatus("Pod", { namespace, name: "web-0" }, buildReadyStatus(ready)),
    );

  async function expectBalancedShards(shards) {
    const pods = await admin.list("Pod");
    for (const [index, shard] of shards.entries()) {
      const shardPods = pods.filter(
        ({ metadata }) => getShardIndex(metadata.namespace, shards.length) === index,
      );
      await waitUntil(async () =>
        expect((await shard.metrics())("slicekeeper_index_entries", { index: "pods" })).toBe(
          shardPods.length,
        ),
      );
      expect(Math.abs(shardPods.length / (pods.length / shards.length) - 1)).toBeLessThan(0.5);
    }
  }

  await mapConcurrently(TENANTS, async (namespace) => {
    await admin.createNamespace(namespace);
    await admin.create(service("web", { namespace }));
    await admin.putPod(pod("web-0", { namespace, ip: podIP(0) }));
  });
  await Promise.all([env.addService(), env.addPods(ROLLING_POD_COUNT)]);
  const oldShards = await startShards(3);
  await waitForConvergence();
  await expectBalancedShards(oldShards);

  const churn = await startChurn(env);
  onTestFinished(churn.stop);
  const killedIndex = getShardIndex(env.namespace, 3);
  await oldShards[killedIndex].kill();
  await setReady(false);
  await waitForConvergence(TENANTS.filter((namespace) => getShardIndex(namespace, 3) !== killedIndex));
  const unmanagedNamespaces = TENANTS.filter((namespace) => getShardIndex(namespace, 3) === killedIndex);
  expect(findMismatches(await readObjects(admin, unmanagedNamespaces))).not.toEqual([]);
  oldShards[killedIndex] = await startShard(killedIndex, 3);
  await waitForConvergence(unmanagedNamespaces);

  // Until the old shards stop, every namespace has two leaders, as in a rollout.
  const newShards = await startShards(4);
  await Promise.all([setReady(true), churn.waitForReplacement()]);
  await Promise.all(oldShards.map((shard) => shard.stop()));
  await churn.waitForReplacement();
  await churn.stop();
  await waitForConvergence();
  await env.waitForConvergence();
  await expectBalancedShards(newShards);
  env.assertNoGapOrDuplicate();
  expect(churn.regressions).toEqual([]);
});
