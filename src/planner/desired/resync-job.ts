import type { Node } from "../../api/node.ts";
import type { Pod } from "../../api/pod.ts";
import { codecs } from "../../api/protobuf/codec.ts";
import { decodeIdentity } from "../../api/protobuf/identity.ts";
import { decodeMetadata } from "../../api/published.ts";
import type { Service } from "../../api/service.ts";
import { decodeSlice } from "../../api/slice-decoder.ts";
import { buildEndpointsMetadata, isMetadataOutdated } from "../metadata.ts";
import type { Packing } from "../packing.ts";
import { planSubsets } from "../plan-endpoints.ts";
import { planService } from "../plan-service.ts";
import { PodSubsets } from "./pod-subsets.ts";
import { PodDesiredState } from "./pods.ts";

/** The inputs of one Service's EndpointSlices and Endpoints, and the stored objects to compare with. */
export interface ResyncInput {
  readonly service: Service;
  readonly pods: readonly Pod[];
  /** The zone of each pod's Node, or null if the Node does not exist. */
  readonly zones: readonly (string | null)[];
  /** `slices` and `endpoints` are null if this instance does not manage that kind for the Service. */
  readonly slices: readonly Uint8Array[] | null;
  readonly endpoints: Uint8Array | null;
}

type ServicePods = Pick<ResyncInput, "service" | "pods">;

/** A batch of Services to compare in full, as plain data that can be sent to a worker thread. */
export interface ResyncJob {
  readonly kind: "resync";
  readonly services: readonly ResyncInput[];
  readonly packing: Packing;
}

/** Returns, for each Service, true if a sync would produce no write and no warning. */
export function runResyncJob({ services, packing }: ResyncJob): boolean[] {
  return services.map((input) => {
    const { service, pods, zones, slices, endpoints } = input;
    const podsByName = new Map<string, Pod>();
    const nodes = new Map<string, Pick<Node, "zone">>();
    pods.forEach((pod, i) => {
      const zone = zones[i];
      podsByName.set(pod.name, pod);
      if (typeof zone === "string") nodes.set(pod.nodeName, { zone });
    });
    const state = new PodDesiredState(service, {
      listPodNames: () => podsByName.keys(),
      getPod: (name) => podsByName.get(name),
      getNode: (name) => nodes.get(name) as Node | undefined,
    });
    const stored = slices?.map((bytes) => decodeSlice(bytes, decodeIdentity(bytes)));
    if (state.getWarnings(podsByName.keys()).length > 0) return false;
    if (stored && planService(state, stored, packing).edits.length > 0) return false;
    return !endpoints || isEndpointsUpToDate(input, endpoints);
  });
}

export function isEndpointsUpToDate({ service, pods }: ServicePods, bytes: Uint8Array): boolean {
  const podSubsets = new PodSubsets(service);
  for (const pod of pods) podSubsets.set(pod.name, pod);
  const { subsets, truncated } = podSubsets.list(() => codecs.subsets.decode(bytes).subsets);
  const desired = subsets.map((subset) => podSubsets.toSubset(subset));
  const metadata = buildEndpointsMetadata(service, 0, truncated);
  if (isMetadataOutdated(decodeMetadata({ bytes }), metadata)) return false;
  return planSubsets({ kind: "subsets", subsets: desired, existing: bytes }) === null;
}
