import type { Pod } from "../api/pod.ts";
import type { StringMap } from "../api/protobuf/messages.ts";
import { matchesSelector, type Selector } from "../api/selector.ts";
import { getObjectKey, type Service } from "../api/service.ts";
import { MultiMap } from "../util/multi-map.ts";
import { sumBy } from "../util/numbers.ts";
import { LabelTrie } from "./label-trie.ts";

/**
 * Pods that share one labels object and therefore match the same Services. A ReplicaSet is usually one group.
 */
interface PodGroup {
  readonly labels: StringMap;
  serviceKeys: readonly string[];
}

/** One selector in one namespace, and the keys of the Services that use it. */
interface SharedSelector {
  readonly selector: Selector;
  serviceKeys: readonly string[];
}

const NO_KEYS: readonly string[] = [];
/** Limits the depth of the trie. Further labels would exclude few additional candidates. */
const MAX_PATH_LENGTH = 8;

/**
 * Finds a pod's Services and a Service's pods without a scan, however many labels they share. A pair is a
 * label key and value qualified by namespace. Selectors are evaluated only when a pod group or a selector is
 * added.
 */
export class SelectorIndex {
  readonly #podGroups = new Map<StringMap, PodGroup>();
  readonly #selectors = new Map<string, SharedSelector>();
  readonly #podNames = new MultiMap<PodGroup, string>();
  readonly #matches = new MultiMap<SharedSelector, PodGroup>();
  readonly #podGroupsByPair = new MultiMap<string, PodGroup>();
  readonly #selectorsByPairs = new LabelTrie<SharedSelector>();

  get size(): number {
    const maps = [this.#podGroups, this.#selectors, this.#podNames, this.#matches, this.#podGroupsByPair];
    return sumBy(maps, ({ size }) => size) + (this.#selectorsByPairs.isEmpty ? 0 : 1);
  }

  /** Returns the keys of the Services that select `pod`, which must be in the index. */
  getServiceKeys(pod: Pod | undefined): readonly string[] {
    return (pod && this.#podGroups.get(pod.labels)?.serviceKeys) ?? NO_KEYS;
  }

  *listPodNames(namespace: string, selector: Selector): Generator<string> {
    const shared = this.#selectors.get(`${namespace} ${selector.text}`);
    const podGroups = shared ? this.#matches.get(shared) : this.#findPodGroups(namespace, selector);
    for (const podGroup of podGroups) yield* this.#podNames.get(podGroup);
  }

  replacePod(before: Pod | undefined, after: Pod | undefined): void {
    if (before?.labels === after?.labels) return;
    if (before) this.#removePod(before);
    if (after) this.#podNames.add(this.#podGroups.get(after.labels) ?? this.#addPodGroup(after), after.name);
  }

  replaceService(before: Service | undefined, after: Service | undefined): void {
    if (before?.selector?.text === after?.selector?.text) return;
    if (before?.selector) this.#removeService(getObjectKey(before), before.namespace, before.selector);
    if (after?.selector) this.#addService(getObjectKey(after), after.namespace, after.selector);
  }

  #addService(key: string, namespace: string, selector: Selector): void {
    let shared = this.#selectors.get(`${namespace} ${selector.text}`);
    if (!shared) {
      shared = { selector, serviceKeys: NO_KEYS };
      this.#selectors.set(`${namespace} ${selector.text}`, shared);
      for (const path of getTriePaths(namespace, selector)) this.#selectorsByPairs.add(path, shared);
      for (const podGroup of this.#findPodGroups(namespace, selector)) this.#matches.add(shared, podGroup);
    }
    for (const holder of [shared, ...this.#matches.get(shared)])
      holder.serviceKeys = holder.serviceKeys.concat(key);
  }

  #removeService(key: string, namespace: string, selector: Selector): void {
    const shared = this.#selectors.get(`${namespace} ${selector.text}`);
    if (!shared) return;
    const podGroups = [...this.#matches.get(shared)];
    for (const holder of [shared, ...podGroups])
      holder.serviceKeys = holder.serviceKeys.filter((other) => other !== key);
    if (shared.serviceKeys.length > 0) return;
    this.#selectors.delete(`${namespace} ${selector.text}`);
    for (const path of getTriePaths(namespace, selector)) this.#selectorsByPairs.delete(path, shared);
    for (const podGroup of podGroups) this.#matches.delete(shared, podGroup);
  }

  #addPodGroup(pod: Pod): PodGroup {
    const pairs = getPodPairs(pod);
    const selectors = this.#selectorsByPairs
      .findMatches(pairs)
      .filter(({ selector }) => matchesSelector(selector, pod.labels));
    const serviceKeys = selectors.flatMap((shared) => shared.serviceKeys);
    const podGroup: PodGroup = { labels: pod.labels, serviceKeys };
    this.#podGroups.set(pod.labels, podGroup);
    for (const pair of pairs) this.#podGroupsByPair.add(pair, podGroup);
    for (const shared of selectors) this.#matches.add(shared, podGroup);
    return podGroup;
  }

  #removePod(pod: Pod): void {
    const podGroup = this.#podGroups.get(pod.labels);
    if (!podGroup) return;
    this.#podNames.delete(podGroup, pod.name);
    if (this.#podNames.has(podGroup)) return;
    const pairs = getPodPairs(pod);
    this.#podGroups.delete(pod.labels);
    for (const pair of pairs) this.#podGroupsByPair.delete(pair, podGroup);
    for (const shared of this.#selectorsByPairs.findMatches(pairs)) this.#matches.delete(shared, podGroup);
  }

  /** Finds the groups that match `selector`, starting from the requirement that the fewest groups satisfy. */
  #findPodGroups(namespace: string, selector: Selector): PodGroup[] {
    const count = (pairs: string[]): number => sumBy(pairs, (pair) => this.#podGroupsByPair.count(pair));
    const rarest = getAllowedPairs(namespace, selector).reduce((a, b) => (count(b) < count(a) ? b : a));
    return rarest
      .flatMap((pair) => [...this.#podGroupsByPair.get(pair)])
      .filter(({ labels }) => matchesSelector(selector, labels));
  }
}

function formatPair(namespace: string, key: string, value: string): string {
  return [namespace, key, value].join(" ");
}

function getPodPairs({ namespace, labels }: Pod): string[] {
  return Object.entries(labels).map(([key, value]) => formatPair(namespace, key, value));
}

/** Returns the allowed pairs of each `in` requirement. A matching pod has exactly one pair of each. */
function getAllowedPairs(namespace: string, { requirements }: Selector): string[][] {
  return requirements
    .filter(({ operator }) => operator === "in")
    .map(({ key, values }) => [...new Set(values)].map((value) => formatPair(namespace, key, value)));
}

/** Returns the trie paths of `selector`. A matching pod has all the pairs of exactly one path. */
function getTriePaths(namespace: string, selector: Selector): string[][] {
  const allowedPairs = getAllowedPairs(namespace, selector);
  const requiredPairs = new Set(allowedPairs.filter(({ length }) => length === 1).flat());
  if (requiredPairs.size > 0) return [[...requiredPairs].sort().slice(0, MAX_PATH_LENGTH)];
  return (allowedPairs[0] ?? []).map((pair) => [pair]);
}
