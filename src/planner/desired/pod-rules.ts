import { type Family, isPublishable } from "../../api/address.ts";
import type { Node } from "../../api/node.ts";
import type { Pod } from "../../api/pod.ts";
import type { Endpoint, Hints, ObjectReference, Port } from "../../api/protobuf/messages.ts";
import type { Service, ServicePort } from "../../api/service.ts";

/** The part of a pod's Node that its endpoint depends on. Undefined if the Node is missing. */
export type PodNode = Pick<Node, "zone"> | undefined;
type Target = Pick<Pod, "namespace" | "name" | "uid">;

/** Why a selected pod has no endpoint. */
export type Exclusion = "finished" | "no-ip" | "refused-ip" | "unscheduled" | "node-missing";

/** Applies the exclusion rules that EndpointSlices and Endpoints share. */
export function getAddressExclusion(pod: Pod, family: Family): Exclusion | undefined {
  if (pod.finished) return "finished";
  if (pod[family] === "") return "no-ip";
  return isPublishable(pod[family]) ? undefined : "refused-ip";
}

export function getSliceExclusion(
  service: Service,
  pod: Pod,
  family: Family,
  node: PodNode,
): Exclusion | undefined {
  const exclusion = getAddressExclusion(pod, family);
  if (exclusion || node || service.publishNotReady) return exclusion;
  return pod.nodeName === "" ? "unscheduled" : "node-missing";
}

/** Returns true if the Endpoints of `service` lists `pod`, provided that a port resolves. */
export function belongsInEndpoints(service: Service, pod: Pod, family: Family): boolean {
  return !getAddressExclusion(pod, family) && (!pod.terminating || service.publishNotReady);
}

export function isReady(service: Service, pod: Pod): boolean {
  return service.publishNotReady || (pod.ready && !pod.terminating);
}

/**
 * Returns the port number of `pod` for a Service port, or undefined if it has no port of that name and
 * protocol.
 */
export function resolvePort({ target, protocol }: ServicePort, pod: Pod): number | undefined {
  if (typeof target === "number") return target;
  return pod.ports.find((port) => port.name === target && port.protocol === protocol)?.containerPort;
}

export function resolvePodPorts(service: Service, pod: Pod): Port[] {
  return resolveServicePorts(service, (servicePort) => resolvePort(servicePort, pod));
}

/**
 * Returns the ports of `service` with the numbers from `getPortNumber`. Omits those for which it returns
 * undefined.
 */
export function resolveServicePorts(
  service: Service,
  getPortNumber: (port: ServicePort) => number | undefined,
): Port[] {
  const ports: Port[] = [];
  for (const servicePort of service.ports) {
    const port = getPortNumber(servicePort);
    const { name, protocol, appProtocol } = servicePort;
    if (port !== undefined) ports.push({ name, protocol, port, appProtocol: appProtocol || undefined });
  }
  return ports;
}

export function getHostname(service: Service, pod: Pod): string | undefined {
  return (pod.subdomain === service.name && pod.hostname) || undefined;
}

/** Includes the empty fields that the server writes, so that its reply can be compared byte for byte. */
export function buildTargetRef({ namespace, name, uid }: Target, kind = "Pod"): ObjectReference {
  return { kind, namespace, name, uid, apiVersion: "", resourceVersion: "", fieldPath: "" };
}

/**
 * Builds the endpoint of a `pod` that is not excluded. `autoZone` is its zone hint under topology mode Auto.
 */
export function buildPodEndpoint(
  service: Service,
  pod: Pod,
  family: Family,
  node: PodNode,
  autoZone?: string,
): Endpoint {
  const ready = isReady(service, pod);
  const zone = node?.zone || undefined;
  return {
    addresses: [pod[family]],
    conditions: { ready, serving: pod.ready, terminating: pod.terminating },
    hostname: getHostname(service, pod),
    targetRef: buildTargetRef(pod),
    nodeName: pod.nodeName || undefined,
    zone,
    hints: ready ? buildHints(service, pod.nodeName, zone, autoZone) : undefined,
  };
}

export const TRAFFIC_DISTRIBUTIONS: readonly string[] = ["PreferClose", "PreferSameZone", "PreferSameNode"];

/** Builds the topology hints of a ready endpoint. */
export function buildHints(
  service: Service,
  nodeName?: string,
  zone?: string,
  autoZone?: string,
): Hints | undefined {
  if (service.autoHints) return autoZone ? { forZones: [{ name: autoZone }] } : undefined;
  if (!TRAFFIC_DISTRIBUTIONS.includes(service.trafficDistribution)) return undefined;
  const node = service.trafficDistribution === "PreferSameNode" && nodeName;
  if (!zone && !node) return undefined;
  return { forZones: zone ? [{ name: zone }] : [], forNodes: node ? [{ name: node }] : [] };
}

/** Returns true if the change from `before` to `after` stops traffic that the pod may be receiving. */
export function isWithdrawal(before: Pod | undefined, after: Pod | undefined): boolean {
  if (!before || before.finished || (before.IPv4 === "" && before.IPv6 === "")) return false;
  if (!after || after.finished || after.uid !== before.uid) return true;
  if (after.IPv4 !== before.IPv4 || after.IPv6 !== before.IPv6) return true;
  return (before.ready && !after.ready) || (after.terminating && !before.terminating);
}

/**
 * Returns true if a change of a pod that `service` selects, or selected before, affects no consumer's
 * routing.
 */
export function isTrafficNeutral(service: Service, before: Pod | undefined, after: Pod | undefined): boolean {
  return !service.publishNotReady && !before?.ready && !after?.ready && !after?.hasReadinessGates;
}
