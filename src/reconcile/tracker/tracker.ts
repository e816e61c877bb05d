import type { Endpoints, Slice } from "../../api/published.ts";
import { getObjectKey, type Service } from "../../api/service.ts";
import { SliceIndex } from "../../planner/slice-index.ts";
import { Shards } from "../../util/hash.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import { sumBy } from "../../util/numbers.ts";
import { ServiceEntry } from "./service-entry.ts";
import { buildStaleFreshness, IDLE_STATE, type SyncState } from "./sync-state.ts";

/** Beyond this many pruned keys, all caches are confirmed once instead, which bounds the memory. */
const MAX_STALE_KEYS = 1000;

/**
 * The sharded map of entries by Service key. The write-through caches feed it, so it always includes our own
 * writes.
 */
export class Tracker {
  readonly #shards: Shards<Map<string, ServiceEntry>>;
  readonly #fill: number;
  readonly #onAllStale: (since: number) => void;
  /** The state of a new entry. A previous leader may have published for a Service that we have not yet observed. */
  #initialState = IDLE_STATE;
  /** For pruned keys whose caches were possibly stale, the time up to which a new entry must confirm them. */
  readonly #staleSinceByKey = new Map<string, number>();

  /**
   * A slice with fewer than `fill` endpoints has free capacity. `onAllStale` is called when every Service needs its
   * caches confirmed up to `since`.
   */
  constructor(shardCount: number, fill: number, onAllStale: (since: number) => void = () => {}) {
    this.#shards = new Shards(shardCount, () => new Map());
    this.#fill = fill;
    this.#onAllStale = onAllStale;
  }

  get size(): number {
    return sumBy(this.#shards.all, ({ size }) => size);
  }

  find(key: string): ServiceEntry | undefined {
    return this.#shards.getShard(key).get(key);
  }

  getOrCreate(key: string): ServiceEntry {
    const existing = this.find(key);
    if (existing) return existing;
    const since = this.#staleSinceByKey.get(key);
    this.#staleSinceByKey.delete(key);
    const entry = new ServiceEntry(key, since === undefined ? this.#initialState : buildStaleState(since));
    this.#shards.getShard(key).set(key, entry);
    return entry;
  }

  *entries(): Generator<ServiceEntry> {
    for (const shard of this.#shards.all) yield* shard.values();
  }

  putService(ref: Service, service: Service | undefined, keepsDerived = false): ServiceEntry {
    const entry = this.getOrCreate(getObjectKey(ref));
    if (service?.uid !== entry.service?.uid) entry.reportedHints = entry.reportedConditions = undefined;
    if (service && service.uid !== entry.service?.uid) entry.orphan = entry.managedEndpointsUid = undefined;
    entry.service = service;
    if (!keepsDerived) entry.derived = undefined;
    return entry;
  }

  putEndpoints(ref: Endpoints, endpoints: Endpoints | undefined): ServiceEntry {
    const entry = this.getOrCreate(getObjectKey(ref));
    entry.endpoints = endpoints;
    return entry;
  }

  /** Sets or removes a slice under the Service and manager that `ref` names. */
  putSlice(ref: Slice, slice: Slice | undefined): ServiceEntry {
    const entry = this.getOrCreate(`${ref.namespace}/${ref.service}`);
    const index = getOrCreate(entry.slices, ref.manager, () => new SliceIndex(this.#fill));
    index.set(ref.name, slice);
    if (index.size === 0) entry.slices.delete(ref.manager);
    return entry;
  }

  /** Makes every manager's first sync of a Service confirm its caches up to `since`. */
  markAllStale(since: number): void {
    this.#markNewEntriesStale(since);
    for (const entry of this.entries()) entry.initialState = this.#initialState;
  }

  /** Removes `entry` if it holds no object and no sync is using it. */
  prune(entry: ServiceEntry): void {
    if (entry.service || entry.endpoints || entry.slices.size > 0) return;
    const states = [...entry.states.values()];
    if (states.some(({ mutex, suspension }) => mutex.isLocked || suspension)) return;
    this.#shards.getShard(entry.key).delete(entry.key);
    const getStaleSince = ({ freshness }: SyncState): number =>
      freshness.type === "fresh" ? -Infinity : freshness.since;
    const since = Math.max(
      getStaleSince(entry.initialState),
      ...states.map(({ state }) => getStaleSince(state)),
    );
    if (since > getStaleSince(this.#initialState)) this.#staleSinceByKey.set(entry.key, since);
    if (this.#staleSinceByKey.size > MAX_STALE_KEYS)
      this.#markNewEntriesStale(Math.max(...this.#staleSinceByKey.values()));
  }

  /** `since` must be no earlier than any time in `#staleSinceByKey`. */
  #markNewEntriesStale(since: number): void {
    this.#initialState = buildStaleState(since);
    this.#staleSinceByKey.clear();
    this.#onAllStale(since);
  }
}

function buildStaleState(since: number): SyncState {
  return { ...IDLE_STATE, freshness: buildStaleFreshness(since) };
}
