import { decodeMetadata, type Slice } from "../api/published.ts";
import type { Service } from "../api/service.ts";
import { decodeSlice } from "../api/slice-decoder.ts";
import { MIRROR_MANAGER } from "../api/well-known.ts";
import type { AutoZoneLookup, DesiredState } from "../planner/desired/source.ts";
import type { Packing } from "../planner/packing.ts";
import { planService } from "../planner/plan-service.ts";
import { buildSliceWrites, type Write } from "../planner/writes.ts";
import type { Snapshot } from "./snapshot.ts";

/** The planner treats a slice without a uid as one that has not been created yet. */
const PLACEHOLDER_UID = "unknown";

export function simulatePodSliceWrites(
  snapshot: Snapshot,
  service: Service,
  stored: readonly Slice[],
  packing: Packing,
): Write[] {
  const getAutoZone = service.autoHints ? snapshot.computeAutoHints(service, stored).getHint : undefined;
  return simulateWrites(snapshot, service, stored, snapshot.getDesiredState(service), packing, getAutoZone);
}

/**
 * Runs the planner on `stored` until it converges, assuming that every write succeeds, and returns the
 * writes. If `packing` is undefined, the slices are those of the mirroring controller.
 */
export function simulateWrites(
  snapshot: Snapshot,
  service: Service,
  stored: readonly Slice[],
  state: DesiredState,
  packing?: Packing,
  getAutoZone?: AutoZoneLookup,
): Write[] {
  const slices = new Map(
    stored.map((slice) => [slice.name, { ...slice, uid: slice.uid || PLACEHOLDER_UID }]),
  );
  const allWrites: Write[] = [];
  const writtenNames = new Set<string>();
  for (;;) {
    const { request, edits } = planService(state, [...slices.values()], packing, getAutoZone);
    const writes = buildSliceWrites(edits, {
      service,
      manager: packing ? service.manager : MIRROR_MANAGER,
      request,
      metadata: state.buildMetadata(0),
      isNameTaken: (name) => writtenNames.has(name) || snapshot.hasSlice(service.namespace, name),
    });
    if (writes.length === 0) return allWrites;
    for (const write of writes) {
      allWrites.push(write);
      writtenNames.add(write.name);
      const result = applyWrite(write, service, slices.get(write.name));
      if (result) slices.set(write.name, result);
      else slices.delete(write.name);
    }
  }
}

/** Returns the slice as the server would store it. A delete only marks a slice that has a finalizer. */
function applyWrite(
  { name, object }: Write,
  { namespace }: Service,
  before: Slice | undefined,
): Slice | undefined {
  if (!object)
    return before && decodeMetadata(before).finalizers.length > 0 ? { ...before, deleting: true } : undefined;
  const after = decodeSlice(object, { namespace, name, uid: PLACEHOLDER_UID, resourceVersion: "" });
  return { ...after, deleting: before?.deleting ?? false };
}
