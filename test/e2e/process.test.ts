import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { describe, expect } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { endpoints } from "../../src/testing/builders.ts";
import { RUNTIME_NAMES, spawnProgram } from "../support/env/program.ts";
import { test } from "../support/env/real-test.ts";
import { getToolPath, hasTool } from "../support/env/tools.ts";
import { createGate, waitUntil } from "../support/wait.ts";

/**
 * The built-in controllers' names, which dashboards use: counters without `_total` and a gauge with `_count`.
 */
const INHERITED_METRICS = [
  "endpoint_slice_controller_changes",
  "endpoint_slice_controller_syncs",
  "endpoint_slice_controller_services_count_by_traffic_distribution",
  "endpoint_slice_mirroring_controller_changes",
];

describe.concurrent("the running program", () => {
  test("is healthy immediately, and ready only when its caches have synced", async ({ env }) => {
    const list = createGate();
    env.proxy.inject({ verb: "list", resource: "pods" }, { holdUntil: list.opened });
    const program = await env.start({ until: "serving" });
    expect((await program.get("/healthz")).status).toBe(200);
    expect((await program.get("/readyz")).status).toBe(503);

    list.open();
    await waitUntil(async () => expect((await program.get("/readyz")).status).toBe(200));
    expect((await program.get("/elsewhere")).status).toBe(404);
  });

  test.for(RUNTIME_NAMES)("on %s, exports process and request metrics", async (runtime, { plane, env }) => {
    const kubeconfig = plane.writeKubeconfig({ user: "operator", groups: ["system:masters"] });
    const program = await env.startWithService(1, {}, { runtime, kubeconfig });
    await waitUntil(async () => {
      const metric = await program.metrics();
      expect(metric("rest_client_requests_total", { method: "POST", code: "201" })).toBeGreaterThan(1);
      expect(metric("slicekeeper_build_info", { version: manifest.version })).toBe(1);
      expect(metric("slicekeeper_client_certificate_expiry_timestamp_seconds")).toBeGreaterThan(
        Date.now() / 1000,
      );
      for (const name of ["process_cpu_seconds_total", "slicekeeper_event_loop_delay_seconds_count"])
        expect(metric(name)).toBeGreaterThan(0);
    });
    expect((await program.get("/debug/cpu")).status).toBe(404);
  });

  test.runIf(existsSync("/dev/full")).for(RUNTIME_NAMES)(
    "on %s, keeps running when the log's disk is full",
    async (runtime, { env, onTestFinished }) => {
      const flags = [`--kubeconfig=${env.proxy.kubeconfig}`, `--namespace=${env.namespace}`, "--port=0"];
      const program = spawnProgram(["run", ...flags], { runtime, stderr: "/dev/full" });
      onTestFinished(() => program.kill());
      await Promise.all([env.addService(), env.addPods(1)]);
      await env.waitForConvergence();
      expect(await program.stop()).toEqual({ code: 0, signal: null });
    },
  );

  test.for(RUNTIME_NAMES)("on %s, survives SIGUSR1 and SIGUSR2", async (runtime, { env }) => {
    const program = await env.startWithService(1, {}, { runtime });
    for (const signal of ["SIGUSR1", "SIGUSR2"]) program.signal(signal);
    await env.addPods(1);
    await env.waitForConvergence();
    expect(await program.stop()).toEqual({ code: 0, signal: null });
    if (runtime !== "deno") expect(program.lines.join("\n")).not.toMatch(/debugger/i);
  });

  test("serves profiles with --profiling, and listens on each bind address", async ({ env }) => {
    // The port is chosen on the first address, which must be the one that other tests bind, to avoid
    // collisions.
    const program = await env.startWithService(
      1,
      {},
      { flags: ["--profiling", "--bind-address=127.0.0.1,127.0.0.2"] },
    );
    expect(JSON.parse((await program.get("/debug/cpu?seconds=0.2")).text).nodes).not.toEqual([]);
    expect(JSON.parse((await program.get("/debug/heap")).text).head.children).not.toEqual([]);
    expect((await program.get("/debug/cpu?seconds=soon")).status).toBe(400);
    expect((await fetch(`http://127.0.0.2:${program.port}/healthz`)).status).toBe(200);
    expect(await program.stop()).toEqual({ code: 0, signal: null });
  });

  test("counts its writes in /metrics", async ({ env }) => {
    const program = await env.startWithService(3);
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    await waitUntil(async () => {
      const metric = await program.metrics();
      expect(metric("endpoint_slice_controller_changes", { operation: "create" })).toBe(1);
      expect(metric("endpoint_slice_controller_changes", { operation: "update" })).toBe(1);
      expect(metric("endpoint_slice_controller_endpoints_desired")).toBe(3);
    });
  });

  test.skipIf(!hasTool("promtool"))(
    "passes promtool, except for the inherited metric names",
    async ({ env }) => {
      await env.addService({ selector: null }, "manual");
      await env.admin.create(endpoints("manual", { namespace: env.namespace, ready: ["192.0.2.1"] }));
      const program = await env.startWithService(3, { trafficDistribution: "PreferClose" });
      await env.setReady("web-0", false);
      await env.waitForConvergence();

      const { text } = await program.get("/metrics");
      const { stderr } = spawnSync(getToolPath("promtool"), ["check", "metrics"], {
        input: text,
        encoding: "utf8",
      });
      const findings = stderr.split("\n").filter(Boolean);
      expect(findings.filter((line) => !INHERITED_METRICS.includes(line.split(" ")[0]))).toEqual([]);
      expect(stderr).toContain("endpoint_slice_controller_changes");
    },
  );

  // The shutdown timeout depends on earlier write latency; test/integration/slow-server.test.ts covers it.
  test.for(["node", "bun", "deno"])(
    "exits cleanly on SIGTERM with a write in flight, and prints nothing but its log, on %s",
    async (runtime, { env }) => {
      const program = await env.startWithService(3, {}, { runtime });
      const write = createGate();
      const update = { verb: "update", resource: "endpointslices" };
      env.proxy.inject(update, { holdUntil: write.opened });
      await env.setReady("web-0", false);
      await waitUntil(() => env.proxy.requests(update).length > 0);

      const exited = program.stop();
      await program.waitUntilReady(() => program.getLogs().some(({ msg }) => msg === "stopping"));
      write.open();
      expect(await exited).toEqual({ code: 0, signal: null });
      await env.waitForConvergence({ only: ["slices"] });
      expect(program.lines.filter((line) => !line.startsWith("{"))).toEqual([]);
    },
  );
});
