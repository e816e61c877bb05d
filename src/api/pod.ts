import type { ContainerPort, StringMap } from "./protobuf/messages.ts";

/** The fields of a Pod that determine its endpoints. */
export interface Pod {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  /** Interned: pods with equal labels in one namespace share the object. */
  readonly labels: StringMap;
  /** Named ports only, in the order in which a named targetPort is resolved. */
  readonly ports: readonly ContainerPort[];
  /** The canonical address, or "" if the pod has none in this family. */
  readonly IPv4: string;
  readonly IPv6: string;
  readonly nodeName: string;
  readonly hostname: string;
  readonly subdomain: string;
  readonly ready: boolean;
  readonly terminating: boolean;
  /** A load balancer may keep a pod with readiness gates unready until the pod appears in a slice. */
  readonly hasReadinessGates: boolean;
  /** True if the phase is Succeeded or Failed. */
  readonly finished: boolean;
  /** The Ready condition's lastTransitionTime in seconds since the epoch, or 0. */
  readonly readyChangedAt: number;
  /** The pod's addresses on secondary networks. Absent unless secondary networks are enabled. */
  readonly attachments?: readonly Attachment[];
}

export interface Attachment {
  /** `NAMESPACE/NAME`. */
  readonly network: string;
  /** In canonical form. */
  readonly ip: string;
  /** True if `ip` is within `--network-cidrs`. The pod's owner can put any address in the annotation. */
  readonly isAllowed: boolean;
}

export function hasIp(pod: Pod | undefined): boolean {
  return pod !== undefined && (pod.IPv4 !== "" || pod.IPv6 !== "");
}
