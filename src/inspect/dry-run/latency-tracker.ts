import type { Slice } from "../../api/published.ts";
import { getObjectKey, type Service } from "../../api/service.ts";
import { getCondition } from "../../planner/equality.ts";
import { SliceIndex } from "../../planner/slice-index.ts";
import type { Clock } from "../../util/clock.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import { sumBy } from "../../util/numbers.ts";
import { type CompareOptions, compareEntries, getPodKey } from "../check/compare.ts";
import { type EndpointEntry, getEntryPodName, getGroupEntries, getSliceEntries } from "../endpoint-entry.ts";
import { getSliceServiceKey, type Snapshot } from "../snapshot.ts";

/** The unpublished changes of one pod in one Service. */
interface PodState {
  /** Oldest first. */
  readonly pendingChanges: {
    readonly desired: EndpointEntry[];
    readonly at: number;
    readonly affectsTraffic: boolean;
  }[];
  /** The published entries at the time of the oldest pending change. */
  baseline?: readonly EndpointEntry[];
  /** Set when the pod is in no slice. This is a gap unless a later pod event justifies the removal. */
  removal?: { readonly family: string; readonly at: number };
}

export interface Recorder {
  recordLatency(ms: number, affectsTraffic: boolean): void;
  /** A change is `undone` if the pod reverted it before it was published. */
  recordObservation(observation: "gap" | "duplicate" | "write" | "undone"): void;
}

/** Ignores hints and zones, which depend on more than the pod. The drift detector checks them. */
const COMPARE_OPTIONS: CompareOptions = {
  getKey: getPodKey,
  describeOrphan: () => "",
  adoptFields: ({ endpoint }, { hints, zone }) => ({ ...endpoint, hints, zone }),
};
/** Bounds the memory for a pod that flaps while the observed controller is down. */
const MAX_PENDING_CHANGES = 100;

/**
 * Measures the time from a change of a pod's desired endpoints until the slices have it. The cost is
 * proportional to the change, not to the Service.
 */
export class LatencyTracker {
  readonly #snapshot: Snapshot;
  readonly #clock: Clock;
  readonly #recorder: Recorder;
  /** Keyed by Service key and manager. */
  readonly #sliceIndexes = new Map<string, SliceIndex>();
  /** Keyed by Service key, then by pod name. */
  readonly #podStates = new Map<string, Map<string, PodState>>();
  /** Caches each slice's entries by pod name for the duration of one event. */
  readonly #decodedEntries = new Map<Slice, Map<string, EndpointEntry[]>>();

  constructor(snapshot: Snapshot, clock: Clock, recorder: Recorder) {
    this.#snapshot = snapshot;
    this.#clock = clock;
    this.#recorder = recorder;
  }

  get pendingChangeCount(): number {
    return sumBy(this.#podStates.values(), (pods) =>
      sumBy(pods.values(), ({ pendingChanges }) => pendingChanges.length),
    );
  }

  /**
   * Calls `apply`, which updates the snapshot and returns the affected Service keys, and starts timing the
   * resulting changes to `pods`.
   */
  trackChange(services: Iterable<string>, pods: Iterable<string>, apply: () => Iterable<string>): void {
    const podNames = [...pods];
    const before = new Map<string, EndpointEntry[]>();
    for (const key of services)
      for (const pod of podNames) before.set(`${key}/${pod}`, this.#getDesiredEntries(key, pod));
    for (const key of new Set([...services, ...apply()]))
      for (const pod of podNames) this.#onDesiredChange(key, pod, before.get(`${key}/${pod}`) ?? []);
    this.#decodedEntries.clear();
  }

  /** `isTimed` is false if the change was not observed in real time, as after a relist. */
  onSliceChange(before: Slice | undefined, after: Slice | undefined, isTimed: boolean): void {
    if (before) this.#indexSlice(before, undefined);
    if (after) this.#indexSlice(after, after);
    const slice = (after ?? before) as Slice;
    const service = this.#snapshot.getService(slice.namespace, slice.service);
    if (!isTimed || service?.manager !== slice.manager) return;
    this.#recorder.recordObservation("write");
    const [oldPods, newPods] = [new Set(before?.keys), new Set(after?.keys)];
    const key = getObjectKey(service);
    for (const pod of new Set([...oldPods, ...newPods])) {
      if (oldPods.has(pod) && newPods.has(pod) && !this.#podStates.get(key)?.has(pod)) continue;
      const published = this.#getPublishedEntries(service, pod);
      const copies = published.filter(({ family }) => family === slice.family);
      const desired = this.#getDesiredEntries(key, pod);
      const state = this.#getPodState(key, pod);
      if (
        !oldPods.has(pod) &&
        compareEntries(desired, copies, COMPARE_OPTIONS).some(({ problem }) => problem === "duplicate")
      )
        this.#recorder.recordObservation("duplicate");
      if (state.removal?.family === slice.family && copies.length > 0) this.#countGap(state);
      const isRemovalDesired = [...state.pendingChanges, { desired }].some(
        (change) => !hasFamily(change.desired, slice.family),
      );
      if (copies.length === 0 && !isRemovalDesired)
        state.removal = { family: slice.family, at: this.#clock.now() };
      this.#resolveChanges(key, pod, state, published);
    }
    this.#decodedEntries.clear();
  }

  /** Counts as gaps the removals up to `cutoff` that no pod event has justified. */
  confirmGaps(cutoff: number): void {
    for (const [key, pods] of this.#podStates) {
      for (const [pod, state] of pods) {
        if (!state.removal || state.removal.at > cutoff) continue;
        // The removal is justified if the pod's Node was deleted.
        if (hasFamily(this.#getDesiredEntries(key, pod), state.removal.family)) this.#countGap(state);
        state.removal = undefined;
        if (state.pendingChanges.length === 0) this.forgetPod(key, pod);
      }
    }
  }

  /** Discards all pending measurements. */
  forgetAll(): void {
    this.#podStates.clear();
  }

  forgetService(key: string): void {
    this.#podStates.delete(key);
  }

  forgetPod(key: string, pod: string): void {
    const pods = this.#podStates.get(key);
    if (pods?.delete(pod) && pods.size === 0) this.#podStates.delete(key);
  }

  #onDesiredChange(key: string, pod: string, before: EndpointEntry[]): void {
    const service = this.#getService(key);
    const desired = this.#getDesiredEntries(key, pod);
    if (!service?.selector || areEntriesEquivalent(desired, before)) return;
    const state = this.#getPodState(key, pod);
    const published = this.#getPublishedEntries(service, pod);
    if (state.pendingChanges.length === 0) state.baseline = published;
    else if (
      areEntriesEquivalent(desired, published) &&
      areEntriesEquivalent(state.baseline ?? [], published)
    ) {
      for (const _ of state.pendingChanges.splice(0)) this.#recorder.recordObservation("undone");
      this.#resolveChanges(key, pod, state, published);
      return;
    }
    const affectsTraffic = [...before, ...desired].some(
      ({ endpoint }) => getCondition(endpoint, "serving") || getCondition(endpoint, "ready"),
    );
    if (state.pendingChanges.push({ desired, at: this.#clock.now(), affectsTraffic }) > MAX_PENDING_CHANGES)
      state.pendingChanges.splice(1, 1);
    if (state.removal && !hasFamily(desired, state.removal.family)) state.removal = undefined;
    this.#resolveChanges(key, pod, state, published);
  }

  /** Records the latency of the latest change that matches `published`, and of all earlier changes. */
  #resolveChanges(key: string, pod: string, state: PodState, published: readonly EndpointEntry[]): void {
    const lastIndex = state.pendingChanges.findLastIndex(({ desired }) =>
      areEntriesEquivalent(desired, published),
    );
    for (const { at, affectsTraffic } of state.pendingChanges.splice(0, lastIndex + 1))
      this.#recorder.recordLatency(this.#clock.now() - at, affectsTraffic);
    if (state.pendingChanges.length === 0 && !state.removal) this.forgetPod(key, pod);
  }

  #getPodState(key: string, pod: string): PodState {
    const pods = getOrCreate(this.#podStates, key, () => new Map());
    return getOrCreate(pods, pod, () => ({ pendingChanges: [] }));
  }

  #countGap(state: PodState): void {
    state.removal = undefined;
    this.#recorder.recordObservation("gap");
  }

  #indexSlice(ref: Slice, slice: Slice | undefined): void {
    const key = `${getSliceServiceKey(ref)} ${ref.manager}`;
    const index = getOrCreate(this.#sliceIndexes, key, () => new SliceIndex(0));
    index.set(ref.name, slice);
    if (index.size === 0) this.#sliceIndexes.delete(key);
  }

  #getService(key: string): Service | undefined {
    const [namespace = "", name = ""] = key.split("/");
    return this.#snapshot.getService(namespace, name);
  }

  #getDesiredEntries(key: string, pod: string): EndpointEntry[] {
    const service = this.#getService(key);
    return service
      ? getGroupEntries(this.#snapshot.getDesiredState(service).buildGroups(new Set([pod])))
      : [];
  }

  #getPublishedEntries(service: Service, pod: string): EndpointEntry[] {
    const slices =
      this.#sliceIndexes.get(`${getObjectKey(service)} ${service.manager}`)?.listByKey(pod) ?? [];
    return [...slices].flatMap(
      (slice) => getOrCreate(this.#decodedEntries, slice, () => groupEntriesByPod(slice)).get(pod) ?? [],
    );
  }
}

function groupEntriesByPod(slice: Slice): Map<string, EndpointEntry[]> {
  const entries = new Map<string, EndpointEntry[]>();
  for (const entry of getSliceEntries([slice]))
    getOrCreate(entries, getEntryPodName(entry), () => []).push(entry);
  return entries;
}

function areEntriesEquivalent(
  desired: readonly EndpointEntry[],
  published: readonly EndpointEntry[],
): boolean {
  return compareEntries(desired, published, COMPARE_OPTIONS).every(({ problem }) => problem === "duplicate");
}

function hasFamily(entries: readonly EndpointEntry[], family: string): boolean {
  return entries.some((entry) => entry.family === family);
}
