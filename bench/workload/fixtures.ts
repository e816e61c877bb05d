import protobuf from "protobufjs";
import { createPodDecoder } from "../../src/api/pod-decoder.ts";
import { getPortGroupKey } from "../../src/api/port-group.ts";
import { prependMetadata } from "../../src/api/protobuf/codec.ts";
import { decodeIdentity } from "../../src/api/protobuf/identity.ts";
import { encodeObject, type Plain } from "../../src/api/protobuf/plain.ts";
import { decodeService } from "../../src/api/service.ts";
import { buildPodEndpoint, resolvePodPorts } from "../../src/planner/desired/pod-rules.ts";
import { DEFAULT_PACKING, getFillSize } from "../../src/planner/packing.ts";
import { runJob } from "../../src/planner/pool/job.ts";
import type { SliceJob } from "../../src/planner/slice-job.ts";
import { type App, Fleet } from "./fleet.ts";

const UID = "3f0e5a52-7c1d-4b8e-9a60-d41c2e7b9f13";

/** Encodes `object` as the API server would send it, with a uid and a resourceVersion. */
export function encodeAsStored(object: Plain): Uint8Array {
  return encodeObject(object.kind, {
    ...object,
    metadata: { ...object.metadata, uid: UID, resourceVersion: "1" },
  } as Plain);
}

/** Substitutes for the fields that slicekeeper skips and the in-memory cluster drops: 5.7 KB in field 100. */
const PADDING = protobuf.Writer.create()
  .uint32((100 << 3) | 2)
  .bytes(new Uint8Array(5700))
  .finish();

/** Pads a pod to the 6 KB that a real one takes on the wire. */
export const padPod = (pod: Uint8Array): Uint8Array => Buffer.concat([pod, PADDING]);

/** Returns the controller's decoded records of the first Service of `app` and of its pods. */
export function buildRecords(fleet: Fleet, app: App, decodePod = createPodDecoder()) {
  const service = encodeAsStored(fleet.buildServices(app)[0] as Plain);
  const pods = [...app.pods].map((fleetPod) => encodeAsStored(fleet.buildPod(fleetPod, "ready", false)));
  return {
    service: decodeService(service, decodeIdentity(service)),
    pods: pods.map((bytes) => decodePod(bytes, decodeIdentity(bytes))),
  };
}

/** Builds a planner job in which `changedCount` of `size` published pods become unready. */
export function buildUnreadyJob(size: number, changedCount = size): SliceJob {
  const fleet = new Fleet({ apps: [size] });
  const { service, pods } = buildRecords(fleet, fleet.getApp(0));
  const family = "IPv4";
  const group = getPortGroupKey(family, pods[0] ? resolvePodPorts(service, pods[0]) : []);
  const buildJob = (count: number, ready: boolean, slices: SliceJob["slices"]): SliceJob => {
    const selected = pods.slice(0, count);
    const endpoints = selected.map((pod) => buildPodEndpoint(service, { ...pod, ready }, family, undefined));
    const keys = selected.map(({ name }) => name);
    return {
      kind: "slices",
      keys,
      desired: [
        { family, group, keys, endpoints: endpoints.map((endpoint) => ({ ...endpoint, zone: "zone-a" })) },
      ],
      slices,
      fill: getFillSize(size, DEFAULT_PACKING),
      placeholderFamilies: [],
      mayCreate: true,
      minimizeSliceCount: false,
      onePerGroup: false,
    };
  };
  const slices = runJob(buildJob(size, true, [])).edits.map(({ content, keys }, index) => {
    const name = `slice-${String(index).padStart(5, "0")}`;
    const bytes = prependMetadata({ name }, content ?? new Uint8Array());
    return {
      name,
      family,
      group,
      bytes,
      keys,
      draining: false,
      frozen: false,
      indeterminate: null,
      rejectedKeys: [],
      outdated: false,
      undeletable: false,
    };
  });
  return buildJob(changedCount, false, slices);
}
