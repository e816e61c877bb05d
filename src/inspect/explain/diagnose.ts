import { codecs } from "../../api/protobuf/codec.ts";
import type { Port } from "../../api/protobuf/messages.ts";
import type { Service } from "../../api/service.ts";
import { isMirrored } from "../../planner/desired/ownership.ts";
import { resolvePodPorts } from "../../planner/desired/pod-rules.ts";
import { getCondition } from "../../planner/equality.ts";
import { getEntryPodName, getSliceEntries, getSubsetEntries } from "../endpoint-entry.ts";
import type { Subject } from "../snapshot.ts";
import type { Backends, Cause, ServiceContext } from "./causes.ts";
import type { DetailedSnapshot } from "./detailed-snapshot.ts";
import type { NearMissFinder } from "./near-misses.ts";
import { findLocalPolicyCauses, findPodCauses, findSourceCauses, findStaleCauses } from "./pod-causes.ts";
import { shouldPublishAsReady } from "./pod-reasons.ts";
import {
  findPortNameCauses,
  findTargetPortCauses,
  findWideSelectorCauses,
  servesPort,
} from "./port-causes.ts";

export interface Verdict {
  /** Ordered from worst to best. `unknown` means that the input is insufficient. */
  readonly status: "no-traffic" | "fault" | "suspicion" | "unknown" | "ok";
  /** `serving` of the `total` pods or addresses get traffic. */
  readonly serving: number;
  readonly total: number;
  readonly text: string;
}

export interface Diagnosis {
  readonly verdict: Verdict;
  /** Ordered by descending likelihood. */
  readonly causes: readonly Cause[];
}

export const STATUSES: readonly Verdict["status"][] = ["no-traffic", "fault", "suspicion", "unknown", "ok"];
const SEVERITIES: readonly Cause["severity"][] = ["fault", "suspicion", "note"];

export function buildServiceContext(
  snapshot: DetailedSnapshot,
  inspected: Subject,
  service: Service,
): ServiceContext {
  const podLister = snapshot.selectPods(service);
  const selectedPods = [...podLister.listPodNames()].flatMap((name) => podLister.getPod(name) ?? []);
  const livePods = selectedPods.filter(({ finished }) => !finished);
  return { snapshot, subject: inspected, service, pods: livePods.length > 0 ? livePods : selectedPods };
}

/** Determines whether a Service gets traffic, and the most likely causes if it does not. */
export function diagnoseService(context: ServiceContext, nearMissFinder: NearMissFinder): Diagnosis {
  const { snapshot, subject: inspected, service, pods } = context;
  const createEmptyDiagnosis = (status: Verdict["status"], text: string): Diagnosis => ({
    verdict: { status, serving: 0, total: 0, text },
    causes: [],
  });
  const { type, externalName } = snapshot.getServiceDetails(service);
  if (type === "ExternalName")
    return createEmptyDiagnosis("ok", `it is a DNS alias of ${externalName}, and needs no endpoints`);
  const isPublished = snapshot.hasKinds("EndpointSlice") && !pods.some((pod) => snapshot.isTemplate(pod));
  if (service.selector && !snapshot.hasKinds("Pod") && !isPublished)
    return createEmptyDiagnosis("unknown", "the input has no pods, and no workloads with a pod template");

  const { backends, stalePods } = getBackends(context, isPublished);
  if (!service.manager && !isPublished && backends.size === 0 && !inspected.endpoints)
    return createEmptyDiagnosis("unknown", "it has no selector, and the input has no endpoints for it");
  const servingCount = [...backends.values()].filter(({ isServing }) => isServing).length;
  const causes = [
    ...findSourceCauses(context, nearMissFinder, backends.size, servingCount),
    ...findTargetPortCauses(context),
    ...findWideSelectorCauses(context),
    ...findPortNameCauses(context),
    ...findStaleCauses(context, stalePods, servingCount),
    ...findPodCauses(context, backends, servingCount),
    ...(servingCount > 0 ? findLocalPolicyCauses(context, backends) : []),
  ].sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));

  const worstSeverity = causes[0]?.severity ?? "note";
  const isConclusive = causes[0]?.code !== "no-template";
  const status =
    servingCount === 0 && isConclusive ? "no-traffic" : worstSeverity === "note" ? "ok" : worstSeverity;
  const backendCount = backends.size;
  const noun = backendCount > pods.length || !service.manager ? "endpoint" : "pod";
  const verb = isPublished ? (backendCount > 1 ? "get" : "gets") : "would get";
  const text =
    backendCount === 0
      ? `no ${noun} ${verb} traffic`
      : `${servingCount} of ${backendCount} ${noun}${backendCount === 1 ? "" : "s"} ${verb} traffic`;
  return { verdict: { status, serving: servingCount, total: backendCount, text }, causes };
}

/**
 * Reads the backends from the slices, as kube-proxy does, or from the desired state if `isPublished` is
 * false.
 */
function getBackends({ snapshot, subject: inspected, service, pods }: ServiceContext, isPublished: boolean) {
  const backends: Backends = new Map();
  /** Pods that are published as ready but should not be. */
  const stalePods: string[] = [];
  const podLister = snapshot.selectPods(service);
  const hasPodData = isPublished && service.selector !== undefined && snapshot.hasKinds("Pod");
  const bypassesProxy =
    snapshot.getServiceDetails(service).clusterIP === "None" || service.ports.length === 0;
  const isRoutable = (ports: readonly Port[]): boolean =>
    bypassesProxy || service.ports.some((port) => servesPort(ports, port));
  for (const pod of pods) {
    const isServing =
      !isPublished &&
      shouldPublishAsReady(snapshot, service, pod) &&
      isRoutable(resolvePodPorts(service, pod));
    backends.set(pod.name, { isServing, node: pod.nodeName });
  }
  const { endpoints, slices } = inspected;
  // In manifests, an Endpoints has no mirrored slices yet. Only a stored Endpoints has a resourceVersion.
  const isMirrorPending = endpoints && isMirrored(inspected) && !(isPublished && endpoints.resourceVersion);
  const subsets = isMirrorPending && !service.manager ? codecs.subsets.decode(endpoints.bytes).subsets : [];
  const managedSlices = new Set(
    slices.flatMap((slice) => (slice.manager === service.manager ? `endpointslice/${slice.name}` : [])),
  );
  for (const entry of [...getSliceEntries(slices), ...getSubsetEntries(inspected.name, subsets)]) {
    const { endpoint, ports } = entry;
    const key = getEntryPodName(entry) || `${endpoint.addresses[0]}`;
    const isReady = getCondition(endpoint, "ready") !== false;
    if (hasPodData && managedSlices.has(entry.object)) {
      const pod = podLister.getPod(key);
      const shouldBeReady = pod !== undefined && shouldPublishAsReady(snapshot, service, pod);
      if (isReady && !shouldBeReady) stalePods.push(key);
      if (!shouldBeReady) continue;
    }
    const isServing = isReady && isRoutable(ports);
    if (isServing || !backends.has(key)) backends.set(key, { isServing, node: endpoint.nodeName });
  }
  return { backends, stalePods };
}
