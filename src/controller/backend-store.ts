import { type FullBackend, isSameBackend } from "../api/backend.ts";
import type { Backends } from "../planner/desired/host.ts";
import { getOrCreate } from "../util/multi-map.ts";
import type { SyncObserver, SyncProgress } from "./key-results.ts";

type BackendsById = ReadonlyMap<string, FullBackend>;

/** One call of `publish`. It settles when each id that it changed is published or changed again. */
class PublishCall {
  pendingCount = 0;
  resolve: () => void = () => {};
  reject: (error: Error) => void = () => {};
  readonly promise = ignoreUnhandledRejection(
    new Promise<void>((resolve, reject) => {
      [this.resolve, this.reject] = [resolve, reject];
    }),
  );
}

interface BackendList {
  readonly backends: Map<string, FullBackend>;
  /** Maps each id that may be unpublished to the latest call that changed it. */
  readonly pendingCalls: Map<string, PublishCall>;
  /** The pending ids whose write admission has rejected once since they changed. */
  readonly rejectedIds: Set<string>;
  /** The ids that the running round has planned, and the ids that have changed since. */
  round?: { readonly plannedIds: ReadonlySet<string>; readonly changedIds: Set<string> } | undefined;
  /** The UID of the Service for which the whole list has been pending during this leadership term. */
  serviceUid?: string;
  /** If true, the list is deleted once no call is pending. */
  isForgotten: boolean;
}

/** The ids of changed backends, by priority. */
export interface HostChange {
  readonly withdrawn: readonly string[];
  readonly updated: readonly string[];
}

/** The store's interface to the running manager. */
interface BackendSink {
  isLeader(): boolean;
  /** Returns "" if `service` does not exist, and undefined until the Service cache has synced. */
  getServiceUid(service: string): string | undefined;
  enqueue(service: string, change: HostChange | "all"): void;
}

const MAX_BACKENDS = 500_000;
/**
 * A sentinel for all ids of the list and the slices, until a round has enumerated them. No backend has this
 * id.
 */
const ALL_IDS = "";

/**
 * The backends that the host has published, by Service key. A list is independent of its Service's lifetime.
 */
export class BackendStore implements SyncObserver {
  readonly #lists = new Map<string, BackendList>();
  #sink: BackendSink | undefined;

  readonly getBackends = (service: string): Backends => this.#lists.get(service)?.backends;

  connect(sink: BackendSink): void {
    this.#sink = sink;
  }

  /**
   * Replaces the whole list. If `backends` differs from the current list, this call supersedes all earlier
   * ones.
   */
  replace(service: string, backends: BackendsById): Promise<void> {
    assertBackendCount(backends.size);
    const isNew = !this.#lists.has(service);
    const list = getOrCreate(this.#lists, service, () => ({
      backends: new Map(),
      pendingCalls: new Map(),
      rejectedIds: new Set<string>(),
      isForgotten: false,
    }));
    list.isForgotten = false;
    const removedIds = [...list.backends.keys()].filter((id) => !backends.has(id));
    const changed = this.#applyChanges(service, list, backends, removedIds);
    // A standby enqueues too, so that the full sync is ready when it becomes the leader.
    if (isNew) this.#sink?.enqueue(service, "all");
    const pendingIds = [...list.pendingCalls.keys()];
    if (changed.length === 0) return this.#waitForIds(service, list, [], pendingIds);
    return this.#waitForIds(service, list, pendingIds.concat(changed), []);
  }

  update(service: string, upserts: BackendsById, removedIds: readonly string[]): Promise<void> {
    const list = this.#lists.get(service);
    // An update of an empty list, as after a restart, would withdraw all other backends.
    if (!list || list.isForgotten)
      throw new Error(`publish the whole list of ${service} before a change of it`);
    const addedIds = [...upserts.keys()].filter((id) => !list.backends.has(id));
    assertBackendCount(list.backends.size + addedIds.length);
    const changed = this.#applyChanges(service, list, upserts, removedIds);
    return this.#waitForIds(service, list, changed, [ALL_IDS, ...upserts.keys(), ...removedIds]);
  }

  /** Deletes the list of `service` once it is published. Its slices remain, as after a restart. */
  forget(service: string): void {
    const list = this.#lists.get(service);
    if (!list) return;
    list.isForgotten = true;
    this.#settleIds(service, list, () => this.#sink?.getServiceUid(service) === "");
  }

  onPlan(service: string, plannedIds: ReadonlySet<string> | undefined): void {
    const list = this.#lists.get(service);
    if (list) list.round = plannedIds && { plannedIds, changedIds: new Set() };
  }

  /** Settles each id that the sync published, that admission rejects, or that needs no further round. */
  onSyncEnd(service: string, { unpublishedKeys, getListedKeys, isQueued }: SyncProgress): void {
    const list = this.#lists.get(service);
    if (!list) return;
    const { pendingCalls, rejectedIds, round } = list;
    list.round = undefined;
    const serviceUid = this.#sink?.getServiceUid(service);
    if (!serviceUid) {
      this.#settleIds(service, list, () => list.isForgotten);
      return;
    }
    const wholeListCall = pendingCalls.get(ALL_IDS);
    if (wholeListCall && round && unpublishedKeys) {
      list.serviceUid = serviceUid;
      for (const id of [...list.backends.keys(), ...getListedKeys()]) {
        if (pendingCalls.has(id)) continue;
        pendingCalls.set(id, wholeListCall);
        wholeListCall.pendingCount++;
      }
    }
    this.#settleIds(service, list, (id) => {
      if (!round || !unpublishedKeys) return id !== ALL_IDS && !isQueued(id);
      if (id === ALL_IDS || !isQueued(id)) return true;
      // A queued id can be published all the same: edits of the Service or of its slices queue every id again.
      if (!round.plannedIds.has(id) || round.changedIds.has(id)) return false;
      const result = unpublishedKeys.get(id);
      if (result !== "rejected") return result === undefined;
      // The first retry can succeed: it packs the slices for a quota, or completes an interrupted bisection.
      if (rejectedIds.has(id)) return true;
      rejectedIds.add(id);
      return false;
    });
  }

  /** Resolves all pending calls. Called on a standby, which publishes nothing. */
  resolveAll(): void {
    for (const [service, list] of this.#lists) {
      list.serviceUid = undefined;
      this.#settleIds(service, list, () => true);
    }
  }

  stop(): void {
    for (const { pendingCalls } of this.#lists.values())
      for (const call of new Set(pendingCalls.values())) call.reject(new Error("the controller was stopped"));
    this.#lists.clear();
  }

  /** Updates the list, enqueues the changed ids and returns them. */
  #applyChanges(
    service: string,
    { backends, rejectedIds, round }: BackendList,
    upserts: BackendsById,
    removedIds: readonly string[],
  ): string[] {
    const withdrawn = removedIds.filter((id) => !upserts.has(id) && backends.delete(id));
    const updated: string[] = [];
    for (const [id, after] of upserts) {
      const before = backends.get(id);
      if (before && isSameBackend(before, after)) continue;
      backends.set(id, after);
      (before && isWithdrawal(before, after) ? withdrawn : updated).push(id);
    }
    const changed = withdrawn.concat(updated);
    for (const id of changed) {
      rejectedIds.delete(id);
      round?.changedIds.add(id);
    }
    if (changed.length > 0) this.#sink?.enqueue(service, { withdrawn, updated });
    return changed;
  }

  /**
   * Returns a promise for the `changed` ids, superseding earlier calls, and for earlier calls on the
   * `repeated` ids.
   */
  #waitForIds(
    service: string,
    list: BackendList,
    changed: readonly string[],
    repeated: readonly string[],
  ): Promise<void> {
    const { pendingCalls, serviceUid } = list;
    // The published state is unknown for a new Service, and after another replica was the leader.
    const needsFullSync =
      !pendingCalls.has(ALL_IDS) && (!serviceUid || serviceUid !== this.#sink?.getServiceUid(service));
    if (this.#sink?.isLeader() === false) return Promise.resolve();
    if (needsFullSync) {
      // A running round was planned for another Service, or as a standby.
      list.round = undefined;
      this.#sink?.enqueue(service, "all");
    }
    const ownedIds = needsFullSync ? [ALL_IDS, ...changed] : changed;
    const call = new PublishCall();
    for (const id of ownedIds) {
      call.pendingCount++;
      const previousCall = pendingCalls.get(id);
      pendingCalls.set(id, call);
      if (previousCall && --previousCall.pendingCount === 0) previousCall.resolve();
    }
    const calls = new Set(repeated.flatMap((id) => pendingCalls.get(id) ?? []));
    if (call.pendingCount > 0) calls.add(call);
    const promises = Array.from(calls, ({ promise }) => promise);
    if (promises.length === 1) return promises[0] as Promise<void>;
    return ignoreUnhandledRejection(Promise.all(promises).then(() => {}));
  }

  #settleIds(service: string, list: BackendList, isDone: (id: string) => boolean): void {
    for (const [id, call] of list.pendingCalls) {
      if (!isDone(id)) continue;
      list.pendingCalls.delete(id);
      list.rejectedIds.delete(id);
      if (--call.pendingCount === 0) call.resolve();
    }
    if (list.isForgotten && list.pendingCalls.size === 0) this.#lists.delete(service);
  }
}

/** Prevents an unhandled rejection on `stop` if the host does not await `promise`. */
function ignoreUnhandledRejection(promise: Promise<void>): Promise<void> {
  promise.catch(() => {});
  return promise;
}

function isWithdrawal(before: FullBackend, after: FullBackend): boolean {
  if (before.address !== after.address) return true;
  return (before.ready && !after.ready) || (before.serving && !after.serving);
}

function assertBackendCount(count: number): void {
  if (count > MAX_BACKENDS) throw new RangeError(`a Service may have at most ${MAX_BACKENDS} backends`);
}
