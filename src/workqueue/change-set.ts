import { BatchedChanges } from "./batched-changes.ts";
import { ObservedWithdrawals } from "./observed-withdrawals.ts";
import { ADDITION, BULK, getHigherPriority, type Priority, WITHDRAWAL } from "./priority.ts";

/** The work of one round. */
export interface WorkBatch {
  /** True to sync the whole Service. Never set if a `WorkSplitter` divided the work. */
  readonly isFullSync: boolean;
  readonly keys: readonly string[];
  readonly withdrawnKeys: ReadonlySet<string>;
  /** True if some additions were delayed for batching. The withdrawals must not be sent before those. */
  readonly hasBatchedAdditions: boolean;
  /** The published objects whose metadata and entries are all compared. */
  readonly objectNames: readonly string[];
  readonly priority: Priority;
  /** When the oldest of these changes was observed. */
  readonly changedAt: number;
  /** The value of the trigger-time annotation in seconds, or 0 for none. */
  readonly triggerTime: number;
}

/** Divides a full sync into objects and keys, so that a large Service is synced in rounds of bounded size. */
export interface WorkSplitter {
  listAll(): { readonly objects: Iterable<string>; readonly unpublishedKeys: Iterable<string> };
  countKeys(name: string): number;
  /** The maximum number of withdrawals, of additions, of bulk keys and of objects' keys in one round. */
  readonly roundSize: number;
}

/** Beyond this many additions, bulk keys or objects, a full sync is queued instead, which takes no memory. */
const MAX_NAMES = 10_000;

/**
 * The queued work of one Service: endpoint keys and object names, each with the time of its last change. Bulk
 * work keeps the time of its first change, so that repeated edits cannot postpone it.
 */
export class ChangeSet {
  /** When an endpoint, the Service or a mirrored Endpoints last changed. -Infinity once a round has taken that. */
  sourceChangedAt = -Infinity;
  /** True if a withdrawal was added after the last `takeBatch`. The backlog that `takeBatch` left does not count. */
  hasNewWithdrawal = false;
  /** These changes have no priority until they are due. */
  batched: BatchedChanges | undefined;
  /** Defined while the queued withdrawals include observed ones. */
  observed: ObservedWithdrawals | undefined;
  readonly #withdrawals = new Map<string, number>();
  readonly #additions = new Map<string, number>();
  #bulk: { readonly objects: Map<string, number>; readonly keys: Map<string, number> } | undefined;
  #fullSyncAt: number | undefined;
  /** A request for a round that names no key or object. */
  #request: { readonly priority: Priority; readonly at: number } | undefined;
  #triggerTime = 0;
  #wasBulkSkipped = false;

  get priority(): Priority | undefined {
    if (this.#withdrawals.size > 0) return WITHDRAWAL;
    if (this.#additions.size > 0) return ADDITION;
    return this.#request?.priority ?? (this.hasBulkWork ? BULK : undefined);
  }

  /** The earliest time that `takeBatch` compares with `queuedBefore`, or Infinity if there is no work. */
  get oldestAt(): number {
    let oldestAt = Math.min(this.#fullSyncAt ?? Infinity, this.#request?.at ?? Infinity);
    for (const times of [this.#withdrawals, this.#additions, this.#bulk?.keys, this.#bulk?.objects])
      for (const at of times?.values() ?? []) oldestAt = Math.min(oldestAt, at);
    return oldestAt;
  }

  get bulkKeyCount(): number {
    return this.#bulk?.keys.size ?? 0;
  }

  /** The time at which batched changes need a round of their own. */
  get dueAt(): number {
    return this.batched ? Math.min(this.batched.minorDueAt, this.batched.additionsDueAt) : Infinity;
  }

  get hasBulkWork(): boolean {
    return this.#fullSyncAt !== undefined || this.bulkKeyCount > 0 || (this.#bulk?.objects.size ?? 0) > 0;
  }

  addKey(name: string, priority: Priority, at: number): void {
    if (priority !== BULK) this.batched?.deleteMinor(name);
    if (priority === WITHDRAWAL) this.hasNewWithdrawal = true;
    const keys =
      priority === WITHDRAWAL
        ? this.#withdrawals
        : priority === ADDITION
          ? this.#additions
          : this.#ensureBulk().keys;
    if (priority !== WITHDRAWAL && keys.size >= MAX_NAMES && !keys.has(name)) this.addAll(at);
    else keys.set(name, priority === BULK ? Math.min(at, keys.get(name) ?? at) : at);
  }

  /** Queues a withdrawal that an event of the endpoint itself showed. `uid` is that of the pod, if `key` is a pod's name. */
  addWithdrawal(key: string, at: number, uid?: string): void {
    this.addKey(key, WITHDRAWAL, at);
    this.observed ??= new ObservedWithdrawals();
    this.observed.add(key, uid);
  }

  /** Call when a round has ended: drops the observations of those of its `keys` that are no longer queued. */
  pruneObservedWithdrawals(keys: Iterable<string>): void {
    if (this.#withdrawals.size === 0) this.observed = undefined;
    if (!this.observed) return;
    for (const key of keys) if (!this.#withdrawals.has(key)) this.observed.delete(key);
  }

  /** Returns the earliest time of the queued withdrawals `keys`. */
  getWithdrawnAt(keys: readonly string[]): number {
    return keys.reduce(
      (earliest, key) => Math.min(earliest, this.#withdrawals.get(key) ?? Infinity),
      Infinity,
    );
  }

  ensureBatched(): BatchedChanges {
    this.batched ??= new BatchedChanges();
    return this.batched;
  }

  /**
   * Queues the batched changes that are due. If one minor change is due, all are queued, so that they share
   * writes.
   */
  promoteDueKeys(now: number): void {
    const { batched } = this;
    if (!batched) return;
    if (batched.additionsDueAt <= now) this.#promoteAdditions();
    if (batched.minorDueAt > now) return;
    for (const key of batched.minorChanges.keys()) this.addKey(key, ADDITION, now);
    this.sourceChangedAt = now;
  }

  addObject(name: string, at: number): void {
    const { objects } = this.#ensureBulk();
    if (objects.size < MAX_NAMES || objects.has(name))
      objects.set(name, Math.min(at, objects.get(name) ?? at));
    else this.addAll(at);
  }

  /** Queues a round's unsent objects ahead of the others, so that a later change cannot restart the work. */
  prependObjects(names: readonly string[], at: number): void {
    const { objects, keys } = this.#ensureBulk();
    this.#bulk = { objects: new Map([...names.map((name) => [name, at] as const), ...objects]), keys };
  }

  /** Queues a round that names no key or object. */
  requestSync(priority: Priority, at: number): void {
    this.#request = { priority: getHigherPriority(priority, this.#request?.priority), at };
  }

  addAll(at: number): void {
    this.#fullSyncAt = at;
  }

  /** Keeps the earliest trigger time. */
  addTriggerTime(seconds: number): void {
    if (seconds > 0 && (this.#triggerTime === 0 || seconds < this.#triggerTime)) this.#triggerTime = seconds;
  }

  /** Returns true if `key` has a queued addition that is later than `time`. */
  isAddedAfter(key: string, time: number): boolean {
    return (this.#additions.get(key) ?? -Infinity) > time;
  }

  /** Returns true if `key` or a full sync is queued. Queued objects that contain `key` do not count. */
  hasKey(key: string): boolean {
    const isNamed =
      this.#withdrawals.has(key) || this.#additions.has(key) || this.#bulk?.keys.has(key) === true;
    return isNamed || this.#fullSyncAt !== undefined;
  }

  getAddedKeys(): string[] {
    return [...this.#additions.keys()];
  }

  /** Yields the queued keys that are not withdrawals. */
  *iterateAddedKeys(): Generator<string> {
    yield* this.#additions.keys();
    yield* this.#bulk?.keys.keys() ?? [];
  }

  /** Returns true if the object `name` or a full sync is queued. */
  hasObject(name: string): boolean {
    return this.#fullSyncAt !== undefined || this.#bulk?.objects.has(name) === true;
  }

  /** Returns the queued and batched keys, or undefined if a full sync is queued. */
  getQueuedKeys(): string[] | undefined {
    if (this.#fullSyncAt !== undefined) return undefined;
    return [
      ...this.#withdrawals.keys(),
      ...this.#additions.keys(),
      ...(this.#bulk?.keys.keys() ?? []),
      ...(this.batched?.minorChanges.keys() ?? []),
      ...(this.batched?.additions.keys() ?? []),
    ];
  }

  /**
   * Dequeues the next round's work: withdrawals, and other changes up to `queuedBefore`. Returns undefined if
   * all queued work is newer than that.
   */
  takeBatch(now: number, queuedBefore: number, splitter?: WorkSplitter): WorkBatch | undefined {
    const request = this.#request && this.#request.at <= queuedBefore ? this.#request : undefined;
    if (request) this.#request = undefined;
    let changedAt = request?.at ?? Infinity;
    const drain = (
      names: Map<string, number> | undefined,
      until: number,
      getSize = getUnitSize,
    ): string[] => {
      const taken: string[] = [];
      let capacity = splitter?.roundSize ?? Infinity;
      for (const [name, at] of names ?? []) {
        if (capacity <= 0) break;
        if (at > until) continue;
        names?.delete(name);
        taken.push(name);
        capacity -= getSize(name);
        changedAt = Math.min(changedAt, at);
      }
      return taken;
    };

    const hasBatchedAdditions = this.#promoteAdditions();
    this.hasNewWithdrawal = false;
    const withdrawnKeys = drain(this.#withdrawals, Infinity);
    for (const name of withdrawnKeys) this.#additions.delete(name);
    let keys = withdrawnKeys.concat(drain(this.#additions, queuedBefore));
    const priority =
      withdrawnKeys.length > 0 ? WITHDRAWAL : keys.length > 0 ? ADDITION : (request?.priority ?? BULK);
    let objectNames: string[] = [];
    let isFullSync = false;
    // A round with a withdrawal skips the bulk work, but never twice in a row.
    this.#wasBulkSkipped =
      splitter !== undefined && priority === WITHDRAWAL && this.hasBulkWork && !this.#wasBulkSkipped;
    if (this.hasBulkWork && !this.#wasBulkSkipped) {
      if (this.#fullSyncAt !== undefined && this.#fullSyncAt <= queuedBefore) {
        changedAt = Math.min(changedAt, this.#fullSyncAt);
        if (splitter) this.#splitFullSync(splitter, this.#fullSyncAt);
        else isFullSync = true;
        this.#fullSyncAt = undefined;
      }
      objectNames = drain(this.#bulk?.objects, queuedBefore, (name) => 1 + (splitter?.countKeys(name) ?? 0));
      keys = keys.concat(drain(this.#bulk?.keys, queuedBefore));
    }
    if (changedAt === Infinity && this.priority !== undefined) return undefined;
    changedAt = Math.min(changedAt, now);
    const triggerTime = this.#triggerTime;
    if (this.bulkKeyCount === 0) this.#triggerTime = 0;
    return {
      isFullSync,
      keys,
      withdrawnKeys: new Set(withdrawnKeys),
      hasBatchedAdditions,
      objectNames,
      priority,
      changedAt,
      triggerTime,
    };
  }

  /** Requeues the work that a round did not finish: `names`, or by default the whole `batch`. */
  requeue(batch: WorkBatch, names: Pick<WorkBatch, "keys" | "objectNames"> = batch): void {
    const { keys, objectNames } = names;
    // Bulk work that returns untried keeps its turn, or a withdrawal that fails in every sync would starve it.
    if (names === batch && objectNames.length > 0) this.#wasBulkSkipped = true;
    if (batch.isFullSync) this.addAll(this.#fullSyncAt ?? batch.changedAt);
    const priority = batch.priority === BULK || batch.objectNames.length > 0 ? BULK : ADDITION;
    this.requestSync(priority, batch.changedAt);
    for (const key of keys)
      this.addKey(key, batch.withdrawnKeys.has(key) ? WITHDRAWAL : priority, batch.changedAt);
    for (const name of objectNames) this.addObject(name, batch.changedAt);
    this.addTriggerTime(batch.triggerTime);
  }

  #promoteAdditions(): boolean {
    const additions = this.batched?.additions;
    if (!additions?.size) return false;
    for (const [key, at] of additions) {
      this.addKey(key, ADDITION, at);
      this.sourceChangedAt = Math.max(this.sourceChangedAt, at);
    }
    additions.clear();
    return true;
  }

  #splitFullSync(splitter: WorkSplitter, at: number): void {
    const { objects, unpublishedKeys } = splitter.listAll();
    // Queued work keeps its position, so a stream of full syncs rotates through the objects.
    const bulk = this.#ensureBulk();
    for (const name of objects) bulk.objects.set(name, bulk.objects.get(name) ?? at);
    for (const name of unpublishedKeys) bulk.keys.set(name, bulk.keys.get(name) ?? at);
  }

  #ensureBulk(): { objects: Map<string, number>; keys: Map<string, number> } {
    this.#bulk ??= { objects: new Map(), keys: new Map() };
    return this.#bulk;
  }
}

const getUnitSize = (_name: string): number => 1;
