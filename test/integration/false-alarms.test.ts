import { expect, test } from "vitest";
import { service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref, SLICES_ONLY } from "../support/env/memory-env.ts";
import { createQuotaAdmission } from "../support/faults/admission.ts";

const getWarningReasons = (cluster) =>
  cluster.objects("Event").flatMap(({ type, reason }) => (type === "Warning" ? [reason] : []));

test("disabled topology hints are a Normal Event", async () => {
  const { cluster, putPods, start } = createMemoryEnv();
  cluster.apply(service("web"));
  cluster.edit("Service", ref("web"), ({ metadata }) => {
    metadata.annotations = { "service.kubernetes.io/topology-mode": "Auto" };
  });
  putPods(1);
  await start();
  expect(cluster.objects("Event")).toMatchObject([{ reason: "TopologyAwareHintsDisabled", type: "Normal" }]);
});

test.each([
  [1, []],
  [3, ["FailedToUpdateEndpointSlices"]],
])("%i consecutive failed writes record the warnings %j", async (failureCount, expected) => {
  const { cluster, clock, putPods, start, getPublishedEndpoints } = createMemoryEnv();
  const { faultyCluster } = await start(SLICES_ONLY);
  let writeCount = 0;
  faultyCluster.fault = ({ verb, kind }) =>
    kind === "EndpointSlice" && verb === "create" && ++writeCount <= failureCount
      ? { refuse: 429 }
      : undefined;
  putPods(1);
  cluster.apply(service("web"));
  await clock.advance(60_000);
  expect([getPublishedEndpoints().length, getWarningReasons(cluster)]).toEqual([1, expected]);
});

test("a Service that fits its quota after repacking is not obstructed", async () => {
  const { cluster, clock, putPods, start, getPublishedEndpoints } = createMemoryEnv();
  cluster.admit(createQuotaAdmission(4, () => cluster.refs("EndpointSlice").length));
  cluster.apply(service("web"));
  putPods(350);
  const { controller } = await start(SLICES_ONLY);
  await clock.advance(6 * 60_000);
  expect(getPublishedEndpoints()).toHaveLength(350);
  expect(await controller.metrics()).toContain('slicekeeper_services_obstructed{cause="quota"} 0');
});
