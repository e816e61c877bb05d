import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createController } from "../../src/index.ts";
import { FaultyCluster, service } from "../../src/testing/index.ts";
import { createMemoryEnv } from "../support/env/memory-env.ts";

/**
 * Starts a controller with one pod. `pollHealth` requests /healthz once a minute, and resolves to the
 * distinct responses.
 */
async function startController(options = {}) {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  env.putPod(0);
  const { clock } = env;
  const faultyCluster = new FaultyCluster(env.cluster);
  const controller = createController({
    cluster: faultyCluster,
    clock,
    leaderElection: false,
    port: 0,
    ...options,
  });
  onTestFinished(() => Promise.all([controller.stop(), clock.advance(10_000)]));
  const starting = controller.start();
  // Binding the port takes real time.
  await vi.waitFor(() => expect(controller.port).toBeDefined(), { interval: 1 });
  await clock.until(starting);
  await clock.advance(1000);
  const get = async (path) => {
    const response = await fetch(`http://127.0.0.1:${controller.port}${path}`);
    return `${response.status} ${(await response.text()).trim()}`;
  };
  const pollHealth = async (minutes) => {
    const responses = new Set();
    for (let minute = 0; minute < minutes; minute++) {
      await env.clock.advance(60_000);
      responses.add((await get("/healthz")).replace(/\d+ s$/, "N s"));
    }
    return [...responses];
  };
  return { ...env, faultyCluster, get, pollHealth };
}

describe("/healthz", () => {
  test("fails once a sync has made no progress for five minutes", async () => {
    const { faultyCluster, putPod, pollHealth } = await startController({
      controllers: ["endpointslice-controller"],
    });
    faultyCluster.update = () => new Promise(() => {});
    putPod(0, { state: "unready" });
    expect(await pollHealth(5)).toEqual(["200 ok"]);
    expect(await pollHealth(1)).toEqual([
      "503 the sync of default/web in endpoint_slice has made no progress for N s",
    ]);
  });

  test.for([
    ["fails every request", { refuse: 503 }],
    ["times out on every request", { delayMs: 1e9, loseReplyAfterMs: 70_000 }],
  ])("passes while the API server %s", async ([, fault]) => {
    const { faultyCluster, putPod, pollHealth, getPublishedEndpoints } = await startController();
    faultyCluster.fault = () => fault;
    putPod(0, { state: "unready" });
    expect(await pollHealth(30)).toEqual(["200 ok"]);
    expect(getPublishedEndpoints()[0].conditions.ready).toBe(true);
  });

  test("passes while the configured rate limit delays a write", async () => {
    const { putPod, pollHealth, getPublishedEndpoints } = await startController({
      kubeApiQps: 0.0005,
      kubeApiBurst: 2,
    });
    putPod(0, { state: "unready" });
    expect(await pollHealth(15)).toEqual(["200 ok"]);
    expect(getPublishedEndpoints()[0].conditions.ready).toBe(true);
  });
});

test("/readyz fails while Lease updates are forbidden", async () => {
  const { faultyCluster, clock, get } = await startController({ leaderElection: true });
  faultyCluster.fault = ({ kind, verb }) =>
    kind === "Lease" && verb === "update" ? { refuse: 403 } : undefined;
  await clock.advance(3000);
  expect(await get("/readyz")).toMatch(/^503 cannot update the Lease/);
  faultyCluster.fault = () => undefined;
  await clock.advance(3000);
  expect(await get("/readyz")).toBe("200 ok");
});
