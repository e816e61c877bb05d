import { getFillSize, type Packing } from "../planner/packing.ts";
import type { SliceIndex } from "../planner/slice-index.ts";
import type { SyncRequest } from "../reconcile/reconciler.ts";
import type { Clock } from "../util/clock.ts";

/** The maximum number of minor changes that a round considers. Each of the others has its own deadline. */
const MAX_MINOR_CHANGES = 200;
/** The fraction of a large Service's pods whose addition may stay postponed during a withdrawal. */
const MAX_POSTPONED_FRACTION = 0.1;

/**
 * Dequeues the minor changes that fit into the writes which the round makes anyway, and returns their keys.
 */
export function takeMinorChanges(
  { batch, changes }: SyncRequest,
  slices: SliceIndex,
  packing: Packing | undefined,
  clock: Clock,
): string[] {
  const { batched } = changes;
  if (!batched?.minorChanges.size || !packing) return [];
  const isSmall = slices.keyCount <= packing.maxSmallServiceSize;
  const takenKeys = isSmall ? [...batched.minorChanges.keys()] : [];
  if (!isSmall) {
    const writtenSlices = new Set(batch.objectNames);
    let unassignedCount = 0;
    for (const key of batch.keys) {
      if (!slices.hasKey(key)) unassignedCount++;
      for (const { name } of slices.listByKey(key)) writtenSlices.add(name);
    }
    const fill = getFillSize(slices.keyCount, packing);
    let freeCount = 0;
    for (const name of writtenSlices)
      freeCount += Math.max(0, fill - (slices.get(name)?.keys.length ?? fill));

    const now = clock.now();
    const unpublishedKeys: string[] = [];
    let visitedCount = 0;
    for (const [key, { changedAt, dueAt }] of batched.minorChanges) {
      if (++visitedCount > MAX_MINOR_CHANGES) break;
      const [slice] = slices.listByKey(key);
      // A new pod is often ready soon, and the write for that can then include a removal. So it waits for
      // half its delay.
      if (!slice && 2 * now >= changedAt + dueAt) unpublishedKeys.push(key);
      if (!slice || !(writtenSlices.has(slice.name) || freeCount < unassignedCount)) continue;
      writtenSlices.add(slice.name);
      takenKeys.push(key);
      freeCount++;
    }
    takenKeys.push(...unpublishedKeys.slice(0, Math.max(0, freeCount - unassignedCount)));
  }
  for (const key of takenKeys) batched.deleteMinor(key);
  return takenKeys;
}

/**
 * Returns the additions that the second-writer delay postponed, but that must be written with a withdrawal. If both
 * writers add a pod to a large Service, each may choose another slice and then remove the other's copy. So
 * there a small number stay postponed.
 */
export function getPostponedAdditions(
  { batch, changes, queuedBefore }: SyncRequest,
  slices: SliceIndex,
  packing: Packing,
): string[] {
  if (queuedBefore === Infinity || batch.withdrawnKeys.size === 0) return [];
  const addedKeys = changes.getAddedKeys();
  const areFew =
    slices.keyCount > packing.maxSmallServiceSize &&
    addedKeys.length < MAX_POSTPONED_FRACTION * slices.keyCount;
  return areFew ? addedKeys.filter((key) => slices.hasKey(key)) : addedKeys;
}

/** Adds queued, unpublished keys to `keys` until they are as many as the published keys that the round can remove. */
export function addReplacementKeys(keys: Set<string>, { changes }: SyncRequest, slices: SliceIndex): void {
  let deficit = 0;
  for (const key of keys) deficit += slices.hasKey(key) ? 1 : -1;
  for (const key of changes.iterateAddedKeys()) {
    if (deficit <= 0) return;
    if (slices.hasKey(key) || keys.has(key)) continue;
    keys.add(key);
    deficit--;
  }
}
