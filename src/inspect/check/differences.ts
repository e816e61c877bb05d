import type { Family } from "../../api/address.ts";
import { getOwnValue } from "../../api/labels.ts";
import { codecs } from "../../api/protobuf/codec.ts";
import { decodeMetadata, type Endpoints, isGenerated, type Slice } from "../../api/published.ts";
import type { Service } from "../../api/service.ts";
import { getRequiredPrefix, isMisnamed } from "../../api/slice-name.ts";
import { HEADLESS, MIRROR_MANAGER, SELECTOR_MANAGER } from "../../api/well-known.ts";
import { getSliceSources } from "../../controller/specs.ts";
import { buildMirrorState } from "../../planner/desired/mirror.ts";
import { hasPodEndpoints } from "../../planner/desired/ownership.ts";
import { getAddressExclusion, getSliceExclusion } from "../../planner/desired/pod-rules.ts";
import { PodSubsets } from "../../planner/desired/pod-subsets.ts";
import { findNode, type PodLister } from "../../planner/desired/pods.ts";
import type { AutoZoneLookup, DesiredState, EndpointSource } from "../../planner/desired/source.ts";
import { buildSliceMetadata } from "../../planner/metadata.ts";
import type { ControllerName } from "../../reconcile/reconciler.ts";
import {
  type EndpointEntry,
  getEntryAddress,
  getEntryPodName,
  getGroupEntries,
  getSliceEntries,
  getSubsetEntries,
} from "../endpoint-entry.ts";
import { EXCLUSION_MESSAGES } from "../exclusion-messages.ts";
import type { Snapshot, Subject } from "../snapshot.ts";
import { compareEntries, createDifference, type Difference, getEntryKey, getPodKey } from "./compare.ts";
import { checkHints } from "./hints.ts";

/** The configuration of the cluster's controllers. */
export interface ControllerConfig {
  readonly controllers: readonly ControllerName[];
  readonly mirroringMaxEndpointsPerSubset: number;
}

/** Compares the published objects of `inspected` with the desired state, for the kinds that `snapshot` has. */
export function findDifferences(
  snapshot: Snapshot,
  inspected: Subject,
  config: ControllerConfig,
): Difference[] {
  const { service, endpoints, slices } = inspected;
  const differences: Difference[][] = [];
  const checkSlices = (
    source: EndpointSource,
    compareSlices: (desiredState: DesiredState, liveSlices: Slice[]) => Difference[],
  ): void => {
    const managedSlices = slices.filter((slice) => slice.manager === source.manager);
    const desiredState = source.manages(inspected) ? source.getDesiredState(inspected) : undefined;
    // If the desired state is unknown, the slices are not updated, so only orphaned addresses are reported.
    const isReconciled = desiredState?.type === "known";
    const liveSlices = managedSlices.filter(({ deleting }) => !deleting);
    if (isReconciled)
      differences.push(
        compareSlices(desiredState, liveSlices),
        desiredState.mayCreate ? liveSlices.filter(isMisnamed).map(describeMisnamedSlice) : [],
      );
    const unreconciled = managedSlices.filter((slice) =>
      isReconciled ? slice.deleting : isGenerated(slice),
    );
    differences.push(findOrphanedAddresses(snapshot, inspected, getSliceEntries(unreconciled)));
  };

  // The built-in controller mirrors an obsolete Endpoints, so those slices are not compared with a source.
  const options = { ...config, skipsObsoleteEndpoints: true };
  for (const source of getSliceSources(options, (selectingService) =>
    snapshot.selectPods(selectingService),
  )) {
    const isMirror = source.manager === MIRROR_MANAGER;
    if (!snapshot.hasKinds(isMirror ? "Endpoints" : "Pod", "EndpointSlice")) continue;
    checkSlices(source, (desiredState, liveSlices) =>
      isMirror
        ? compareMirroredSlices(endpoints as Endpoints, desiredState, liveSlices)
        : comparePodSlices(snapshot, service as Service, desiredState, liveSlices),
    );
  }
  if (config.controllers.includes("endpoints-controller") && snapshot.hasKinds("Pod", "Endpoints")) {
    const published = endpoints
      ? getSubsetEntries(inspected.name, codecs.subsets.decode(endpoints.bytes).subsets)
      : [];
    if (service && hasPodEndpoints(inspected))
      differences.push(compareEndpoints(snapshot, service, published));
    else if (endpoints?.generated)
      differences.push(findOrphanedAddresses(snapshot, inspected, published.filter(getEntryPodName)));
  }
  // Nothing is created for a Service that is being deleted.
  return differences.flat().filter(({ problem }) => !(service?.deleting && problem === "missing"));
}

function comparePodSlices(
  snapshot: Snapshot,
  service: Service,
  desiredState: DesiredState,
  slices: readonly Slice[],
): Difference[] {
  const podLister = snapshot.selectPods(service);
  const published = getSliceEntries(slices);
  const { autoZone, adoptFields, differences } = checkHints(snapshot, service, published);
  const desired = getDesiredEntries(desiredState, autoZone);
  const describeOrphan = (entry: EndpointEntry): string =>
    describeExclusion(snapshot, service, podLister, entry);
  return [
    ...compareEntries(desired, published, { getKey: getPodKey, describeOrphan, adoptFields }),
    ...differences,
    ...slices.flatMap((slice) => checkHeadlessLabel(service, slice)),
  ];
}

/** Checks the only label that affects traffic: kube-proxy ignores slices with the headless label. */
function checkHeadlessLabel(service: Service, slice: Slice): Difference[] {
  const desired = getOwnValue(buildSliceMetadata(service, 0).labels, HEADLESS);
  if (getOwnValue(decodeMetadata(slice).labels, HEADLESS) === desired) return [];
  const detail = `the label ${HEADLESS} should be ${desired === undefined ? "absent" : "set"}`;
  const object = `endpointslice/${slice.name}`;
  return [{ problem: "stale", object, family: slice.family, address: "", pod: "", detail }];
}

function describeMisnamedSlice({ name, service, family }: Slice): Difference {
  const detail = `ingress-nginx skips it: its name should start with ${getRequiredPrefix(service)}`;
  return { problem: "stale", object: `endpointslice/${name}`, family, address: "", pod: "", detail };
}

function getDesiredEntries(desiredState: DesiredState, autoZones?: AutoZoneLookup): EndpointEntry[] {
  return getGroupEntries(desiredState.buildGroups(new Set(desiredState.listKeys()), autoZones));
}

function compareMirroredSlices(
  endpoints: Endpoints,
  desiredState: DesiredState,
  slices: readonly Slice[],
): Difference[] {
  const [desired, untruncated] = [
    getDesiredEntries(desiredState),
    getDesiredEntries(buildMirrorState(endpoints, Infinity)),
  ];
  return compareEntries(untruncated, getSliceEntries(slices), {
    getKey: getEntryKey,
    describeOrphan: () => "the Endpoints does not list it",
    truncatedEntries: desired.length < untruncated.length ? desired : undefined,
  });
}

function compareEndpoints(
  snapshot: Snapshot,
  service: Service,
  published: readonly EndpointEntry[],
): Difference[] {
  const podLister = snapshot.selectPods(service);
  const podSubsets = new PodSubsets(service);
  for (const name of podLister.listPodNames()) podSubsets.set(name, podLister.getPod(name));
  const listEntries = (capacity?: number) => {
    const { subsets, truncated } = podSubsets.list(() => [], capacity);
    return {
      listed: getSubsetEntries(
        service.name,
        subsets.map((subset) => podSubsets.toSubset(subset)),
      ),
      truncated,
    };
  };
  const { listed, truncated } = listEntries();
  return compareEntries(truncated ? listEntries(Infinity).listed : listed, published, {
    getKey: getPodKey,
    describeOrphan: (entry) => describeExclusion(snapshot, service, podLister, entry),
    truncatedEntries: truncated ? listed : undefined,
  });
}

/** Describes why the planner's desired state excludes `entry`. */
function describeExclusion(
  snapshot: Snapshot,
  service: Service,
  podLister: PodLister,
  entry: EndpointEntry,
): string {
  const name = getEntryPodName(entry);
  const pod = podLister.getPod(name);
  if (!name) return "it has no Pod targetRef";
  if (!pod)
    return snapshot.pods.get(service.namespace, name) ? "the pod is not selected" : "the pod does not exist";
  const family = service.families.find((serviceFamily) => serviceFamily === entry.family);
  if (!family) return `the Service has no ${entry.family}`;
  const isSlice = entry.object.startsWith("endpointslice/");
  const exclusion = isSlice
    ? getSliceExclusion(service, pod, family, findNode(podLister, pod, family))
    : getAddressExclusion(pod, family);
  if (exclusion) return EXCLUSION_MESSAGES[exclusion](service, pod, family);
  if (family !== service.families[0]) return "an Endpoints lists the Service's first family only";
  return pod.terminating ? "the pod is terminating" : "the pod has none of the Service's ports";
}

/**
 * Checks objects that no controller reconciles, such as the slices of a Service whose selector was removed.
 * They may remain during a handover, so only an address without a backend is a difference.
 */
function findOrphanedAddresses(
  snapshot: Snapshot,
  inspected: Subject,
  unreconciled: readonly EndpointEntry[],
): Difference[] {
  const { namespace, name, service, endpoints } = inspected;
  if (unreconciled.length === 0) return [];
  if (!service)
    return unreconciled.map((entry) => createDifference(entry, "orphaned", "the Service does not exist"));
  if (!snapshot.hasKinds("Pod")) return [];
  const subsets = endpoints && !endpoints.generated ? codecs.subsets.decode(endpoints.bytes).subsets : [];
  const userManagedAddresses = new Set(
    service.manager === SELECTOR_MANAGER ? [] : getSubsetEntries(name, subsets).map(getEntryAddress),
  );
  return unreconciled.flatMap((entry) => {
    const pod = snapshot.pods.get(namespace, getEntryPodName(entry));
    const hasBackend = pod
      ? !pod.finished &&
        [pod[entry.family as Family], ...(pod.attachments ?? []).map(({ ip }) => ip)].includes(
          getEntryAddress(entry),
        )
      : !getEntryPodName(entry) && userManagedAddresses.has(getEntryAddress(entry));
    return hasBackend
      ? []
      : [
          createDifference(
            entry,
            "orphaned",
            "no controller reconciles it, and no running pod has this address",
          ),
        ];
  });
}
