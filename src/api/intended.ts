import { getOwnValue, isSameMap } from "./labels.ts";
import { codecs, copyUnpooled, prependMetadata, stripMetadata } from "./protobuf/codec.ts";
import type { Identity } from "./protobuf/messages.ts";
import { decodeMetadata, type Endpoints, isUnchanged, type Slice } from "./published.ts";
import { decodeSlice } from "./slice-decoder.ts";
import { FENCE_ANNOTATION, TRIGGER_TIME } from "./well-known.ts";

export type WithheldEndpoints = NonNullable<Slice["withheld"]>;

/**
 * Returns the cache record for an object that admission mutated or accepted only in part. It combines the
 * `intended` content with the resourceVersion of `stored`. The planner therefore does not retry the rejected
 * change on every sync, and builds the next write from the desired state.
 */
export function buildIntendedRecord<T extends Slice | Endpoints>(
  stored: T,
  intended: Uint8Array,
  withheld?: WithheldEndpoints,
): T {
  const { labels, ownerReferences: intendedOwners } = codecs.metadata.decode(intended).metadata;
  const storedMeta = decodeMetadata(stored);
  const otherOwners = storedMeta.ownerReferences.filter(
    ({ uid }) => !intendedOwners.some((owner) => owner.uid === uid),
  );
  const bytes = prependMetadata(
    { ...storedMeta, labels, ownerReferences: [...intendedOwners, ...otherOwners] },
    stripMetadata(intended),
  );
  const sliceFields = "generation" in stored && {
    ...decodeSlice(bytes, stored),
    generation: stored.generation,
    managedFields: stored.managedFields,
    withheld,
  };
  return { ...stored, bytes: copyUnpooled(bytes), ...sliceFields, stored: stored.bytes };
}

/**
 * Decodes a slice from a watch or a read. The intended content in `previous` is kept until another client
 * changes more than an annotation.
 */
export function decodeObservedSlice(bytes: Uint8Array, id: Identity, previous?: Slice): Slice {
  if (!previous?.stored || previous.uid !== id.uid) return decodeSlice(bytes, id, previous);
  const before = { ...previous, bytes: previous.stored };
  if (isUnchanged(before, bytes, id)) return previous;
  const after = decodeSlice(bytes, id);
  const [oldMeta, newMeta] = [decodeMetadata(before), decodeMetadata(after)];
  // A changed trigger time or fence marks a controller's write, which supersedes the intended content. The
  // exception is a slice that admission relabelled: without the intended labels, it would appear deleted.
  const isControllerWrite = [TRIGGER_TIME, FENCE_ANNOTATION].some(
    (key) => getOwnValue(oldMeta.annotations, key) !== getOwnValue(newMeta.annotations, key),
  );
  const isRelabelled = after.service !== previous.service || after.manager !== previous.manager;
  const isStoredContentUnchanged =
    Buffer.compare(stripMetadata(before.bytes), stripMetadata(bytes)) === 0 &&
    isSameMap(oldMeta.labels, newMeta.labels) &&
    (isRelabelled || !isControllerWrite) &&
    oldMeta.ownerReferences[0]?.uid === newMeta.ownerReferences[0]?.uid;
  return isStoredContentUnchanged ? buildIntendedRecord(after, previous.bytes, previous.withheld) : after;
}
