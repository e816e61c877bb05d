import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import type { Plain } from "../../../src/api/protobuf/plain.ts";

const getFixturePath = (format: string) => `test/integration/stored-formats/format-${format}.jsonl`;
/** Replaces the uid in each object reference, since uids differ between clusters. */
const UID_PLACEHOLDER = "*";

type UidLookup = (kind: string, name: string) => string | undefined;

function replaceUids(
  object: Plain,
  getReplacement: (reference: { kind: string; name: string; uid: string }) => unknown,
): Plain {
  return JSON.parse(JSON.stringify(object), (_, value) =>
    value?.uid ? { ...value, uid: getReplacement(value) } : value,
  );
}

/** Returns `object` without server-set metadata, and with `UID_PLACEHOLDER` in each reference. */
export function toFixture(object: Plain, getUid: UidLookup): Plain {
  const { uid, resourceVersion, generation, creationTimestamp, managedFields, ...metadata } = object.metadata;
  return replaceUids({ ...object, metadata } as Plain, (reference) => {
    assert.equal(reference.uid, getUid(reference.kind, reference.name));
    return UID_PLACEHOLDER;
  });
}

export const fromFixture = (object: Plain, getUid: UidLookup): Plain =>
  replaceUids(object, ({ kind, name }) => getUid(kind, name));

/** Returns the held Lease, the released Lease, and then all published objects of `format`. */
export function readFixtures(format: string): Plain[] {
  return readFileSync(getFixturePath(format), "utf8")
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}

export function writeFixtures(format: string, fixtures: Plain[]): void {
  writeFileSync(getFixturePath(format), fixtures.map((object) => `${JSON.stringify(object)}\n`).join(""));
}
