/**
 * Maps each key to a set of values. Most index keys have one value, which is stored without allocating a Set.
 */
export class MultiMap<K, V extends string | object> {
  readonly #entries = new Map<K, V | Set<V>>();

  /** The number of keys. */
  get size(): number {
    return this.#entries.size;
  }

  has(key: K): boolean {
    return this.#entries.has(key);
  }

  keys(): Iterable<K> {
    return this.#entries.keys();
  }

  get(key: K): Iterable<V> {
    const values = this.#entries.get(key);
    if (values === undefined) return [];
    return values instanceof Set ? values : [values];
  }

  count(key: K): number {
    const values = this.#entries.get(key);
    if (values === undefined) return 0;
    return values instanceof Set ? values.size : 1;
  }

  add(key: K, value: V): void {
    const values = this.#entries.get(key);
    if (values === undefined) this.#entries.set(key, value);
    else if (values instanceof Set) values.add(value);
    else if (values !== value) this.#entries.set(key, new Set([values, value]));
  }

  delete(key: K, value: V): void {
    const values = this.#entries.get(key);
    if (values === value || (values instanceof Set && values.delete(value) && values.size === 0)) {
      this.#entries.delete(key);
    }
  }
}

/** Returns the value for `key`. If there is none, inserts and returns the result of `create`. */
export function getOrCreate<K, V>(
  map: { get(key: K): V | undefined; set(key: K, value: V): unknown },
  key: K,
  create: () => NoInfer<V>,
): V {
  let value = map.get(key);
  if (value === undefined) {
    value = create();
    map.set(key, value);
  }
  return value;
}
