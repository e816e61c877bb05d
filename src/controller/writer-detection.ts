import { getOwnValue, isSameMap } from "../api/labels.ts";
import { codecs, stripMetadata } from "../api/protobuf/codec.ts";
import {
  decodeMetadata,
  type Endpoints,
  getAddressWriter,
  getStoredBytes,
  isGenerated,
  type Published,
  type Slice,
} from "../api/published.ts";
import {
  BUILT_IN_FIELD_MANAGER,
  MIRROR_MANAGER,
  SELECTOR_MANAGER,
  TRIGGER_TIME,
  TRIGGER_TIME_SUFFIX,
} from "../api/well-known.ts";
import type { ChangeOrigin } from "../informer/cache.ts";
import { buildMirrorState } from "../planner/desired/mirror.ts";
import { isSameEndpoint } from "../planner/equality.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import type { SyncState } from "../reconcile/tracker/sync-state.ts";

// Classifies another client's write to an object that we manage.

/** Longer than a healthy built-in controller takes to publish a change. */
const MAX_TRIGGER_AGE_MS = 60_000;

/** Returns true if the write changed the object's endpoints or ports, and not only its metadata. */
function isContentChanged(before: Published | undefined, after: Published): boolean {
  if (before?.uid !== after.uid) return true;
  return Buffer.compare(stripMetadata(getStoredBytes(before)), stripMetadata(getStoredBytes(after))) !== 0;
}

/** Returns true if a slice's content changed, or may have changed and changed back. */
export function isRewritten(before: Slice | undefined, after: Slice | undefined): boolean {
  if (!before || !after || before.deleting !== after.deleting || isContentChanged(before, after)) return true;
  // Admission altered another controller's write into what was already stored.
  if (before.stored !== undefined && after.stored === undefined) return true;
  // An edit of the labels raises the generation by one. Any other difference may hide edits of the content.
  const generationCount = after.generation - before.generation;
  return generationCount !== 0 && (generationCount !== 1 || hasSameLabels(before, after));
}

/** Classifies an edit of an Endpoints that left its subsets unchanged. Returns undefined for any other change. */
export function classifyMetadataEdit(
  before: Endpoints | undefined,
  after: Endpoints | undefined,
): "annotated" | "relabelled" | undefined {
  if (!before || !after || after.deleting || isContentChanged(before, after)) return undefined;
  return hasSameLabels(before, after) ? "annotated" : "relabelled";
}

function hasSameLabels(before: Published, after: Published): boolean {
  return isSameMap(decodeMetadata({ bytes: getStoredBytes(before) }).labels, decodeMetadata(after).labels);
}

/** Returns true if a change may be our own indeterminate write. A round records those only when it ends. */
export function mayBeOwnWrite(
  { phase, expectations, isWithdrawing }: SyncState,
  name: string,
  origin: ChangeOrigin,
): boolean {
  if (origin === "possiblyOwnWrite" || expectations.get(name)?.indeterminateWrite) return true;
  return origin === "watch" && (isWithdrawing || phase.type === "writing" || phase.type === "aborted");
}

/**
 * Returns true if a built-in controller wrote the content of `after`. Without managedFields that is inferred
 * from the form of the write. Our own writes look the same, so the inference requires `isSoleInstance`: no
 * replica of ours can be the writer.
 */
export function isWrittenByBuiltIn(
  entry: ServiceEntry,
  before: Published | undefined,
  after: Slice | Endpoints,
  isSoleInstance: boolean,
  now: number,
): boolean {
  const isSlice = "manager" in after;
  const isNew = before?.uid !== after.uid;
  // A backup tool restores managedFields and annotations too, but cannot know the new owner's uid.
  if (!isContentChanged(before, after) || (isSlice && isNew && !hasLiveOwner(entry, after))) return false;
  const writer = getAddressWriter(after);
  if (writer !== "" || !isSoleInstance) return writer === BUILT_IN_FIELD_MANAGER;
  if (isSlice && after.manager === MIRROR_MANAGER) return isExactMirror(entry, after);
  if (isSlice && after.manager !== SELECTOR_MANAGER) return false;
  if (isNew) return isSlice;
  // Only a controller sets a new, recent trigger time. A manual edit keeps the previous value, and a restored
  // object has an old one.
  const [previousTime = "", triggerTime = ""] = [before as Published, after].map((object) =>
    getOwnValue(decodeMetadata(object).annotations, TRIGGER_TIME),
  );
  if (triggerTime.endsWith(TRIGGER_TIME_SUFFIX)) return false;
  return Date.parse(triggerTime) > Math.max(Date.parse(previousTime) || 0, now - MAX_TRIGGER_AGE_MS);
}

function hasLiveOwner({ service, endpoints }: ServiceEntry, slice: Slice): boolean {
  const owner = slice.manager === MIRROR_MANAGER ? endpoints : service;
  return isGenerated(slice) && decodeMetadata(slice).ownerReferences.some(({ uid }) => uid === owner?.uid);
}

function isExactMirror({ endpoints: source }: ServiceEntry, slice: Slice): boolean {
  const desiredState = source && buildMirrorState(source, Infinity);
  const desired = desiredState
    ?.buildGroups(new Set(desiredState.listKeys()))
    .find(({ group }) => group === slice.group);
  const { endpoints } = codecs.sliceContent.decode(slice.bytes);
  const byKey = new Map(slice.keys.map((key, i) => [key, endpoints[i]]));
  if (desired?.keys.length !== endpoints.length) return false;
  return desired.endpoints.every((endpoint, i) => {
    const listed = byKey.get(desired.keys[i] as string);
    return listed !== undefined && isSameEndpoint(endpoint, listed);
  });
}
