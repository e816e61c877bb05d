import { describe, expect, test } from "vitest";
import { check } from "../../src/index.ts";
import { checkCluster } from "../../src/inspect/check/check-live.ts";
import {
  endpoints,
  FaultyCluster,
  node,
  pod,
  podIP,
  service,
  VirtualClock,
} from "../../src/testing/index.ts";
import {
  AUTO_TOPOLOGY,
  buildWebPods,
  checkOnce,
  createConvergedCluster,
  EXPECTED_SETTINGS,
  editSlice,
  WEB,
} from "../support/fixtures/inspection.ts";

const formatDifferences = ({ differences }) =>
  differences.map(({ problem, object, pod, address, detail }) =>
    [problem, object.split("/")[0], pod || address, `- ${detail}`].filter(Boolean).join(" "),
  );
const getDifferences = async (cluster, expected?) => formatDifferences(await checkOnce(cluster, expected));
const findEndpoint = (slice, name) => slice.endpoints.find(({ targetRef }) => targetRef.name === name);
const editEndpoint = (cluster, change, name = "web-0") =>
  editSlice(cluster, (slice) => change(findEndpoint(slice, name)));
const removeEndpoint = (cluster, name = "web-0") =>
  editSlice(cluster, (slice) =>
    slice.endpoints.splice(slice.endpoints.indexOf(findEndpoint(slice, name)), 1),
  );
const assignFields = (fields) => (object) => Object.assign(object, fields);
const buildZoneHint = (name) => ({ hints: { forZones: [{ name }] } });
const createPublishedCluster = (podCount = 3, options = {}) =>
  createConvergedCluster([service("web", options), ...buildWebPods(podCount)]);

function copySlice(cluster, change = (_slice) => {}) {
  const [slice] = cluster.objects("EndpointSlice");
  const copy = { ...slice, metadata: { ...slice.metadata, name: "web-copy" } };
  change(copy);
  cluster.apply(copy);
}

describe("slices", () => {
  test.for([
    [{ addresses: ["10.9.9.9"] }, "address: 10.9.9.9, should be 10.0.0.1"],
    [{ conditions: { ready: false, serving: true, terminating: false } }, "ready: false, should be true"],
    [{ conditions: { ready: true, terminating: false } }, "serving: unset, should be true"],
    [{ conditions: { ready: true, serving: true, terminating: true } }, "terminating: true, should be false"],
    [{ zone: "zone-x" }, "zone: zone-x, should be zone-a"],
    [{ nodeName: "other" }, "node: other, should be node-0"],
    [{ hostname: "other" }, "hostname: other, should be unset"],
    [buildZoneHint("zone-a"), "hints: zone-a, should be unset"],
  ])("an endpoint with %j is stale", async ([fields, detail]) => {
    const cluster = await createPublishedCluster();
    expect(await getDifferences(cluster)).toEqual([]);
    editEndpoint(cluster, assignFields(fields));
    expect(await getDifferences(cluster)).toEqual([`stale endpointslice web-0 - ${detail}`]);
  });

  test("a wrong port is stale", async () => {
    const cluster = await createPublishedCluster(1);
    editSlice(cluster, ({ ports }) => assignFields({ port: 81 })(ports[0]));
    expect(await getDifferences(cluster)).toEqual([
      "stale endpointslice web-0 - ports: http:81/TCP, should be http:8080/TCP",
    ]);
  });

  test("a pod that no slice lists is missing, also when the annotation selects it", async () => {
    for (const options of [{}, { selector: null, annotations: { "slicekeeper/selector": "app in (web)" } }]) {
      const cluster = await createPublishedCluster(3, options);
      removeEndpoint(cluster);
      expect(await getDifferences(cluster)).toEqual(["missing web-0 - should be listed as ready"]);
    }
  });

  test("a second copy of an endpoint is a duplicate, in another slice or in the same one", async () => {
    const [inOtherSlice, inSameSlice] = [await createPublishedCluster(1), await createPublishedCluster(1)];
    copySlice(inOtherSlice);
    editSlice(inSameSlice, ({ endpoints }) => endpoints.push(endpoints[0]));
    for (const cluster of [inOtherSlice, inSameSlice])
      expect(await getDifferences(cluster)).toEqual([
        expect.stringMatching(/^duplicate endpointslice web-0 - also listed in/),
      ]);
  });

  test.for([
    ["the pod does not exist", (cluster) => cluster.remove("Pod", { ...WEB, name: "web-0" })],
    ["the pod is not selected", (cluster) => cluster.apply(buildWebPods(1, { labels: {} })[0])],
    ["the pod has succeeded or failed", (cluster) => cluster.apply(buildWebPods(1, { state: "failed" })[0])],
  ])("an endpoint is orphaned when %s", async ([detail, change]) => {
    const cluster = await createPublishedCluster(1);
    change(cluster);
    expect(await getDifferences(cluster)).toEqual([
      `orphaned endpointslice web-0 - ${detail}`,
      `orphaned endpoints web-0 - ${detail}`,
    ]);
  });

  test("all controller-written objects are orphaned after the Service is deleted", async () => {
    const cluster = await createPublishedCluster(1);
    const orphanedEndpoints = cluster.find("Endpoints", WEB);
    cluster.remove("Service", WEB);
    cluster.apply(orphanedEndpoints, { manager: "kube-controller-manager" });
    cluster.apply(endpoints("user-managed", { ready: ["192.0.2.1"] }));
    expect(await getDifferences(cluster)).toEqual([
      "orphaned endpointslice web-0 - the Service does not exist",
      "orphaned endpoints web-0 - the Service does not exist",
    ]);
  });

  test("a headless label on a Service with a cluster IP is stale", async () => {
    const cluster = await createPublishedCluster();
    editSlice(cluster, ({ metadata }) =>
      assignFields({ "service.kubernetes.io/headless": "" })(metadata.labels),
    );
    expect(await getDifferences(cluster)).toEqual([
      "stale endpointslice - the label service.kubernetes.io/headless should be absent",
    ]);
  });

  test("slice packing and other managers' slices are not differences", async () => {
    const cluster = await createConvergedCluster([service("web"), ...buildWebPods(7)], {
      maxEndpointsPerSlice: 2,
    });
    copySlice(cluster, ({ metadata }) =>
      assignFields({ "endpointslice.kubernetes.io/managed-by": "mesh" })(metadata.labels),
    );
    expect(await checkOnce(cluster)).toEqual({
      services: 1,
      pods: 7,
      differences: [],
      deletions: [],
      unchecked: [],
    });
  });

  test("in slices left after a selector is removed, only addresses of deleted pods are differences", async () => {
    const cluster = await createPublishedCluster();
    cluster.apply(service("web", { selector: null }));
    cluster.remove("Endpoints", WEB);
    expect(await getDifferences(cluster)).toEqual([]);
    cluster.remove("Pod", { ...WEB, name: "web-1" });
    expect(await getDifferences(cluster)).toEqual([
      "orphaned endpointslice web-1 - no controller reconciles it, and no running pod has this address",
    ]);
  });

  test("a Service with an invalid annotation is reported as unchecked, and addresses of deleted pods as differences", async () => {
    const cluster = await createPublishedCluster();
    cluster.apply(service("web", { selector: null, annotations: { "slicekeeper/selector": "!app" } }));
    expect(await checkOnce(cluster)).toMatchObject({
      differences: [],
      unchecked: [expect.stringMatching(/^default\/web: its slicekeeper\/selector annotation is invalid/)],
    });
    cluster.remove("Pod", { ...WEB, name: "web-1" });
    expect(await getDifferences(cluster)).toContain(
      "orphaned endpointslice web-1 - no controller reconciles it, and no running pod has this address",
    );
  });

  test("a namespace without Services is reported as unchecked", async () => {
    expect((await check({ cluster: await createPublishedCluster(), namespace: "typo" })).unchecked).toEqual([
      "anything: there is no Service in the namespace typo",
    ]);
  });
});

describe("Auto hints", () => {
  test("any assignment within the zone allocations is valid", async () => {
    const cluster = await createPublishedCluster(6, AUTO_TOPOLOGY);
    editEndpoint(cluster, assignFields(buildZoneHint("zone-b")), "web-0");
    editEndpoint(cluster, assignFields(buildZoneHint("zone-a")), "web-1");
    expect(await getDifferences(cluster)).toEqual([]);
  });

  test.for([
    [{ hints: undefined }, "stale endpointslice web-0 - hints: unset, should be zone-a"],
    [buildZoneHint("moon"), "stale endpointslice web-0 - hints: moon, should be zone-a"],
    [buildZoneHint("zone-b"), "stale - hints: 3 endpoints serve zone-b, should be at most 2"],
  ])("%j is a difference", async ([fields, expected]) => {
    const cluster = await createPublishedCluster(6, AUTO_TOPOLOGY);
    editEndpoint(cluster, assignFields(fields));
    expect(await getDifferences(cluster)).toEqual([expected]);
  });

  test("hints are stale once a safeguard disables them", async () => {
    const cluster = await createPublishedCluster(3, AUTO_TOPOLOGY);
    cluster.apply(node("no-zone"));
    expect(await getDifferences(cluster)).toEqual(
      Array(3).fill(expect.stringMatching(/hints: zone-., should be unset/)),
    );
  });

  test("a missing endpoint causes no hint differences, although adding it would disable all hints", async () => {
    const cluster = await createPublishedCluster(3, AUTO_TOPOLOGY);
    cluster.apply(buildWebPods(4)[3]);
    expect(await getDifferences(cluster)).toEqual([
      "missing web-3 - should be listed as ready",
      "missing endpoints web-3 - should be listed as ready",
    ]);
  });
});

describe("Endpoints", () => {
  const editSubset = (cluster, change) => cluster.edit("Endpoints", WEB, ({ subsets }) => change(subsets[0]));

  test.for([
    ["missing endpoints web-0 - should be listed as ready", ({ addresses }) => addresses.shift()],
    [
      "duplicate endpoints web-0 - also listed in endpoints/web",
      ({ addresses }) => addresses.push(addresses[0]),
    ],
    [
      "orphaned endpoints 10.9.9.9 - it has no Pod targetRef",
      ({ addresses }) => addresses.push({ ip: "10.9.9.9" }),
    ],
    [
      "stale endpoints web-0 - ready: false, should be true",
      (subset) => assignFields({ notReadyAddresses: subset.addresses.splice(0, 1) })(subset),
    ],
  ])("%s", async ([expected, change]) => {
    const cluster = await createPublishedCluster();
    editSubset(cluster, change);
    expect(await getDifferences(cluster)).toEqual([expected]);
    expect(await getDifferences(cluster, { controllers: ["endpointslice-controller"] })).toEqual([]);
  });

  test("any 1,000 addresses are a valid truncation, and fewer are not", async () => {
    const cluster = await createPublishedCluster(1001);
    const listed = new Set(cluster.find("Endpoints", WEB).subsets[0].addresses.map(({ ip }) => ip));
    const { metadata, spec, status } = cluster
      .objects("Pod")
      .find((candidate) => !listed.has(candidate.status.podIPs[0].ip));
    const targetRef = { kind: "Pod", namespace: "default", name: metadata.name, uid: metadata.uid };
    const unlistedAddress = { ip: status.podIPs[0].ip, nodeName: spec.nodeName, targetRef };
    editSubset(cluster, ({ addresses }) => addresses.splice(0, 1, unlistedAddress));
    expect(await getDifferences(cluster)).toEqual([]);
    editSubset(cluster, ({ addresses }) => addresses.pop());
    expect(await getDifferences(cluster)).toEqual([
      "missing endpoints - truncated to 999 ready addresses, where 1000 fit",
    ]);
  });
});

describe("mirrored slices", () => {
  const buildManualEndpoints = (ready, notReady = []) => endpoints("web", { ready, notReady });

  test("are compared with their Endpoints", async () => {
    const cluster = await createConvergedCluster([
      service("web", { selector: null }),
      buildManualEndpoints(["192.0.2.1", "192.0.2.2"]),
    ]);
    expect(await getDifferences(cluster)).toEqual([]);
    cluster.apply(buildManualEndpoints(["192.0.2.3"], ["192.0.2.1"]));
    expect((await getDifferences(cluster)).sort()).toEqual([
      "missing 192.0.2.3 - should be listed as ready",
      "orphaned endpointslice 192.0.2.2 - the Endpoints does not list it",
      "stale endpointslice 192.0.2.1 - ready: true, should be false",
    ]);
  });

  test("may contain any subset of the addresses up to the limit", async () => {
    const cluster = await createConvergedCluster([
      service("web", { selector: null }),
      buildManualEndpoints(["192.0.2.2", "192.0.2.3"]),
    ]);
    cluster.apply(buildManualEndpoints(["192.0.2.1", "192.0.2.2", "192.0.2.3"]));
    expect(await getDifferences(cluster, { mirroringMaxEndpointsPerSubset: 2 })).toEqual([]);
    expect(await getDifferences(cluster)).toEqual(["missing 192.0.2.1 - should be listed as ready"]);
  });
});

describe("rechecking", () => {
  /**
   * Checks slices with a `waitMs` of 10 s. Each entry of `changes` is a delay in seconds and the change to
   * apply then.
   */
  async function runCheck(cluster, changes: [number, () => void][] = []) {
    const clock = new VirtualClock();
    const startedAt = clock.now();
    for (const [second, change] of changes) clock.after(second * 1000, change);
    const options = {
      ...EXPECTED_SETTINGS,
      controllers: ["endpointslice-controller"],
      waitMs: 10_000,
      clock,
    };
    const report = await clock.until(checkCluster(cluster, options));
    return {
      differences: formatDifferences(report),
      unchecked: report.unchecked,
      seconds: (clock.now() - startedAt) / 1000,
    };
  }
  const saveSlice = (cluster) => {
    const [slice] = cluster.objects("EndpointSlice");
    return () => cluster.apply(slice);
  };
  const MISSING = "missing web-0 - should be listed as ready";

  test("a cluster without differences is listed once", async () => {
    const cluster = new FaultyCluster(await createPublishedCluster());
    const requests = [];
    cluster.fault = ({ verb, kind }) => void requests.push(`${verb} ${kind}`);
    expect(await runCheck(cluster)).toEqual({ differences: [], unchecked: [], seconds: 0 });
    expect(requests.sort()).toEqual(
      ["EndpointSlice", "Endpoints", "Node", "Pod", "Service"].map((kind) => `list ${kind}`),
    );
  });

  test("a difference that lasts the whole wait is reported, and one that appears later is not", async () => {
    const cluster = await createPublishedCluster();
    removeEndpoint(cluster);
    const addPod = () => cluster.apply(pod("web-9", { ip: podIP(9) }));
    expect(await runCheck(cluster, [[3, addPod]])).toEqual({
      differences: [MISSING],
      unchecked: [],
      seconds: 10,
    });
  });

  test("the wait is extended while the controller makes progress on a backlog", async () => {
    const cluster = await createPublishedCluster();
    const repairs = [24, 16, 8].map((second, i) => {
      const restoreSlice = saveSlice(cluster);
      removeEndpoint(cluster, `web-${i}`);
      return [second, restoreSlice];
    });
    expect(await runCheck(cluster, repairs)).toMatchObject({ differences: [], unchecked: [] });
  });

  test("a pod change restarts the wait, and the difference is reported if it persists", async () => {
    const cluster = await createPublishedCluster();
    removeEndpoint(cluster);
    const { differences, seconds } = await runCheck(cluster, [
      [8, () => cluster.apply(buildWebPods(1, { at: 1000 })[0])],
    ]);
    expect(differences).toEqual([MISSING]);
    expect(seconds).toBeGreaterThanOrEqual(18);
  });

  test("a continuously changing pod is reported as unchecked, and the check terminates", async () => {
    const cluster = await createPublishedCluster();
    removeEndpoint(cluster);
    const flaps = Array.from({ length: 30 }, (_, i) => [
      4 * i + 1,
      () => cluster.apply(buildWebPods(1, { at: 1000 * i })[0]),
    ]);
    expect(await runCheck(cluster, flaps)).toEqual({
      differences: [],
      unchecked: ["endpoints that kept changing: 1"],
      seconds: 60,
    });
  });

  test("without permission to list Nodes, only the checks that need Nodes are skipped and reported", async () => {
    const memoryCluster = await createPublishedCluster(3, { trafficDistribution: "PreferSameNode" });
    editEndpoint(memoryCluster, assignFields({ zone: "moon" }), "web-1");
    removeEndpoint(memoryCluster);
    const cluster = new FaultyCluster(memoryCluster);
    cluster.fault = ({ kind }) => (kind === "Node" ? { refuse: 403 } : undefined);
    expect(await runCheck(cluster)).toMatchObject({
      differences: [MISSING],
      unchecked: ["zones, zone hints, and whether each pod's Node exists: listing nodes is forbidden"],
    });
    cluster.fault = ({ kind }) => (kind === "Pod" ? { refuse: 403 } : undefined);
    await expect(runCheck(cluster)).rejects.toThrow(/^cannot list pods: /);
  });
});
