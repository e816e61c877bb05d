import { isDeepStrictEqual } from "node:util";
import { copyUnpooled } from "../../api/protobuf/codec.ts";
import { encodeObject, type Plain } from "../../api/protobuf/plain.ts";
import type { Kind } from "../../client/cluster.ts";

export type Metadata = Plain["metadata"];
type ManagedFields = Metadata["managedFields"];

/** An encoded object without its metadata. Comparing bytes is much cheaper than comparing objects. */
export interface EncodedContent {
  /** A slice's `endpoints` or an Endpoints' `subsets`. */
  readonly endpointBytes: Uint8Array;
  readonly otherBytes: Uint8Array;
  readonly addressType?: string;
}

/** One version of one object. Immutable, so that lists, the watch history and backups can share it. */
export interface StoredObject {
  readonly metadata: Metadata;
  readonly bytes: Uint8Array;
  readonly endpointsOffset: number;
  readonly otherOffset: number;
  readonly addressType?: string;
}

const EMPTY_BYTES = new Uint8Array();

export function encodeContent(object: Plain): EncodedContent {
  const otherFields = { ...object, metadata: undefined, endpoints: undefined };
  if (object.kind === "Endpoints")
    return { endpointBytes: encodeObject(object.kind, otherFields as never), otherBytes: EMPTY_BYTES };
  if (object.kind !== "EndpointSlice")
    return { endpointBytes: EMPTY_BYTES, otherBytes: encodeObject(object.kind, otherFields as never) };
  const endpointBytes = encodeObject(object.kind, { endpoints: object.endpoints } as never);
  return {
    endpointBytes,
    otherBytes: encodeObject(object.kind, otherFields as never),
    addressType: object.addressType,
  };
}

export function getStoredContent({
  bytes,
  endpointsOffset,
  otherOffset,
  addressType,
}: StoredObject): EncodedContent {
  return {
    endpointBytes: bytes.subarray(endpointsOffset, otherOffset),
    otherBytes: bytes.subarray(otherOffset),
    addressType,
  };
}

export function buildStoredObject(
  kind: Kind,
  metadata: Metadata,
  { endpointBytes, otherBytes, addressType }: EncodedContent,
): StoredObject {
  const metadataBytes = encodeObject(kind, { metadata });
  const bytes = copyUnpooled(Buffer.concat([metadataBytes, endpointBytes, otherBytes]));
  return {
    metadata,
    bytes,
    endpointsOffset: metadataBytes.length,
    otherOffset: metadataBytes.length + endpointBytes.length,
    addressType,
  };
}

export interface ChangedFields {
  readonly endpoints: boolean;
  readonly otherFields: boolean;
  readonly labels: boolean;
  /** True if any client-settable metadata changed, including labels. */
  readonly metadata: boolean;
}

export function getChangedFields(
  old: StoredObject | undefined,
  metadata: Metadata,
  content: EncodedContent,
): ChangedFields {
  if (!old) return { endpoints: true, otherFields: true, labels: true, metadata: true };
  const before = getStoredContent(old);
  const hasChanged = (field: keyof Metadata): boolean =>
    !isDeepStrictEqual({ ...(old.metadata[field] as object) }, { ...(metadata[field] as object) });
  const labels = hasChanged("labels");
  return {
    endpoints: Buffer.compare(before.endpointBytes, content.endpointBytes) !== 0,
    otherFields: Buffer.compare(before.otherBytes, content.otherBytes) !== 0,
    labels,
    metadata:
      labels || hasChanged("annotations") || hasChanged("ownerReferences") || hasChanged("finalizers"),
  };
}

/**
 * Transfers ownership of the `changed` top-level fields to `writer`. Only `f:metadata` can have several
 * owners.
 */
export function updateManagedFields(
  kind: "EndpointSlice" | "Endpoints",
  entries: ManagedFields = [],
  writer: NonNullable<ManagedFields>[number],
  changed: ChangedFields,
): ManagedFields {
  const exclusiveFields = [
    ...(changed.endpoints ? [kind === "Endpoints" ? "f:subsets" : "f:endpoints"] : []),
    ...(changed.otherFields && kind === "EndpointSlice" ? ["f:ports"] : []),
  ];
  const ownedFields = changed.metadata ? [...exclusiveFields, "f:metadata"] : exclusiveFields;
  const writerEntry = entries.find((entry) => entry.manager === writer.manager);
  const fieldsV1 = {
    ...writerEntry?.fieldsV1,
    ...Object.fromEntries(ownedFields.map((field) => [field, {}])),
  };
  const otherEntries = entries
    .filter((entry) => entry !== writerEntry)
    .map((entry) => {
      const remaining = Object.entries(entry.fieldsV1 ?? {}).filter(
        ([field]) => !exclusiveFields.includes(field),
      );
      return { ...entry, fieldsV1: Object.fromEntries(remaining) };
    });
  return [...otherEntries, { ...writer, fieldsV1 }].filter((entry) => Object.keys(entry.fieldsV1).length > 0);
}
