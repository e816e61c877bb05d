import { patchMap } from "../api/labels.ts";
import { codecs, prependMetadata } from "../api/protobuf/codec.ts";
import { decodeIdentity } from "../api/protobuf/identity.ts";
import type { Endpoint } from "../api/protobuf/messages.ts";
import {
  decodeMetadata,
  type Endpoints,
  getStoredBytes,
  type Published,
  type Slice,
} from "../api/published.ts";
import { decodeSlice } from "../api/slice-decoder.ts";
import { TRIGGER_TIME } from "../api/well-known.ts";
import {
  type AddressEntry,
  decodeObject,
  encodeObject,
  getEntryId,
  getReadinessLevel,
} from "./decoded-object.ts";
import { getCondition } from "./equality.ts";
import { buildUpdateMetadata } from "./metadata.ts";
import type { SliceIndex } from "./slice-index.ts";
import type { Write } from "./writes.ts";

/** Observed withdrawals, and the current desired state of their keys. */
export interface WithdrawalRequest {
  /** By key, the uids whose entries may be changed. If a list is empty, every entry with that key may. */
  readonly uidsByKey: ReadonlyMap<string, readonly string[]>;
  /** Returns the desired endpoints of `key`, in any family. */
  getDesired(key: string): readonly Endpoint[];
}

/** A write that changes nothing but `keys`, and only takes traffic from them. */
export type WithdrawalWrite = Write & { readonly keys: readonly string[] };

export function planSliceWithdrawals(slices: SliceIndex, request: WithdrawalRequest): WithdrawalWrite[] {
  const bases = new Set([...request.uidsByKey.keys()].flatMap((key) => [...slices.listByKey(key)]));
  return [...bases].flatMap((base: Slice): WithdrawalWrite[] => {
    const { name, family, stored } = base;
    const storedKeys = stored ? decodeSlice(stored, decodeIdentity(stored)).keys : base.keys;
    const previous = codecs.sliceContent.decode(getStoredBytes(base));
    const keys: string[] = [];
    const endpoints = previous.endpoints.flatMap((endpoint, index) => {
      const key = storedKeys[index] as string;
      const next = withdrawEndpoint(key, endpoint, request);
      if (next !== endpoint) keys.push(key);
      return next ?? [];
    });
    if (keys.length === 0) return [];
    const content = codecs.sliceContent.encode({ ...previous, endpoints });
    const removed = previous.endpoints.length - endpoints.length;
    const edit = {
      name,
      family,
      content,
      keys,
      relocatedAddresses: [],
      added: 0,
      updated: keys.length - removed,
      removed,
    };
    const object = prependMetadata(buildMetadata(base), content);
    return [{ kind: "EndpointSlice", verb: "update", name, base, object, edit, keys }];
  });
}

export function planEndpointsWithdrawal(base: Endpoints, request: WithdrawalRequest): WithdrawalWrite[] {
  const kind = "Endpoints";
  const previous = decodeObject(kind, getStoredBytes(base));
  const keys: string[] = [];
  const entries = new Map<string, AddressEntry>();
  for (const [id, entry] of previous.entries) {
    const occurrences = entry.flatMap(({ endpoint, ports }) => {
      const key = endpoint.targetRef?.name ?? "";
      const next = withdrawEndpoint(key, endpoint, request);
      if (next !== endpoint) keys.push(key);
      return next ? { endpoint: next, ports } : [];
    });
    entries.set(id, occurrences);
  }
  if (keys.length === 0) return [];
  const object = encodeObject(kind, {
    ...previous,
    metadata: { ...previous.metadata, ...buildMetadata(base) },
    entries,
  });
  return [{ kind, verb: "update", name: base.name, base, object, keys }];
}

/** Returns `stored` itself if it stays, a copy with lower conditions, or undefined if it is to be removed. */
function withdrawEndpoint(key: string, stored: Endpoint, request: WithdrawalRequest): Endpoint | undefined {
  const getLevel = (endpoint: Endpoint): number => getReadinessLevel([{ endpoint, ports: [] }]);
  const uids = request.uidsByKey.get(key);
  const isObserved = uids?.length === 0 || uids?.includes(stored.targetRef?.uid ?? "");
  if (!isObserved || getLevel(stored) === 0) return stored;
  // A mirrored address can have other conditions for each set of ports.
  const [desired] = request
    .getDesired(key)
    .filter((endpoint) => getEntryId(endpoint) === getEntryId(stored))
    .sort((a, b) => getLevel(b) - getLevel(a));
  if (!desired) return undefined;
  // Termination cannot be undone, so a pod that is not terminating in the cache is older than the entry.
  const isOlder =
    uids?.length && getCondition(stored, "terminating") && !getCondition(desired, "terminating");
  if (isOlder || getLevel(desired) >= getLevel(stored)) return stored;
  return { ...stored, conditions: desired.conditions, hints: undefined };
}

/** Keeps the stored metadata but for the trigger time, which kube-proxy would take for the time of this change. */
function buildMetadata(base: Published) {
  const metadata = decodeMetadata({ bytes: getStoredBytes(base) });
  const annotations = patchMap(metadata.annotations, { [TRIGGER_TIME]: undefined });
  return buildUpdateMetadata({ ...metadata, annotations }, undefined, false);
}
