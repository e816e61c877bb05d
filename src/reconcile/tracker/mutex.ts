/** A first-in, first-out mutex. Locking a free one allocates nothing. */
export class Mutex {
  #isLocked = false;
  #waiters: (() => void)[] | undefined;

  get isLocked(): boolean {
    return this.#isLocked;
  }

  /** Returns undefined if the mutex was free, and otherwise a promise that resolves when it is acquired. */
  lock(): Promise<void> | undefined {
    if (!this.#isLocked) {
      this.#isLocked = true;
      return undefined;
    }
    return new Promise((resolve) => {
      this.#waiters ??= [];
      this.#waiters.push(resolve);
    });
  }

  unlock(): void {
    const next = this.#waiters?.shift();
    if (next) next();
    else this.#isLocked = false;
  }
}
