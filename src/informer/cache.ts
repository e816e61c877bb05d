import { copyUnpooled } from "../api/protobuf/codec.ts";
import { decodeIdentity } from "../api/protobuf/identity.ts";
import type { Identity } from "../api/protobuf/messages.ts";
import type { Ref } from "../client/cluster.ts";
import type { Clock } from "../util/clock.ts";
import { getOrCreate } from "../util/multi-map.ts";
import { isNewerVersion } from "./resource-version.ts";
import { Store } from "./store.ts";

/** Decodes an object into a record. Returns `previous` itself if no field of the record has changed. */
export type Decoder<T> = (bytes: Uint8Array, id: Identity, previous?: T) => T;

/**
 * The source of a change: the initial list, the reply to this instance's write, a watch event, or a read or
 * relist. The watch delivers every change in order, whereas a read or relist may skip intermediate versions.
 * A change that is observed after an indeterminate write has its own origin, because it may be that write.
 */
export type ChangeOrigin = "initialList" | "ownWrite" | "watch" | "read" | "possiblyOwnWrite";

export interface CacheListener<T> {
  onChange?(before: T | undefined, after: T | undefined, origin: ChangeOrigin): void;
  /** Called when a list ends, at which point the records are a consistent snapshot again. */
  onListEnd?(): void;
  /** Called when the watch delivers one of this instance's writes, `lagMs` after its reply. */
  onWriteObserved?(lagMs: number): void;
}

/**
 * A consistent LIST at `version`. An object that it did not return was already deleted at `version`, even if
 * the watch delivers older events for it afterwards.
 */
interface ListRead<T> {
  readonly version: string;
  /** The LIST's selector as a predicate on records. By default every record matches. */
  readonly matches?: (record: T) => boolean;
}

/**
 * The version of an object that a write reply or a read has returned, and the watch has not delivered yet.
 */
interface PendingVersion extends Ref {
  readonly version: string;
  /** The uid of the deleted object. It identifies a delete, whose reply has no resourceVersion. */
  readonly deletedUid?: string;
  readonly writtenAt?: number;
}

/** The state of one name at one resourceVersion. `bytes` is undefined if the object did not exist. */
interface BufferedEvent {
  readonly id: Identity;
  readonly bytes: Uint8Array | undefined;
  origin: ChangeOrigin;
  /** The version at which a direct read returned this state, or "". */
  readVersion: string;
}

/** Per object with a write in flight. Beyond this limit, the oldest events are dropped. */
const MAX_BUFFERED_EVENTS = 16;

/**
 * A write-through cache of the records of one kind. Write replies and direct reads are applied immediately
 * and older watch events are ignored, so a record never reverts to an earlier resourceVersion.
 */
export class Cache<T extends Ref> {
  readonly records = new Store<T>();
  /**
   * The resourceVersion up to which every change has been applied. During a list it is empty until the first
   * page arrives, and then holds only for the objects that a page or the watch has delivered.
   */
  lastSyncResourceVersion = "";
  /** The number of lists that have started. */
  listCount = 0;

  readonly #decode: Decoder<T>;
  readonly #clock: Clock;
  readonly #onListenerError: (error: unknown) => void;
  readonly #listeners: CacheListener<T>[] = [];
  /** The LISTs whose version the watch has not reached yet, by namespace. The key "" means all namespaces. */
  readonly #listReads = new Map<string, ListRead<T>[]>();
  readonly #pendingVersions = new Store<PendingVersion>();
  /**
   * Objects with a write in flight. Their events are buffered, oldest first, until the reply identifies the
   * write's version.
   */
  readonly #writesInFlight = new Store<Ref & { readonly events: BufferedEvent[] }>();
  /** The highest resourceVersion that a write reply or a read has returned since the last list. */
  #maxPendingVersion = "";
  /** During a list, the objects that a page or the watch has delivered. */
  #deliveredRefs: Store<true> | undefined;
  /** False during an initial list into an empty cache, which has no deleted objects to find. */
  #mayHaveOutdatedRecords = false;
  #hasSynced = false;

  constructor(decode: Decoder<T>, clock: Clock, onListenerError: (error: unknown) => void) {
    this.#onListenerError = onListenerError;
    this.#decode = decode;
    this.#clock = clock;
  }

  get size(): number {
    return this.records.size + this.#pendingVersions.size;
  }

  /** True once a list has ended. */
  get hasSynced(): boolean {
    return this.#hasSynced;
  }

  /** True from the start of a list until one ends, including the backoff after a failed one. */
  get isListing(): boolean {
    return this.#deliveredRefs !== undefined;
  }

  /** The highest resourceVersion that the server is known to have reached. Empty until a list's first page. */
  get newestVersion(): string {
    return this.lastSyncResourceVersion !== "" &&
      isNewerVersion(this.#maxPendingVersion, this.lastSyncResourceVersion)
      ? this.#maxPendingVersion
      : this.lastSyncResourceVersion;
  }

  get(namespace: string, name: string): T | undefined {
    return this.records.get(namespace, name);
  }

  subscribe(listener: CacheListener<T>): void {
    this.#listeners.push(listener);
  }

  /** Applies a watch event. `bytes` is undefined for a deletion. */
  applyEvent(id: Identity, bytes: Uint8Array | undefined): void {
    if (this.#isSuperseded(id, bytes)) return;
    // An object that the list has not delivered yet may have changed before the watch started.
    const origin = this.#isAwaitingList(id) ? "read" : "watch";
    this.#deliveredRefs?.set(id, true);
    this.#merge(id, bytes, origin);
  }

  /** Applies an item of the running list, unless the watch has delivered a later state. */
  applyListItem(id: Identity, bytes: Uint8Array): void {
    if (!this.#isAwaitingList(id)) return;
    // The key is the cached record if there is one, so that the set retains no second copy of the name.
    if (this.#mayHaveOutdatedRecords) this.#deliveredRefs?.set(this.get(id.namespace, id.name) ?? id, true);
    if (!this.#isSuperseded(id, bytes)) this.#merge(id, bytes, "read");
  }

  #isAwaitingList({ namespace, name }: Ref): boolean {
    return this.#deliveredRefs !== undefined && !this.#deliveredRefs.get(namespace, name);
  }

  /** Returns the resourceVersion up to which every change to `ref` has been applied. */
  #getSyncedVersion(ref: Ref): string {
    return this.#isAwaitingList(ref) ? "" : this.lastSyncResourceVersion;
  }

  /**
   * Returns true if a later LIST covered this object without returning it, which would have left a pending
   * version.
   */
  #isSuperseded(id: Identity, bytes: Uint8Array | undefined): boolean {
    if (!bytes || this.#listReads.size === 0 || this.#pendingVersions.get(id.namespace, id.name))
      return false;
    const reads = [this.#listReads.get(""), this.#listReads.get(id.namespace)].flatMap((reads = []) =>
      reads.filter(({ version }) => !isNewerVersion(id.resourceVersion, version)),
    );
    const record = reads.length > 0 && this.#decode(bytes, id);
    return record && reads.some(({ matches }) => matches?.(record) ?? true);
  }

  #merge(id: Identity, bytes: Uint8Array | undefined, origin: ChangeOrigin): void {
    const write = this.#writesInFlight.get(id.namespace, id.name);
    if (write) {
      bufferEvent(write.events, { id, bytes, origin, readVersion: "" });
      return;
    }
    const pending = this.#pendingVersions.get(id.namespace, id.name);
    if (pending) {
      if (isNewerVersion(pending.version, id.resourceVersion) || (bytes && id.uid === pending.deletedUid))
        return;
      this.#pendingVersions.delete(id);
      if (pending.version === id.resourceVersion) {
        const { writtenAt } = pending;
        if (writtenAt !== undefined)
          this.#notifyListeners((listener) => listener.onWriteObserved?.(this.#clock.now() - writtenAt));
        return;
      }
    }
    this.#apply(id, bytes, this.#hasSynced ? origin : "initialList");
  }

  /** Returns true if the cache has not reached the state of `ref` at `version` yet. */
  isBehind(ref: Ref, version: string): boolean {
    return (
      isNewerVersion(version, this.#getSyncedVersion(ref)) &&
      isNewerVersion(version, this.#pendingVersions.get(ref.namespace, ref.name)?.version ?? "")
    );
  }

  /** Returns true if every change to every object up to `version` has been applied. */
  hasReached(version: string): boolean {
    return !this.isListing && !isNewerVersion(version, this.lastSyncResourceVersion);
  }

  /** Applies a direct read of one object at `version`, unless the cache already has that state or a later one. */
  applyRead(ref: Ref, version: string, bytes: Uint8Array | undefined): void {
    if (!this.isBehind(ref, version)) return;
    const id = bytes ? decodeIdentity(bytes) : buildAbsentIdentity(ref, version);
    if (this.#isSuperseded(id, bytes)) return;
    const write = this.#writesInFlight.get(id.namespace, id.name);
    if (write) {
      bufferEvent(write.events, { id, bytes, origin: "read", readVersion: version });
      return;
    }
    this.#merge(id, bytes, "read");
    this.#recordReadVersion(id, version);
  }

  #recordReadVersion({ namespace, name, uid }: Identity, version: string): void {
    if (
      this.isBehind({ namespace, name }, version) &&
      uid !== this.#pendingVersions.get(namespace, name)?.deletedUid
    )
      this.#setPendingVersion({ namespace, name, version });
  }

  /** Records a LIST of `namespace`. Call it after `applyRead` for every object that the LIST returned. */
  recordListRead(namespace: string, read: ListRead<T>): void {
    if (isNewerVersion(read.version, this.lastSyncResourceVersion))
      getOrCreate(this.#listReads, namespace, () => []).push(read);
  }

  /** Yields the objects in `namespace` ("" for all) that are cached or have a write in flight. */
  *listRefs(namespace: string): Generator<Ref> {
    yield* this.records.values(namespace);
    yield* this.#writesInFlight.values(namespace);
  }

  /** Returns true if an event that changes this object's record is buffered behind a write in flight. */
  hasBufferedChange(namespace: string, name: string): boolean {
    const latest = this.#writesInFlight.get(namespace, name)?.events.at(-1);
    return latest !== undefined && this.#changesRecord(latest.id, latest.bytes);
  }

  /** Returns true if `bytes` differs from the latest state of its object, including the buffered events. */
  differsFromLatest(id: Identity, bytes: Uint8Array): boolean {
    const latest = this.#writesInFlight.get(id.namespace, id.name)?.events.at(-1);
    return latest ? latest.id.resourceVersion !== id.resourceVersion : this.#changesRecord(id, bytes);
  }

  #changesRecord(id: Identity, bytes: Uint8Array | undefined): boolean {
    const cached = this.get(id.namespace, id.name);
    return (bytes && this.#decode(bytes, id, cached)) !== cached;
  }

  /** Call before sending a write. Call `endWrite` afterwards, whether or not the write succeeded. */
  beginWrite({ namespace, name }: Ref): void {
    this.#writesInFlight.set({ namespace, name }, { namespace, name, events: [] });
  }

  /** Applies the record decoded from the reply to a create or update. */
  applyWrite(record: T & Identity): void {
    const { namespace, name, resourceVersion: version } = record;
    const pending = this.#pendingVersions.get(namespace, name);
    // A no-op write returns the object's old resourceVersion, which must not replace that of a later read.
    if (!pending || isNewerVersion(version, pending.version)) {
      this.#setPendingVersion({ namespace, name, version, writtenAt: this.#clock.now() });
    }
    this.#replace(record, this.get(namespace, name), record, "ownWrite");
  }

  applyDelete(id: Identity): void {
    const { namespace, name } = id;
    const version = this.#pendingVersions.get(namespace, name)?.version ?? id.resourceVersion;
    this.#pendingVersions.set(id, { namespace, name, version, deletedUid: id.uid });
    this.#apply(id, undefined, "ownWrite");
  }

  /**
   * Replays the buffered events in order. Each keeps its own origin, unless `origin` is "possiblyOwnWrite"
   * because the write is indeterminate.
   */
  endWrite(ref: Ref, origin: "read" | "possiblyOwnWrite" = "read"): void {
    const events = this.#writesInFlight.get(ref.namespace, ref.name)?.events ?? [];
    this.#writesInFlight.delete(ref);
    for (const event of events) {
      this.#merge(event.id, event.bytes, origin === "possiblyOwnWrite" ? origin : event.origin);
      this.#recordReadVersion(event.id, event.readVersion);
    }
  }

  /**
   * Drops the pending versions and LISTs that the watch has passed without an event, as after a read or a
   * no-op write.
   */
  prunePending(): void {
    for (const pending of this.#pendingVersions.values()) {
      if (!pending.deletedUid && !isNewerVersion(pending.version, this.#getSyncedVersion(pending)))
        this.#pendingVersions.delete(pending);
    }
    for (const [namespace, reads] of this.#listReads) {
      if (!reads.some(({ version }) => isNewerVersion(version, this.lastSyncResourceVersion)))
        this.#listReads.delete(namespace);
    }
  }

  /**
   * A list supersedes everything acknowledged before it started, even if an etcd restore has lowered its
   * versions.
   */
  beginList(): void {
    this.listCount++;
    this.#deliveredRefs = new Store();
    this.#mayHaveOutdatedRecords = this.#hasSynced || this.records.size > 0;
    this.lastSyncResourceVersion = this.#maxPendingVersion = "";
    this.#pendingVersions.clear();
    this.#listReads.clear();
    for (const { events } of this.#writesInFlight.values()) events.length = 0;
  }

  /**
   * Call after the last page of a list at `version`. Deletes each known object that neither a page nor the
   * watch has delivered. Yields after each object whether it was such an object, so that the caller can pause.
   */
  *deleteUnlisted(version: string): Generator<boolean> {
    if (!this.#mayHaveOutdatedRecords) return;
    for (const refs of [this.records, this.#writesInFlight, this.#pendingVersions]) {
      for (const ref of refs.values()) {
        const isUnlisted = this.#isAwaitingList(ref);
        if (isUnlisted) this.#merge(buildAbsentIdentity(ref, version), undefined, "read");
        yield isUnlisted;
      }
    }
  }

  endList(version: string): void {
    this.lastSyncResourceVersion ||= version;
    this.#deliveredRefs = undefined;
    this.#hasSynced = true;
    this.#notifyListeners((listener) => listener.onListEnd?.());
  }

  #setPendingVersion(pending: PendingVersion): void {
    this.#pendingVersions.set(pending, pending);
    if (isNewerVersion(pending.version, this.#maxPendingVersion)) this.#maxPendingVersion = pending.version;
  }

  #apply(id: Identity, bytes: Uint8Array | undefined, origin: ChangeOrigin): void {
    const before = this.records.get(id.namespace, id.name);
    this.#replace(id, before, bytes && this.#decode(bytes, id, before), origin);
  }

  #replace(id: Ref, before: T | undefined, after: T | undefined, origin: ChangeOrigin): void {
    if (after === before) return;
    if (after) this.records.set(after, after);
    else this.records.delete(id);
    this.#notifyListeners((listener) => listener.onChange?.(before, after, origin));
  }

  /** An exception in one listener reaches neither the other listeners nor the list, watch or write that caused the call. */
  #notifyListeners(notify: (listener: CacheListener<T>) => void): void {
    for (const listener of this.#listeners) {
      try {
        notify(listener);
      } catch (error) {
        this.#onListenerError(error);
      }
    }
  }
}

/** Inserts a copy of `event` into `events` in the order of their resourceVersions, or merges it with its duplicate. */
function bufferEvent(events: BufferedEvent[], event: BufferedEvent): void {
  const version = event.id.resourceVersion;
  const index = events.findLastIndex(({ id }) => !isNewerVersion(id.resourceVersion, version));
  const previous = events[index];
  if (previous?.id.resourceVersion === version) {
    if (event.origin === "watch") previous.origin = "watch";
    if (isNewerVersion(event.readVersion, previous.readVersion)) previous.readVersion = event.readVersion;
    return;
  }
  events.splice(index + 1, 0, { ...event, bytes: event.bytes && copyUnpooled(event.bytes) });
  if (events.length <= MAX_BUFFERED_EVENTS) return;
  events.shift();
  // The oldest remaining event skips a version, which a watch event never does.
  (events[0] as BufferedEvent).origin = "read";
}

function buildAbsentIdentity({ namespace, name }: Ref, resourceVersion: string): Identity {
  return { namespace, name, uid: "", resourceVersion };
}
