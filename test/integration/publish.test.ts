import { describe, expect, test } from "vitest";
import { ApiError } from "../../src/client/errors.ts";
import { resolveOptions } from "../../src/controller/options/flags.ts";
import { getLeaseName } from "../../src/controller/settings.ts";
import { check, createController } from "../../src/index.ts";
import { collectGarbage, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";
import {
  containsAnyAddress,
  createQuotaAdmission,
  createRejectingAdmission,
} from "../support/faults/admission.ts";

const HOST = { controllers: [], managedBy: "inventory.example.com" };
const DB = service("db", { selector: null, ports: [{ name: "pg", protocol: "TCP", port: 5432 }] });
const buildBackend = (index, overrides = {}) => ({
  id: `vm-${index}`,
  address: podIP(index),
  ports: { pg: 5433 },
  ...overrides,
});
const buildBackends = (count, getOverrides = (_index) => ({})) =>
  Array.from({ length: count }, (_, i) => buildBackend(i, getOverrides(i)));

async function startWithService(options = {}, object = DB) {
  const env = createMemoryEnv();
  if (object) env.cluster.apply(object);
  const running = await env.start({ ...HOST, ...options });
  const publish = (backends, { controller } = running) =>
    env.clock.until(controller.publish("default/db", backends));
  const getBackendIds = () => env.getPublishedEndpoints().map(({ targetRef }) => targetRef.name);
  return { ...env, ...running, publish, getBackendIds };
}

/** Returns a function that reports whether `promise` has resolved. */
function trackResolution(promise) {
  let isResolved = false;
  promise.then(() => (isResolved = true)).catch(() => {});
  return () => isResolved;
}

test("publish resolves after the backends are stored, with only the ports that the Service declares", async () => {
  const { publish, getSlices } = await startWithService();
  await publish([buildBackend(1, { ports: { pg: 5433, admin: 22 }, zone: "a", hostname: "primary" })]);
  expect(getSlices()).toMatchObject([
    {
      metadata: {
        labels: { "endpointslice.kubernetes.io/managed-by": HOST.managedBy },
        ownerReferences: [{ kind: "Service", name: "db" }],
      },
      ports: [{ name: "pg", port: 5433, protocol: "TCP" }],
      endpoints: [{ addresses: [podIP(1)], conditions: { ready: true }, zone: "a", hostname: "primary" }],
    },
  ]);
});

test("changing one of 12,000 backends takes one write, and republishing the same list takes none", async () => {
  const { publish, writes, getPublishedEndpoints, getBackendIds } = await startWithService();
  await publish(buildBackends(12_000));
  expect(new Set(getBackendIds()).size).toBe(12_000);
  writes.length = 0;
  await publish(buildBackends(12_000));
  await publish({ changed: [buildBackend(7, { ready: false })] });
  expect(writes).toHaveLength(1);
  await publish({ removed: ["vm-8", buildBackend(9)], added: [buildBackend(20_000)] });
  expect(getPublishedEndpoints().filter(({ conditions }) => conditions.ready)).toHaveLength(11_998);
});

test("publish waits for a missing Service unless superseded, and its slices are deleted with the Service", async () => {
  const { controller, cluster, clock, getBackendIds } = await startWithService({}, null);
  collectGarbage(cluster);
  const isFirstResolved = trackResolution(controller.publish("default/db", buildBackends(2)));
  await clock.advance(60_000);
  expect(isFirstResolved()).toBe(false);
  const isSecondResolved = trackResolution(controller.publish("default/db", buildBackends(1)));
  await clock.advance(1000);
  expect([isFirstResolved(), isSecondResolved()]).toEqual([true, false]);

  cluster.apply(DB);
  await clock.advance(1000);
  expect([isSecondResolved(), getBackendIds()]).toEqual([true, ["vm-0"]]);
  cluster.remove("Service", ref("db"));
  await clock.advance(60_000);
  expect(getBackendIds()).toEqual([]);
});

test("publish stays pending while the write fails, and rejects on stop", async () => {
  const { controller, faultyCluster, clock } = await startWithService();
  faultyCluster.fault = ({ verb }) => (verb === "create" ? { refuse: 503 } : undefined);
  const publishing = controller.publish("default/db", buildBackends(1));
  const isResolved = trackResolution(publishing);
  await clock.advance(30_000);
  expect(isResolved()).toBe(false);
  await clock.until(controller.stop());
  await expect(publishing).rejects.toThrow("stopped");
});

test("repeated calls for a withdrawal stay pending while its write fails", async () => {
  const { publish, controller, faultyCluster, clock } = await startWithService();
  await publish(buildBackends(3));
  faultyCluster.fault = ({ verb }) => (verb === "update" ? { refuse: 503 } : undefined);
  const calls = [buildBackends(2), buildBackends(2), { removed: ["vm-2"] }].map((backends) =>
    trackResolution(controller.publish("default/db", backends)),
  );
  await clock.advance(30_000);
  expect(calls.map((isResolved) => isResolved())).toEqual([false, false, false]);
  faultyCluster.fault = () => undefined;
  await clock.advance(30_000);
  expect(calls.map((isResolved) => isResolved())).toEqual([true, true, true]);
});

test("a withdrawal resolves although another backend's slice cannot be created", async () => {
  const { publish, controller, faultyCluster, clock, getBackendIds } = await startWithService();
  await publish(buildBackends(2));
  faultyCluster.fault = ({ verb }) => (verb === "create" ? { refuse: 429 } : undefined);
  const isAdded = trackResolution(
    controller.publish("default/db", { added: [buildBackend(5, { ports: { pg: 1 } })] }),
  );
  await clock.advance(1000);
  await publish({ removed: ["vm-0"] });
  expect([getBackendIds(), isAdded()]).toEqual([["vm-1"], false]);
});

test("republishing the same list waits for the slices of a recreated Service", async () => {
  const { publish, controller, cluster, faultyCluster, clock, getBackendIds } = await startWithService();
  collectGarbage(cluster);
  await publish(buildBackends(1));
  cluster.remove("Service", ref("db"));
  await clock.advance(5000);
  const calls = [trackResolution(controller.publish("default/db", { changed: buildBackends(1) }))];
  faultyCluster.fault = ({ verb }) => (verb === "create" ? { delayMs: 20_000 } : undefined);
  cluster.apply(DB);
  await clock.advance(100);
  calls.push(trackResolution(controller.publish("default/db", buildBackends(1))));
  await clock.advance(10_000);
  expect(calls.map((isResolved) => isResolved())).toEqual([false, false]);
  await clock.advance(20_000);
  expect([calls.map((isResolved) => isResolved()), getBackendIds()]).toEqual([[true, true], ["vm-0"]]);
});

test("a list is published if publish and forget are both called before start", async () => {
  const { cluster, clock, getPublishedEndpoints } = createMemoryEnv();
  cluster.apply(DB);
  const controller = createController({ ...HOST, cluster, clock, leaderElection: false });
  const publishing = controller.publish("default/db", buildBackends(2));
  controller.forget("default/db");
  await clock.until(Promise.all([controller.start(), publishing]));
  expect(getPublishedEndpoints()).toHaveLength(2);
  await clock.until(controller.stop());
});

test("a list is published if forget is called immediately after publish", async () => {
  const { publish, controller, clock, getBackendIds } = await startWithService();
  await publish(buildBackends(3));
  void controller.publish("default/db", []);
  controller.forget("default/db");
  await clock.advance(1000);
  expect(getBackendIds()).toEqual([]);
});

test("a backend with none of the Service's ports causes an Event", async () => {
  const { publish, cluster, clock } = await startWithService();
  await publish([buildBackend(1, { ports: { postgres: 5432 } })]);
  await clock.advance(1000);
  expect(cluster.objects("Event")).toMatchObject([
    { reason: "NoMatchingPort", message: expect.stringContaining('["pg"]') },
  ]);
});

test("after a restart slices are kept until the host publishes, and only an empty list empties them", async () => {
  const { publish, controller, clock, start, getBackendIds } = await startWithService();
  await publish(buildBackends(3));
  await clock.until(controller.stop());
  const restarted = await start(HOST);
  await clock.advance(3_600_000);
  await expect(publish({ removed: ["vm-0"] }, restarted)).rejects.toThrow(
    "publish the whole list of default/db",
  );
  await publish(buildBackends(3), restarted);
  restarted.controller.forget("default/db");
  await clock.advance(60_000);
  expect([getBackendIds().length, restarted.writes]).toEqual([3, []]);
  await publish([], restarted);
  expect(getBackendIds()).toEqual([]);
});

test("on a standby publish resolves immediately, and the list is written once it leads", async () => {
  const { publish, controller, clock, start, getBackendIds, cluster } = await startWithService({
    leaderElection: true,
  });
  const standby = await start({ ...HOST, leaderElection: true });
  await publish(buildBackends(1));
  await standby.controller.publish("default/db", buildBackends(2));
  await clock.advance(5000);
  expect(getBackendIds()).toEqual(["vm-0"]);
  await clock.until(controller.stop());
  await clock.advance(5000);
  expect(getBackendIds()).toEqual(["vm-0", "vm-1"]);
  expect(cluster.objects("Lease")).toMatchObject([
    { metadata: { name: `slicekeeper.host.${HOST.managedBy}` } },
  ]);
});

test("a host that also runs the controllers uses a distinct Lease name", () => {
  const leases = [HOST, { managedBy: HOST.managedBy }, {}].map((options) =>
    getLeaseName(resolveOptions(options)),
  );
  expect(new Set(leases).size).toBe(3);
});

test("with no controllers enabled, no Pods or Endpoints are requested", async () => {
  const kinds = new Set();
  const env = createMemoryEnv();
  await env.start(HOST, (faultyCluster) => {
    faultyCluster.onArrival = ({ kind }) => kinds.add(kind);
  });
  expect(kinds).toEqual(new Set(["Service", "EndpointSlice", "Node"]));
});

test("host slices coexist with pod slices, both get Auto hints, and check reports no difference", async () => {
  const annotations = { "service.kubernetes.io/topology-mode": "Auto" };
  const { publish, putPods, clock, getPublishedEndpoints, cluster } = await startWithService(
    { controllers: undefined },
    service("db", { annotations }),
  );
  putPods(6, { labels: { app: "db" } }, "db");
  const zones = cluster.objects("Node").map(({ metadata }) => metadata.labels["topology.kubernetes.io/zone"]);
  await publish(
    buildBackends(6, (i) => ({ address: `192.0.2.${i + 1}`, ports: { http: 80 }, zone: zones[i % 3] })),
  );
  await clock.advance(2000);
  expect(getPublishedEndpoints().filter(({ hints, zone }) => hints?.forZones[0].name === zone)).toHaveLength(
    12,
  );
  expect(await clock.until(check({ cluster, clock }))).toMatchObject({ differences: [], deletions: [] });
});

test("a backend of an IP family that the Service lacks is omitted, with an Event", async () => {
  const { publish, getBackendIds, cluster, clock } = await startWithService();
  await publish([buildBackend(1), buildBackend(2, { address: "fd00::2" })]);
  await clock.advance(1000);
  expect(getBackendIds()).toEqual(["vm-1"]);
  expect(cluster.objects("Event")).toMatchObject([
    { message: expect.stringMatching(/vm-2 .* do not include IPv6/) },
  ]);
});

describe("publish settles", () => {
  const TIMEOUT_MS = 10_000;
  const rejectAll = createRejectingAdmission(() => true);
  const isSliceWrite = ({ verb, kind }) => kind === "EndpointSlice" && /create|update|delete/.test(verb);

  async function startHost() {
    const env = await startWithService();
    const publish = (backends) => env.clock.until(env.controller.publish("default/db", backends), TIMEOUT_MS);
    /** Calls `action` every 100 ms for twice `TIMEOUT_MS`. */
    const repeatAction = (action) => {
      for (let tick = 1; tick <= TIMEOUT_MS / 50; tick++) env.clock.after(100 * tick, () => action(tick));
    };
    const delayWrites = () => {
      env.faultyCluster.fault = (request) => (isSliceWrite(request) ? { replyMs: 300 } : undefined);
    };
    return { ...env, publish, repeatAction, delayWrites };
  }

  test.for([
    ["a policy rejects every write", rejectAll, 3],
    ["a policy rejects every write of several rounds", rejectAll, 5000],
    ["a policy rejects every write but no dry run", createRejectingAdmission(({ isDryRun }) => !isDryRun), 3],
    ["the quota is full", createQuotaAdmission(0, () => 0), 3],
    ["the quota is full and the list needs several rounds", createQuotaAdmission(0, () => 0), 5000],
  ])("with an Event while %s, and the list is published afterwards", async ([, admission, count]) => {
    const { publish, cluster, clock, getBackendIds } = await startHost();
    const removeAdmission = cluster.admit(admission);
    await publish(buildBackends(count));
    await clock.advance(1000);
    expect(getBackendIds()).toEqual([]);
    expect(cluster.objects("Event").map(({ reason }) => reason)).toContain("FailedToUpdateEndpointSlices");
    removeAdmission();
    await clock.advance(60_000);
    expect(getBackendIds()).toHaveLength(count);
  });

  test.for([
    ["a removal", { removed: ["vm-0"] }],
    ["a readiness change", { changed: [buildBackend(0, { ready: false })] }],
    ["a port change of one backend", { changed: [buildBackend(0, { ports: { pg: 1 } })] }],
    ["a port change of all backends", buildBackends(3, () => ({ ports: { pg: 1 } }))],
    ["an empty list", []],
  ])("while a policy rejects every write for %s", async ([, backends]) => {
    const { publish, cluster, getSlices } = await startHost();
    await publish(buildBackends(3));
    const expectedSlices = getSlices();
    cluster.admit(rejectAll);
    await publish(backends);
    expect(getSlices()).toEqual(expectedSlices);
  });

  test("with the slice emptied while a policy rejects its deletion", async () => {
    const { publish, cluster, getSlices } = await startHost();
    await publish(buildBackends(3));
    cluster.admit(createRejectingAdmission(({ verb }) => verb === "delete"));
    await publish([]);
    expect(getSlices().map(({ endpoints = [] }) => endpoints.length)).toEqual([0]);
  });

  test("with the old port still routed while the quota rejects the slice of the new port", async () => {
    const { publish, cluster, getBackendIds } = await startHost();
    await publish(buildBackends(2));
    cluster.admit(createQuotaAdmission(1, () => 1));
    await publish({ changed: [buildBackend(0, { ports: { pg: 1 } })] });
    expect(getBackendIds()).toEqual(["vm-0", "vm-1"]);
  });

  test("while a policy rejects a backend's new port, and the quota rejects another backend's slice", async () => {
    const { publish, cluster, getBackendIds } = await startHost();
    await publish([...buildBackends(2), buildBackend(2, { ports: { pg: 1 } })]);
    cluster.admit(createQuotaAdmission(2, () => 2));
    cluster.admit(
      createRejectingAdmission(
        (review) => containsAnyAddress(podIP(0))(review) && review.object.ports[0].port === 1,
      ),
    );
    await publish({
      changed: [buildBackend(0, { ports: { pg: 1 } }), buildBackend(3, { ports: { pg: 2 } })],
    });
    expect(getBackendIds().sort()).toEqual(["vm-0", "vm-1", "vm-2"]);
  });

  test("only after the accepted backends are published, if a dry run fails once", async () => {
    const { publish, cluster, getBackendIds } = await startHost();
    let dryRunCount = 0;
    cluster.admit(({ isDryRun }) => {
      if (isDryRun && ++dryRunCount === 1) throw new ApiError(503, "ServiceUnavailable", "overloaded");
    });
    cluster.admit(createRejectingAdmission(containsAnyAddress(podIP(1))));
    await publish(buildBackends(3));
    expect(getBackendIds()).toEqual(["vm-0", "vm-2"]);
  });

  test("in a terminating namespace", async () => {
    const { publish, cluster, getBackendIds } = await startHost();
    cluster.setNamespace("default", "terminating");
    await publish(buildBackends(3));
    expect(getBackendIds()).toEqual([]);
  });

  test("for a terminating Service", async () => {
    const { publish, cluster, clock, getBackendIds } = await startHost();
    cluster.edit("Service", ref("db"), ({ metadata }) => {
      metadata.finalizers = ["example.com/hold"];
    });
    cluster.remove("Service", ref("db"));
    await clock.advance(100);
    await publish(buildBackends(3));
    expect(getBackendIds()).toEqual([]);
  });

  test("while another tool deletes each new slice", async () => {
    const { publish, cluster, clock, writes, delayWrites } = await startHost();
    delayWrites();
    cluster.subscribe("EndpointSlice", (type, { metadata }) => {
      if (type === "ADDED") clock.after(5, () => cluster.remove("EndpointSlice", ref(metadata.name)));
    });
    await publish(buildBackends(3));
    expect(writes).toMatchObject([{ verb: "create" }]);
  });

  test("while write conflict backoff delays the retry of a write that does not affect traffic", async () => {
    const { publish, cluster, clock, faultyCluster, getSlices } = await startHost();
    await publish(buildBackends(1));
    const editSlice = () =>
      cluster.edit("EndpointSlice", ref(getSlices()[0].metadata.name), ({ endpoints }) => {
        endpoints[0].hostname = "edited";
      });
    cluster.subscribe("EndpointSlice", (_type, _slice, manager) => {
      if (manager === "slicekeeper") clock.after(5, editSlice);
    });
    editSlice();
    await clock.advance(400_000);
    faultyCluster.fault = ({ verb, kind }) =>
      verb === "create" && kind === "EndpointSlice" ? { refuse: 429, replyMs: 100 } : undefined;
    // The accepted write of vm-0 is reverted, which delays the retry for vm-1.
    await publish({
      changed: [buildBackend(0, { zone: "a" }), buildBackend(1, { ready: false, ports: { pg: 1 } })],
    });
    expect(cluster.objects("Event").map(({ reason }) => reason)).toContain("WriteDisputed");
  });

  test("while the Service is edited during every write", async () => {
    const { publish, cluster, getBackendIds, repeatAction, delayWrites } = await startHost();
    delayWrites();
    repeatAction((tick) =>
      cluster.edit("Service", ref("db"), ({ metadata }) => {
        metadata.labels = { revision: `${tick}` };
      }),
    );
    await publish(buildBackends(3));
    expect(getBackendIds()).toHaveLength(3);
    await publish({ removed: ["vm-0"] });
    expect(getBackendIds()).toEqual(["vm-1", "vm-2"]);
  });

  test("while other backends change during every write", async () => {
    const { publish, controller, getBackendIds, repeatAction, delayWrites } = await startHost();
    delayWrites();
    repeatAction((tick) =>
      controller.publish("default/db", { changed: [buildBackend(0, { ready: tick % 2 > 0 })] }),
    );
    await publish(buildBackends(3));
    await publish({ added: [buildBackend(3)] });
    expect(getBackendIds()).toHaveLength(4);
  });

  test("not by the write of an earlier call for the same backend", async () => {
    const { publish, controller, clock, getPublishedEndpoints, delayWrites } = await startHost();
    await publish(buildBackends(1));
    delayWrites();
    void controller.publish("default/db", [buildBackend(0, { zone: "a" })]);
    await clock.advance(100);
    await publish([buildBackend(0, { zone: "b" })]);
    expect(getPublishedEndpoints()).toMatchObject([{ zone: "b" }]);
  });

  test("once a Service that was deleted during the call is created again", async () => {
    const { controller, cluster, clock, faultyCluster, getBackendIds } = await startHost();
    faultyCluster.fault = (request) => (isSliceWrite(request) ? { refuse: 429 } : undefined);
    const isResolved = trackResolution(controller.publish("default/db", buildBackends(3)));
    await clock.advance(1000);
    cluster.remove("Service", ref("db"));
    faultyCluster.fault = () => undefined;
    await clock.advance(60_000);
    expect(isResolved()).toBe(false);
    cluster.apply(DB);
    await clock.advance(TIMEOUT_MS);
    expect([isResolved(), getBackendIds().length]).toEqual([true, 3]);
  });

  test("when the Service of a forgotten list is deleted during the call", async () => {
    const { controller, cluster, clock, faultyCluster } = await startHost();
    faultyCluster.fault = (request) => (isSliceWrite(request) ? { refuse: 429 } : undefined);
    const isResolved = trackResolution(controller.publish("default/db", buildBackends(3)));
    controller.forget("default/db");
    await clock.advance(1000);
    expect(isResolved()).toBe(false);
    cluster.remove("Service", ref("db"));
    await clock.advance(TIMEOUT_MS);
    expect(isResolved()).toBe(true);
  });
});

describe("invalid input is rejected with its cause, and changes nothing", () => {
  test.for([
    [[buildBackend(2, { address: "db.example.com" })], 'backend "vm-2": address must be an IP address'],
    [[buildBackend(2, { address: "127.0.0.1" })], 'backend "vm-2": address'],
    [[buildBackend(2, { ports: { pg: "5432" } })], 'backend "vm-2": ports must be'],
    [[buildBackend(2, { ports: [5432] })], 'backend "vm-2": ports must be'],
    [[buildBackend(2, { ready: "false" })], 'backend "vm-2": ready must be true or false'],
    [[buildBackend(2, { redy: false })], 'backend "vm-2": "redy" is not one of'],
    [[buildBackend(2, { zone: "eu west" })], 'backend "vm-2": zone'],
    [[buildBackend(2, { hostname: "DB" })], 'backend "vm-2": hostname'],
    [[buildBackend(2), buildBackend(3, { id: 3 })], "backend at index 1: id must be"],
    [[buildBackend(2), null], "backend at index 1: expected an object"],
    [[buildBackend(2), buildBackend(2)], 'backend "vm-2": duplicate id'],
    [{ removed: ["vm-1"], added: [buildBackend(2, { address: "" })] }, 'backend "vm-2": address'],
    [{ remove: ["vm-1"] }, "expected an array of backends"],
    [new Set([buildBackend(2)]), "expected an array of backends"],
    [undefined, "expected an array of backends"],
  ])("%j", async ([backends, cause]) => {
    const { publish, controller, clock, getBackendIds } = await startWithService();
    await publish([buildBackend(1)]);
    await expect(controller.publish("default/db", backends)).rejects.toThrow(cause);
    await clock.advance(1000);
    expect(getBackendIds()).toEqual(["vm-1"]);
  });

  test("invalid Service keys, options and event names", async () => {
    await expect(createController(HOST).publish("db", [])).rejects.toThrow("expected NAMESPACE/NAME");
    await expect(createController().publish("a/db", [])).rejects.toThrow("needs the option managedBy");
    await expect(createController({ ...HOST, namespace: "b" }).publish("a/db", [])).rejects.toThrow(
      "outside",
    );
    for (const managedBy of ["slicekeeper", "endpoint-controller"])
      expect(() => createController({ managedBy })).toThrow("an unreserved DNS name");
    for (const shard of ["0/2", "1/2"])
      await expect(createController({ ...HOST, shard }).publish("a/db", [{}])).rejects.toThrow(
        "invalid backend",
      );
    expect(() => createController({ controllers: [] })).toThrow("invalid controllers");
    expect(() => createController().on("written", () => {})).toThrow(
      'unknown event "written": expected one of',
    );
  });
});
