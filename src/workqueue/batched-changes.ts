/** A change that does not affect traffic. It waits until `dueAt` for another write of its slice. */
export interface MinorChange {
  readonly changedAt: number;
  readonly dueAt: number;
  /** The pod's published address, or "" if it is not published. */
  readonly address: string;
}

/** The changes of one Service that are delayed so that they can share a write. */
export class BatchedChanges {
  /** Oldest first. */
  readonly minorChanges = new Map<string, MinorChange>();
  /** The time of each addition that came in a burst. The next round takes them all. */
  readonly additions = new Map<string, number>();
  readonly #keysByAddress = new Map<string, string>();
  #additionsDueAt = Infinity;

  get isEmpty(): boolean {
    return this.minorChanges.size === 0 && this.additions.size === 0;
  }

  get minorDueAt(): number {
    return this.minorChanges.values().next().value?.dueAt ?? Infinity;
  }

  get additionsDueAt(): number {
    return this.additions.size > 0 ? this.#additionsDueAt : Infinity;
  }

  addMinor(key: string, change: MinorChange): void {
    if (this.minorChanges.has(key) || this.additions.has(key)) return;
    this.minorChanges.set(key, change);
    if (change.address) this.#keysByAddress.set(change.address, key);
  }

  addAddition(key: string, changedAt: number, dueAt: number): void {
    if (this.additions.size === 0) this.#additionsDueAt = dueAt;
    this.deleteMinor(key);
    if (!this.additions.has(key)) this.additions.set(key, changedAt);
  }

  findMinorKey(address: string): string | undefined {
    return this.#keysByAddress.get(address);
  }

  deleteMinor(key: string): void {
    const change = this.minorChanges.get(key);
    if (!change) return;
    this.minorChanges.delete(key);
    if (this.#keysByAddress.get(change.address) === key) this.#keysByAddress.delete(change.address);
  }

  clear(): void {
    this.minorChanges.clear();
    this.additions.clear();
    this.#keysByAddress.clear();
  }
}
