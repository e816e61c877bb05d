import type { PortGroupKey } from "../api/port-group.ts";
import type { Slice } from "../api/published.ts";
import { isMisnamed } from "../api/slice-name.ts";
import { MultiMap } from "../util/multi-map.ts";

/**
 * One manager's slices of one Service, indexed so that a round finds the slices that it needs without a scan.
 */
export class SliceIndex {
  readonly #fill: number;
  readonly #byName = new Map<string, Slice>();
  readonly #byKey = new MultiMap<string, string>();
  /**
   * Slice names by family. A non-full slice is also under its port group, or under "empty <family>" if it is
   * empty.
   */
  readonly #capacityIndex = new MultiMap<string, string>();
  /** The names of the misnamed slices that are not being deleted. Most Services never have one. */
  #misnamed: Set<string> | undefined;

  /** A slice is full once it has `fill` endpoints. */
  constructor(fill: number) {
    this.#fill = fill;
  }

  get size(): number {
    return this.#byName.size;
  }

  /** The number of distinct keys in the slices. */
  get keyCount(): number {
    return this.#byKey.size;
  }

  get(name: string): Slice | undefined {
    return this.#byName.get(name);
  }

  listAll(): Iterable<Slice> {
    return this.#byName.values();
  }

  hasKey(key: string): boolean {
    return this.#byKey.has(key);
  }

  listByKey(key: string): Iterable<Slice> {
    return this.#resolve(this.#byKey.get(key));
  }

  hasFamily(family: string): boolean {
    return this.#capacityIndex.has(family);
  }

  listByFamily(family: string): Iterable<Slice> {
    return this.#resolve(this.#capacityIndex.get(family));
  }

  listNonFull(group: PortGroupKey): Iterable<Slice> {
    return this.#resolve(this.#capacityIndex.get(group));
  }

  listEmpty(family: string): Iterable<Slice> {
    return this.#resolve(this.#capacityIndex.get(`empty ${family}`));
  }

  listMisnamed(): Iterable<Slice> {
    return this.#misnamed ? this.#resolve(this.#misnamed) : [];
  }

  /** Stores `slice` under `name`, or removes that entry if `slice` is undefined. */
  set(name: string, slice: Slice | undefined): void {
    const previous = this.#byName.get(name);
    if (slice) this.#byName.set(name, slice);
    else this.#byName.delete(name);

    if (previous?.family !== slice?.family) this.#reindex(name, previous?.family, slice?.family);
    this.#reindex(name, this.#getCapacityKey(previous), this.#getCapacityKey(slice));

    if (slice && !slice.deleting && isMisnamed(slice))
      this.#misnamed = (this.#misnamed ?? new Set()).add(name);
    else this.#misnamed?.delete(name);

    // Most writes change one entry, so the common prefix and suffix are skipped.
    const [before, after] = [previous?.keys ?? [], slice?.keys ?? []];
    let [head, tail] = [0, 0];
    const minLength = Math.min(before.length, after.length);
    while (head < minLength && before[head] === after[head]) head++;
    while (head + tail < minLength && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
    for (const key of before.slice(head, before.length - tail))
      if (!after.includes(key)) this.#byKey.delete(key, name);
    for (const key of after.slice(head, after.length - tail)) this.#byKey.add(key, name);
  }

  #getCapacityKey(slice: Slice | undefined): string | undefined {
    if (!slice || slice.keys.length >= this.#fill) return undefined;
    return slice.keys.length === 0 ? `empty ${slice.family}` : slice.group;
  }

  #reindex(name: string, from: string | undefined, to: string | undefined): void {
    if (from === to) return;
    if (from !== undefined) this.#capacityIndex.delete(from, name);
    if (to !== undefined) this.#capacityIndex.add(to, name);
  }

  *#resolve(names: Iterable<string>): Generator<Slice> {
    for (const name of names) yield this.#byName.get(name) as Slice;
  }
}
