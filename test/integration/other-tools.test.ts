import { describe, expect, test } from "vitest";
import { explain } from "../../src/index.ts";
import { DEFAULT_PACKING } from "../../src/planner/packing.ts";
import { endpoints, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";
import {
  containsAnyAddress,
  createQuotaAdmission,
  createRejectingAdmission,
  getListedAddresses,
  getPorts,
  MUTATIONS,
} from "../support/faults/admission.ts";
import { LABELS, MANAGERS } from "../support/oracle/facts.ts";

const getAddresses = (...indexes) => indexes.map((index) => podIP(index)).sort();

/**
 * Publishes `web` from a selector, or by mirroring if `isMirror`. `prepare` runs before the controller
 * starts.
 */
async function startWithService(
  podCount = 3,
  { options = {}, isMirror = false, prepare = (_cluster) => {} } = {},
) {
  const env = createMemoryEnv();
  const { cluster } = env;
  const states = new Map();
  function putEndpoint(index, state = "ready") {
    if (!isMirror) return env.putPod(index, { state });
    states.set(podIP(index), state);
    const filterByState = (expectedState) =>
      [...states.keys()].filter((ip) => states.get(ip) === expectedState);
    cluster.apply(endpoints("web", { ready: filterByState("ready"), notReady: filterByState("unready") }));
  }
  cluster.apply(service("web", isMirror ? { selector: null } : {}));
  for (let index = 0; index < podCount; index++) putEndpoint(index);
  prepare(cluster);
  const requests = [];
  const running = await env.start(options, (faultyCluster) => {
    faultyCluster.onServed = ({ verb, kind }) =>
      kind.startsWith("Endpoint") && !["get", "list"].includes(verb) && requests.push(verb);
  });
  return {
    ...env,
    ...running,
    putEndpoint,
    requests,
    /** Returns the ready addresses in the slices. */
    getReadyInSlices: () =>
      env
        .getPublishedEndpoints()
        .flatMap((endpoint) => (endpoint.conditions.ready ? endpoint.addresses : []))
        .sort(),
    getReadyInEndpoints: () =>
      (cluster.find("Endpoints", ref("web")).subsets ?? [])
        .flatMap(({ addresses = [] }) => addresses.map(({ ip }) => ip))
        .sort(),
    getEventReasons: () => [...new Set(cluster.objects("Event").map(({ reason }) => reason))],
    getObstructedCount: async (cause) =>
      (await running.metrics())("slicekeeper_services_obstructed", { cause }),
  };
}

describe.for([false, true])("altered writes, mirrored: %s", (isMirror) => {
  test.for(Object.keys(MUTATIONS))(
    "%s: no hot loop, no duplicate, one Event, and convergence after the webhook is removed",
    async (name) => {
      const env = await startWithService(3, { isMirror });
      const removeAdmission = env.cluster.admit(MUTATIONS[name](podIP(1)));
      env.requests.length = 0;
      env.putEndpoint(0, "unready");
      await env.clock.advance(1000);
      env.putEndpoint(3);
      await env.clock.advance(1000);
      expect(env.requests).toEqual(Array(isMirror ? 2 : 4).fill("update"));
      expect([env.getSlices().length, env.getPublishedEndpoints().length]).toEqual([
        1,
        name === "dropAddress" ? 3 : 4,
      ]);

      await env.clock.advance(1_200_000);
      expect(env.requests.length).toBeLessThan(100);
      expect(env.cluster.objects("Event")).toMatchObject([{ reason: "WriteAltered" }]);
      expect(await env.getObstructedCount("altered")).toBe(1);
      removeAdmission();
      await env.clock.advance(["appProtocol", "label", "hints"].includes(name) ? 300_000 : 30_000);
      expect([env.findMismatches(), await env.getObstructedCount("altered")]).toEqual([[], 0]);
    },
  );
});

test.for([LABELS.service, LABELS.sliceManager])(
  "a webhook that removes the label %s causes no duplicate slice",
  async (label) => {
    let removeAdmission: () => void;
    const removeLabel = ({ object }) => void delete object.metadata.labels[label];
    const env = await startWithService(3, {
      options: SLICES_ONLY,
      prepare: (cluster) => (removeAdmission = cluster.admit(removeLabel)),
    });
    env.putEndpoint(3);
    await env.clock.advance(1000);
    env.cluster.edit(
      "EndpointSlice",
      env.getSlices()[0].metadata,
      ({ metadata }) => (metadata.annotations = { a: "b" }),
    );
    env.faultyCluster.expireWatches();
    await env.clock.advance(60_000);
    removeAdmission();
    await env.clock.advance(300_000);
    expect([env.getSlices().length, env.findMismatches({ only: ["slices"] })]).toEqual([1, []]);
  },
);

test("a new leader keeps the endpoints of altered slices", async () => {
  const env = await startWithService(130, { prepare: (cluster) => cluster.admit(MUTATIONS.appProtocol()) });
  const before = env.getSlices();
  await env.clock.until(env.controller.stop());
  await env.start();
  expect(env.getSlices().map(({ endpoints }) => endpoints)).toEqual(before.map(({ endpoints }) => endpoints));
});

test("a webhook that alters all Services causes few retries, and they converge after its removal", async () => {
  const env = createMemoryEnv();
  for (let index = 0; index < 600; index++) env.cluster.apply(service(`web-${index}`));
  const removeAdmission = env.cluster.admit(MUTATIONS.label());
  const { writes } = await env.start(SLICES_ONLY);
  await env.clock.advance(600_000);
  expect(writes.length - 600).toBeLessThan(750);
  removeAdmission();
  await env.clock.advance(310_000);
  expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
});

describe.for([false, true])("rejected writes, mirrored: %s", (isMirror) => {
  test.for([400, 403, 409, 422, 500])(
    "with status %i, only the rejected address is omitted, until admission accepts it",
    async (code) => {
      const env = await startWithService(3, { isMirror });
      const removeAdmission = env.cluster.admit(createRejectingAdmission(containsAnyAddress(podIP(4)), code));
      for (const index of [3, 4, 5]) env.putEndpoint(index);
      env.putEndpoint(0, "unready");
      await env.clock.advance(100);
      expect(env.getReadyInSlices()).toEqual(getAddresses(1, 2, 3, 5));
      if (!isMirror) expect(env.getReadyInEndpoints()).toEqual(getAddresses(1, 2, 3, 5));
      env.requests.length = 0;
      env.putEndpoint(1, "unready");
      await env.clock.advance(100);
      expect(env.requests).toEqual(Array(isMirror ? 1 : 2).fill("update"));

      await env.clock.advance(600_000);
      expect(env.requests.length).toBeLessThan(200);
      expect(env.cluster.objects("Event")).toMatchObject([{ reason: "WriteRefused" }]);
      const { notes } = await explain("web", { cluster: env.cluster });
      expect(notes.at(-1).message).toMatch(new RegExp(`${podIP(4)}.*not allowed here`));
      removeAdmission();
      await env.clock.advance(30_000);
      expect([env.findMismatches(), await env.getObstructedCount("refused")]).toEqual([[], 0]);
    },
  );

  test("a policy that rejects an already stored address does not block a withdrawal", async () => {
    const env = await startWithService(4, { isMirror });
    env.cluster.admit(createRejectingAdmission(containsAnyAddress(podIP(2))));
    env.putEndpoint(0, "unready");
    await env.clock.advance(100);
    expect([env.getReadyInSlices(), env.getPublishedEndpoints().length]).toEqual([getAddresses(1, 3), 3]);
  });

  test("a policy that rejects most routed addresses does not cause their removal", async () => {
    const env = await startWithService(4, { isMirror });
    env.cluster.admit(createRejectingAdmission(containsAnyAddress(...getAddresses(1, 2))));
    env.putEndpoint(0, "unready");
    await env.clock.advance(60_000);
    expect(env.getReadyInSlices()).toEqual(getAddresses(0, 1, 2, 3));
  });
});

test("a withdrawal is stored before any dry-run request is sent", async () => {
  const env = await startWithService(3, { options: SLICES_ONLY });
  env.cluster.admit(createRejectingAdmission(containsAnyAddress(podIP(3))));
  env.requests.length = 0;
  env.putEndpoint(3);
  env.putEndpoint(0, "unready");
  await env.clock.advance(100);
  expect([env.requests.slice(0, 2), env.getReadyInSlices()]).toEqual([
    ["update", "update"],
    getAddresses(1, 2),
  ]);
});

test("all 100 rejected addresses among 300 are identified", async () => {
  const rejectedAddresses = Array.from({ length: 100 }, (_, index) => podIP(3 * index));
  const env = await startWithService(300, {
    prepare: (cluster) => cluster.admit(createRejectingAdmission(containsAnyAddress(...rejectedAddresses))),
  });
  expect([env.getReadyInSlices().length, env.getReadyInEndpoints().length]).toEqual([200, 200]);
  expect(env.getEventReasons()).toEqual(["WriteRefused"]);
});

test("a webhook that reverts withdrawals, combined with a policy, causes no loop and omits no accepted pod", async () => {
  const env = await startWithService();
  env.cluster.admit(MUTATIONS.allReady());
  env.cluster.admit(createRejectingAdmission(containsAnyAddress(podIP(3))));
  env.faultyCluster.fault = () => ({ replyMs: 20 });
  env.putEndpoint(0, "unready");
  await env.clock.advance(1000);
  for (const index of [3, 4]) env.putEndpoint(index);
  await env.clock.advance(60_000);
  expect(env.writes.length).toBeLessThan(30);
  expect(env.getReadyInSlices()).toContain(podIP(4));
});

test("a policy that rejects a tenth of the stored addresses does not block a withdrawal", async () => {
  const env = await startWithService(100);
  env.cluster.admit(
    createRejectingAdmission(containsAnyAddress(...getAddresses(5, 15, 25, 35, 45, 55, 65, 75, 85, 95))),
  );
  env.putEndpoint(0, "unready");
  await env.clock.advance(100);
  expect([env.getReadyInSlices().length, env.getReadyInEndpoints().length]).toEqual([89, 89]);
});

test("rejected hints remove no endpoint and block no withdrawal", async () => {
  const env = await startWithService(3, { options: SLICES_ONLY });
  env.cluster.admit(createRejectingAdmission(({ object }) => object.endpoints?.some(({ hints }) => hints)));
  env.cluster.apply(service("web", { trafficDistribution: "PreferClose" }));
  await env.clock.advance(1000);
  env.putEndpoint(0, "unready");
  await env.clock.advance(100);
  expect(env.getReadyInSlices()).toEqual(getAddresses(1, 2));
});

test.for([
  [
    "port",
    { ports: [{ port: 80, targetPort: 22 }] },
    ({ object }) => getPorts(object).some(({ port }) => port === 22),
  ],
  ["label", { labels: { banned: "yes" } }, ({ object }) => object.metadata.labels.banned],
])(
  "if a %s change is rejected, withdrawals are applied to the stored object",
  async ([, change, isRejected]) => {
    const env = await startWithService(3);
    const removeAdmission = env.cluster.admit(createRejectingAdmission(isRejected));
    env.cluster.apply(service("web", change));
    await env.clock.advance(1000);
    env.putEndpoint(0, "unready");
    await env.clock.advance(100);
    expect([env.getReadyInSlices(), env.getReadyInEndpoints()]).toEqual([
      getAddresses(1, 2),
      getAddresses(1, 2),
    ]);
    removeAdmission();
    await env.clock.advance(300_000);
    expect(env.findMismatches()).toEqual([]);
  },
);

test("a policy that rejects every write causes no removal and few requests", async () => {
  const env = await startWithService(30, { options: SLICES_ONLY });
  const removeAdmission = env.cluster.admit(createRejectingAdmission(() => true));
  env.requests.length = 0;
  env.putEndpoint(0, "unready");
  await env.clock.advance(60_000);
  expect(env.getReadyInSlices()).toHaveLength(30);
  expect(env.requests.length).toBeLessThan(50);
  removeAdmission();
  await env.clock.advance(5000);
  expect(env.getReadyInSlices()).toHaveLength(29);
});

test("a slice whose delete is rejected is emptied", async () => {
  const env = await startWithService(3, { options: { ...SLICES_ONLY, maxEndpointsPerSlice: 2 } });
  env.cluster.admit(createRejectingAdmission(({ verb }) => verb === "delete"));
  env.cluster.remove("Pod", ref("web-2"));
  await env.clock.advance(100);
  expect(env.getReadyInSlices()).toEqual(getAddresses(0, 1));
});

test("a moving endpoint keeps its old copy while the new copy is rejected", async () => {
  const env = await startWithService(3, { options: SLICES_ONLY });
  const [{ metadata }] = env.getSlices();
  const removeAdmission = env.cluster.admit(
    createRejectingAdmission(
      (review) => review.object.metadata.name !== metadata.name && containsAnyAddress(podIP(1))(review),
    ),
  );
  env.cluster.edit("EndpointSlice", metadata, (slice) => (slice.metadata.ownerReferences = []));
  await env.clock.advance(60_000);
  expect(env.getReadyInSlices()).toEqual(getAddresses(0, 1, 2));
  removeAdmission();
  await env.clock.advance(30_000);
  expect([env.getSlices().length, env.findMismatches({ only: ["slices"] })]).toEqual([1, []]);
});

describe("quotas", () => {
  const withQuota = (maxSliceCount) => ({
    options: SLICES_ONLY,
    prepare: (cluster) =>
      cluster.admit(createQuotaAdmission(maxSliceCount, () => cluster.refs("EndpointSlice").length)),
  });

  test("slices are filled to the built-in controller's limit of 100 endpoints", async () => {
    const env = await startWithService(401, withQuota(4));
    await env.clock.advance(10_000);
    expect(env.getSlices().map(({ endpoints }) => endpoints.length)).toEqual([100, 100, 100, 100]);
    expect([env.getEventReasons(), await env.getObstructedCount("quota")]).toEqual([
      ["FailedToUpdateEndpointSlices"],
      1,
    ]);
  });

  test("the endpoints of an ownerless slice move to the free capacity of other slices", async () => {
    const env = await startWithService(130, withQuota(Math.ceil(130 / DEFAULT_PACKING.largeFill)));
    const fullSlice = env.getSlices().find(({ endpoints }) => endpoints.length === DEFAULT_PACKING.largeFill);
    env.cluster.edit("EndpointSlice", fullSlice.metadata, ({ metadata }) => (metadata.ownerReferences = []));
    await env.clock.advance(5000);
    expect(env.findMismatches({ only: ["slices"] })).toEqual([]);
  });

  test("a mirrored slice is deleted to free quota when its Service gets a selector", async () => {
    const env = await startWithService(1, { ...withQuota(1), options: {}, isMirror: true });
    env.putPod(5);
    env.cluster.apply(service("web"));
    await env.clock.advance(5000);
    expect([env.getReadyInSlices(), env.findMismatches()]).toEqual([getAddresses(5), []]);
  });

  test("a large Service is compacted when another Service in its namespace cannot create a slice", async () => {
    const env = await startWithService(200, withQuota(Math.ceil(200 / DEFAULT_PACKING.largeFill)));
    let minReadyCount = 200;
    env.cluster.subscribe(
      "EndpointSlice",
      () => (minReadyCount = Math.min(minReadyCount, new Set(env.getReadyInSlices()).size)),
    );
    env.cluster.apply(service("late"));
    await env.clock.advance(5000);
    expect([minReadyCount, env.getSlices().length, env.findMismatches({ only: ["slices"] })]).toEqual([
      200,
      3,
      [],
    ]);
  });
});

describe("write conflicts and loops", () => {
  /**
   * Calls `mutate` 40 ms after each slicekeeper write. Returns a getter for the longest delay from `mutate`
   * to the next write.
   */
  function mutateAfterEachWrite({ cluster, clock }, kind, mutate) {
    let [mutatedAt, maxDelayMs] = [clock.now(), 0];
    const applyMutation = (object) => {
      mutatedAt = clock.now();
      mutate(object);
    };
    cluster.subscribe(kind, (type, object, manager) => {
      if (manager !== "slicekeeper" || type === "DELETED") return;
      maxDelayMs = Math.max(maxDelayMs, clock.now() - mutatedAt);
      clock.after(40, () => applyMutation(object));
    });
    applyMutation(cluster.objects(kind)[0]);
    return () => maxDelayMs;
  }

  test.for(["Endpoints", "EndpointSlice"])(
    "a repeatedly deleted %s is recreated within 3 s, at a bounded rate",
    async (kind) => {
      const env = await startWithService();
      const getMaxDelayMs = mutateAfterEachWrite(env, kind, ({ metadata }) =>
        env.cluster.remove(kind, metadata),
      );
      await env.clock.advance(600_000);
      expect(getMaxDelayMs()).toBeLessThan(3000);
      expect(env.writes.length).toBeLessThan(600 / 2.5 + 15);
      expect([env.getEventReasons(), await env.getObstructedCount("disputed")]).toEqual([
        ["WriteDisputed"],
        1,
      ]);
    },
  );

  test.for(["kubectl", "kube-controller-manager"])(
    "an address that %s keeps removing is restored within 3 s",
    async (manager) => {
      const env = await startWithService();
      const removeLastEndpoint = ({ metadata }) =>
        env.cluster.edit("EndpointSlice", metadata, (slice) => slice.endpoints.pop(), { manager });
      const getMaxDelayMs = mutateAfterEachWrite(env, "EndpointSlice", removeLastEndpoint);
      await env.clock.advance(600_000);
      expect(getMaxDelayMs()).toBeLessThan(3000);
    },
  );

  test("continuous edits do not postpone a repair", async () => {
    const env = await startWithService();
    const edit = (change) =>
      env.cluster.edit("EndpointSlice", env.getSlices()[0].metadata, change, {
        manager: "kube-controller-manager",
      });
    edit(({ endpoints }) => endpoints.pop());
    for (let count = 0; count < 6; count++) {
      await env.clock.advance(490);
      edit(({ endpoints }) => endpoints.reverse());
    }
    expect(env.getReadyInSlices()).toEqual(getAddresses(0, 1, 2));
  });

  test("a repeatedly added label is removed with backoff, which does not delay pod changes", async () => {
    const env = await startWithService();
    const addLabel = ({ metadata }) =>
      env.cluster.edit("EndpointSlice", metadata, (slice) => (slice.metadata.labels.external = "yes"));
    mutateAfterEachWrite(env, "EndpointSlice", addLabel);
    await env.clock.advance(1_200_000);
    expect(env.writes.length).toBeLessThan(25);
    env.putEndpoint(0, "unready");
    await env.clock.advance(20);
    expect(env.getReadyInSlices()).toEqual(getAddresses(1, 2));
  });

  test("an Endpoints that is deleted every 5 s is always recreated immediately", async () => {
    const env = await startWithService();
    for (let count = 0; count < 20; count++) {
      env.cluster.remove("Endpoints", ref("web"));
      await env.clock.advance(100);
      expect(env.getReadyInEndpoints()).toEqual(getAddresses(0, 1, 2));
      await env.clock.advance(5000);
    }
  });

  test("a write loop through Service edits backs off", async () => {
    const env = await startWithService(3, { options: SLICES_ONLY });
    let revision = 0;
    mutateAfterEachWrite(env, "EndpointSlice", () =>
      env.cluster.apply(service("web", { labels: { seen: `${revision++}` } })),
    );
    await env.clock.advance(1_200_000);
    expect(env.writes.length).toBeLessThan(60);
    expect([env.getEventReasons(), await env.getObstructedCount("loop")]).toEqual([["WriteLoop"], 1]);
    env.putEndpoint(0, "unready");
    await env.clock.advance(20);
    expect(env.getReadyInSlices()).toEqual(getAddresses(1, 2));
  });

  test("a write loop backs off while another write keeps failing", async () => {
    const env = await startWithService(3, { options: { ...SLICES_ONLY, maxEndpointsPerSlice: 3 } });
    env.cluster.admit(createQuotaAdmission(1, () => 1));
    env.putEndpoint(3);
    let revision = 0;
    mutateAfterEachWrite(env, "EndpointSlice", () =>
      env.cluster.apply(service("web", { labels: { seen: `${revision++}` } })),
    );
    await env.clock.advance(120_000);
    expect(env.writes.length).toBeLessThan(100);
  });

  test("pod changes that each arrive during the previous write are not a loop", async () => {
    const env = await startWithService(80);
    env.faultyCluster.fault = () => ({ replyMs: 50 });
    for (let index = 0; index < 60; index++) {
      env.putEndpoint(index, "unready");
      await env.clock.advance(40);
    }
    await env.clock.advance(150);
    expect([env.findMismatches(), env.getEventReasons()]).toEqual([[], []]);
  });

  test("many consecutive pod and port changes are not a loop", async () => {
    const env = await startWithService();
    for (let count = 0; count < 200; count++) {
      if (count < 100) env.putEndpoint(3 + count, "unready");
      else env.cluster.apply(service("web", { ports: [{ port: 80, targetPort: 1000 + count }] }));
      await env.clock.advance(20);
    }
    expect([env.findMismatches(), env.getEventReasons()]).toEqual([[], []]);
  });
});

describe("second writer detection without managedFields", () => {
  const TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time";
  async function getReasonsAfterEdit(change, isMirror = false) {
    const env = await startWithService(3, { isMirror });
    const edit = (mutate) => env.cluster.edit("EndpointSlice", env.getSlices()[0].metadata, mutate);
    edit(({ metadata }) => (metadata.managedFields = [{}]));
    await env.clock.advance(1000);
    edit(change);
    await env.clock.advance(5000);
    return env.getEventReasons();
  }
  const setTriggerTime = ({ metadata }) =>
    (metadata.annotations = { [TRIGGER_TIME]: "2031-01-01T00:00:00Z" });

  test("detects a write with a new trigger time", async () => {
    expect(await getReasonsAfterEdit((slice) => [setTriggerTime(slice), slice.endpoints.pop()])).toEqual([
      "SecondWriter",
    ]);
  });

  test("ignores a write with an old trigger time, such as a restored copy", async () => {
    const revert = (slice) => [
      Object.assign(slice.metadata, { annotations: { [TRIGGER_TIME]: "2001-01-01T00:00:00Z" } }),
      slice.endpoints.pop(),
    ];
    expect(await getReasonsAfterEdit(revert)).toEqual([]);
  });

  test("detects a rewritten mirrored slice that matches its Endpoints", async () => {
    expect(await getReasonsAfterEdit(({ endpoints }) => endpoints.reverse(), true)).toEqual(["SecondWriter"]);
  });

  test.for([{ loseReplyAfterMs: 50 }, { loseReplyAfterMs: 10, delayMs: 30 }])(
    "ignores the controller's own write whose reply was lost: %j",
    async (fault) => {
      const env = await startWithService(3, { options: SLICES_ONLY });
      env.faultyCluster.fault = ({ verb }) => (verb === "update" ? fault : undefined);
      for (const index of [0, 1, 2]) {
        env.putEndpoint(index, "unready");
        await env.clock.advance(5000);
      }
      expect(env.getReadyInSlices()).toEqual([]);
      expect(env.getEventReasons()).not.toContain("SecondWriter");
    },
  );

  test("ignores a manual edit, and a change of only the trigger time", async () => {
    const removeLastEndpoint = ({ endpoints }) => endpoints.pop();
    expect([
      await getReasonsAfterEdit(removeLastEndpoint),
      await getReasonsAfterEdit(removeLastEndpoint, true),
      await getReasonsAfterEdit(setTriggerTime),
    ]).toEqual([[], [], []]);
  });
});

test("an ownerless slice that must not be deleted is reported", async () => {
  const env = await startWithService();
  const labels = { [LABELS.service]: "web", [LABELS.sliceManager]: MANAGERS.mirrored };
  const listed = [{ addresses: ["192.0.2.1"], conditions: { ready: true } }];
  env.cluster.apply({
    kind: "EndpointSlice",
    metadata: { ...ref("old"), labels },
    addressType: "IPv4",
    endpoints: listed,
  });
  await env.clock.advance(1000);
  expect(env.getSlices().flatMap(getListedAddresses)).toContain("192.0.2.1");
  expect([env.getEventReasons(), await env.getObstructedCount("unowned")]).toEqual([["UnownedSliceKept"], 1]);
  expect((await explain("web", { cluster: env.cluster })).notes).toMatchObject([{ code: "unowned" }]);
});
