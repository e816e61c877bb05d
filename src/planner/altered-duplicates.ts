import { getPortGroupKey } from "../api/port-group.ts";
import { codecs } from "../api/protobuf/codec.ts";
import type { Slice } from "../api/published.ts";
import type { SliceIndex } from "./slice-index.ts";
import type { DesiredGroup, SliceEdit } from "./slice-job.ts";

type PlanScope = { readonly desired: readonly DesiredGroup[]; readonly keys?: ReadonlySet<string> };
type SlicesByName = ReadonlyMap<string, Slice>;

/**
 * Maps the stored port group of each admission-altered slice to its intended group. A slice with exactly
 * those stored ports is a duplicate of the altered one, written by an earlier leader or another instance.
 * Treating it as such makes all instances agree on which of the two is kept.
 */
export function mapAlteredGroups(bases: SlicesByName): Map<string, string> {
  const intended = new Map<string, string>();
  for (const { stored, withheld, family, group } of bases.values())
    if (stored && !withheld)
      intended.set(getPortGroupKey(family, codecs.sliceContent.decode(stored).ports), group);
  return intended;
}

/**
 * Returns the intended port group of a slice that duplicates an altered one. A webhook may give several
 * groups the same ports, so the slice's endpoints must be desired in that group.
 */
export function findDuplicateGroup(
  { group, family, keys, indeterminate, stored }: Slice,
  intendedGroups: ReadonlyMap<string, string>,
  scope: PlanScope,
): string | undefined {
  const intended = indeterminate || stored ? undefined : intendedGroups.get(group);
  if (intended === undefined) return undefined;
  const isInIntendedGroup = (key: string): boolean => {
    const groups = scope.desired.filter((other) => other.family === family && other.keys.includes(key));
    if (groups.length === 0) return scope.keys?.has(key) ?? true;
    return groups.some((other) => other.group === intended);
  };
  return keys.every(isInIntendedGroup) ? intended : undefined;
}

/**
 * Returns true if the edit removes an endpoint that an admission-altered slice also lists. Another instance
 * sees that slice as it is stored, and so may have removed its copy as the redundant one.
 */
export function reliesOnAlteredSlice(edit: SliceEdit, bases: SlicesByName): boolean {
  const { name, family, removed, keys } = edit;
  if (removed === 0) return false;
  for (const other of bases.values()) {
    const isAltered = other.stored && other.name !== name && other.family === family;
    if (isAltered && keys.some((key) => other.keys.includes(key))) return true;
  }
  return false;
}

/**
 * Extends `keys` and `toCheck` with every slice that shares one of `keys` with an admission-altered
 * slice, because it may be a duplicate.
 */
export function includeAlteredDuplicates(slices: SliceIndex, keys: Set<string>, toCheck: Slice[]): void {
  for (const key of keys) {
    const slicesWithKey = [...slices.listByKey(key)];
    if (!slicesWithKey.some(({ stored }) => stored)) continue;
    for (const slice of slicesWithKey.filter((other) => !other.stored && !toCheck.includes(other))) {
      toCheck.push(slice);
      for (const sliceKey of slice.keys) keys.add(sliceKey);
    }
  }
}
