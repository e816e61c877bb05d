import { expect, onTestFinished, test } from "vitest";
import { nodes } from "../../src/testing/builders.ts";
import { createClusterEnv } from "../support/env/cluster-env.ts";
import { startControlPlane } from "../support/env/control-plane.ts";
import { POISON_FREED_MEMORY, RUNTIME_NAMES } from "../support/env/program.ts";
import { startBalancer } from "../support/faults/balancer.ts";
import { startChurn } from "../support/fixtures/churn.ts";
import { waitUntil } from "../support/wait.ts";

const DELAY_MS = 4500;

test("two replicas per runtime publish with no gap behind a load balancer, through GOAWAY, a restart and high latency", async () => {
  const plane = await startControlPlane({ flags: ["--goaway-chance=0.02"] });
  onTestFinished(plane.stop);
  await Promise.all(nodes(3).map((node) => plane.admin.create(node)));
  const second = await plane.addApiServer();
  // The balancer passes TLS through, so that the servers' own GOAWAY frames arrive.
  const balancer = await startBalancer([plane.url, second.url]);
  onTestFinished(balancer.stop);
  const kubeconfig = plane.writeKubeconfig({ server: balancer.url });

  const installs = await Promise.all(
    RUNTIME_NAMES.map(async (runtime) => {
      const env = await createClusterEnv(plane);
      onTestFinished(env.close);
      const options = { runtime, kubeconfig, leaderElect: true, env: POISON_FREED_MEMORY };
      const replicas = [await env.startWithService(12, {}, options), await env.start(options)];
      const churn = await startChurn(env, 2);
      onTestFinished(churn.stop);
      return { runtime, env, replicas, churn };
    }),
  );
  const getSliceGeneration = (env) => env.getSlices()[0].metadata.generation;
  /** Waits for a pod replacement and `updateCount` more slice updates in every install. */
  const waitForUpdates = (updateCount) =>
    Promise.all(
      installs.map(async ({ env, churn }) => {
        const targetGeneration = getSliceGeneration(env) + updateCount;
        await churn.waitForReplacement();
        await waitUntil(() => getSliceGeneration(env) >= targetGeneration, 90_000);
      }),
    );

  await waitForUpdates(30);
  await second.restart(() => waitForUpdates(10));
  await waitForUpdates(10);
  balancer.delay(DELAY_MS);
  await waitForUpdates(4);
  balancer.delay(0);
  await waitForUpdates(10);

  for (const { runtime, env, replicas, churn } of installs) {
    await churn.stop();
    await env.waitForConvergence();
    env.assertNoGapOrDuplicate();
    expect(churn.regressions).toEqual([]);
    for (const replica of replicas) {
      const exit = await replica.stop();
      expect(exit, [runtime, ...replica.lines.slice(-60)].join("\n")).toEqual({ code: 0, signal: null });
    }
  }
});
