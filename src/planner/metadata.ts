import { getOwnValue, isSameMap, patchMap } from "../api/labels.ts";
import type { OwnerReference, PreservedMeta, StringMap } from "../api/protobuf/messages.ts";
import type { Service } from "../api/service.ts";
import { getRequiredPrefix } from "../api/slice-name.ts";
import * as known from "../api/well-known.ts";
import { hashString } from "../util/hash.ts";

/**
 * The API allows 253, but the built-in controllers never exceed 63 and consumers put slice names in label
 * values.
 */
const MAX_NAME_LENGTH = 63;
/** A patch that removes the annotations that change from write to write. */
const WITHOUT_VOLATILE = { [known.TRIGGER_TIME]: undefined, [known.FENCE_ANNOTATION]: undefined };

/** The part of an object's metadata that the controller manages. The rest is preserved. */
export interface DesiredMetadata {
  readonly labels: StringMap;
  /** Returns the desired annotations, given the `existing` ones. */
  readonly annotate: (existing: StringMap) => StringMap;
  readonly owner?: OwnerReference;
}

export function buildSliceMetadata(
  service: Service,
  triggerTime: number,
  manager = service.manager,
): DesiredMetadata {
  return {
    labels: buildLabels(service, { [known.SERVICE_NAME]: service.name, [known.SLICE_MANAGED_BY]: manager }),
    annotate: (existing) => patchMap(existing, { [known.TRIGGER_TIME]: formatTimestamp(triggerTime) }),
    owner: buildOwnerReference("Service", service),
  };
}

export function buildEndpointsMetadata(
  service: Service,
  triggerTime: number,
  truncated: boolean,
): DesiredMetadata {
  return {
    labels: buildLabels(service, { [known.ENDPOINTS_MANAGED_BY]: known.ENDPOINTS_MANAGER }),
    annotate: (existing) =>
      patchMap(existing, {
        [known.TRIGGER_TIME]: formatTimestamp(triggerTime),
        [known.OVER_CAPACITY]: truncated ? "truncated" : undefined,
      }),
  };
}

export function buildMirrorMetadata(source: PreservedMeta): DesiredMetadata {
  const managedLabels = { [known.SERVICE_NAME]: source.name, [known.SLICE_MANAGED_BY]: known.MIRROR_MANAGER };
  return {
    labels: patchMap(source.labels, managedLabels),
    annotate: () => patchMap(source.annotations, { ...WITHOUT_VOLATILE, [known.LAST_APPLIED]: undefined }),
    owner: buildOwnerReference("Endpoints", source),
  };
}

/**
 * Returns true if `existing` needs a write to match `desired`. Ignores the trigger time and fence
 * annotations.
 */
export function isMetadataOutdated(existing: PreservedMeta, desired: DesiredMetadata): boolean {
  if (!isSameMap(existing.labels, desired.labels) || !hasDesiredOwner(existing, desired)) return true;
  const annotations = desired.annotate(existing.annotations);
  return !isSameMap(
    patchMap(existing.annotations, WITHOUT_VOLATILE),
    patchMap(annotations, WITHOUT_VOLATILE),
  );
}

export function buildCreateMetadata(
  namespace: string,
  name: string,
  { labels, annotate, owner }: DesiredMetadata,
): Partial<PreservedMeta> {
  return { namespace, name, labels, annotations: annotate({}), ownerReferences: owner ? [owner] : [] };
}

/**
 * Builds the metadata of a conditional update. It preserves other writers' annotations and finalizers, and
 * omits managedFields, which the server then retains. If `desired` is undefined, only the fence annotation
 * changes.
 */
export function buildUpdateMetadata(
  existing: PreservedMeta,
  desired: DesiredMetadata | undefined,
  isFenced: boolean,
): Partial<PreservedMeta> {
  const annotations = desired?.annotate(existing.annotations) ?? existing.annotations;
  const fence = isFenced ? existing.resourceVersion : undefined;
  const hasFence = getOwnValue(annotations, known.FENCE_ANNOTATION) === fence;
  return {
    name: existing.name,
    generateName: existing.generateName,
    namespace: existing.namespace,
    uid: existing.uid,
    resourceVersion: existing.resourceVersion,
    finalizers: existing.finalizers,
    labels: desired?.labels ?? existing.labels,
    annotations: hasFence ? annotations : patchMap(annotations, { [known.FENCE_ANNOTATION]: fence }),
    ownerReferences:
      !desired?.owner || hasDesiredOwner(existing, desired) ? existing.ownerReferences : [desired.owner],
  };
}

/**
 * Yields the unused names for a Service's new slices, lowest ordinal first. They depend only on `service`,
 * `manager` and `family`, so a repeated or delayed create conflicts instead of making a duplicate. If the
 * digest and the ordinal would truncate the required prefix, the suffix is their sum.
 */
export function* generateSliceNames(
  service: Pick<Service, "name" | "uid">,
  manager: string,
  family: string,
  isTaken: (name: string) => boolean,
): Generator<string, never> {
  const digest = hashString(`${service.uid} ${manager} ${family}`);
  const prefix = getRequiredPrefix(service.name);
  for (let ordinal = 0; ; ordinal++) {
    const suffix = `-${formatDigest(digest)}${ordinal.toString(36)}`;
    const preferred = service.name.slice(0, MAX_NAME_LENGTH - suffix.length) + suffix;
    const name = preferred.startsWith(prefix) ? preferred : `${prefix}-${formatDigest(digest + ordinal)}`;
    if (!isTaken(name)) yield name;
  }
}

/** Returns the last five base-36 digits of `value`. */
function formatDigest(value: number): string {
  return (value % 36 ** 5).toString(36).padStart(5, "0");
}

function buildLabels(service: Service, managedLabels: Record<string, string>): StringMap {
  return patchMap(service.labels, { ...managedLabels, [known.HEADLESS]: service.headless ? "" : undefined });
}

function buildOwnerReference(kind: string, { name, uid }: { name: string; uid: string }): OwnerReference {
  return { apiVersion: "v1", kind, name, uid, controller: true, blockOwnerDeletion: true };
}

function hasDesiredOwner({ ownerReferences }: PreservedMeta, { owner }: DesiredMetadata): boolean {
  return !owner || ownerReferences.some(({ uid }) => uid === owner.uid);
}

function formatTimestamp(seconds: number): string | undefined {
  if (seconds > 0) return new Date(seconds * 1000).toISOString().slice(0, 19) + known.TRIGGER_TIME_SUFFIX;
  return undefined;
}
