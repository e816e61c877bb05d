import { codecs, prependMetadata } from "../api/protobuf/codec.ts";
import { decodeIdentity } from "../api/protobuf/identity.ts";
import { decodeMetadata, type Slice } from "../api/published.ts";
import { decodeSlice } from "../api/slice-decoder.ts";
import { buildUpdateMetadata } from "./metadata.ts";
import type { Write } from "./writes.ts";

/**
 * Returns the slice to plan from after the indeterminate `write`. No read can prove that the write will not
 * commit later, so the result has the write's content and is marked indeterminate: its endpoints stay pinned
 * to that slice, which must be written again.
 */
export function buildAssumedSlice(write: Write): Slice {
  const base = write.base as Slice | undefined;
  const bytes = write.object ?? encodeEmptySlice(base as Slice);
  const writtenSlice = decodeSlice(bytes, decodeIdentity(bytes));
  const previousKeys = new Set([...(base?.keys ?? []), ...(base?.indeterminate?.dropped ?? [])]);
  const dropped = [...previousKeys].filter((key) => !writtenSlice.keys.includes(key));
  const certainKeys = new Set(base?.group === writtenSlice.group ? base.keys : []);
  for (const key of base?.withheld?.keys ?? []) certainKeys.delete(key);
  for (const key of base?.indeterminate?.added ?? []) certainKeys.delete(key);
  const added = writtenSlice.keys.filter((key) => !certainKeys.has(key));
  return { ...writtenSlice, deleting: base?.deleting ?? false, indeterminate: { added, dropped } };
}

/** Encodes `slice` without endpoints. Its ports are kept, so that the planner can reuse it for that port group. */
function encodeEmptySlice(slice: Slice): Uint8Array {
  const content = codecs.sliceContent.encode({ ...codecs.sliceContent.decode(slice.bytes), endpoints: [] });
  return prependMetadata(buildUpdateMetadata(decodeMetadata(slice), undefined, false), content);
}
