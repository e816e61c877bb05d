import { Cursor } from "./cursor.ts";
import type * as m from "./messages.ts";
import { schema } from "./schema.ts";

export interface Codec<Decoded, Encoded = Decoded> {
  decode(bytes: Uint8Array): Decoded;
  encode(message: Encoded): Uint8Array;
}

/** Returns a typed codec for the schema message `name`. */
export function createCodec<Decoded, Encoded = Decoded>(name: string): Codec<Decoded, Encoded> {
  const type = schema.lookupType(name);
  return {
    decode: (bytes) => type.decode(bytes) as Decoded,
    encode: (message) => type.encode(message as object).finish(true),
  };
}

export const codecs = {
  metadata: createCodec<{ metadata: m.PreservedMeta }>("MetadataView"),
  managedFields: createCodec<{ metadata: Pick<m.ObjectMeta, "managedFields"> }>("ManagedFieldsView"),
  containerPort: createCodec<m.ContainerPort>("ContainerPort"),
  service: createCodec<m.ServiceMessage>("Service"),
  node: createCodec<m.NodeMessage>("NodeView"),
  slicePort: createCodec<m.Port>("SlicePort"),
  sliceContent: createCodec<m.SliceContent, Partial<m.SliceContent>>("SliceContent"),
  endpoint: createCodec<m.Endpoint>("Endpoint"),
  subsets: createCodec<{ subsets: readonly m.Subset[] }>("EndpointsContent"),
  lease: createCodec<
    { metadata: m.ObjectMeta; spec: m.LeaseSpec | null },
    { metadata: Partial<m.ObjectMeta>; spec: m.LeaseSpec }
  >("Lease"),
  event: createCodec<m.EventMessage>("Event"),
  accessReview: createCodec<
    { status: { allowed: boolean; evaluationError: string } | null },
    { spec: { resourceAttributes: object } }
  >("SelfSubjectAccessReview"),
};

const metadataWriter = createCodec<never, { metadata: m.RequestMeta }>("RequestMetadataView");

/** Prepends `metadata` to the encoded `content`. Concatenating protobuf messages merges their fields. */
export function prependMetadata(metadata: m.RequestMeta, content: Uint8Array): Uint8Array {
  return Buffer.concat([metadataWriter.encode({ metadata }), content]);
}

/** Returns a view of the encoded `object` without its metadata, which is the first field. */
export function stripMetadata(object: Uint8Array): Uint8Array {
  return object.subarray(new Cursor(object).seek(1).end);
}

/**
 * Copies `bytes` to an unpooled buffer, so that retaining them does not pin a socket's or a pool's buffer.
 */
export function copyUnpooled(bytes: Uint8Array): Uint8Array {
  const copy = Buffer.allocUnsafeSlow(bytes.length);
  copy.set(bytes);
  return copy;
}
