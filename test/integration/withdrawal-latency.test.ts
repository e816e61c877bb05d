import { describe, expect, onTestFinished, test, vi } from "vitest";
import { EndpointSliceReconciler } from "../../src/controller/endpointslice-reconciler.ts";
import { endpoints, type Fault, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";
import { LABELS } from "../support/oracle/facts.ts";
import { OUTPUT_KINDS, PublishedRoutes } from "../support/oracle/published-routes.ts";

const ELECTED = { leaderElection: true };
const OUTPUTS = [
  { name: "slices", kind: "EndpointSlice", sourceKind: "Pod" },
  { name: "mirrored slices", kind: "EndpointSlice", sourceKind: "Endpoints" },
  { name: "Endpoints", kind: "Endpoints", sourceKind: "Pod" },
] as const;
/** A write, a GET and a second write, after the remainder of a round in flight. */
const MAX_ROUND_TRIPS = 4;
const MEASUREMENT_TIMEOUT_MS = 30_000;

const getRange = (count) => Array.from({ length: count }, (_, index) => index);
const isRead = ({ verb, kind }) => ["list", "get"].includes(verb) && kind !== "Lease";

/** Gives each request of `client` a round trip, and each read `readFault`. Returns a live array of the reads. */
function setNetwork(client, roundTripMs: number, readFault: Fault = {}) {
  const reads = [];
  client.fault = (request) => {
    const latency = { delayMs: roundTripMs / 2, replyMs: roundTripMs / 2 };
    if (!isRead(request)) return latency;
    reads.push(`${request.verb} ${request.kind}`);
    return { ...latency, ...readFault };
  };
  return reads;
}

/** Creates Services with `backendCount` ready backends each, which are pods or hand-written addresses. */
function createEnv({ kind, sourceKind }: (typeof OUTPUTS)[number], names = ["web"], backendCount = 6) {
  const env = createMemoryEnv();
  const { clock, cluster } = env;
  const routes = new PublishedRoutes(cluster);
  const statesByService = new Map<string, Map<number, string>>();

  function setBackend(index, state, name = "web") {
    if (sourceKind === "Pod") {
      if (state === "deleted") cluster.remove("Pod", ref(`${name}-${index}`));
      else env.putPod(index, { state }, name);
      return;
    }
    const states = statesByService.get(name).set(index, state);
    const getAddresses = (expected) => [...states].flatMap(([i, s]) => (s === expected ? podIP(i) : []));
    cluster.apply(endpoints(name, { ready: getAddresses("ready"), notReady: getAddresses("unready") }));
  }

  function createService(name) {
    statesByService.set(name, new Map());
    for (const index of getRange(backendCount)) setBackend(index, "ready", name);
    cluster.apply(service(name, sourceKind === "Pod" ? {} : { selector: null }));
  }

  const isReady = (index, name = "web") =>
    routes.get(kind, name).some((route) => route.address === podIP(index) && route.isReady);

  /** Returns the time until a write makes `predicate` true, or Infinity after the timeout. */
  async function measureDelayMs(predicate) {
    const startedAt = clock.now();
    const delayMs = new Promise<number>((resolve) => {
      routes.onChange = () => predicate() && resolve(clock.now() - startedAt);
      clock.after(MEASUREMENT_TIMEOUT_MS, () => resolve(Infinity));
    });
    return clock.until(delayMs);
  }

  function measureWithdrawalMs(index, state = "unready", name = "web") {
    expect(isReady(index, name)).toBe(true);
    setBackend(index, state, name);
    return measureDelayMs(() => !isReady(index, name));
  }

  /** Withdraws four backends, at different phases of a one-second period. Returns the longest delay. */
  async function measureMaxWithdrawalMs() {
    const delaysMs = [];
    for (const [index, state] of ["unready", "deleted", "terminating", "unready"].entries()) {
      delaysMs.push(await measureWithdrawalMs(index, state));
      await clock.advance(1270);
    }
    return Math.max(...delaysMs);
  }

  const getOutputRefs = (name = "web") =>
    cluster.refs(kind, kind === "Endpoints" ? { name } : { labelSelector: `${LABELS.service}=${name}` });

  function editOutput(change, manager = "kubectl") {
    for (const output of getOutputRefs()) cluster.edit(kind, output, change, { manager });
  }

  function runEverySecond(action) {
    action();
    clock.after(1000, () => runEverySecond(action));
  }

  for (const name of names) createService(name);
  return {
    ...env,
    routes,
    setBackend,
    createService,
    isReady,
    measureDelayMs,
    measureWithdrawalMs,
    measureMaxWithdrawalMs,
    getOutputRefs,
    editOutput,
    runEverySecond,
    getEventReasons: () => cluster.objects("Event").map(({ reason }) => reason),
    stampMetadata: (field) => (object) => {
      object.metadata[field] = { ...object.metadata[field], "example.com/seen": String(clock.now()) };
    },
  };
}

function addForeignAddress(object) {
  if (object.kind === "Endpoints") object.subsets[0].addresses.push({ ip: "198.51.100.1" });
  else object.endpoints.push({ addresses: ["198.51.100.1"] });
}

describe.each(OUTPUTS)("a withdrawal from $name", (output) => {
  test.each(["labels", "annotations"])(
    "is bounded while a tool edits their %s every second",
    async (field) => {
      const env = createEnv(output);
      setNetwork((await env.start()).faultyCluster, 300);
      env.runEverySecond(() => env.editOutput(env.stampMetadata(field)));
      await env.clock.advance(20_000);
      expect(await env.measureMaxWithdrawalMs()).toBeLessThanOrEqual(MAX_ROUND_TRIPS * 300);
      expect(env.getEventReasons()).not.toContain("WriteDisputed");
    },
  );

  test.each([429, 500])("takes one round trip after a failover, while reads fail with %i", async (refuse) => {
    const env = createEnv(output);
    const [leader, standby] = [await env.start(ELECTED), await env.start(ELECTED)];
    setNetwork(standby.faultyCluster, 20, { refuse });
    await env.clock.until(leader.controller.stop());
    await env.clock.advance(15_000);
    expect(await env.measureMaxWithdrawalMs()).toBeLessThanOrEqual(20);
  });

  test("takes one round trip and no read if it is its Service's first after a failover", async () => {
    const names = getRange(8).map((index) => `app${index}`);
    const env = createEnv(output, names, 2);
    const [leader, standby] = [await env.start(ELECTED), await env.start(ELECTED)];
    await env.clock.until(leader.controller.stop());
    await env.clock.advance(15_000);
    const reads = setNetwork(standby.faultyCluster, 20);
    for (const name of names) {
      expect(await env.measureWithdrawalMs(0, "unready", name)).toBeLessThanOrEqual(20);
      await env.clock.advance(2000);
    }
    expect(reads).toEqual([]);
  });

  test("takes one round trip while the read that confirms a repair hangs", async () => {
    const env = createEnv(output);
    const reads = setNetwork((await env.start()).faultyCluster, 20, { delayMs: 60_000 });
    env.editOutput(addForeignAddress);
    await env.clock.advance(1000);
    expect(reads).not.toEqual([]);
    expect(await env.measureMaxWithdrawalMs()).toBeLessThanOrEqual(20);
  });

  test("is bounded after a conflict, while the watch lags and lists time out", async () => {
    const env = createEnv(output);
    const { faultyCluster } = await env.start();
    faultyCluster.setLag(output.kind, 20_000);
    faultyCluster.fault = ({ verb }) =>
      verb === "list" ? { replyMs: 3000, refuse: 504 } : { delayMs: 10, replyMs: 10 };
    env.editOutput(env.stampMetadata("annotations"));
    expect(await env.measureWithdrawalMs(0)).toBeLessThanOrEqual(3 * 20);
    await env.clock.advance(2000);
    env.editOutput(addForeignAddress);
    expect(await env.measureWithdrawalMs(1)).toBeLessThanOrEqual(3 * 20);
  });

  test("is bounded while another writer reverts every repair", async () => {
    const env = createEnv(output);
    setNetwork((await env.start()).faultyCluster, 100);
    env.cluster.subscribe(output.kind, (_type, _object, manager) => {
      if (manager === "slicekeeper") env.clock.after(400, () => env.editOutput(addForeignAddress));
    });
    env.editOutput(addForeignAddress);
    await env.clock.advance(30_000);
    expect(env.getEventReasons()).toContain("WriteDisputed");
    expect(await env.measureMaxWithdrawalMs()).toBeLessThanOrEqual(MAX_ROUND_TRIPS * 100);
  });

  test("takes one round trip beside the built-in controller, while an addition waits", async () => {
    const env = createEnv(output);
    setNetwork((await env.start()).faultyCluster, 100);
    env.editOutput((object) => {
      (object.endpoints ?? object.subsets[0].addresses).pop();
      const triggerTime = new Date(env.clock.now()).toISOString();
      object.metadata.annotations = { "endpoints.kubernetes.io/last-change-trigger-time": triggerTime };
    }, "kube-controller-manager");
    env.setBackend(6, "ready");
    await env.clock.advance(500);
    expect(env.isReady(6)).toBe(false);
    expect(await env.measureWithdrawalMs(0)).toBeLessThanOrEqual(100);
    await env.clock.advance(10_000);
    expect(env.findMismatches()).toEqual([]);
  });
});

describe.each(OUTPUTS)("a new leader with a stale watch and failing reads, in $name,", (output) => {
  const LAG_MS = 300_000;

  /**
   * Returns once the new leader has observed that backend 0 is unready and backend 1 is ready. Both have since
   * changed back, and backend 6 was added. The previous leader published all of that.
   */
  async function deliverStaleEvents() {
    const env = createEnv(output);
    env.setBackend(1, "unready");
    const [leader, standby] = [await env.start(ELECTED), await env.start(ELECTED)];
    standby.faultyCluster.setLag(output.sourceKind, LAG_MS);
    setNetwork(standby.faultyCluster, 20, { refuse: 500 });
    env.setBackend(1, "ready");
    env.setBackend(0, "unready");
    await env.clock.advance(LAG_MS - 10_000);
    env.setBackend(0, "ready");
    env.setBackend(1, "unready");
    env.setBackend(6, "ready");
    await env.clock.advance(2000);
    await env.clock.until(leader.controller.stop());
    const observedStates = new Set<string>();
    env.routes.onChange = () => observedStates.add(`1: ${env.isReady(1)}, 6: ${env.isReady(6)}`);
    env.routes.onChange(output.kind, "web");
    await env.clock.advance(10_000);
    return { ...env, standby, observedStates };
  }

  test("neither removes a backend that its cache has not seen nor adds traffic", async () => {
    const { clock, observedStates } = await deliverStaleEvents();
    await clock.advance(60_000);
    expect([...observedStates]).toEqual(["1: false, 6: true"]);
  });

  test("publishes a stale loss of readiness, and restores the endpoint once reads work", async () => {
    const { clock, standby, isReady, observedStates, findMismatches } = await deliverStaleEvents();
    expect(isReady(0)).toBe(false);
    setNetwork(standby.faultyCluster, 20);
    await clock.advance(30_000);
    expect([isReady(0), findMismatches(), [...observedStates]]).toEqual([true, [], ["1: false, 6: true"]]);
  });
});

test.each(OUTPUTS.filter(({ sourceKind }) => sourceKind === "Pod"))(
  "a withdrawal from $name does not wait for a selector change that deselects its pod and needs a read",
  async (output) => {
    const env = createEnv(output);
    env.putPod(6, {}, "next");
    setNetwork((await env.start()).faultyCluster, 20, { refuse: 500 });
    env.editOutput(addForeignAddress);
    env.cluster.edit("Service", ref("web"), ({ spec }) => Object.assign(spec.selector, { app: "next" }));
    await env.clock.advance(1000);
    expect(await env.measureMaxWithdrawalMs()).toBeLessThanOrEqual(20);
  },
);

test.each(OUTPUT_KINDS)(
  "a port change of 1,000 pods reaches every %s while a Service label is edited every second",
  async (kind) => {
    const env = createEnv(OUTPUTS[0], ["web"], 1000);
    setNetwork((await env.start()).faultyCluster, 300);
    env.runEverySecond(() => env.cluster.edit("Service", ref("web"), env.stampMetadata("labels")));
    await env.clock.advance(2500);
    env.cluster.edit("Service", ref("web"), ({ spec }) => Object.assign(spec.ports[0], { targetPort: 9090 }));
    const delayMs = await env.measureDelayMs(() => {
      const routes = env.routes.get(kind, "web");
      return routes.length === 1000 && routes.every(({ port }) => port === 9090);
    });
    // The built-in controller writes its ten slices sequentially.
    expect(delayMs).toBeLessThanOrEqual(10 * 300);
  },
);

test.each(OUTPUTS)("the deletion of a Service and its $name delays no later Service", async (output) => {
  const env = createEnv(output, ["web"], 2);
  const { faultyCluster } = await env.start();
  env.cluster.remove("Service", ref("web"));
  for (const outputRef of env.getOutputRefs()) env.cluster.remove(output.kind, outputRef);
  await env.clock.advance(1000);
  const reads = setNetwork(faultyCluster, 20);
  const delaysMs = [];
  for (const name of getRange(12).map((index) => `app${index}`)) {
    env.createService(name);
    delaysMs.push(await env.measureDelayMs(() => env.isReady(0, name) && env.isReady(1, name)));
    await env.clock.advance(20);
  }
  expect(Math.max(...delaysMs)).toBeLessThanOrEqual(2 * 20);
  expect(reads).toEqual([]);
});

test("a backlog of withdrawals does not make a Service plan its writes repeatedly", async () => {
  const env = createEnv(OUTPUTS[0], ["web"], 4000);
  const { faultyCluster, writes } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 20 });
  setNetwork(faultyCluster, 10);
  const planSpy = vi.spyOn(EndpointSliceReconciler.prototype, "plan");
  onTestFinished(() => planSpy.mockRestore());
  writes.length = 0;
  for (const index of getRange(4000)) if (index % 4 !== 0) env.setBackend(index, "unready");
  await env.clock.advance(30_000);
  const plannedCount = planSpy.mock.settledResults.reduce((sum, { value }) => sum + value.writes.length, 0);
  expect(env.routes.get("EndpointSlice", "web")).toHaveLength(1000);
  expect(plannedCount).toBeGreaterThanOrEqual(writes.length);
  // Only the round in flight when the burst arrives may be planned again.
  expect(plannedCount).toBeLessThanOrEqual(1.5 * writes.length);
}, 60_000);

test("withdrawals from 96 slices take one round trip for the first event, and two for the rest", async () => {
  const env = createEnv(OUTPUTS[0], ["web"], 192);
  const { faultyCluster } = await env.start({ ...SLICES_ONLY, maxEndpointsPerSlice: 2 });
  setNetwork(faultyCluster, 80);
  for (const index of getRange(192)) env.setBackend(index, "unready");
  const isWithdrawn = () => !env.routes.get("EndpointSlice", "web").some(({ isReady }) => isReady);
  expect(await env.measureDelayMs(isWithdrawn)).toBeLessThanOrEqual(3 * 80);
});

test.each([403, 500, 503])("a withdrawal that keeps failing with %i backs off", async (code) => {
  const env = createEnv(OUTPUTS[0]);
  const { faultyCluster } = await env.start(SLICES_ONLY);
  let updateCount = 0;
  faultyCluster.fault = ({ verb, kind }) => {
    if (verb !== "update" || kind !== "EndpointSlice") return undefined;
    updateCount++;
    return { refuse: code };
  };
  env.setBackend(0, "unready");
  await env.clock.advance(60_000);
  expect(updateCount).toBeLessThan(80);
  faultyCluster.fault = () => undefined;
  expect(await env.measureDelayMs(() => !env.isReady(0))).toBeLessThan(10_000);
});
