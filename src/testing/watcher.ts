import type { Plain } from "../api/protobuf/plain.ts";
import { getPercentile } from "../util/numbers.ts";

type Pod = Plain<"Pod">;
type Slice = Plain<"EndpointSlice">;

interface PublishedEndpoint {
  /** The pod's `namespace/name`, if the endpoint targets a pod. */
  readonly pod: string | undefined;
  readonly state: string;
}

interface TrackedPod {
  /**
   * The pod's labels and IPs, or "" if it cannot be published. Any change justifies removing its endpoint.
   */
  fingerprint: string;
  /** True if `fingerprint` has changed since the pod was published, so that its removal is not a gap. */
  mayBeRemoved: boolean;
  desiredState: string;
  /** Changes that no slice reflects yet, oldest first. */
  readonly pendingChanges: {
    readonly state: string;
    readonly at: number;
    readonly affectsTraffic: boolean;
  }[];
}

/** An endpoint that was removed from all slices. A pod event that justifies the removal may still arrive. */
interface Gap {
  readonly pod: string;
  readonly resourceVersion: number;
  readonly text: string;
}

const ABSENT = "absent";

/**
 * Checks a controller as a black box, from pod and slice events only. The cost of an event is proportional to
 * the size of its object. It does not watch Services, so every observed pod must be selected by one, and
 * selectors must not change.
 */
export class Watcher {
  /** One entry for each time that an endpoint appeared twice in the slices of a Service. */
  readonly duplicates: string[] = [];
  /** Milliseconds from each change of a pod that was or becomes serving until the slices reflected it. */
  readonly latencies: number[] = [];
  /** The same for the other changes, which do not affect traffic and may be batched with a later write. */
  readonly waits: number[] = [];
  /** The number of slice creates, updates and deletes. */
  writes = 0;
  /** The number of pod changes that the slices do not reflect yet. */
  pending = 0;
  readonly #now: () => number;
  readonly #slices = new Map<string, ReadonlyMap<string, PublishedEndpoint>>();
  readonly #copyCounts = new Map<string, number>();
  readonly #published = new Map<string, { state: string; copyCount: number }>();
  readonly #pods = new Map<string, TrackedPod>();
  #gaps: Gap[] = [];

  constructor(now: () => number = () => performance.now()) {
    this.#now = now;
  }

  /** One entry for each time that the endpoint of a live pod was in no slice of its Service. */
  get gaps(): string[] {
    return this.#gaps.map(({ text }) => text);
  }

  /**
   * Records a watch event. To include request latency, pass a pod change immediately before sending it
   * instead.
   */
  observe(type: string, object: Pod | Slice): void {
    if (object.kind === "Pod") this.#observePod(object, type === "DELETED");
    else this.#observeSlice(object, type === "DELETED");
  }

  /** Returns the latency at `quantile`, such as 0.99 for p99, or NaN if there are no samples. */
  latency(quantile: number): number {
    return getPercentile(this.latencies, quantile);
  }

  /** Clears the recorded results, for example after a warm-up. */
  reset(): void {
    this.duplicates.length = 0;
    this.latencies.length = 0;
    this.waits.length = 0;
    this.#gaps = [];
    this.writes = 0;
  }

  #observePod({ metadata, status }: Pod, deleted: boolean): void {
    const key = `${metadata.namespace}/${metadata.name}`;
    const finished = status?.phase === "Succeeded" || status?.phase === "Failed";
    const isPublishable = !deleted && !finished && Boolean(status?.podIPs?.length);
    const fingerprint = isPublishable
      ? JSON.stringify([Object.entries(metadata.labels ?? {}).sort(), status?.podIPs])
      : "";
    const serving = status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True");
    const desiredState = isPublishable ? formatState(serving, Boolean(metadata.deletionTimestamp)) : ABSENT;

    const pod: TrackedPod = this.#pods.get(key) ?? {
      fingerprint,
      mayBeRemoved: false,
      desiredState: ABSENT,
      pendingChanges: [],
    };
    this.#pods.set(key, pod);
    if (fingerprint !== pod.fingerprint) {
      // All kinds share one resourceVersion sequence, which orders events across the two watches.
      const resourceVersion = Number(metadata.resourceVersion ?? Number.POSITIVE_INFINITY);
      this.#gaps = this.#gaps.filter((gap) => gap.pod !== key || gap.resourceVersion < resourceVersion);
      pod.mayBeRemoved = this.#published.has(key);
      pod.fingerprint = fingerprint;
    }
    if (desiredState !== pod.desiredState) {
      const affectsTraffic = [pod.desiredState, desiredState].some((state) => state.startsWith("serving"));
      pod.desiredState = desiredState;
      pod.pendingChanges.push({ state: desiredState, at: this.#now(), affectsTraffic });
      this.pending++;
    }
    this.#recordLatencies(key);
  }

  #observeSlice(slice: Slice, deleted: boolean): void {
    const { namespace, name, resourceVersion } = slice.metadata;
    const key = `${namespace}/${name}`;
    const before = this.#slices.get(key) ?? new Map<string, PublishedEndpoint>();
    const after = deleted ? new Map<string, PublishedEndpoint>() : this.#indexEndpoints(slice);
    if (deleted) this.#slices.delete(key);
    else this.#slices.set(key, after);
    this.writes++;

    for (const [id, endpoint] of after) {
      const previous = before.get(id);
      if (!previous && this.#updateCopyCount(id, +1) > 1) this.duplicates.push(`${id} is also in ${name}`);
      if (previous?.state !== endpoint.state) this.#updatePublished(endpoint, previous ? 0 : +1);
    }
    for (const [id, endpoint] of before) {
      if (after.has(id)) continue;
      const { pod = "" } = endpoint;
      const tracked = this.#pods.get(pod);
      if (this.#updateCopyCount(id, -1) === 0 && tracked?.fingerprint && !tracked.mayBeRemoved) {
        this.#gaps.push({ pod, resourceVersion: Number(resourceVersion), text: `${id} left ${name}` });
      }
      this.#updatePublished(endpoint, -1);
    }
  }

  #indexEndpoints({ metadata, endpoints, ports }: Slice): Map<string, PublishedEndpoint> {
    const service = `${metadata.namespace}/${metadata.labels?.["kubernetes.io/service-name"]}`;
    const endpointsById = new Map<string, PublishedEndpoint>();
    for (const { addresses, conditions, targetRef } of endpoints ?? []) {
      const pod = targetRef?.kind === "Pod" ? `${metadata.namespace}/${targetRef.name}` : undefined;
      // An address without a pod may validly appear once for each set of ports.
      const id = `${service}: ${addresses[0]} (${pod ? targetRef?.name : ports?.map(({ port }) => port)})`;
      if (endpointsById.has(id)) this.duplicates.push(`${id} is twice in ${metadata.name}`);
      endpointsById.set(id, { pod, state: formatState(conditions?.serving, conditions?.terminating) });
    }
    return endpointsById;
  }

  #updateCopyCount(id: string, delta: number): number {
    const copyCount = (this.#copyCounts.get(id) ?? 0) + delta;
    if (copyCount > 0) this.#copyCounts.set(id, copyCount);
    else this.#copyCounts.delete(id);
    return copyCount;
  }

  #updatePublished({ pod, state }: PublishedEndpoint, delta: number): void {
    if (!pod) return;
    const published = this.#published.get(pod) ?? { state, copyCount: 0 };
    published.copyCount += delta;
    if (delta >= 0) published.state = state;
    if (published.copyCount > 0) this.#published.set(pod, published);
    else this.#published.delete(pod);
    this.#recordLatencies(pod);
  }

  /**
   * Records the latency of the pod's changes that the slices reflect, and of the earlier ones that they
   * supersede.
   */
  #recordLatencies(key: string): void {
    const pod = this.#pods.get(key);
    if (!pod) return;
    const published = this.#published.get(key)?.state ?? ABSENT;
    const observed = pod.pendingChanges.splice(
      0,
      pod.pendingChanges.findLastIndex(({ state }) => state === published) + 1,
    );
    for (const { at, affectsTraffic } of observed)
      this[affectsTraffic ? "latencies" : "waits"].push(this.#now() - at);
    this.pending -= observed.length;
    if (published !== ABSENT) return;
    pod.mayBeRemoved = false;
    if (pod.desiredState === ABSENT) this.#pods.delete(key);
  }
}

function formatState(serving = false, terminating = false): string {
  return `${serving ? "serving" : "unready"}${terminating ? ", terminating" : ""}`;
}
