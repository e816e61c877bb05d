import { describe, expect, test } from "vitest";
import { ApiError, createController } from "../../src/index.ts";
import { FaultyCluster, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";

const WITH_LEADER_ELECTION = { leaderElection: true };
const isWrite = ({ verb, kind }) => kind.startsWith("Endpoint") && !["get", "list", "watch"].includes(verb);
const isFullList = ({ verb, ref }) => verb === "list" && !ref.name;
const getRange = (count) => Array.from({ length: count }, (_, index) => index);

/** Creates `count` Services named app0, app1 and so on, with two pods each. */
function createServices(count) {
  const env = createMemoryEnv();
  for (const index of getRange(count)) {
    env.cluster.apply(service(`app${index}`));
    env.putPods(2, {}, `app${index}`);
  }
  const delays = new Map();
  const changedAt = new Map();
  env.cluster.subscribe("EndpointSlice", (_, { metadata }) => {
    const { name } = metadata.ownerReferences[0];
    if (changedAt.has(name)) delays.set(name, env.clock.now() - changedAt.get(name));
  });
  function changePod(index, state = "unready", podIndex = 0) {
    changedAt.set(`app${index}`, env.clock.now());
    delays.delete(`app${index}`);
    env.putPod(podIndex, { state }, `app${index}`);
  }
  const getLeaseSpec = () => env.cluster.find("Lease", ref("slicekeeper", "kube-system")).spec;
  /** Advances the clock by `ms`, and returns the fraction of 50 ms samples in which `predicate` was true. */
  async function measureTimeFraction(ms, predicate) {
    let tickCount = 0;
    for (const _ of getRange(ms / 50)) {
      await env.clock.advance(50);
      if (predicate()) tickCount++;
    }
    return (tickCount * 50) / ms;
  }
  return {
    ...env,
    changePod,
    getLeaseSpec,
    measureTimeFraction,
    getDelayMs: (index) => delays.get(`app${index}`),
  };
}

/** Injects `fault`, and returns a live array of the requests that are sent. */
function recordRequests(faultyCluster, fault = (_request) => undefined) {
  const requests = [];
  faultyCluster.fault = (request) => requests.push(request) && fault(request);
  return requests;
}

describe("writes that hang", () => {
  const delayWritesBelow = (count) => (request) =>
    isWrite(request) && Number.parseInt(request.ref.name.slice(3), 10) < count
      ? { delayMs: 10_000 }
      : undefined;

  test("commit after 10 s, and 119 affected Services do not block another", async () => {
    const { clock, start, changePod, getDelayMs, findMismatches } = createServices(120);
    const { faultyCluster } = await start();
    faultyCluster.fault = delayWritesBelow(119);
    for (const index of getRange(119)) changePod(index);
    await clock.advance(500);
    changePod(119);
    await clock.advance(10_100);
    expect([getDelayMs(119), getDelayMs(0), findMismatches()]).toEqual([0, 10_000, []]);
  });

  test("are bounded in number, and Services known to hang do not use the regular write slots", async () => {
    const { clock, start, changePod, getDelayMs } = createServices(61);
    const { faultyCluster } = await start({ ...SLICES_ONLY, maxWritesInFlight: 2 });
    const requests = recordRequests(faultyCluster, delayWritesBelow(60));
    for (const index of getRange(60)) changePod(index);
    await clock.advance(9000);
    expect(requests.filter(isWrite)).toHaveLength(2 + 24);
    await clock.advance(40_000);

    for (const index of getRange(60)) changePod(index, "unready", 1);
    await clock.advance(10);
    changePod(60);
    await clock.advance(50_000);
    expect([getDelayMs(60), getDelayMs(59) > 0]).toEqual([0, true]);
  });

  test.for([
    [100, 2000],
    [3000, 0],
  ])(
    "for %i ms already delay shutdown by at most %i ms, and the Lease is released",
    async ([ageMs, waitMs]) => {
      const { clock, start, changePod, getLeaseSpec } = createServices(1);
      const { faultyCluster, controller } = await start(WITH_LEADER_ELECTION);
      faultyCluster.fault = delayWritesBelow(1);
      changePod(0);
      await clock.advance(ageMs);
      await clock.until(controller.stop(), waitMs);
      expect(getLeaseSpec().holderIdentity).toBeFalsy();
    },
  );

  test("delay shutdown by at most 4 s if all other requests hang too", async () => {
    const { clock, start, changePod } = createServices(1);
    const { faultyCluster, controller } = await start(WITH_LEADER_ELECTION);
    faultyCluster.fault = () => ({ delayMs: 60_000 });
    changePod(0);
    await clock.advance(2000);
    await expect(clock.until(controller.stop(), 4000)).resolves.toBeUndefined();
  });
});

describe("Retry-After", () => {
  /** Rejects the next `verb` request with `code`, `reason` and `Retry-After: 5`. */
  function rejectOnce(faultyCluster, verb, code, reason) {
    const send = faultyCluster[verb];
    faultyCluster[verb] = () => {
      faultyCluster[verb] = send;
      return Promise.reject(new ApiError(code, reason, "later", { retryAfterSeconds: 5 }));
    };
  }

  test("delays only the rejected write, and no other Service or slice", async () => {
    const { clock, start, changePod, getDelayMs, getPublishedEndpoints } = createServices(2);
    const { faultyCluster } = await start({ ...SLICES_ONLY, maxEndpointsPerSlice: 1 });
    const getUnreadyPods = () =>
      getPublishedEndpoints().flatMap(({ conditions, targetRef }) =>
        conditions.ready ? [] : targetRef.name,
      );
    rejectOnce(faultyCluster, "update", 429, "TooManyRequests");
    changePod(0);
    await clock.advance(100);
    changePod(1);
    changePod(0, "unready", 1);
    await clock.advance(4890);
    expect([getDelayMs(0), getDelayMs(1), getUnreadyPods().sort()]).toEqual([0, 0, ["app0-1", "app1-0"]]);
    await clock.advance(20);
    expect(getUnreadyPods()).toContain("app0-0");
  });

  test("on a create's 409 is ignored", async () => {
    const { clock, cluster, start, findMismatches } = createServices(0);
    const { faultyCluster } = await start(SLICES_ONLY);
    rejectOnce(faultyCluster, "create", 409, "AlreadyExists");
    cluster.apply(service("web"));
    await clock.advance(200);
    expect(findMismatches({ only: ["slices"] })).toEqual([]);
  });

  test("on all writes of 100 Services does not delay another Service", async () => {
    const { clock, start, changePod, getDelayMs } = createServices(101);
    const { faultyCluster } = await start(SLICES_ONLY);
    faultyCluster.fault = (request) =>
      isWrite(request) && !request.ref.name.startsWith("app100") ? { refuse: 429 } : undefined;
    for (const index of getRange(100)) changePod(index);
    await clock.advance(20_000);
    changePod(100);
    await clock.advance(50);
    expect(getDelayMs(100)).toBe(0);
  });

  test("from an overloaded server throttles all writes, and withdrawals keep priority", async () => {
    const { clock, start, changePod, getDelayMs, findMismatches } = createServices(201);
    const { faultyCluster } = await start(SLICES_ONLY);
    const requests = recordRequests(faultyCluster, (request) =>
      isWrite(request) ? { refuse: 429 } : undefined,
    );
    for (const index of getRange(200)) changePod(index, "ready", 2);
    await clock.advance(3000);
    expect(requests.filter(isWrite).length).toBeLessThan(140);

    faultyCluster.fault = () => undefined;
    changePod(200);
    await clock.advance(2000);
    expect(getDelayMs(200)).toBeLessThanOrEqual(100);
    expect(findMismatches({ only: ["slices"] })).toEqual([]);
  });
});

describe("the leader", () => {
  const isConsistentRead = ({ verb, kind }) => ["get", "list"].includes(verb) && kind !== "Lease";

  test.for([
    [2200, "delayMs"],
    [4500, "delayMs"],
    [4500, "replyMs"],
  ])(
    "keeps leading when every request suddenly takes %i ms (%s), with one round trip per withdrawal",
    async ([ms, faultField]) => {
      const { start, changePod, getDelayMs, measureTimeFraction, getLeaseSpec } = createServices(15);
      const [leader, standby] = [await start(WITH_LEADER_ELECTION), await start(WITH_LEADER_ELECTION)];
      const requests = [leader, standby].map(({ faultyCluster }) =>
        recordRequests(faultyCluster, () => ({ [faultField]: ms })),
      );
      for (const index of getRange(15)) {
        changePod(index);
        expect(
          await measureTimeFraction(1300, () => leader.controller.leader && !standby.controller.leader),
        ).toBe(1);
      }
      expect(await measureTimeFraction(20_000, () => leader.controller.leader)).toBe(1);
      expect(getRange(15).map(getDelayMs)).toEqual(Array(15).fill(faultField === "delayMs" ? ms : 0));
      expect([getLeaseSpec().leaseTransitions, requests.flat().filter(isConsistentRead)]).toEqual([0, []]);
    },
  );

  test.for([8000, 20_000])(
    "keeps the Lease at a latency of %i ms, and leads continuously once it has adapted",
    async (delayMs) => {
      const { clock, start, changePod, getDelayMs, measureTimeFraction, getLeaseSpec } = createServices(1);
      const [leader, standby] = [await start(WITH_LEADER_ELECTION), await start(WITH_LEADER_ELECTION)];
      for (const { faultyCluster } of [leader, standby]) faultyCluster.fault = () => ({ delayMs });
      await clock.advance(2 * delayMs + 1000);
      changePod(0);
      expect(await measureTimeFraction(100_000, () => leader.controller.leader)).toBe(1);
      expect([getDelayMs(0), getLeaseSpec().leaseTransitions]).toEqual([delayMs, 0]);
      expect((await leader.metrics())("slicekeeper_confirmations_total") ?? 0).toBe(0);
    },
  );

  test("leads continuously when only Lease writes take 3 s, and restores leaseDurationSeconds to 6 afterwards", async () => {
    const { clock, start, measureTimeFraction, getLeaseSpec } = createServices(1);
    const { faultyCluster, controller } = await start(WITH_LEADER_ELECTION);
    const requests = recordRequests(faultyCluster, ({ kind }) =>
      kind === "Lease" ? { delayMs: 3000 } : undefined,
    );
    expect(await measureTimeFraction(60_000, () => controller.leader)).toBe(1);
    // Renewals are sequential, except for one retry while the first slow renewal may have been lost.
    expect([
      requests.filter(({ verb }) => verb === "update").length,
      getLeaseSpec().leaseDurationSeconds,
    ]).toEqual([21, 12]);
    faultyCluster.fault = () => undefined;
    await clock.advance(15_000);
    expect(getLeaseSpec().leaseDurationSeconds).toBe(6);
  });

  test("stops before the standby starts, if its renewals hang and its Lease watch stalls", async () => {
    const { start, measureTimeFraction } = createServices(1);
    const [leader, standby] = [await start(WITH_LEADER_ELECTION), await start(WITH_LEADER_ELECTION)];
    leader.faultyCluster.silenceWatches("Lease");
    leader.faultyCluster.fault = ({ kind }) => (kind === "Lease" ? { delayMs: 30_000 } : undefined);
    expect(
      await measureTimeFraction(60_000, () => leader.controller.leader && standby.controller.leader),
    ).toBe(0);
    expect(standby.controller.leader).toBe(true);
  });

  test("resumes without consistent reads after an outage in which no other replica acquired the Lease", async () => {
    const { clock, start, changePod, getDelayMs } = createServices(1);
    const { faultyCluster, controller } = await start(WITH_LEADER_ELECTION);
    faultyCluster.fault = ({ kind }) => (kind === "Lease" ? { refuse: 500 } : undefined);
    await clock.advance(20_000);
    expect(controller.leader).toBe(false);
    changePod(0);
    const requests = recordRequests(faultyCluster);
    await clock.advance(1000);
    expect([getDelayMs(0) <= 1000, requests.filter(isConsistentRead)]).toEqual([true, []]);
  });

  const forbidReads = (kind) => (request) =>
    request.kind === kind && !isWrite(request) ? { refuse: 403 } : undefined;
  const PERMISSION_FAULTS = Object.entries({
    "cannot read Nodes": forbidReads("Node"),
    "cannot read Endpoints": forbidReads("Endpoints"),
    "cannot read slices": forbidReads("EndpointSlice"),
    "cannot write": (request) => (isWrite(request) ? { refuse: 403 } : undefined),
  });

  test.for(PERMISSION_FAULTS)("yields to the standby if it %s", async ([, fault]) => {
    const { clock, start, changePod, findMismatches, measureTimeFraction } = createServices(1);
    const [leader, standby] = [await start(WITH_LEADER_ELECTION), await start(WITH_LEADER_ELECTION)];
    leader.faultyCluster.fault = fault;
    leader.faultyCluster.cutWatches();
    changePod(0);
    await clock.advance(33_000);
    expect(
      await measureTimeFraction(60_000, () => standby.controller.leader && !leader.controller.leader),
    ).toBe(1);
    expect(findMismatches()).toEqual([]);
  });

  test.for(PERMISSION_FAULTS)("leads continuously if it %s and there is no standby", async ([, fault]) => {
    const { start, changePod, measureTimeFraction, getLeaseSpec } = createServices(1);
    const { faultyCluster, controller } = await start(WITH_LEADER_ELECTION);
    faultyCluster.fault = fault;
    faultyCluster.cutWatches();
    changePod(0);
    expect([
      await measureTimeFraction(100_000, () => controller.leader),
      getLeaseSpec().leaseTransitions,
    ]).toEqual([1, 0]);
  });

  test("changes with increasing backoff if no replica has permission to write", async () => {
    const { clock, start, changePod, getLeaseSpec } = createServices(1);
    for (const { faultyCluster } of [await start(WITH_LEADER_ELECTION), await start(WITH_LEADER_ELECTION)])
      faultyCluster.fault = PERMISSION_FAULTS.at(-1)[1];
    changePod(0);
    await clock.advance(1_200_000);
    expect(getLeaseSpec().leaseTransitions).toBeLessThan(10);
  });

  test("keeps leading if one renewal reply arrives out of order", async () => {
    const { start, measureTimeFraction, getLeaseSpec } = createServices(1);
    const { faultyCluster, controller } = await start(WITH_LEADER_ELECTION);
    const faults = [{ replyMs: 20_000 }];
    faultyCluster.fault = ({ kind }) => (kind === "Lease" ? faults.shift() : undefined);
    expect(
      await measureTimeFraction(25_000, () => controller.leader && getLeaseSpec().leaseDurationSeconds === 6),
    ).toBe(1);
  });

  test.for([
    ["stalls, and new watches fail", "silenceWatches", { refuse: 503 }, 100_000],
    ["is disconnected, and the next watch hangs", "cutWatches", { delayMs: 600_000 }, 55_000],
  ])("yields to the standby if its pod watch %s", async ([, watchFault, fault, ms]) => {
    const { clock, start, changePod, findMismatches } = createServices(1);
    const [{ faultyCluster }, standby] = [
      await start(WITH_LEADER_ELECTION),
      await start(WITH_LEADER_ELECTION),
    ];
    faultyCluster.fault = ({ kind, verb }) => (kind === "Pod" && verb === "watch" ? fault : undefined);
    faultyCluster[watchFault]("Pod");
    changePod(0);
    await clock.advance(ms);
    expect([standby.controller.leader, findMismatches()]).toEqual([true, []]);
  });

  test("keeps the Lease if a quota rejects its writes, since that affects every replica", async () => {
    const { start, changePod, measureTimeFraction } = createServices(1);
    const [leader] = [await start(WITH_LEADER_ELECTION), await start(WITH_LEADER_ELECTION)];
    const { update } = leader.faultyCluster;
    leader.faultyCluster.update = (kind, ...rest) =>
      kind === "Lease"
        ? update.call(leader.faultyCluster, kind, ...rest)
        : Promise.reject(new ApiError(403, "Forbidden", "exceeded quota: slices"));
    changePod(0);
    expect(await measureTimeFraction(60_000, () => leader.controller.leader)).toBe(1);
  });
});

describe("watches", () => {
  /** Changes a pod every 3 s for `minutes`, and returns the longest delay until a change was published. */
  async function measureMaxDelayMs({ clock, changePod, getDelayMs }, minutes) {
    let maxDelayMs = 0;
    for (const step of getRange(minutes * 20)) {
      changePod(0, step % 2 ? "ready" : "unready");
      await clock.advance(3000);
      maxDelayMs = Math.max(maxDelayMs, getDelayMs(0) ?? Infinity);
    }
    return maxDelayMs;
  }

  test("that each take 12 s to establish cause no relist and no delay", async () => {
    const env = createServices(1);
    const { faultyCluster } = await env.start();
    const requests = recordRequests(faultyCluster, ({ verb }) =>
      verb === "watch" ? { delayMs: 12_000 } : undefined,
    );
    expect([await measureMaxDelayMs(env, 25), requests.filter(isFullList)]).toEqual([0, []]);
    expect(requests.filter(({ verb, kind }) => verb === "watch" && kind === "Pod").length).toBeOneOf([
      2, 3, 4, 5,
    ]);
  });

  test("continue while the resourceVersion check between two watches times out", async () => {
    const env = createServices(1);
    const { faultyCluster, controller } = await env.start();
    const requests = recordRequests(faultyCluster, ({ verb }) =>
      verb === "list" ? { delayMs: 70_000, refuse: 504 } : undefined,
    );
    faultyCluster.cutWatches("Pod");
    expect([await measureMaxDelayMs(env, 3), controller.ready, requests.filter(isFullList)]).toEqual([
      0,
      true,
      [],
    ]);
  });

  test("that are disconnected every 20 s cause no warning, no relist and no readiness failure", async () => {
    const { start, measureTimeFraction } = createServices(1);
    const warnings = [];
    const logger = { debug() {}, info() {}, warn: (_, message) => warnings.push(message), error() {} };
    const { faultyCluster, controller } = await start({ logger });
    const requests = recordRequests(faultyCluster, () => ({ delayMs: 200 }));
    for (const _ of getRange(10)) {
      faultyCluster.cutWatches();
      expect(await measureTimeFraction(20_000, () => controller.ready)).toBe(1);
    }
    expect([warnings, requests.filter(isFullList)]).toEqual([[], []]);
  });

  test("that stall are replaced without a relist", async () => {
    const { clock, start, changePod, getDelayMs } = createServices(1);
    const { faultyCluster } = await start();
    const requests = recordRequests(faultyCluster);
    faultyCluster.silenceWatches("Pod");
    changePod(0);
    await clock.advance(70_000);
    expect([getDelayMs(0) <= 65_000, requests.filter(isFullList)]).toEqual([true, []]);
  });

  test("detect an etcd restore without a visible outage, even if the first read fails", async () => {
    const { clock, cluster, start, putPod, findMismatches } = createServices(1);
    const { faultyCluster } = await start(SLICES_ONLY);
    const restore = cluster.backUp();
    for (const index of getRange(20)) putPod(2 + index, {}, "app0");
    await clock.advance(1000);
    const failedKinds = new Set();
    faultyCluster.fault = ({ verb, kind }) =>
      verb === "list" && !failedKinds.has(kind) && failedKinds.add(kind) ? { refuse: 500 } : undefined;
    restore();
    putPod(0, { state: "unready" }, "app0");
    await clock.advance(2000);
    expect(findMismatches({ only: ["slices"] })).toEqual([]);
  });
});

test("start waits for an unavailable server, and stop aborts the wait", async () => {
  const { clock, cluster, findMismatches } = createServices(1);
  const faultyCluster = new FaultyCluster(cluster);
  faultyCluster.fault = () => ({ loseReplyAfterMs: 1, refuse: 503 });
  const [controller, stoppedController] = getRange(2).map(() =>
    createController({ cluster: faultyCluster, clock, workers: 0 }),
  );
  const [starting, rejection] = [
    controller.start(),
    expect(stoppedController.start()).rejects.toThrow("stopped"),
  ];
  await clock.advance(300_000);
  await clock.until(stoppedController.stop(), 0);
  await rejection;
  expect(controller.ready).toBe(false);

  faultyCluster.fault = () => undefined;
  await clock.until(starting, 4000);
  await clock.advance(100);
  expect(findMismatches()).toEqual([]);
  await clock.until(controller.stop());
});

test.each([
  ["for a write in flight", 0, 1500, 1500],
  ["for at most 2 s", 0, 60_000, 2000],
  ["for no write of a Service whose previous write hung", 1100, 1500, 0],
])("a stop waits %s", async (_, previousReplyMs, replyMs, waitMs) => {
  const { clock, putPod, start } = createServices(1);
  const { controller, faultyCluster } = await start();
  faultyCluster.fault = () => ({ replyMs: previousReplyMs });
  putPod(0, { state: "unready" }, "app0");
  await clock.advance(5000);
  faultyCluster.fault = () => ({ replyMs });
  putPod(0, { state: "ready" }, "app0");
  await clock.advance(0);
  const stoppedAt = clock.now();
  await clock.until(controller.stop());
  expect(clock.now() - stoppedAt).toBeCloseTo(waitMs, -2);
});

test("start succeeds if an RBAC permission is granted shortly after the first check", async () => {
  const { clock, start } = createServices(1);
  const grantedAt = clock.now() + 20;
  const { controller } = await start({}, (faultyCluster) =>
    Object.assign(faultyCluster, { may: async () => clock.now() > grantedAt }),
  );
  expect(controller.ready).toBe(true);
});
