import type { Ref, Scope } from "../../client/cluster.ts";
import { compileLabelSelector } from "./label-selector.ts";
import type { StoredObject } from "./stored.ts";

/** One write. For a deletion, `object` is the final state with the resourceVersion of the deletion. */
export interface Change {
  readonly version: number;
  readonly at: number;
  readonly object: StoredObject;
  readonly before: StoredObject | undefined;
  readonly deleted: boolean;
}

export function createScopeFilter({
  namespace,
  name,
  labelSelector: selector,
}: Scope): (object: StoredObject) => boolean {
  const matchesLabels = compileLabelSelector(selector);
  return ({ metadata }) =>
    (!namespace || metadata.namespace === namespace) &&
    (!name || metadata.name === name) &&
    matchesLabels(metadata.labels);
}

/** The objects of one kind, and their recent changes. */
export class Table {
  readonly listeners = new Set<(change: Change) => void>();
  readonly #namespaces = new Map<string, Map<string, StoredObject>>();
  readonly #historyLimit: number;
  #history: Change[] = [];
  /** The history contains every change after this resourceVersion. */
  #compactedVersion = 0;

  constructor(historyLimit: number) {
    this.#historyLimit = historyLimit;
  }

  get({ namespace, name }: Ref): StoredObject | undefined {
    return this.#namespaces.get(namespace)?.get(name);
  }

  select(scope: Scope): StoredObject[] {
    const matches = createScopeFilter(scope);
    const selected: StoredObject[] = [];
    for (const objects of selectValues(this.#namespaces, scope.namespace)) {
      for (const object of selectValues(objects, scope.name)) if (matches(object)) selected.push(object);
    }
    return selected;
  }

  commit(change: Change): void {
    this.#store(change.object, change.deleted);
    this.#history.push(change);
    if (this.#history.length > 2 * this.#historyLimit) {
      this.#compactedVersion = this.#history.splice(0, this.#historyLimit + 1).at(-1)?.version ?? 0;
    }
    for (const listener of this.listeners) listener(change);
  }

  /** Returns the changes after `version`, or undefined if some of them have been compacted. */
  getChangesAfter(version: number): Change[] | undefined {
    if (version < this.#compactedVersion) return undefined;
    return this.#history.slice(this.#history.findLastIndex((change) => change.version <= version) + 1);
  }

  compact(version: number): void {
    this.#history = [];
    this.#compactedVersion = version;
  }

  replaceAll(objects: readonly StoredObject[]): void {
    this.#namespaces.clear();
    for (const object of objects) this.#store(object, false);
  }

  #store(object: StoredObject, deleted: boolean): void {
    const { namespace = "", name } = object.metadata;
    const objects = this.#namespaces.get(namespace) ?? new Map<string, StoredObject>();
    if (deleted) objects.delete(name);
    else objects.set(name, object);
    if (objects.size > 0) this.#namespaces.set(namespace, objects);
    else this.#namespaces.delete(namespace);
  }
}

function selectValues<T>(map: ReadonlyMap<string, T>, key: string | undefined): Iterable<T> {
  if (!key) return map.values();
  const value = map.get(key);
  return value ? [value] : [];
}
