import { isSameMap } from "../api/labels.ts";
import { getPortGroupKey } from "../api/port-group.ts";
import { codecs, stripMetadata } from "../api/protobuf/codec.ts";
import { Cursor, createFieldMask } from "../api/protobuf/cursor.ts";
import { decodeObject, isSameEntry, type PublishedKind } from "./decoded-object.ts";
import { isSameEndpoint } from "./equality.ts";

const ENDPOINTS_FIELD = 2;
const SLICE_CONTENT_FIELDS = createFieldMask(ENDPOINTS_FIELD, 3, 4);

/**
 * Returns the parts in which `stored` differs from `sent`. Ignores annotations and finalizers, which anyone
 * may add.
 */
export function findAlteredParts(kind: PublishedKind, sent: Uint8Array, stored: Uint8Array): string[] {
  const sentMeta = codecs.metadata.decode(sent).metadata;
  const storedMeta = codecs.metadata.decode(stored).metadata;
  const parts = isSameMap(sentMeta.labels, storedMeta.labels) ? [] : ["labels"];
  const storedOwners = storedMeta.ownerReferences.map(({ uid }) => uid);
  if (!sentMeta.ownerReferences.every(({ uid }) => storedOwners.includes(uid))) parts.push("owner");
  if (Buffer.compare(stripMetadata(sent), stripMetadata(stored)) === 0) return parts;
  if (kind === "EndpointSlice" && isOnlyReencoded(sent, stored)) return parts;

  const [before, after] = [decodeObject(kind, sent), decodeObject(kind, stored)];
  if (getPortGroupKey(before.family, before.ports) !== getPortGroupKey(after.family, after.ports))
    parts.push("ports");
  const isSame =
    before.entries.size === after.entries.size &&
    [...before.entries].every(([id, entry]) => isSameEntry(entry, after.entries.get(id)));
  return isSame ? parts : [...parts, kind === "Endpoints" ? "subsets" : "endpoints"];
}

/**
 * Returns true if only the encoding differs, as for an empty field. Decodes only the endpoints whose bytes
 * differ.
 */
function isOnlyReencoded(sent: Uint8Array, stored: Uint8Array): boolean {
  const [a, b] = [new Cursor(sent), new Cursor(stored)];
  for (;;) {
    const field = a.next(SLICE_CONTENT_FIELDS);
    if (field !== b.next(SLICE_CONTENT_FIELDS)) return false;
    if (field === 0) return true;
    if (Buffer.compare(a.readBytes(), b.readBytes()) === 0) continue;
    if (field !== ENDPOINTS_FIELD) return false;
    if (!isSameEndpoint(codecs.endpoint.decode(a.readBytes()), codecs.endpoint.decode(b.readBytes())))
      return false;
  }
}
