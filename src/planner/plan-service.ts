import type { Slice } from "../api/published.ts";
import { type AutoZoneLookup, type DesiredState, isTargetSlice } from "./desired/source.ts";
import type { Packing } from "./packing.ts";
import { buildFullRequest, buildIncrementalRequest, type PlanRequest } from "./plan-request.ts";
import { planSlices } from "./plan-slices.ts";
import { SliceIndex } from "./slice-index.ts";
import type { SliceEdit } from "./slice-job.ts";

/**
 * Plans one round for all keys and `stored` slices of a Service that has no indeterminate write and no
 * backlog. If `packing` is undefined, each port group gets a single slice, as in mirroring.
 */
export function planService(
  state: DesiredState,
  stored: readonly Slice[],
  packing: Packing | undefined,
  getAutoZone?: AutoZoneLookup,
): { request: PlanRequest; edits: readonly SliceEdit[] } {
  const keys = new Set([...state.listKeys(), ...stored.flatMap((slice) => slice.keys)]);
  const slices = new SliceIndex(packing?.largeFill ?? 0);
  for (const slice of stored) slices.set(slice.name, slice);
  const options = {
    slices,
    keys,
    slicesToCheck: stored,
    assumed: [],
    desired: state.buildGroups(keys, getAutoZone),
    metadata: state.buildMetadata(0),
    placeholderFamilies: state.placeholderFamilies,
    isTarget: (slice: Slice) => isTargetSlice(state, slice),
    mayCreate: state.mayCreate,
    mustKeep: () => false,
    hasBacklog: false,
  };
  const request = packing
    ? buildIncrementalRequest({ ...options, packing })
    : buildFullRequest(stored, options);
  return { request, edits: planSlices(request.job).edits };
}
