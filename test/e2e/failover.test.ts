import { describe, expect } from "vitest";
import { test } from "../support/env/real-test.ts";
import { startChurn } from "../support/fixtures/churn.ts";
import { waitUntil } from "../support/wait.ts";

const isLeader = async (program) => (await program.metrics())("leader_election_master_status") === 1;

/** Starts a leader and a standby with default settings during a rollout. Only the leader uses the proxy. */
async function startReplicas(plane, env, onTestFinished) {
  const leader = await env.startWithService(8, {}, { leaderElect: true });
  const standby = await env.start({ leaderElect: true, kubeconfig: plane.kubeconfig });
  const churn = await startChurn(env);
  onTestFinished(churn.stop);
  await churn.waitForReplacement();
  expect([await isLeader(leader), await isLeader(standby)]).toEqual([true, false]);

  async function expectInvariantsHold() {
    await churn.waitForReplacement();
    await churn.stop();
    await env.waitForConvergence();
    env.assertNoGapOrDuplicate();
    expect(churn.regressions).toEqual([]);
  }
  return { leader, standby, churn, expectInvariantsHold };
}

describe.concurrent("under churn, the standby takes over from a leader", () => {
  test("that gets SIGTERM, and releases the Lease", async ({ plane, env, onTestFinished }) => {
    const name = `slicekeeper.namespace-${env.namespace}`;
    const holders = new Set();
    const scope = { namespace: "kube-system", fieldSelector: `metadata.name=${name}` };
    const leases = await env.admin.watch("Lease", scope, (_, { spec }) =>
      holders.add(spec.holderIdentity ?? ""),
    );
    onTestFinished(leases.stop);
    const { leader, standby, expectInvariantsHold } = await startReplicas(plane, env, onTestFinished);

    expect(await leader.stop()).toEqual({ code: 0, signal: null });
    await waitUntil(() => isLeader(standby));
    await expectInvariantsHold();

    const identity = expect.stringMatching(/^.+_[\da-f-]{36}$/);
    expect([...holders]).toEqual([identity, "", identity]);
    expect(leases.objects()[0].spec).toMatchObject({
      leaseDurationSeconds: 6,
      leaseTransitions: 1,
      renewTime: expect.stringMatching(/:\d\d\.\d{6}Z$/),
    });
  });

  test("that is killed", async ({ plane, env, onTestFinished }) => {
    const { leader, standby, expectInvariantsHold } = await startReplicas(plane, env, onTestFinished);
    await leader.kill();
    await waitUntil(() => isLeader(standby));
    await expectInvariantsHold();
  });

  test("that is suspended, and resumes as a standby that can lead again", async ({
    plane,
    env,
    onTestFinished,
  }) => {
    const { leader, standby, churn, expectInvariantsHold } = await startReplicas(plane, env, onTestFinished);
    // On resuming, the old leader sees the new leader's slices before the pod events that caused them.
    const release = env.proxy.stallWatches("pods");
    leader.signal("SIGSTOP");
    await waitUntil(() => isLeader(standby));
    await churn.waitForReplacement();

    leader.signal("SIGCONT");
    await waitUntil(() => leader.getLogs().some(({ msg }) => msg === "became a standby"));
    release();
    await churn.waitForReplacement();

    await standby.stop();
    await waitUntil(() => isLeader(leader));
    await expectInvariantsHold();
  });
});
