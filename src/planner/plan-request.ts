import { decodeMetadata, type Slice } from "../api/published.ts";
import { isMisnamed } from "../api/slice-name.ts";
import { getOrCreate } from "../util/multi-map.ts";
import { compareText } from "../util/text.ts";
import { findDuplicateGroup, mapAlteredGroups } from "./altered-duplicates.ts";
import { type DesiredMetadata, isMetadataOutdated } from "./metadata.ts";
import { getFillSize, type Packing } from "./packing.ts";
import type { SliceIndex } from "./slice-index.ts";
import type { DesiredGroup, ExistingSlice, SliceJob } from "./slice-job.ts";

/** The options that every slice job is built from. */
export interface PlanOptions {
  /** The assumed results of indeterminate writes. Each replaces the observed slice of the same name. */
  readonly assumed: readonly Slice[];
  readonly desired: readonly DesiredGroup[];
  /** Undefined if the slices are only to be deleted. */
  readonly metadata: DesiredMetadata | undefined;
  /** Returns true if `slice` may keep and receive endpoints. Other slices are drained. */
  readonly isTarget: (slice: Slice) => boolean;
  readonly mayCreate: boolean;
  /** Returns true if the slice `name` must be emptied instead of deleted. */
  readonly mustKeep: (name: string) => boolean;
  /** Returns true if admission rejects every update of the slice `name` that keeps its routed endpoints. */
  readonly isFrozen?: (name: string) => boolean;
  readonly mustWrite?: (name: string) => boolean;
}

interface IncrementalPlanOptions extends PlanOptions {
  readonly slices: SliceIndex;
  /** The keys to plan. They must include every key that an assumed slice lists or has dropped. */
  readonly keys: ReadonlySet<string>;
  /** The slices whose metadata is compared too. */
  readonly slicesToCheck: readonly Slice[];
  readonly placeholderFamilies: readonly string[];
  readonly packing: Packing;
  /** True if more keys follow in later rounds. */
  readonly hasBacklog: boolean;
  /** True while the server rejects new slices. Slices are then filled like those of a small Service. */
  readonly minimizeSliceCount?: boolean;
}

/** A job, and the slices that its edits are based on, by name. */
export interface PlanRequest {
  readonly job: SliceJob;
  readonly bases: ReadonlyMap<string, Slice>;
}

/**
 * The number of non-full slices that a round considers for each port group. More would cost decoding and gain
 * little.
 */
const MAX_CANDIDATE_SLICES = 2;

/**
 * Builds a request for `options.keys` from only the slices concerned, so its size is proportional to the
 * change.
 */
export function buildIncrementalRequest(options: IncrementalPlanOptions): PlanRequest {
  const { slices, keys, desired, slicesToCheck, packing, isTarget, minimizeSliceCount = false } = options;
  const keyCount = options.hasBacklog ? Infinity : countKeysAfterRound(options);
  const fill = getFillSize(minimizeSliceCount ? 0 : keyCount, packing);

  const isSmall = keyCount <= packing.maxSmallServiceSize;
  const selected = new Set(isSmall ? slices.listAll() : slicesToCheck);
  if (!isSmall) {
    const limit = options.mayCreate ? MAX_CANDIDATE_SLICES : Infinity;
    const canAdd = (slice: Slice): boolean => isTarget(slice) && !options.isFrozen?.(slice.name);
    for (const key of keys) for (const slice of slices.listByKey(key)) selected.add(slice);
    for (const { family, group, keys } of desired) {
      if (keys.every((key) => isListedIn(slices, key, group, canAdd))) continue;
      for (const slice of takeMatching(slices.listNonFull(group), limit, canAdd)) selected.add(slice);
      for (const slice of minimizeSliceCount ? slices.listByFamily(family) : [])
        if (slice.group === group && slice.keys.length < fill) selected.add(slice);
      for (const slice of takeMatching(slices.listEmpty(family), limit, isTarget)) selected.add(slice);
    }
  }
  const bases = indexByName(selected, options.assumed);
  const checked = new Set(slicesToCheck);
  const isUnselectedTarget = (slice: Slice): boolean => isTarget(slice) && !bases.has(slice.name);
  const job: SliceJob = {
    kind: "slices",
    keys: [...keys],
    desired,
    slices: buildExistingSlices(bases, options, (slice) => checked.has(slice)),
    fill,
    placeholderFamilies: options.placeholderFamilies.filter(
      (family) => takeMatching(slices.listByFamily(family), 1, isUnselectedTarget).length === 0,
    ),
    mayCreate: options.mayCreate,
    minimizeSliceCount,
    onePerGroup: false,
  };
  return { job, bases };
}

/**
 * Builds a request that makes `slices` equal `options.desired`, with one slice for each port group. If
 * nothing is desired, it deletes them.
 */
export function buildFullRequest(slices: Iterable<Slice>, options: PlanOptions): PlanRequest {
  const { desired, mayCreate } = options;
  const bases = indexByName(slices, options.assumed);
  const job: SliceJob = {
    kind: "slices",
    keys: [...desired, ...bases.values()].flatMap(({ keys }) => keys),
    desired,
    slices: buildExistingSlices(bases, options, () => true),
    fill: Infinity,
    placeholderFamilies: [],
    mayCreate,
    minimizeSliceCount: false,
    onePerGroup: true,
  };
  return { job, bases };
}

/** Returns the keys of `desired` that no slice of their port group lists yet. */
export function findUnassignedKeys(slices: SliceIndex, desired: readonly DesiredGroup[]): string[] {
  return desired.flatMap(({ group, keys }) => keys.filter((key) => !isListedIn(slices, key, group)));
}

/**
 * Returns the last slices of each port group that are not needed to hold its stored and `desired` endpoints
 * at `fill` endpoints a slice.
 */
export function findSurplusSlices(
  targetSlices: readonly Slice[],
  desired: readonly Pick<DesiredGroup, "group" | "keys">[],
  fill: number,
): Slice[] {
  const groups = new Map<string, Slice[]>();
  const desiredGroups = new Map<string, string[]>();
  for (const { group, keys } of desired)
    for (const key of keys) getOrCreate(desiredGroups, key, () => []).push(group);
  for (const slice of targetSlices) {
    // A slice that may change to its endpoints' new ports offers no capacity: other endpoints would need a
    // new slice.
    const entryGroups = slice.keys.flatMap((key) => desiredGroups.get(key) ?? []);
    if (entryGroups.length === 0 || entryGroups.includes(slice.group))
      getOrCreate(groups, slice.group, () => []).push(slice);
  }
  return [...groups].flatMap(([group, slices]) => {
    const desiredInGroup = desired.filter((other) => other.group === group);
    const keys = new Set([...slices, ...desiredInGroup].flatMap(({ keys }) => keys));
    // Of two copies, the one in the first slice is kept, so an instance that is unaware of the quota removes
    // the same copy.
    slices.sort(compareSlices);
    return slices.slice(Math.max(1, Math.ceil(keys.size / fill)));
  });
}

function indexByName(observed: Iterable<Slice>, assumed: readonly Slice[]): Map<string, Slice> {
  const slices = new Map<string, Slice>();
  for (const slice of observed) slices.set(slice.name, slice);
  for (const slice of assumed) slices.set(slice.name, slice);
  return slices;
}

function buildExistingSlices(
  bases: PlanRequest["bases"],
  options: PlanOptions,
  isChecked: (slice: Slice) => boolean,
): ExistingSlice[] {
  const { metadata, isTarget, mustKeep, mustWrite } = options;
  const intendedGroups = mapAlteredGroups(bases);
  return [...bases.values()].sort(compareSlices).map((slice) => {
    const { name, family, bytes, keys, indeterminate = null } = slice;
    const draining = !isTarget(slice);
    const group = (isChecked(slice) && findDuplicateGroup(slice, intendedGroups, options)) || slice.group;
    const checksMetadata = !draining && metadata !== undefined && isChecked(slice);
    const isWriteDue = group !== slice.group || mustWrite?.(name) === true;
    return {
      name,
      family,
      group,
      bytes,
      keys,
      indeterminate,
      draining,
      rejectedKeys: slice.withheld?.keys ?? [],
      frozen: options.isFrozen?.(name) === true,
      outdated: isWriteDue || (checksMetadata && isMetadataOutdated(decodeMetadata(slice), metadata)),
      // An indeterminate create is repeated even if the slice is to be empty: only that blocks the first
      // attempt.
      undeletable: slice.deleting || mustKeep(name) || !slice.uid,
    };
  });
}

/** Orders by name, with misnamed slices last: of two copies of an endpoint, every instance keeps the first. */
function compareSlices(a: Slice, b: Slice): number {
  return Number(isMisnamed(a)) - Number(isMisnamed(b)) || compareText(a.name, b.name);
}

/** Returns the number of keys that the slices will list after the round. */
function countKeysAfterRound({ slices, keys, desired }: IncrementalPlanOptions): number {
  const desiredKeys = new Set<string>();
  for (const group of desired) for (const key of group.keys) desiredKeys.add(key);
  let keyCount = slices.keyCount + desiredKeys.size;
  for (const key of keys) if (slices.hasKey(key)) keyCount--;
  return keyCount;
}

function isListedIn(slices: SliceIndex, key: string, group: string, filter = (_: Slice) => true): boolean {
  for (const slice of slices.listByKey(key)) if (slice.group === group && filter(slice)) return true;
  return false;
}

function takeMatching(slices: Iterable<Slice>, count: number, predicate: (slice: Slice) => boolean): Slice[] {
  const found: Slice[] = [];
  for (const slice of slices) if (predicate(slice) && found.push(slice) === count) break;
  return found;
}
