import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { nodes } from "../../src/testing/builders.ts";
import { renderChart } from "../support/env/chart.ts";
import { createClusterEnv } from "../support/env/cluster-env.ts";
import { startControlPlane } from "../support/env/control-plane.ts";
import { createTempDirectory } from "../support/env/processes.ts";
import { hasTool } from "../support/env/tools.ts";
import { waitUntil } from "../support/wait.ts";

test.skipIf(!hasTool("helm"))(
  "a dry run's measurements of the built-in controllers match an independent watcher, and it only reads",
  async ({ onTestFinished }) => {
    const [policy, log] = ["policy.json", "audit.log"].map((name) => join(createTempDirectory(), name));
    const rules = [{ level: "Metadata", users: ["system:serviceaccount:default:slicekeeper"] }];
    writeFileSync(policy, JSON.stringify({ apiVersion: "audit.k8s.io/v1", kind: "Policy", rules }));
    const plane = await startControlPlane({
      flags: [`--audit-policy-file=${policy}`, `--audit-log-path=${log}`],
    });
    onTestFinished(plane.stop);
    const objects = await renderChart({ dryRun: true }, "default");
    for (const object of [...nodes(3), ...objects]) await plane.admin.create(object);
    const env = await createClusterEnv(plane);
    onTestFinished(env.close);
    // The 2 s batch period makes the delivery skew between the two watchers negligible.
    plane.startControllerManager({ flags: ["--endpointslice-updates-batch-period=2s"] });
    await Promise.all([env.addService(), env.addPods(40)]);
    await env.waitForConvergence();

    const kubeconfig = plane.writeKubeconfig({
      token: await plane.createServiceAccountToken("default", "slicekeeper"),
    });
    const program = await env.start({
      kubeconfig,
      flags: ["--dry-run"],
      leaderElect: true,
      clusterWide: true,
    });
    const { watcher } = env;
    watcher.reset();
    await env.runRollingUpdate(40);
    await env.waitForConvergence();
    await waitUntil(async () => {
      expect((await program.metrics())("slicekeeper_dry_run_seen_total", { what: "write" })).toBe(
        watcher.writes,
      );
    });
    expect(await program.stop()).toEqual({ code: 0, signal: null });

    const summary = program.getLogs().find(({ msg }) => msg === "the dry run has ended");
    expect(summary).toMatchObject({
      latency: { changes: watcher.latencies.length },
      otherLatency: { changes: watcher.waits.length },
      gaps: watcher.gaps.length,
      duplicates: watcher.duplicates.length,
      sliceWrites: watcher.writes,
      stayedWrong: 0,
      takeover: { create: 0, update: 0, delete: 0 },
    });
    expect(summary.latency.p50 / watcher.latency(0.5)).toBeCloseTo(1, 0.3);
    expect(summary.latency.p99 / watcher.latency(0.99)).toBeCloseTo(1, 0.3);
    expect(program.lines.join("\n")).toContain(`Changes that affect traffic:  ${watcher.latencies.length},`);

    const audited = readFileSync(log, "utf8").trim().split("\n");
    const verbs = audited.map((line) => JSON.parse(line).verb).filter((verb) => verb !== "get");
    expect(new Set(verbs)).toEqual(new Set(["list", "watch"]));
    expect(new Set(objects.flatMap(({ rules = [] }) => rules.flatMap(({ verbs }) => verbs)))).toEqual(
      new Set(["get", "list", "watch"]),
    );
  },
);
