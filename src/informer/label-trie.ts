import { getOrCreate } from "../util/multi-map.ts";

/** Values indexed by label set. A lookup visits only the subsets of the given labels. */
export class LabelTrie<T> {
  #values: T[] | undefined;
  #children: Map<string, LabelTrie<T>> | undefined;

  get isEmpty(): boolean {
    return !this.#values?.length && !this.#children?.size;
  }

  /** A given set of `labels` must always be passed in the same order. */
  add(labels: readonly string[], value: T): void {
    let node: LabelTrie<T> = this;
    for (const label of labels) {
      node.#children ??= new Map();
      node = getOrCreate(node.#children, label, () => new LabelTrie());
    }
    node.#values = (node.#values ?? []).concat([value]);
  }

  delete([label, ...rest]: readonly string[], value: T): void {
    if (label === undefined) {
      this.#values = this.#values?.filter((other) => other !== value);
      return;
    }
    const child = this.#children?.get(label);
    child?.delete(rest, value);
    if (child?.isEmpty) this.#children?.delete(label);
  }

  /** Appends to `found` the values whose label set is a subset of `labels`, and returns `found`. */
  findMatches(labels: readonly string[], found: T[] = []): T[] {
    for (const value of this.#values ?? []) found.push(value);
    if (this.#children) for (const label of labels) this.#children.get(label)?.findMatches(labels, found);
    return found;
  }
}
