import { describe, expect } from "vitest";
import { ETCD_TOOLS } from "../support/env/control-plane.ts";
import { RUNTIME_NAMES } from "../support/env/program.ts";
import { createTest } from "../support/env/real-test.ts";
import { getToolVersion, hasTool } from "../support/env/tools.ts";
import { sleep } from "../support/wait.ts";

for (const etcdTool of ETCD_TOOLS) {
  const test = createTest({ etcdTool });

  describe.runIf(hasTool(etcdTool))(`on ${etcdTool}`, () => {
    test("the control plane runs the reported version of etcd", async ({ plane }) => {
      const response = await fetch(`${plane.etcdUrl}/version`);
      expect(await response.json()).toMatchObject({ etcdserver: getToolVersion(etcdTool) });
    });

    test("run with default settings publishes a rolling update with no gap", async ({ env }) => {
      const program = await env.startWithService(24, {}, { leaderElect: true, clusterWide: true });
      await env.runRollingUpdate(24);
      await env.waitForConvergence();

      env.assertNoGapOrDuplicate();
      const podNames = env
        .getSlices()
        .flatMap(({ endpoints }) => endpoints.map(({ targetRef }) => targetRef.name));
      expect(podNames.sort()).toEqual(Array.from({ length: 24 }, (_, index) => `web-${24 + index}`));
      expect((await program.metrics())("leader_election_master_status")).toBe(1);
      expect(program.getLogs().filter(({ level }) => level === "error")).toEqual([]);
      expect(await program.stop()).toEqual({ code: 0, signal: null });
    });

    test.concurrent.for(RUNTIME_NAMES)(
      "an externally edited slice is repaired while full lists are answered with 429, on %s",
      async (runtime, { env }) => {
        await env.addPods(2);
        await env.addService({}, "other");
        await env.addPods(1, { labels: { app: "other" } });
        await env.startWithService(0, {}, { runtime });
        const getWebSlices = () =>
          env.getSlices().filter(({ metadata }) => metadata.ownerReferences[0].name === "web");
        const isWithdrawn = () =>
          getWebSlices().some(({ endpoints }) => endpoints?.some(({ conditions }) => !conditions.ready));

        env.proxy.inject(({ verb, query }) => verb === "list" && !query.has("fieldSelector"), {
          status: 429,
        });
        await env.admin.patch("EndpointSlice", getWebSlices()[0].metadata, { endpoints: [] });
        await env.setReady("web-0", false);
        // On etcd 3.4 a bookmark never passes the last event of its kind, so the other Service's pod keeps changing.
        for (let index = 0; index < 100 && !isWithdrawn(); index++) {
          await env.setReady("web-2", index % 2 === 1);
          await sleep(300);
        }
        expect(isWithdrawn()).toBe(true);
        expect(env.proxy.requests({ status: 429 })).not.toEqual([]);
      },
    );
  });
}
