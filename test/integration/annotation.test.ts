import { describe, expect, test } from "vitest";
import { endpoints, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";
import { getLiveSlices, LABELS, MANAGERS } from "../support/oracle/facts.ts";

const FAMILIES = ["IPv4", "IPv6"];
const BUILT_IN = { manager: "kube-controller-manager" };
const ALONGSIDE = { mode: "alongside" };

const buildAnnotatedService = (selector, options = {}) =>
  service("web", { selector: null, annotations: { "slicekeeper/selector": selector }, ...options });
const getPodNames = (slices) =>
  slices.flatMap(({ endpoints = [] }) => endpoints.map(({ targetRef }) => targetRef.name)).sort();
const getManagersAndFamilies = (slices) =>
  slices.map(({ metadata, addressType }) => `${metadata.labels[LABELS.sliceManager]} ${addressType}`).sort();

/** Builds a slice of `web` with its first `podCount` pods, as a built-in controller would write it. */
function buildBuiltInSlice(manager, addressType, podCount) {
  const labels = { [LABELS.service]: "web", [LABELS.sliceManager]: manager };
  const kind = manager === MANAGERS.mirrored ? "Endpoints" : "Service";
  const ownerReferences = [{ apiVersion: "v1", kind, name: "web", uid: "owner", controller: true }];
  return {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: { ...ref(`${manager}-${addressType.toLowerCase()}`), labels, ownerReferences },
    addressType,
    ports: [{ name: "http", port: 8080, protocol: "TCP" }],
    endpoints: Array.from({ length: podCount }, (_, index) => ({
      addresses: [podIP(index, addressType)],
      conditions: { ready: true },
      targetRef: { kind: "Pod", ...ref(`web-${index}`) },
    })),
  };
}

describe.for(["alongside", "replace"])("in %s mode", (mode) => {
  async function startWithSelector(selector) {
    const env = createMemoryEnv();
    const variants = [
      { track: "stable" },
      { track: "canary" },
      { track: "stable", draining: "" },
      { rank: "7" },
    ];
    for (const [index, labels] of variants.entries())
      env.putPod(index, { labels: { app: "web", ...labels } });
    env.cluster.apply(buildAnnotatedService(selector));
    return { ...env, ...(await env.start({ mode })) };
  }

  test.for([
    ["app=web,track in (stable,canary),!draining", [0, 1]],
    ["app==web, track != stable", [1, 3]],
    ["app in (web),track notin (canary),track", [0, 2]],
    ["app=web,rank>5", [3]],
  ])("the annotation %s selects the pods %j", async ([selector, podIndexes]) => {
    const { getSlices } = await startWithSelector(selector);
    expect(getManagersAndFamilies(getSlices())).toEqual(["slicekeeper IPv4"]);
    expect(getPodNames(getSlices())).toEqual(podIndexes.map((index) => `web-${index}`));
  });

  test("a pod is removed when it gains a label that the annotation excludes", async () => {
    const { clock, putPod, getSlices } = await startWithSelector("track=stable,!draining");
    expect(getPodNames(getSlices())).toEqual(["web-0"]);
    putPod(0, { labels: { track: "stable", draining: "now" } });
    await clock.advance(10);
    expect(getPodNames(getSlices())).toEqual([]);
  });

  test.for([
    ["track in (stable", "is not of the form"],
    ["!draining", 'needs at least one "=" or "in" term'],
    ["", 'needs at least one "=" or "in" term'],
  ])(
    "the invalid annotation %j records an Event, and the slices stay unchanged until it is corrected",
    async ([selector, cause]) => {
      const { clock, cluster, getSlices } = await startWithSelector("track=canary");
      const slicesBefore = getSlices();
      cluster.apply(buildAnnotatedService(selector));
      await clock.advance(60_000);
      expect(getSlices()).toEqual(slicesBefore);
      expect(cluster.objects("Event")).toMatchObject([
        { type: "Warning", involvedObject: ref("web"), message: expect.stringContaining(cause) },
      ]);

      cluster.apply(buildAnnotatedService("track=stable"));
      await clock.advance(10);
      expect(getPodNames(getSlices())).toEqual(["web-0", "web-2"]);
    },
  );
});

test("alongside mode writes nothing for other Services, even annotated ones that have a selector", async () => {
  const { cluster, putPods, start } = createMemoryEnv();
  putPods(2);
  cluster.apply(buildAnnotatedService("app=web", { selector: { app: "web" } }));
  cluster.apply(service("manual", { selector: null }));
  for (const name of ["manual", "orphan"]) cluster.apply(endpoints(name, { ready: ["10.9.0.1"] }), BUILT_IN);
  expect((await start(ALONGSIDE)).writes).toEqual([]);
});

describe("migrating a Service", () => {
  /**
   * Creates a dual-stack Service whose selector has just been removed. The third address belongs to a deleted
   * pod.
   */
  function createMigratingService(selector = "app=web", writer = BUILT_IN) {
    const env = createMemoryEnv();
    const { cluster } = env;
    for (const index of [0, 1]) env.putPod(index, { ip: FAMILIES.map((family) => podIP(index, family)) });
    cluster.apply(buildAnnotatedService(selector, { ipFamilies: FAMILIES }));
    for (const family of FAMILIES) cluster.apply(buildBuiltInSlice(MANAGERS.slices, family, 3), BUILT_IN);
    cluster.apply(endpoints("web", { ready: [0, 1, 2].map((index) => podIP(index)) }), writer);
    return { ...env, hasEndpoints: () => cluster.find("Endpoints", ref("web")) !== undefined };
  }
  const SLICEKEEPER_SLICES = ["slicekeeper IPv4", "slicekeeper IPv6"];

  test.for(["alongside", "replace"])(
    "to %s mode deletes the built-in objects of each IP family only after the replacement slices are complete",
    async (mode) => {
      const { clock, start, getSlices, hasEndpoints } = createMigratingService();
      let createCount = 0;
      const { faultyCluster } = await start({ mode }, (faultyCluster) => {
        faultyCluster.fault = ({ verb, kind }) =>
          verb === "create" && kind === "EndpointSlice" && createCount++ > 0 ? { refuse: 403 } : undefined;
      });
      expect(getManagersAndFamilies(getSlices())).toEqual([`${MANAGERS.slices} IPv6`, "slicekeeper IPv4"]);
      expect(hasEndpoints()).toBe(true);

      faultyCluster.fault = () => undefined;
      await clock.advance(60_000);
      expect(getManagersAndFamilies(getSlices())).toEqual(SLICEKEEPER_SLICES);
      expect(hasEndpoints()).toBe(false);
    },
  );

  test("with a malformed annotation deletes nothing", async () => {
    expect((await createMigratingService("app in web").start(ALONGSIDE)).writes).toEqual([]);
  });

  test("keeps another manager's slice, and keeps an Endpoints of unknown origin with an Event", async () => {
    const { cluster, start, getSlices, hasEndpoints } = createMigratingService("app=web", {
      manager: "kubectl",
    });
    cluster.apply(buildBuiltInSlice("mesh.example.com", "IPv4", 1));
    await start(ALONGSIDE);
    expect(getManagersAndFamilies(getSlices())).toEqual(["mesh.example.com IPv4", ...SLICEKEEPER_SLICES]);
    expect(hasEndpoints()).toBe(true);
    expect(cluster.objects("Event")).toMatchObject([
      { reason: "LeftoverEndpointsKept", involvedObject: { kind: "Service", name: "web" } },
    ]);
  });

  test("back to a selector deletes slicekeeper's slices of each IP family once the built-in slices cover the pods", async () => {
    const { clock, cluster, start, getSlices } = createMigratingService();
    await start(ALONGSIDE);
    async function applyAndGetOwnedSlices(object) {
      cluster.apply(object, BUILT_IN);
      await clock.advance(30_000);
      return getManagersAndFamilies(getLiveSlices(getSlices(), "slicekeeper"));
    }
    expect(await applyAndGetOwnedSlices(service("web", { ipFamilies: FAMILIES }))).toEqual(
      SLICEKEEPER_SLICES,
    );
    expect(await applyAndGetOwnedSlices(buildBuiltInSlice(MANAGERS.slices, "IPv6", 1))).toEqual(
      SLICEKEEPER_SLICES,
    );
    expect(await applyAndGetOwnedSlices(buildBuiltInSlice(MANAGERS.slices, "IPv6", 2))).toEqual([
      "slicekeeper IPv4",
    ]);
    expect(await applyAndGetOwnedSlices(buildBuiltInSlice(MANAGERS.slices, "IPv4", 2))).toEqual([]);
    expect(getSlices()).toHaveLength(2);
  });
});
