import { expect, test } from "vitest";
import { endpoints, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

const SLICE_PREFIX = "endpoint_slice_controller_";
const MIRRORING_PREFIX = "endpoint_slice_mirroring_controller_";
const SLICE_QUEUE = { name: "endpoint_slice" };

test("every metric has the expected value after a scripted scenario", async () => {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  cluster.apply(service("web", { trafficDistribution: "PreferClose" }));
  env.putPods(3);
  cluster.apply(service("db", { selector: null }));
  cluster.apply(endpoints("db", { ready: [podIP(10), podIP(11), podIP(12)] }));
  const controllers = ["endpointslice-controller", "endpointslice-mirroring-controller"];
  const options = {
    controllers,
    leaderElection: true,
    maxEndpointsPerSlice: 2,
    mirroringMaxEndpointsPerSubset: 2,
  };
  const { faultyCluster, metrics, controller } = await env.start(options);
  const injectFaultOnce = (fault) => {
    faultyCluster.fault = ({ verb, kind }) => {
      if (kind !== "EndpointSlice" || !["update", "delete"].includes(verb)) return undefined;
      faultyCluster.fault = () => undefined;
      return fault;
    };
  };

  // The delete of the slice that contains only this pod fails with 403.
  // The retry takes two syncs: the withdrawal, and then a resync of its slice.
  injectFaultOnce({ refuse: 403 });
  cluster.remove("Pod", ref("web-2"));
  await clock.advance(1000);
  // A slow write is sampled in flight. Its watch event arrives 2 s after the commit.
  faultyCluster.setLag("EndpointSlice", 2000);
  injectFaultOnce({ delayMs: 500 });
  env.putPod(0, { state: "unready" });
  await clock.advance(200);
  const inFlightMetrics = await metrics();
  await clock.advance(3000);
  faultyCluster.setLag("EndpointSlice", 0);
  // A 409 on an addition leaves the Service waiting for the cache.
  injectFaultOnce({ refuse: 409 });
  env.putPod(0);
  await clock.advance(50);
  const awaitingCacheMetrics = await metrics();
  await clock.advance(1000);
  cluster.apply(endpoints("db", { ready: [podIP(10)], notReady: [podIP(11)] }));
  await clock.advance(1000);
  const finalMetrics = await metrics();

  const checkedNames = new Set();
  const expectMetric = (metric, name, value, labels?) => {
    checkedNames.add(name.replace(/_(sum|count)$/, ""));
    expect.soft(metric(name, labels), `${name} ${JSON.stringify(labels)}`).toBeCloseTo(value, 2);
  };
  expectMetric(awaitingCacheMetrics, "slicekeeper_services_awaiting_cache", 1);
  expectMetric(awaitingCacheMetrics, "slicekeeper_services_awaiting_cache_seconds", 0.05);
  expectMetric(awaitingCacheMetrics, "slicekeeper_services_failing", 1);
  expectMetric(inFlightMetrics, "workqueue_unfinished_work_seconds", 0.2, SLICE_QUEUE);
  expectMetric(inFlightMetrics, "workqueue_longest_running_processor_seconds", 0.2, SLICE_QUEUE);
  for (const [name, value, labels] of [
    [`${SLICE_PREFIX}changes`, 2, { operation: "create" }],
    [`${SLICE_PREFIX}changes`, 2, { operation: "update" }],
    [`${SLICE_PREFIX}changes`, 1, { operation: "delete" }],
    [`${SLICE_PREFIX}changes_total`, 2, { operation: "update" }],
    ["slicekeeper_services_obstructed", 0, { cause: "refused" }],
    [`${SLICE_PREFIX}syncs`, 5, { result: "success" }],
    [`${SLICE_PREFIX}syncs`, 1, { result: "stale" }],
    [`${SLICE_PREFIX}syncs`, 1, { result: "error" }],
    [`${SLICE_PREFIX}endpoints_desired`, 2],
    [`${SLICE_PREFIX}num_endpoint_slices`, 1],
    [`${SLICE_PREFIX}desired_endpoint_slices`, 1],
    [`${SLICE_PREFIX}endpoints_added_per_sync_sum`, 3],
    [`${SLICE_PREFIX}endpoints_removed_per_sync_sum`, 1],
    [
      `${SLICE_PREFIX}endpointslices_changed_per_sync_sum`,
      5,
      { topology: "Disabled", traffic_distribution: "PreferClose" },
    ],
    [`${SLICE_PREFIX}services_count_by_traffic_distribution`, 1, { traffic_distribution: "PreferClose" }],
    [`${MIRRORING_PREFIX}changes`, 1, { operation: "create" }],
    [`${MIRRORING_PREFIX}changes`, 1, { operation: "update" }],
    [`${MIRRORING_PREFIX}endpoints_desired`, 2],
    [`${MIRRORING_PREFIX}num_endpoint_slices`, 1],
    [`${MIRRORING_PREFIX}desired_endpoint_slices`, 1],
    [`${MIRRORING_PREFIX}endpoints_added_per_sync_sum`, 2],
    [`${MIRRORING_PREFIX}endpoints_updated_per_sync_sum`, 1],
    [`${MIRRORING_PREFIX}endpoints_removed_per_sync_sum`, 0],
    [`${MIRRORING_PREFIX}addresses_skipped_per_sync_sum`, 1],
    [`${MIRRORING_PREFIX}endpoints_sync_duration_count`, 2],
    ["workqueue_depth", 0, SLICE_QUEUE],
    ["workqueue_adds_total", 9, SLICE_QUEUE],
    ["workqueue_retries_total", 2, SLICE_QUEUE],
    ["workqueue_queue_duration_seconds_count", 9, SLICE_QUEUE],
    ["workqueue_work_duration_seconds_sum", 0.5, SLICE_QUEUE],
    ["leader_election_master_status", 1, { name: "slicekeeper.slices-mirroring" }],
    ["slicekeeper_event_to_write_seconds_count", 4, { controller: "endpointslice-controller" }],
    ["slicekeeper_watch_lag_seconds_sum", 2, { resource: "endpointslices" }],
    ["slicekeeper_plan_jobs_total", 9, { place: "inline" }],
    ["slicekeeper_services_awaiting_cache", 0],
    ["slicekeeper_services_failing", 0],
    ["slicekeeper_informer_blind", 0, { resource: "pods" }],
    ["slicekeeper_index_entries", 2, { index: "pods" }],
  ]) {
    expectMetric(finalMetrics, name, value, labels);
  }

  // The built-in controller corrupts a slice, which is repaired after a consistent read.
  const annotations = { "endpoints.kubernetes.io/last-change-trigger-time": "2031-01-01T00:00:00Z" };
  const corruptSlice = ({ endpoints, metadata }) => [
    endpoints.pop(),
    Object.assign(metadata, { annotations }),
  ];
  const [slice] = cluster.objects("EndpointSlice", { labelSelector: "kubernetes.io/service-name=web" });
  cluster.edit("EndpointSlice", slice.metadata, corruptSlice, { manager: "kube-controller-manager" });
  await clock.advance(5000);
  const secondWriterMetrics = await metrics();
  expectMetric(secondWriterMetrics, "slicekeeper_second_writer_writes_total", 1);
  expectMetric(secondWriterMetrics, "slicekeeper_services_yielding", 1);
  expectMetric(secondWriterMetrics, "slicekeeper_confirmations_total", 1);

  const exposedNames = [...(await controller.metrics()).matchAll(/^# TYPE (\S+)/gm)].map(([, name]) => name);
  // test/e2e/process.test.ts covers the process and client metrics.
  const testedElsewhere = /^(process|nodejs|rest_client|slicekeeper_(build|client|event_loop))_/;
  expect(exposedNames.filter((name) => !checkedNames.has(name) && !testedElsewhere.test(name))).toEqual([]);
});
