import type { Pod } from "../../api/pod.ts";
import { getObjectKey } from "../../api/service.ts";
import { resolvePodPorts } from "../../planner/desired/pod-rules.ts";
import { getCondition } from "../../planner/equality.ts";
import { describeSkippedChecks } from "../check/check-snapshot.ts";
import { describePorts, getEntryPodName, getSliceEntries } from "../endpoint-entry.ts";
import { filterSubjects } from "../service-filter.ts";
import type { Subject } from "../snapshot.ts";
import type { DetailedSnapshot } from "./detailed-snapshot.ts";
import { scoreNearMiss } from "./near-misses.ts";
import { getPodReasons, getUnreadyReason } from "./pod-reasons.ts";
import type { Reason } from "./service-notes.ts";

/** A Service that selects the pod, or whose slices list it. */
export interface Route {
  readonly service: string;
  readonly getsTraffic: boolean;
  readonly ports: readonly string[];
  readonly reasons: readonly Reason[];
}

export interface PodExplanation {
  readonly namespace: string;
  readonly pod: string;
  readonly routes: readonly Route[];
  /** The Services whose selectors nearly match the pod, closest first. */
  readonly nearMisses: readonly { readonly service: string; readonly needs: string; readonly has: string }[];
  readonly unchecked: readonly string[];
}

export function findPod(
  snapshot: DetailedSnapshot,
  name: string,
  namespace: string | undefined,
  scopeDescription: string,
): Pod {
  const candidates = [...snapshot.pods.values(namespace)].filter((candidate) => candidate.name === name);
  const [pod, ...otherPods] = candidates;
  if (!pod) throw new Error(`there is no pod ${JSON.stringify(name)} in ${scopeDescription}`);
  if (otherPods.length > 0) throw new Error(`choose one with -n: ${candidates.map(getObjectKey).join(", ")}`);
  return pod;
}

export function buildPodExplanation(snapshot: DetailedSnapshot, pod: Pod): PodExplanation {
  const { namespace, name, labels } = pod;
  const inspectedServices = filterSubjects(snapshot, { namespace });
  const misses = inspectedServices.flatMap(({ service }) => {
    const nearMiss = service?.selector && scoreNearMiss(service.selector, labels);
    return nearMiss ? { service: service.name, ...nearMiss } : [];
  });
  return {
    namespace,
    pod: name,
    routes: inspectedServices.flatMap((inspected) => buildRoute(snapshot, inspected, pod) ?? []),
    nearMisses: misses
      .sort((a, b) => b.score - a.score)
      .map(({ service, needs, has }) => ({ service, needs, has })),
    unchecked: describeSkippedChecks(snapshot, "EndpointSlice"),
  };
}

function buildRoute(snapshot: DetailedSnapshot, { service, slices }: Subject, pod: Pod): Route | undefined {
  if (!service) return undefined;
  const selectedPod = snapshot.selectPods(service).getPod(pod.name);
  // A user-managed slice may have no targetRef, so its endpoints are matched by address.
  const candidates = selectedPod
    ? slices.filter(({ keys }) => keys.includes(pod.name))
    : service.selector
      ? []
      : slices;
  const copies = getSliceEntries(candidates).filter((entry) =>
    getEntryPodName(entry)
      ? getEntryPodName(entry) === pod.name
      : [pod.IPv4, pod.IPv6].includes(entry.endpoint.addresses[0] ?? "none"),
  );
  if (!selectedPod && copies.length === 0) return undefined;

  const { families } = service;
  const family = families.find(
    (serviceFamily) => selectedPod && !getUnreadyReason(snapshot, service, selectedPod, serviceFamily),
  );
  const reasons = selectedPod
    ? getPodReasons(snapshot, service, selectedPod, family ?? families[0] ?? "IPv4")
    : [];
  const isPublished = snapshot.hasKinds("EndpointSlice") && !snapshot.isTemplate(pod);
  const ports =
    isPublished || !selectedPod
      ? copies.flatMap((entry) => entry.ports)
      : resolvePodPorts(service, selectedPod);
  const isReady = isPublished
    ? copies.some((entry) => getCondition(entry.endpoint, "ready") !== false)
    : family !== undefined;
  if (!isReady && family)
    reasons.push({ code: "missing", message: "the pod is ready, but no slice lists it as ready" });
  const getsTraffic = isReady && (ports.length > 0 || service.ports.length === 0);
  return { service: service.name, getsTraffic, ports: describePorts(ports), reasons };
}
