const CAPACITY = 2048;

/**
 * Deduplicates equal values. The table is cleared at `CAPACITY`, which bounds its memory and costs only a
 * second copy of the values that are still in use.
 */
export class Interner<T> {
  readonly #values = new Map<string, T>();

  get(key: string): T | undefined {
    return this.#values.get(key);
  }

  intern(key: string, value: T): T {
    const existing = this.#values.get(key);
    if (existing !== undefined) return existing;
    if (this.#values.size >= CAPACITY) this.#values.clear();
    this.#values.set(key, value);
    return value;
  }
}
