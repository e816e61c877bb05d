import { type Clock, getBackoffMs } from "../util/clock.ts";
import { Shards } from "../util/hash.ts";
import { sumBy } from "../util/numbers.ts";
import { ChangeSet } from "./change-set.ts";
import { BULK, getConcurrencyLimit, getPriorityOrder, type Priority } from "./priority.ts";

/** When a key is synced next, unless an event comes first. */
export interface RequeueResult {
  /** The delay for the work that remains in the key's changes. Infinity waits for `wake` or an event. */
  readonly retryAfterMs: number;
  /** The time of a sync that needs no work, or Infinity. It applies only while the key has none. */
  readonly requeueAt: number;
}

/**
 * Runs one sync of `key`. A slow sync calls `releaseWorker`, and then does not count against the concurrency.
 */
export type SyncHandler = (
  key: string,
  changes: ChangeSet,
  releaseWorker: () => void,
) => Promise<RequeueResult>;

export interface QueueObserver {
  onAdd(): void;
  onStart(queuedMs: number): void;
  onFinish(durationMs: number): void;
  /** The handler rejected. `key` is synced in full after a backoff. */
  onError(key: string, error: unknown): void;
}

export interface QueueOptions {
  readonly clock: Clock;
  readonly shardCount: number;
  readonly concurrency: number;
  readonly observer: QueueObserver;
}

interface QueueItem {
  readonly key: string;
  readonly shard: Shard;
  readonly changes: ChangeSet;
  /** The earliest time at which the work in `changes` runs. */
  retryAt: number;
  requeueAt: number;
  /** How often the handler has rejected for this item. */
  rejectionCount: number;
  state:
    | { readonly type: "idle" }
    | { readonly type: "waiting"; readonly until: number; readonly cancel: () => void }
    | { readonly type: "ready"; readonly priority: Priority; readonly since: number }
    | { readonly type: "running"; readonly since: number };
}

interface Shard {
  readonly items: Map<string, QueueItem>;
  readonly readyQueues: readonly [Set<QueueItem>, Set<QueueItem>, Set<QueueItem>];
}

/** The number of syncs that start before the event loop handles I/O. */
const MAX_STARTS_PER_TURN = 4;
/** Each sync that has released its worker holds its planned writes in memory. */
const MAX_RELEASED_WORKERS = 1000;
const IDLE = { type: "idle" } as const;

/**
 * A sharded priority queue of Service keys, each with its merged changes. Shards are served round-robin, and
 * a key never runs twice at once. A running or waiting key is in no ready queue, so it blocks no other key.
 */
export class WorkQueue {
  /** The number of syncs started. */
  syncCount = 0;
  readonly #options: QueueOptions;
  readonly #shards: Shards<Shard>;
  readonly #readyCounts: [number, number, number] = [0, 0, 0];
  readonly #running = new Map<QueueItem, Promise<void>>();
  readonly #released = new Set<QueueItem>();
  #state: { type: "new" | "closed" } | { type: "open"; handler: SyncHandler } = { type: "new" };
  #nextShard = 0;
  #cancelDispatch: (() => void) | undefined;

  constructor(options: QueueOptions) {
    this.#options = options;
    this.#shards = new Shards(options.shardCount, () => ({
      items: new Map(),
      readyQueues: [new Set(), new Set(), new Set()],
    }));
  }

  /** The number of keys that are ready to run. */
  get depth(): number {
    return this.#readyCounts[0] + this.#readyCounts[1] + this.#readyCounts[2];
  }

  get size(): number {
    return sumBy(this.#shards.all, ({ items }) => items.size);
  }

  /** Returns true if `key` is waiting, ready or being synced. */
  has(key: string): boolean {
    return this.#shards.getShard(key).items.has(key);
  }

  /** Returns the keys that are being synced, with their start times. */
  listRunning(): { readonly key: string; readonly since: number }[] {
    return [...this.#running.keys()].flatMap(({ key, state }) =>
      state.type === "running" ? { key, since: state.since } : [],
    );
  }

  /** Calls `record` with the changes of `key`, and schedules a sync within `delayMs`. */
  add(key: string, delayMs: number, record: (changes: ChangeSet) => void): void {
    const shard = this.#shards.getShard(key);
    let item = shard.items.get(key);
    if (!item) {
      const changes = new ChangeSet();
      item = { key, shard, changes, retryAt: Infinity, requeueAt: Infinity, rejectionCount: 0, state: IDLE };
      shard.items.set(key, item);
    }
    record(item.changes);
    this.#schedule(item, delayMs);
  }

  /** Ends the delay of `key`, or of all keys. */
  wake(key?: string): void {
    const items = key === undefined ? this.#listItems() : [this.#shards.getShard(key).items.get(key)];
    for (const item of items) {
      if (!item) continue;
      if (item.requeueAt < Infinity) item.requeueAt = 0;
      this.#schedule(item, 0);
    }
  }

  start(handler: SyncHandler): void {
    if (this.#state.type === "new") this.#state = { type: "open", handler };
    this.#dispatchSoon(true);
  }

  /** Starts no further sync, and resolves when the running ones have ended. */
  async shutDown(): Promise<void> {
    this.#state = { type: "closed" };
    this.#cancelDispatch?.();
    for (const item of this.#listItems()) if (item.state.type === "waiting") item.state.cancel();
    await Promise.all(this.#running.values());
  }

  #listItems(): QueueItem[] {
    return this.#shards.all.flatMap(({ items }) => [...items.values()]);
  }

  #schedule(item: QueueItem, delayMs: number, afterIo = false, now = this.#options.clock.now()): void {
    const { clock, observer } = this.#options;
    const { state } = item;
    item.retryAt = Math.min(item.retryAt, now + delayMs);
    if (this.#state.type === "closed" || state.type === "running") return;
    const { changes } = item;
    if (changes.dueAt <= now) item.retryAt = now;
    changes.promoteDueKeys(now);
    const hasWork = changes.priority !== undefined;
    if (!hasWork) item.retryAt = Infinity;
    const runAt = Math.min(hasWork ? item.retryAt : item.requeueAt, changes.dueAt);
    const priority = changes.priority ?? BULK;
    if (state.type === "ready") {
      if (state.priority === priority) return;
      this.#removeReady(item, state.priority);
    } else {
      if (state.type === "waiting" && state.until === runAt && runAt > now) return;
      if (state.type === "waiting") state.cancel();
      if (runAt > now) {
        const cancel =
          runAt === Infinity ? () => {} : clock.after(runAt - now, () => this.#endWait(item, runAt));
        item.state = { type: "waiting", until: runAt, cancel };
        if (runAt === Infinity && !hasWork) item.shard.items.delete(item.key);
        return;
      }
    }
    if (state.type !== "ready") observer.onAdd();
    item.state = { type: "ready", priority, since: state.type === "ready" ? state.since : now };
    item.shard.readyQueues[priority].add(item);
    this.#readyCounts[priority]++;
    this.#dispatchSoon(afterIo);
  }

  #endWait(item: QueueItem, until: number): void {
    item.state = IDLE;
    // A timer can fire a fraction of a millisecond before the clock reaches its deadline.
    this.#schedule(item, Infinity, false, Math.max(until, this.#options.clock.now()));
  }

  #removeReady(item: QueueItem, priority: Priority): void {
    item.shard.readyQueues[priority].delete(item);
    this.#readyCounts[priority]--;
  }

  /**
   * Dispatches after pending I/O, or in a microtask: that needs no timer, and still merges the events of one
   * read.
   */
  #dispatchSoon(afterIo: boolean): void {
    if (this.#cancelDispatch || this.#state.type !== "open" || this.depth === 0) return;
    if (afterIo) {
      this.#cancelDispatch = this.#options.clock.after(0, this.#dispatch);
    } else {
      this.#cancelDispatch = () => {};
      void Promise.resolve().then(this.#dispatch);
    }
  }

  readonly #dispatch = (): void => {
    this.#cancelDispatch = undefined;
    for (let startCount = 0; this.#state.type === "open"; startCount++) {
      if (startCount === MAX_STARTS_PER_TURN) {
        this.#dispatchSoon(true);
        return;
      }
      const item = this.#dequeue();
      if (!item) return;
      this.#running.set(item, this.#run(item, this.#state.handler));
    }
  };

  #dequeue(): QueueItem | undefined {
    const shards = this.#shards.all;
    const busyCount = this.#running.size - Math.min(this.#released.size, MAX_RELEASED_WORKERS);
    for (const priority of getPriorityOrder(this.syncCount)) {
      if (this.#readyCounts[priority] === 0) continue;
      if (busyCount >= getConcurrencyLimit(priority, this.#options.concurrency)) continue;
      for (;;) {
        this.#nextShard = (this.#nextShard + 1) % shards.length;
        const readyQueue = shards[this.#nextShard]?.readyQueues[priority];
        const item = readyQueue?.size ? readyQueue.values().next().value : undefined;
        if (!item) continue;
        this.syncCount++;
        this.#removeReady(item, priority);
        return item;
      }
    }
    return undefined;
  }

  async #run(item: QueueItem, handler: SyncHandler): Promise<void> {
    const { clock, observer } = this.#options;
    const running = { type: "running" as const, since: clock.now() };
    if (item.state.type === "ready") observer.onStart(running.since - item.state.since);
    item.state = running;
    item.retryAt = Infinity;
    let result: RequeueResult;
    try {
      result = await handler(item.key, item.changes, () => {
        this.#released.add(item);
        this.#dispatchSoon(true);
      });
    } catch (error) {
      observer.onError(item.key, error);
      // The work that the handler had taken is unknown.
      item.changes.addAll(running.since);
      result = { retryAfterMs: getBackoffMs(clock, ++item.rejectionCount), requeueAt: Infinity };
    }
    observer.onFinish(clock.now() - running.since);
    this.#running.delete(item);
    this.#released.delete(item);
    item.state = IDLE;
    item.requeueAt = result.requeueAt;
    this.#schedule(item, result.retryAfterMs, true);
    this.#dispatchSoon(true);
  }
}
