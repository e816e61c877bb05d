import type * as k8s from "@kubernetes/client-node";
import protobuf from "protobufjs";
import { type Kind, RESOURCES } from "./kinds.ts";
import { schema } from "./schema.ts";

interface Models {
  Service: k8s.V1Service;
  Pod: k8s.V1Pod;
  Node: k8s.V1Node;
  Endpoints: k8s.V1Endpoints;
  Event: k8s.CoreV1Event;
  EndpointSlice: Omit<k8s.V1EndpointSlice, "endpoints"> & { endpoints?: k8s.V1Endpoint[] };
  Lease: k8s.V1Lease;
}

type WithTimes<T, Time> = T extends Date
  ? Time
  : T extends object
    ? { [Key in keyof T]: WithTimes<T[Key], Time> }
    : T;

/** An object in the API's JSON form: client-node's model with RFC 3339 strings for timestamps. */
export type Plain<K extends Kind = Kind> = {
  [EachKind in Kind]: WithTimes<Models[EachKind], string> & { kind: EachKind; metadata: { name: string } };
}[K];

/** A plain object, or a client-node model, whose timestamps are Dates. */
export type PlainInput<K extends Kind = Kind> = WithTimes<Models[K], string | Date>;

type Fields = Record<string, unknown>;

/**
 * Encodes the fields of `object` that are in the schema. Throws a TypeError with the path of a mistyped
 * field.
 */
export function encodeObject<K extends Kind>(kind: K, object: PlainInput<K>): Uint8Array {
  const type = schema.lookupType(kind);
  try {
    return type.encode(packMessage(type, object)).finish();
  } catch (error) {
    if (!(error instanceof FieldTypeError)) throw error;
    throw new TypeError(`${error.path.slice(1) || "the object"}: ${error.message}`);
  }
}

/** Decodes `bytes` to the API's JSON form. Empty lists and maps are omitted. */
export function decodeObject<K extends Kind>(kind: K, bytes: Uint8Array): Plain<K> {
  const type = schema.lookupType(kind);
  const fields = unpackMessage(type, type.decode(bytes) as unknown as Fields);
  return { apiVersion: RESOURCES[kind].apiVersion, kind, ...fields } as Plain<K>;
}

/** Converts a message type that has a custom JSON representation. */
interface CustomConverter {
  pack(value: unknown): Fields;
  unpack(message: Fields): unknown;
}

const CUSTOM_CONVERTERS: Readonly<Record<string, CustomConverter>> = {
  Time: { pack: packTime, unpack: (time) => unpackTime(time, "Z") },
  MicroTime: {
    pack: packTime,
    unpack: (time) => unpackTime(time, `.${String(time.nanos).padStart(9, "0").slice(0, 6)}Z`),
  },
  IntOrString: {
    pack(value) {
      if (typeof value === "string") return { type: 1, strVal: value };
      return Number.isInteger(value)
        ? { type: 0, intVal: value }
        : throwTypeError("an integer or a name", value);
    },
    unpack: ({ type, intVal, strVal }) => (type === 1 ? strVal : intVal),
  },
  Quantity: {
    pack: (value) =>
      typeof value === "string" || typeof value === "number"
        ? { string: String(value) }
        : throwTypeError("a quantity", value),
    unpack: (quantity) => quantity.string,
  },
  FieldsV1: {
    pack: (value) => ({ raw: JSON.stringify(requireObject(value)) }),
    unpack: ({ raw }) => JSON.parse(String(raw) || "{}"),
  },
};

/** Fields that are pointers in Go, so that "", 0 and false differ from absence. */
const POINTER_FIELDS: Readonly<Record<string, readonly string[]>> = {
  ObjectMeta: ["deletionGracePeriodSeconds"],
  OwnerReference: ["controller", "blockOwnerDeletion"],
  EndpointAddress: ["nodeName"],
  Endpoint: ["hostname", "nodeName", "zone"],
  EndpointConditions: ["ready", "serving", "terminating"],
  SlicePort: ["name"],
  LeaseSpec: ["holderIdentity", "leaseTransitions"],
};

function packMessage(type: protobuf.Type, value: unknown): Fields {
  const converter = CUSTOM_CONVERTERS[type.name];
  if (converter) return converter.pack(value);
  const object = requireObject(value);
  const message: Fields = {};
  for (const field of type.fieldsArray) {
    const fieldValue = object[field.name];
    if (fieldValue === undefined || fieldValue === null) continue;
    try {
      message[field.name] = packField(field, fieldValue);
    } catch (error) {
      throw prependPath(`.${field.name}`, error);
    }
  }
  return message;
}

function packField(field: protobuf.Field, value: unknown): unknown {
  if (field.map) return mapValues(requireObject(value), (item, key) => packItem(field, item ?? "", key));
  if (!field.repeated) return packValue(field, value);
  return Array.isArray(value)
    ? value.map((item, index) => packItem(field, item, index))
    : throwTypeError("a list", value);
}

function packItem(field: protobuf.Field, item: unknown, key: string | number): unknown {
  try {
    return packValue(field, item);
  } catch (error) {
    throw prependPath(`[${JSON.stringify(key)}]`, error);
  }
}

function packValue(field: protobuf.Field, value: unknown): unknown {
  if (field.resolvedType instanceof protobuf.Type) return packMessage(field.resolvedType, value);
  if (field.type === "string") return typeof value === "string" ? value : throwTypeError("a string", value);
  if (field.type === "bool")
    return typeof value === "boolean" ? value : throwTypeError("true or false", value);
  return Number.isInteger(value) ? value : throwTypeError("an integer", value);
}

function packTime(value: unknown): Fields {
  const ms = typeof value === "string" || value instanceof Date ? new Date(value).getTime() : Number.NaN;
  if (Number.isNaN(ms)) return throwTypeError("an RFC 3339 time", value);
  // A Date has millisecond precision, so the fractional seconds are parsed from the string.
  const fraction = typeof value === "string" ? Number(/\.\d+/.exec(value)?.[0] ?? 0) : (ms % 1000) / 1000;
  return { seconds: Math.max(0, Math.floor(ms / 1000)), nanos: Math.round(fraction * 1e9) };
}

function unpackMessage(type: protobuf.Type, message: Fields): Fields {
  const object: Fields = {};
  for (const field of type.fieldsArray) {
    if (!Object.hasOwn(message, field.name)) continue;
    const value = unpackField(field, message[field.name]);
    if (value || (value !== undefined && POINTER_FIELDS[type.name]?.includes(field.name)))
      object[field.name] = value;
  }
  return object;
}

function unpackField(field: protobuf.Field, value: unknown): unknown {
  if (!field.map && !field.repeated) return unpackValue(field, value);
  if (Array.isArray(value))
    return value.length > 0 ? value.map((item) => unpackValue(field, item)) : undefined;
  const map = value as Fields;
  return Object.keys(map).length > 0 ? mapValues(map, (item) => unpackValue(field, item)) : undefined;
}

function unpackValue({ resolvedType: type }: protobuf.Field, value: unknown): unknown {
  if (!(type instanceof protobuf.Type)) return value;
  const converter = CUSTOM_CONVERTERS[type.name];
  return converter ? converter.unpack(value as Fields) : unpackMessage(type, value as Fields);
}

/** Returns undefined for an unset timestamp, which the API server sends as an empty message. */
function unpackTime({ seconds }: Fields, suffix: string): string | undefined {
  return seconds ? new Date(Number(seconds) * 1000).toISOString().slice(0, 19) + suffix : undefined;
}

function mapValues(map: Fields, convert: (value: unknown, key: string) => unknown): Fields {
  return Object.fromEntries(Object.keys(map).map((key) => [key, convert(map[key], key)]));
}

function requireObject(value: unknown): Fields {
  const isObject = typeof value === "object" && value !== null && !Array.isArray(value);
  return isObject ? (value as Fields) : throwTypeError("an object", value);
}

/** `path` is built while the stack unwinds, so encoding a valid object allocates no path strings. */
class FieldTypeError extends Error {
  path = "";
}

function prependPath(segment: string, error: unknown): unknown {
  if (error instanceof FieldTypeError) error.path = segment + error.path;
  return error;
}

function throwTypeError(expected: string, value: unknown): never {
  throw new FieldTypeError(`expected ${expected}, found ${describeValue(value)}`);
}

function describeValue(value: unknown): string {
  if (Array.isArray(value)) return "a list";
  if (typeof value === "string") return JSON.stringify(value.slice(0, 40));
  return typeof value === "object" && value !== null ? "an object" : String(value);
}
