/**
 * The queued withdrawals that an event of the endpoint's own source showed. Only these are written without a
 * confirmation: a key that is merely absent from a cache may be newer than that cache.
 */
export class ObservedWithdrawals {
  /** True if another client has written since all keys were last marked as unapplied, and may have undone some. */
  mayBeReverted = false;
  /** The end of the backoff after a failed write. A new withdrawal ends it. */
  notBefore = -Infinity;
  /** By key, the uids of the pods that were withdrawn. Empty if the key alone identifies the endpoint. */
  readonly #uidsByKey = new Map<string, readonly string[]>();
  readonly #unappliedKeys = new Set<string>();

  get hasUnapplied(): boolean {
    return this.#unappliedKeys.size > 0;
  }

  add(key: string, uid?: string): void {
    const uids = this.#uidsByKey.get(key) ?? [];
    this.#uidsByKey.set(key, uid === undefined || uids.includes(uid) ? uids : [...uids, uid]);
    this.#unappliedKeys.add(key);
    this.notBefore = -Infinity;
  }

  delete(key: string): void {
    this.#uidsByKey.delete(key);
    this.#unappliedKeys.delete(key);
  }

  /** Marks `keys`, by default all, as not yet written. */
  markUnapplied(keys: Iterable<string> = this.#uidsByKey.keys()): void {
    for (const key of keys) if (this.#uidsByKey.has(key)) this.#unappliedKeys.add(key);
  }

  /** Marks up to `maxCount` keys as written, and returns them with their uids. */
  takeUnapplied(maxCount: number): Map<string, readonly string[]> {
    const taken = new Map<string, readonly string[]>();
    for (const key of this.#unappliedKeys) {
      if (taken.size >= maxCount) break;
      this.#unappliedKeys.delete(key);
      taken.set(key, this.#uidsByKey.get(key) ?? []);
    }
    return taken;
  }
}
