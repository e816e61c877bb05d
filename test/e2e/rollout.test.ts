import { describe, expect } from "vitest";
import { pod } from "../../src/testing/builders.ts";
import { TUNED_FLAGS } from "../support/env/control-plane.ts";
import { startKubelet } from "../support/env/kubelet.ts";
import { test as base } from "../support/env/real-test.ts";
import { waitUntil } from "../support/wait.ts";

const REPLICAS = 24;

const test = base.extend({
  workloadControllers: [
    ({ plane }, use) => {
      const controllers = ["deployment-controller", "replicaset-controller", "garbage-collector-controller"];
      return use(plane.startControllerManager({ controllers, flags: TUNED_FLAGS }));
    },
    { scope: "file", auto: true },
  ],
});

function buildPodTemplate(version) {
  return { metadata: { labels: { app: "web", version } }, spec: pod("web", { node: null }).spec };
}

describe.concurrent("a real Deployment rolls with no gap and no duplicate", () => {
  test.for([
    ["on Node", { runtime: "node" }],
    ["on Bun", { runtime: "bun" }],
    ["on Deno", { runtime: "deno" }],
    ["with every diff sent to the pool", { flags: ["--pool-threshold=0", "--max-endpoints-per-slice=5"] }],
    [
      "with the EndpointSlice controller alone",
      { flags: ["--controllers=endpointslice-controller", "--bind-address=127.0.0.1"], only: ["slices"] },
    ],
  ])("%s", async ([, { only, ...options }], { env, onTestFinished }) => {
    const { admin, namespace } = env;
    const kubelet = await startKubelet(admin, { namespace, nodes: ["node-0", "node-1", "node-2"] });
    onTestFinished(kubelet.stop);
    const waitForRollout = (version) =>
      waitUntil(async () => {
        const pods = await admin.list("Pod", { namespace });
        const states = pods.map(({ metadata, status }) => [
          metadata.labels.version,
          status.conditions[0].status,
        ]);
        expect(states).toEqual(Array(REPLICAS).fill([version, "True"]));
      }, 120_000);

    const program = await env.start(options);
    await env.addService({ ipFamilies: ["IPv4", "IPv6"] });
    const spec = {
      replicas: REPLICAS,
      selector: { matchLabels: { app: "web" } },
      template: buildPodTemplate("1"),
    };
    await admin.create({ kind: "Deployment", metadata: env.ref("web"), spec });
    await waitForRollout("1");
    await env.waitForConvergence({ only });

    await admin.patch("Deployment", env.ref("web"), { spec: { template: buildPodTemplate("2") } });
    await waitForRollout("2");
    await env.waitForConvergence({ only });

    env.assertNoGapOrDuplicate();
    expect(env.getSlices().flatMap(({ endpoints }) => endpoints)).toHaveLength(2 * REPLICAS);
    expect(program.getLogs().filter(({ level }) => level === "error")).toEqual([]);
    expect(await program.stop()).toEqual({ code: 0, signal: null });
  });
});
