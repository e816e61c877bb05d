import { isGenerated, type Slice } from "../../api/published.ts";
import { ANNOTATION_MANAGER, MIRROR_MANAGER } from "../../api/well-known.ts";
import { getSliceSources } from "../../controller/specs.ts";
import { type DesiredState, type EndpointSource, isTargetSlice } from "../../planner/desired/source.ts";
import { DEFAULT_PACKING } from "../../planner/packing.ts";
import { simulatePodSliceWrites, simulateWrites } from "../simulate-writes.ts";
import type { Snapshot, Subject } from "../snapshot.ts";
import type { ControllerConfig } from "./differences.ts";

export interface Deletion {
  readonly object: string;
  readonly reason: string;
}

/**
 * Returns the objects of `inspected` that slicekeeper would delete on takeover. `hasDifferences` is true if any
 * of its endpoints differs from the desired state.
 */
export function findDeletions(
  snapshot: Snapshot,
  inspected: Subject,
  config: ControllerConfig,
  hasDifferences: boolean,
): Deletion[] {
  const { service, endpoints } = inspected;
  const { controllers } = config;
  const runsSliceController = controllers.includes("endpointslice-controller");
  const sources = getSliceSources(config, (selectingService) => snapshot.selectPods(selectingService)).filter(
    ({ manager }) =>
      manager === MIRROR_MANAGER ? snapshot.hasKinds("Endpoints") : service && snapshot.hasKinds("Pod"),
  );
  const deletions = sources.flatMap((source) =>
    findSliceDeletions(snapshot, inspected, source, hasDifferences),
  );

  if (!endpoints?.generated || endpoints.deleting) return deletions;
  const object = `endpoints/${endpoints.name}`;
  if (!service && !endpoints.isLeaderLock && controllers.includes("endpoints-controller"))
    deletions.push({
      object,
      reason: "a controller wrote it, and it has no Service; deleted after ten minutes",
    });
  if (runsSliceController && service?.manager === ANNOTATION_MANAGER)
    deletions.push({ object, reason: "the annotation has taken over; deleted once slices cover its pods" });
  return deletions;
}

function findSliceDeletions(
  snapshot: Snapshot,
  inspected: Subject,
  source: EndpointSource,
  hasDifferences: boolean,
): Deletion[] {
  const { service } = inspected;
  const managedSlices = inspected.slices.filter(({ manager }) => manager === source.manager);
  const liveSlices = managedSlices.filter(({ deleting }) => !deleting);
  const createDeletion = ({ name }: Slice, reason: string): Deletion => ({
    object: `endpointslice/${name}`,
    reason,
  });
  const isMirror = source.manager === MIRROR_MANAGER;
  if (!service || !source.manages(inspected)) {
    const reason =
      isMirror && !service?.selector
        ? "there is nothing to mirror"
        : "its controller no longer manages the Service; deleted once another slice replaces it";
    return liveSlices.filter(isGenerated).map((slice) => createDeletion(slice, reason));
  }
  const desiredState = source.getDesiredState(inspected);
  if (desiredState.type === "unknown") return [];
  // Skips planning, which dominates the run time and empties no slice unless there are differences.
  if (
    !hasDifferences &&
    !isMirror &&
    liveSlices.every((slice) => isTargetSlice(desiredState, slice) && slice.keys.length > 0)
  )
    return [];
  const writes = isMirror
    ? simulateWrites(snapshot, service, managedSlices, desiredState)
    : simulatePodSliceWrites(snapshot, service, managedSlices, DEFAULT_PACKING);
  const deletedNames = new Set(writes.flatMap(({ verb, name }) => (verb === "delete" ? name : [])));
  return liveSlices
    .filter(({ name }) => deletedNames.has(name))
    .map((slice) => createDeletion(slice, getDeletionReason(desiredState, slice)));
}

function getDeletionReason(desiredState: DesiredState, slice: Slice): string {
  if (isTargetSlice(desiredState, slice)) return "it has no endpoints after reconciliation";
  const cause = desiredState.canUseSlice(slice)
    ? "ingress-nginx skips its name"
    : "the Service is not its owner";
  return `${cause}; deleted once another slice has its live endpoints`;
}
