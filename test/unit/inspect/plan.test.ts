import { ObjectSerializer } from "@kubernetes/client-node/dist/gen/models/ObjectSerializer.js";
import { expect, test } from "vitest";
import { encodeObject } from "../../../src/api/protobuf/plain.ts";
import { plan } from "../../../src/index.ts";
import { node, pod, service, Watcher } from "../../../src/testing/index.ts";
import { buildWebPods, createCluster, editSlice, WEB } from "../../support/fixtures/inspection.ts";
import { createObjectGenerator, NODE_NAMES } from "../../support/fixtures/random-objects.ts";
import { getClusterObjects } from "../../support/oracle/facts.ts";
import { findMismatches } from "../../support/oracle/reference-model.ts";

const getPlanInput = (cluster) => ({ ...getClusterObjects(cluster), service: cluster.find("Service", WEB) });
const getVerbs = (writes) => writes.map(({ verb }) => verb);

/** Applies the planned writes with resourceVersion preconditions, and verifies convergence. */
async function applyPlan(cluster, options = {}) {
  const writes = plan({ ...getPlanInput(cluster), ...options });
  const written = new Set();
  for (const write of writes) {
    const current = cluster.find("EndpointSlice", write)?.metadata.resourceVersion;
    const conditions = write.verb === "delete" ? write.preconditions : write.body.metadata;
    expect(conditions.resourceVersion).toBe(written.has(write.name) ? undefined : current);
    written.add(write.name);
    const metadata = { ...conditions, resourceVersion: current };
    const body =
      write.verb === "delete" ? metadata : encodeObject("EndpointSlice", { ...write.body, metadata });
    await cluster[write.verb]("EndpointSlice", write, body);
  }
  expect(findMismatches(getClusterObjects(cluster), { only: ["slices"] })).toEqual([]);
  expect(plan({ ...getPlanInput(cluster), ...options })).toEqual([]);
  return writes;
}

test("a new Service gets one create with a complete body", async () => {
  expect(
    await applyPlan(createCluster([service("web"), ...buildWebPods(1), pod("db-0", { ip: "10.1.1.1" })])),
  ).toMatchObject([
    {
      verb: "create",
      namespace: "default",
      body: {
        apiVersion: "discovery.k8s.io/v1",
        kind: "EndpointSlice",
        addressType: "IPv4",
        ports: [{ name: "http", port: 8080, protocol: "TCP" }],
        endpoints: [{ addresses: ["10.0.0.1"], zone: "zone-a", conditions: { ready: true } }],
      },
    },
  ]);
});

test("slices are filled to 17 in a large Service, or to the given maximum", async () => {
  const createLargeCluster = () => createCluster([service("web"), ...buildWebPods(120)]);
  expect(await applyPlan(createLargeCluster())).toHaveLength(8);
  expect(await applyPlan(createLargeCluster(), { maxEndpointsPerSlice: 50 })).toHaveLength(3);
});

test("endpoints that swap slices are added before they are removed", async () => {
  const createPodWithPort = (index, containerPort) =>
    buildWebPods(4, { ports: [{ name: "http", containerPort }] })[index];
  const namedPortService = service("web", { ports: [{ name: "http", port: 80, targetPort: "http" }] });
  const cluster = createCluster([
    namedPortService,
    createPodWithPort(0, 1),
    createPodWithPort(1, 1),
    createPodWithPort(2, 2),
    createPodWithPort(3, 2),
  ]);
  const watcher = new Watcher();
  for (const object of cluster.objects("Pod")) watcher.observe("ADDED", object);
  cluster.subscribe("EndpointSlice", (type, slice) => watcher.observe(type, slice));
  await applyPlan(cluster);
  cluster.apply(createPodWithPort(0, 2));
  cluster.apply(createPodWithPort(2, 1));
  const writes = await applyPlan(cluster);
  expect(writes.map(({ body }) => body.endpoints.length)).toEqual([3, 3, 2, 2]);
  expect(watcher.gaps).toEqual([]);
});

test("the slices of a deleted Service with the same name are replaced, and emptied if a finalizer holds them", async () => {
  const cluster = createCluster([service("web"), ...buildWebPods(2)]);
  await applyPlan(cluster);
  editSlice(cluster, ({ metadata }) => Object.assign(metadata, { finalizers: ["example.com/hold"] }));
  cluster.remove("Service", WEB);
  cluster.apply(service("web"));
  expect(getVerbs(await applyPlan(cluster))).toEqual(["create", "delete", "update"]);
});

test("another manager's slice is not written, and its name is not reused", async () => {
  const cluster = createCluster([service("web"), ...buildWebPods(2)]);
  const [first] = await applyPlan(cluster);
  editSlice(cluster, ({ metadata }) =>
    Object.assign(metadata.labels, { "endpointslice.kubernetes.io/managed-by": "x" }),
  );
  expect(await applyPlan(cluster)).toEqual([
    expect.objectContaining({ name: expect.not.stringMatching(first.name) }),
  ]);
});

test("a pod on a missing Node is retained until another ready endpoint is published", async () => {
  const cluster = createCluster([
    service("web"),
    node("lost"),
    pod("web-0", { ip: "10.0.0.1", node: "lost" }),
  ]);
  await applyPlan(cluster);
  cluster.remove("Node", { namespace: "", name: "lost" });
  expect(await applyPlan(cluster)).toEqual([]);
  cluster.apply(buildWebPods(2)[1]);
  const writes = await applyPlan(cluster);
  expect(writes.map(({ body }) => body.endpoints.map(({ targetRef }) => targetRef.name))).toEqual([
    ["web-0", "web-1"],
    ["web-1"],
  ]);
});

test.for([1, 2, 3, 4, 5, 6, 7, 8])(
  "random changes of seed %i converge to the reference model",
  async (seed) => {
    const generator = createObjectGenerator(seed);
    const base = generator.pickServiceOptions();
    const cluster = createCluster([]);
    const options = { maxEndpointsPerSlice: generator.pick([undefined, 3]) };
    for (let round = 0; round < 8; round++) {
      cluster.apply(
        service("web", { ...base, ...(generator.nextBoolean(0.5) && generator.pickMutableServiceOptions()) }),
      );
      for (const name of NODE_NAMES)
        if (generator.nextBoolean(0.5)) cluster.apply(node(name, generator.pickNodeOptions(name)));
      for (let i = 0; i < 30; i++)
        if (generator.nextBoolean(0.4)) cluster.apply(pod(`pod-${i}`, generator.pickPodOptions(["web"])));
      await applyPlan(cluster, options);
    }
  },
);

test("client-node's objects, with their Dates, plan the same and are left unchanged", () => {
  const input = getPlanInput(createCluster([service("web"), ...buildWebPods(2, { state: "terminating" })]));
  const typed = { ...input, pods: ObjectSerializer.deserialize(input.pods, "Array<V1Pod>", "") };
  const before = structuredClone(typed);
  expect(typed.pods[0].metadata.deletionTimestamp).toBeInstanceOf(Date);
  expect(plan(typed)).toEqual(plan(input));
  expect(structuredClone(typed)).toEqual(before);
});

test("a Service that selects no pods gets no writes", () => {
  expect(plan(getPlanInput(createCluster([service("web", { selector: null }), ...buildWebPods(1)])))).toEqual(
    [],
  );
});

test.for([
  [{ pods: [{ metadata: { name: 7 } }] }, "invalid pods[0]: metadata.name: expected a string, found 7"],
  [{ nodes: undefined }, "invalid nodes: expected an array"],
  [{ service: {} }, "invalid service: metadata.name is missing"],
  [{ maxEndpointsPerSlice: 0 }, "invalid maxEndpointsPerSlice 0"],
  [
    { service: service("web", { selector: null, annotations: { "slicekeeper/selector": "" } }) },
    "cannot plan default/web",
  ],
])("invalid input throws an error with its location: %#", ([fields, message]) => {
  expect(() => plan({ service: service("web"), pods: [], nodes: [], slices: [], ...fields })).toThrow(
    message,
  );
});
