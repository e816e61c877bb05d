import type { Ref } from "../client/cluster.ts";
import { getOrCreate } from "../util/multi-map.ts";

/** Values by namespace and name. Nested maps avoid building and retaining a joined key for each value. */
export class Store<T> {
  readonly #namespaces = new Map<string, Map<string, T>>();
  #size = 0;

  get size(): number {
    return this.#size;
  }

  get(namespace: string, name: string): T | undefined {
    return this.#namespaces.get(namespace)?.get(name);
  }

  set({ namespace, name }: Ref, value: T): void {
    const names = getOrCreate(this.#namespaces, namespace, createMap<T>);
    this.#size -= names.size;
    this.#size += names.set(name, value).size;
  }

  delete({ namespace, name }: Ref): void {
    const names = this.#namespaces.get(namespace);
    if (!names?.delete(name)) return;
    this.#size--;
    if (names.size === 0) this.#namespaces.delete(namespace);
  }

  clear(): void {
    this.#namespaces.clear();
    this.#size = 0;
  }

  /** Yields the values in `namespace`, or in all namespaces if it is "". */
  *values(namespace = ""): Generator<T> {
    if (namespace) yield* this.#namespaces.get(namespace)?.values() ?? [];
    else for (const names of this.#namespaces.values()) yield* names.values();
  }

  countInNamespace(namespace: string): number {
    return namespace ? (this.#namespaces.get(namespace)?.size ?? 0) : this.#size;
  }
}

function createMap<T>(): Map<string, T> {
  return new Map();
}
