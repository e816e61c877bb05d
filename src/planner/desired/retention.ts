import type { Family } from "../../api/address.ts";
import type { Pod } from "../../api/pod.ts";
import type { Endpoint } from "../../api/protobuf/messages.ts";
import type { Service } from "../../api/service.ts";
import type { SliceIndex } from "../slice-index.ts";
import { isReady, resolvePodPorts } from "./pod-rules.ts";
import type { PodLister } from "./pods.ts";
import { findPublishedEndpoints } from "./published-pods.ts";

/** Returns the ready endpoint of `pod` in `slices`, if the pod is still ready. Only such an endpoint is retained. */
export function findReadyEndpoint(
  service: Service,
  slices: SliceIndex,
  pod: Pod,
  family: Family,
): Endpoint | undefined {
  if (!isReady(service, pod) || pod.finished || service.publishNotReady) return undefined;
  return findPublishedEndpoints(slices.listByKey(pod.name), pod, family).find(
    ({ conditions }) => conditions?.ready,
  );
}

/** Returns true if each of `portNames` has a ready endpoint in `slices` whose Node exists in `selection`. */
export function hasAlternativeEndpoints(
  service: Service,
  selection: PodLister,
  slices: SliceIndex,
  family: Family,
  portNames: readonly string[],
): boolean {
  const unservedPorts = new Set(portNames);
  for (const slice of slices.listByFamily(family)) {
    for (const key of slice.keys) {
      const pod = selection.getPod(key);
      if (!pod || !selection.getNode(pod.nodeName)) continue;
      if (!findReadyEndpoint(service, slices, pod, family)) continue;
      for (const name of getPortNames(service, pod)) unservedPorts.delete(name);
      if (unservedPorts.size === 0) return true;
    }
  }
  return false;
}

export function getPortNames(service: Service, pod: Pod): string[] {
  return resolvePodPorts(service, pod).map(({ name }) => name ?? "");
}
