import type { Pod } from "../../../src/api/pod.ts";
import { createPodDecoder } from "../../../src/api/pod-decoder.ts";
import { prependMetadata } from "../../../src/api/protobuf/codec.ts";
import { decodeIdentity } from "../../../src/api/protobuf/identity.ts";
import { decodeSlice } from "../../../src/api/slice-decoder.ts";
import { SELECTOR_MANAGER, SERVICE_NAME, SLICE_MANAGED_BY } from "../../../src/api/well-known.ts";
import { SelectorIndex } from "../../../src/informer/selector-index.ts";
import { DEFAULT_PACKING } from "../../../src/planner/packing.ts";
import { runJob } from "../../../src/planner/pool/job.ts";
import { pack, unpack } from "../../../src/planner/pool/serialization.ts";
import { Tracker } from "../../../src/reconcile/tracker/tracker.ts";
import { buildRecords, buildUnreadyJob, encodeAsStored, padPod } from "../../workload/fixtures.ts";
import { Fleet } from "../../workload/fleet.ts";
import { buildUniformApps } from "../../workload/shapes.ts";
import { runBenchmark, type Section } from "./section.ts";

type Tasks = Record<string, () => unknown>;

/** Calls are timed in batches, because some are faster than reading the clock. */
const BATCH_SIZE = 50;
const TRACKED_POD_COUNT = 5000;
const INDEXED_SERVICE_COUNT = 10_000;

function createDecodeTasks(): Tasks {
  const fleet = new Fleet({ apps: [0] });
  const fleetPod = fleet.createPod(fleet.getApp(0));
  const unready = encodeAsStored(fleet.buildPod(fleetPod, "unready"));
  const ready = padPod(encodeAsStored(fleet.buildPod(fleetPod, "ready")));
  const decode = createPodDecoder();
  const previous = decode(unready, decodeIdentity(unready));
  return {
    "decode: a pod, padded to 6 KB, into its record": () => decode(ready, decodeIdentity(ready), previous),
  };
}

function createIndexTasks(sharedLabels: boolean): Tasks {
  const fleet = new Fleet({ apps: buildUniformApps(INDEXED_SERVICE_COUNT, 1), sharedLabels });
  const index = new SelectorIndex();
  const decode = createPodDecoder();
  const appRecords = fleet.apps.map((app) => buildRecords(fleet, app, decode));
  for (const { service } of appRecords) index.replaceService(undefined, service);
  let iteration = 0;
  const labels = sharedLabels ? "shared" : "unique";
  return {
    [`index: the first pod of a ReplicaSet, among 10,000 selectors with ${labels} labels`]() {
      const pod = appRecords[iteration++ % appRecords.length]?.pods[0] as Pod;
      index.replacePod(undefined, pod);
      if (index.getServiceKeys(pod).length !== 1)
        throw new Error("expected exactly one Service to select the pod");
      index.replacePod(pod, undefined);
    },
  };
}

function createTrackerTasks(): Tasks {
  const tracker = new Tracker(16, DEFAULT_PACKING.largeFill);
  const labels = { [SERVICE_NAME]: "app-0", [SLICE_MANAGED_BY]: SELECTOR_MANAGER };
  const responses = buildUnreadyJob(TRACKED_POD_COUNT).slices.map(({ name, bytes }) =>
    Buffer.concat([
      bytes,
      prependMetadata({ name, namespace: "bench-0", uid: name, labels }, new Uint8Array()),
    ]),
  );
  let iteration = 0;
  const recordResponse = (): void => {
    const bytes = responses[iteration++ % responses.length] as Uint8Array;
    const slice = decodeSlice(bytes, decodeIdentity(bytes));
    tracker.putSlice(slice, slice);
  };
  return { "tracker: read and record a write's reply, in a Service of 5,000": recordResponse };
}

function createPlannerTasks(): Tasks {
  const [small, full, bulk] = [buildUnreadyJob(20, 1), buildUnreadyJob(100, 1), buildUnreadyJob(100)];
  const packed = pack(bulk);
  return {
    "plan: one endpoint changes in a slice of 20": () => runJob(small),
    "plan: one endpoint changes in a slice of 100": () => runJob(full),
    "plan: all 100 endpoints change": () => runJob(bulk),
    "msgpack: pack that job": () => pack(bulk),
    "msgpack: unpack it": () => unpack(packed),
  };
}

export const partsSection: Section = {
  title: "The parts",
  async *measure() {
    for (const createTasks of [
      createDecodeTasks,
      () => createIndexTasks(false),
      () => createIndexTasks(true),
      createTrackerTasks,
      createPlannerTasks,
    ])
      for (const [Part, task] of Object.entries(createTasks())) {
        const runBatch = (): void => {
          for (let i = 0; i < BATCH_SIZE; i++) task();
        };
        const { mean, p50, rme } = await runBenchmark(runBatch, { ms: 250 });
        yield {
          Part,
          "Mean µs": (mean * 1000) / BATCH_SIZE,
          "Median µs": (p50 * 1000) / BATCH_SIZE,
          "± %": rme,
        };
      }
  },
};
