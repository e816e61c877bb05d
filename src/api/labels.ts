import type { StringMap } from "./protobuf/messages.ts";

/** Returns `map[key]` for own properties only, so that `constructor` and `__proto__` are ordinary keys. */
export function getOwnValue(map: StringMap, key: string): string | undefined {
  return Object.hasOwn(map, key) ? map[key] : undefined;
}

export function isSameMap(a: StringMap, b: StringMap): boolean {
  const keys = Object.keys(a);
  return keys.length === Object.keys(b).length && keys.every((key) => getOwnValue(b, key) === a[key]);
}

/** Returns a copy of `map` with `changes` applied. An undefined value deletes its key. */
export function patchMap(map: StringMap, changes: Readonly<Record<string, string | undefined>>): StringMap {
  const patched = { ...map };
  for (const key of Object.keys(changes)) {
    const value = changes[key];
    if (value !== undefined) patched[key] = value;
    else if (Object.hasOwn(patched, key)) delete patched[key];
  }
  return patched;
}
