import protobuf from "protobufjs";
import { type Codec, createCodec } from "./codec.ts";
import { Cursor } from "./cursor.ts";

export const PROTOBUF_CONTENT_TYPE = "application/vnd.kubernetes.protobuf";

const MAGIC = Buffer.from("k8s\0");

interface Envelope {
  readonly typeMeta: { readonly apiVersion: string; readonly kind: string } | null;
  readonly raw: Uint8Array;
}

export interface Status {
  readonly message: string;
  readonly reason: string;
  readonly code: number;
  readonly details: {
    readonly causes: readonly { reason: string; message: string; field: string }[];
    readonly retryAfterSeconds: number;
  } | null;
}

interface List {
  readonly metadata: { readonly resourceVersion: string; readonly continue: string } | null;
  readonly items: readonly Uint8Array[];
}

const envelopeCodec = createCodec<Envelope, Partial<Envelope>>("Unknown");
const statusCodec = createCodec<Status>("Status");
const listCodec = createCodec<List>("List");

/** Returns the tag of the length-delimited field with the number `field`. */
const getTag = (field: number): number => (field << 3) | 2;

/** Returns a function that wraps an encoded message in the Kubernetes envelope, copying it once. */
export function createEnvelopeEncoder(apiVersion: string, kind: string): (message: Uint8Array) => Buffer {
  const header = Buffer.concat([
    MAGIC,
    envelopeCodec.encode({ typeMeta: { apiVersion, kind } }),
    Buffer.of(getTag(2)),
  ]);
  return (message) => {
    const body = Buffer.allocUnsafe(header.length + 5 + message.length);
    body.set(header);
    let offset = header.length;
    let length = message.length;
    for (; length > 127; length >>>= 7) body[offset++] = length | 128;
    body[offset++] = length;
    body.set(message, offset);
    return body.subarray(0, offset + message.length);
  };
}

/**
 * Returns the kind of the envelope `body` and a view of its message. `expectedKind` only saves an allocation.
 */
export function unwrap(body: Uint8Array, expectedKind?: string): { kind: string; raw: Uint8Array } {
  for (let i = 0; i < MAGIC.length; i++) {
    if (body[i] !== MAGIC[i]) throw new Error("the response is not Kubernetes protobuf");
  }
  const cursor = new Cursor(body, MAGIC.length);
  const kind = cursor.seek(1).enter().seek(2).readStringReusing(expectedKind);
  const raw = cursor.seek(2).readBytes();
  if (raw.length === 0) throw new Error("the response contains no object");
  return { kind, raw };
}

export function unwrapKind(kind: string, body: Uint8Array): Uint8Array {
  const envelope = unwrap(body, kind);
  if (envelope.kind !== kind) throw new Error(`the response kind is not ${kind}`);
  return envelope.raw;
}

export function readStatus(body: Uint8Array): Status {
  return decode(statusCodec, unwrapKind("Status", body));
}

export function readList(
  kind: string,
  body: Uint8Array,
): { items: readonly Uint8Array[]; resourceVersion: string; continue: string } {
  const { metadata, items } = decode(listCodec, unwrapKind(`${kind}List`, body));
  if (!metadata?.resourceVersion) throw new Error(`the ${kind}List has no resourceVersion`);
  return { items, resourceVersion: metadata.resourceVersion, continue: metadata.continue };
}

/** A list's metadata precedes its items, and fits in this many bytes. */
export const LIST_PREFIX_BYTES = 2048;

/** Returns the continue token from `prefix`, the first bytes of a list response. */
export function peekContinueToken(prefix: Uint8Array): string {
  try {
    return new Cursor(prefix, MAGIC.length, Infinity).seek(2).enter().seek(1).enter().seek(3).readString();
  } catch {
    // The response is not a list. `readList` reports that error.
    return "";
  }
}

export function readWatchEvent(frame: Uint8Array): { type: string; body: Uint8Array } {
  const event = new Cursor(frame);
  const type = event.seek(1).readStringReusing("MODIFIED");
  const body = event.seek(2).enter().seek(1).readBytes();
  if (body.length === 0) throw new Error("a watch event contains no object");
  return { type, body };
}

/** Encodes a DeleteOptions message that contains only preconditions, without an envelope. */
export function encodeDeleteOptions(uid: string, resourceVersion: string): Uint8Array {
  const preconditions = protobuf.Writer.create().uint32(getTag(2)).fork();
  return preconditions
    .uint32(getTag(1))
    .string(uid)
    .uint32(getTag(2))
    .string(resourceVersion)
    .ldelim()
    .finish();
}

function decode<Message>(messageCodec: Pick<Codec<Message>, "decode">, bytes: Uint8Array): Message {
  try {
    return messageCodec.decode(bytes);
  } catch (cause) {
    throw new Error("the response is corrupt protobuf", { cause });
  }
}
