import type { Family } from "../../api/address.ts";
import { applyServiceNetwork, explainMissingAddress } from "../../api/networks.ts";
import type { Node } from "../../api/node.ts";
import type { Pod } from "../../api/pod.ts";
import { getPortGroupKey, type PortGroupKey } from "../../api/port-group.ts";
import type { Endpoint } from "../../api/protobuf/messages.ts";
import type { Slice } from "../../api/published.ts";
import { matchesSelector } from "../../api/selector.ts";
import type { Service } from "../../api/service.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import { buildSliceMetadata, type DesiredMetadata } from "../metadata.ts";
import type { DesiredGroup } from "../slice-job.ts";
import type { ServiceObjects } from "./ownership.ts";
import * as rules from "./pod-rules.ts";
import type { AutoZoneLookup, DesiredState, EndpointSource, EndpointWarning } from "./source.ts";

/** Looks up the pods that one Service selects, and their Nodes. */
export interface PodLister {
  listPodNames(): Iterable<string>;
  /** Returns undefined unless the pod exists and is selected. */
  getPod(name: string): Pod | undefined;
  getNode(name: string): Node | undefined;
  /**
   * For a `pod` whose Node is missing, returns a substitute with the published zone if its endpoint is
   * retained.
   */
  findRetainedNode?(pod: Pod, family: Family): rules.PodNode;
}

/** The Node of `pod`, or the substitute that retains its endpoint in `family`. */
export function findNode(lister: PodLister, pod: Pod, family: Family): rules.PodNode {
  return lister.getNode(pod.nodeName) ?? lister.findRetainedNode?.(pod, family);
}

/**
 * Returns `pod` with its addresses on the network of `service`, or undefined if `service` does not select it.
 */
export function selectPod(service: Service, pod: Pod | undefined): Pod | undefined {
  const isSelected = pod && service.selector && matchesSelector(service.selector, pod.labels);
  return isSelected ? applyServiceNetwork(service, pod) : undefined;
}

/**
 * Creates the source for the pods that `spec.selector` or the selector annotation selects, depending on
 * `manager`. An endpoint's key is its pod's name.
 */
export function createPodSource<S extends ServiceObjects>(
  manager: string,
  getPodLister: (service: Service, objects: S) => PodLister,
): EndpointSource {
  return {
    manager,
    inputs: ["pods", "nodes"],
    manages: ({ service }) => service?.manager === manager,
    getDesiredState: (objects: S) =>
      objects.service?.selector
        ? new PodDesiredState(objects.service, getPodLister(objects.service, objects))
        : { type: "unknown", reason: `${objects.service?.problem}` },
  };
}

export class PodDesiredState implements DesiredState {
  readonly type = "known";
  readonly placeholderFamilies: readonly Family[];
  readonly mayCreate: boolean;
  readonly #service: Service;
  readonly #lister: PodLister;

  constructor(service: Service, lister: PodLister) {
    this.placeholderFamilies = service.families;
    this.mayCreate = !service.deleting;
    this.#service = service;
    this.#lister = lister;
  }

  listKeys(): Iterable<string> {
    return this.#lister.listPodNames();
  }

  buildGroups(keys: ReadonlySet<string>, getAutoZone?: AutoZoneLookup): DesiredGroup[] {
    const [service, lister] = [this.#service, this.#lister];
    const groups = new Map<PortGroupKey, DesiredGroup & { keys: string[]; endpoints: Endpoint[] }>();
    for (const family of service.families) {
      // Pods share their `ports` array, so each port group is computed once.
      const groupsByPorts = new Map<Pod["ports"], PortGroupKey>();
      for (const key of keys) {
        const pod = lister.getPod(key);
        const node = pod && findNode(lister, pod, family);
        if (!pod || rules.getSliceExclusion(service, pod, family, node)) continue;
        const group = getOrCreate(groupsByPorts, pod.ports, () =>
          getPortGroupKey(family, rules.resolvePodPorts(service, pod)),
        );
        const members = getOrCreate(groups, group, () => ({ family, group, keys: [], endpoints: [] }));
        const autoZone = getAutoZone?.(key, family);
        members.keys.push(key);
        members.endpoints.push(rules.buildPodEndpoint(service, pod, family, node, autoZone));
      }
    }
    return [...groups.values()];
  }

  readonly getReadyZone = (key: string, family: string): string | undefined => {
    const [service, pod] = [this.#service, this.#lister.getPod(key)];
    if (!pod || !rules.isReady(service, pod)) return undefined;
    const node = findNode(this.#lister, pod, family as Family);
    return rules.getSliceExclusion(service, pod, family as Family, node) ? undefined : (node?.zone ?? "");
  };

  getWarnings(keys: Iterable<string>): EndpointWarning[] {
    const warnings: EndpointWarning[] = [];
    for (const key of keys) {
      const pod = this.#lister.getPod(key);
      const cause = pod && this.#describeInvalidAddress(pod);
      if (!cause) continue;
      const message = `Pod ${key} is skipped: ${cause}`;
      warnings.push({ involvedKind: "Service", reason: "InvalidIPAddress", message, addressCount: 1 });
    }
    return warnings;
  }

  #describeInvalidAddress(pod: Pod): string | undefined {
    for (const family of this.#service.families) {
      const exclusion = rules.getAddressExclusion(pod, family);
      if (exclusion === "refused-ip")
        return `${pod[family]} is a loopback, link-local or unspecified address`;
      if (exclusion !== "no-ip" || !this.#service.network) continue;
      const { isRefused, text } = explainMissingAddress(this.#service, pod, family);
      if (isRefused) return text;
    }
    return undefined;
  }

  buildMetadata(triggerTime: number): DesiredMetadata {
    return buildSliceMetadata(this.#service, triggerTime);
  }

  /** Slices that an earlier Service of the same name owns are not adopted. */
  canUseSlice(slice: Slice): boolean {
    return !slice.deleting && slice.serviceUid === this.#service.uid;
  }
}
