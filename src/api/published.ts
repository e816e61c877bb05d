import { getOwnValue } from "./labels.ts";
import type { PortGroupKey } from "./port-group.ts";
import { codecs, copyUnpooled } from "./protobuf/codec.ts";
import type { Identity, PreservedMeta } from "./protobuf/messages.ts";
import * as known from "./well-known.ts";

/**
 * A cached EndpointSlice or Endpoints. It stays encoded, which uses the least memory and is the worker pool's
 * input format.
 */
export interface Published extends Identity {
  readonly bytes: Uint8Array;
  readonly deleting: boolean;
  /**
   * The object as stored, if admission mutated the write. The other fields then describe the intended object.
   */
  readonly stored?: Uint8Array;
}

export interface Slice extends Published {
  readonly generation: number;
  readonly service: string;
  readonly manager: string;
  /** The uid of the Service in `ownerReferences`, or "". */
  readonly serviceUid: string;
  /** The kind of the controller ownerReference, if that has the Service's name. */
  readonly controlledBy: "Service" | "Endpoints" | undefined;
  /** "needed" if a server-side apply client relies on the managedFields, "clearable" if they can be cleared. */
  readonly managedFields: "none" | "clearable" | "needed";
  readonly family: string;
  readonly group: PortGroupKey;
  /** The key of each endpoint: its targetRef name or, in a mirrored slice, its address and target uid. */
  readonly keys: readonly string[];
  /**
   * Set only on the assumed result of an indeterminate write. The uid and resourceVersion are those of the
   * request, so both are empty for a create.
   */
  readonly indeterminate?: IndeterminateKeys;
  /**
   * The keys that `stored` does not route as intended. `isRefused` is true if admission rejected all of them,
   * and false if some are still to be tried.
   */
  readonly withheld?: { readonly keys: readonly string[]; readonly isRefused: boolean };
}

/**
 * The changes of an indeterminate write: `added` keys may not be in the slice yet, and `dropped` keys may
 * still be.
 */
export interface IndeterminateKeys {
  readonly added: readonly string[];
  readonly dropped: readonly string[];
}

export interface Endpoints extends Published {
  /** True if an Endpoints controller, built-in or slicekeeper, provably wrote the addresses. */
  readonly generated: boolean;
  /** True if another client provably wrote the addresses. */
  readonly userManaged: boolean;
  /** True if it has the leader election annotation, which legacy components use as a lock. */
  readonly isLeaderLock: boolean;
  readonly skipMirror: boolean;
}

export function decodeEndpoints(bytes: Uint8Array, id: Identity, previous?: Endpoints): Endpoints {
  if (previous && isUnchanged({ ...previous, bytes: getStoredBytes(previous) }, bytes, id)) return previous;
  const { metadata } = codecs.metadata.decode(bytes);
  const writer = getAddressWriter({ bytes });
  // The label exists only since 1.33 and survives a manual edit, so the field manager takes precedence.
  const hasManagedByLabel =
    getOwnValue(metadata.labels, known.ENDPOINTS_MANAGED_BY) === known.ENDPOINTS_MANAGER;
  const writers =
    writer === ""
      ? codecs.managedFields.decode(bytes).metadata.managedFields.map(({ manager }) => manager)
      : [writer];
  const generated = writers.length > 0 ? writers.every(isController) : hasManagedByLabel;
  const userManaged = !generated && (writer !== "" || (!hasManagedByLabel && writers.length > 0));
  return {
    namespace: id.namespace,
    name: id.name,
    uid: id.uid,
    resourceVersion: id.resourceVersion,
    bytes: copyUnpooled(bytes),
    deleting: metadata.deletionTimestamp !== null,
    generated,
    userManaged,
    isLeaderLock: Object.hasOwn(metadata.annotations, known.LEADER_LOCK),
    skipMirror: getOwnValue(metadata.labels, known.SKIP_MIRROR) === "true",
  };
}

/**
 * Returns true if a controller provably created the slice. Users copy the managed-by label, but not the
 * controller ownerReference.
 */
export function isGenerated({ manager, controlledBy }: Slice): boolean {
  return controlledBy === (manager === known.MIRROR_MANAGER ? "Endpoints" : "Service");
}

export function getStoredBytes({ stored, bytes }: Published): Uint8Array {
  return stored ?? bytes;
}

export function decodeMetadata(object: Pick<Published, "bytes">): PreservedMeta {
  return codecs.metadata.decode(object.bytes).metadata;
}

/** Compares `bytes` as well as the resourceVersion, because etcd reuses resourceVersions after a restore. */
export function isUnchanged(cached: Published, bytes: Uint8Array, id: Identity): boolean {
  return cached.resourceVersion === id.resourceVersion && Buffer.compare(cached.bytes, bytes) === 0;
}

function isController(writer: string): boolean {
  return writer === known.BUILT_IN_FIELD_MANAGER || writer === known.SLICEKEEPER_FIELD_MANAGER;
}

/**
 * Returns the field manager that last set the addresses, or "" if managedFields record none. The lists are
 * atomic, so an update transfers their ownership. Server-side apply can share ownership, and then a manager
 * that is not a controller takes precedence.
 */
export function getAddressWriter({ bytes }: Pick<Published, "bytes">): string {
  let writer = "";
  for (const { manager, fieldsV1 } of codecs.managedFields.decode(bytes).metadata.managedFields) {
    const ownsAddresses = /"f:(endpoints|subsets)"/.test(fieldsV1?.raw ?? "");
    if (ownsAddresses && (writer === "" || !isController(manager))) writer = manager;
  }
  return writer;
}
