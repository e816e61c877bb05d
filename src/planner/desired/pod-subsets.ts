import type { Pod } from "../../api/pod.ts";
import { getPortGroupKey, getPortKey, type PortGroupKey } from "../../api/port-group.ts";
import type { Address, Port, Subset } from "../../api/protobuf/messages.ts";
import type { Service } from "../../api/service.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import { sum, sumBy } from "../../util/numbers.ts";
import { compareText } from "../../util/text.ts";
import { belongsInEndpoints, buildTargetRef, getHostname, isReady, resolvePodPorts } from "./pod-rules.ts";
import { type KeyedPorts, type RepackedSubset, repackSubsets, toKeyedPorts } from "./repack.ts";

/** The maximum number of addresses in an Endpoints, as in the built-in controller. */
const MAX_ENDPOINTS_ADDRESSES = 1000;

type Readiness = "ready" | "notReady";
type PublishedSubsets = readonly Pick<Subset, "ports">[];
type Repacked = RepackedSubset<PortGroupPods>;

/** The pods that resolve to one set of ports, in the order of their addresses in the Endpoints. */
interface PortGroupPods {
  readonly group: PortGroupKey;
  readonly ports: KeyedPorts;
  readonly ready: Pod[];
  readonly notReady: Pod[];
}

/** An Endpoints subset with pods in place of addresses. */
export interface PodSubset {
  readonly ports: readonly Port[];
  readonly ready: readonly Pod[];
  readonly notReady: readonly Pod[];
}

/** The pods of one Service's Endpoints, kept sorted and repacked so that a change is cheap at any size. */
export class PodSubsets {
  readonly #service: Service;
  readonly #family: "IPv4" | "IPv6";
  readonly #pods = new Map<string, { readonly pod: Pod; readonly groupPods: PortGroupPods }>();
  #byPorts = new Map<PortGroupKey, PortGroupPods>();
  /** Cached until a port group is added or removed. */
  #repacked: Repacked[] | undefined;
  /** The last port resolution. The pods of a ReplicaSet share one `ports` array and arrive consecutively. */
  #lastResolved: { podPorts: Pod["ports"]; ports: Port[]; group: PortGroupKey } | undefined;

  constructor(service: Service) {
    this.#service = service;
    this.#family = service.families[0] ?? "IPv4";
  }

  get size(): number {
    return this.#pods.size;
  }

  /** Records the current state of the pod `name`. `pod` is undefined if it is no longer selected. */
  set(name: string, pod: Pod | undefined): void {
    const previous = this.#pods.get(name);
    if (previous?.pod === pod) return;
    if (previous) {
      const list = this.#getPodList(previous.pod, previous.groupPods);
      list.splice(this.#findSortedIndex(list, previous.pod), 1);
      this.#pods.delete(name);
    }
    const groupPods = pod && this.#ensureGroup(pod);
    if (pod && groupPods) {
      const list = this.#getPodList(pod, groupPods);
      list.splice(this.#findSortedIndex(list, pod), 0, pod);
      this.#pods.set(name, { pod, groupPods });
    }
    if (previous && previous.groupPods.ready.length + previous.groupPods.notReady.length === 0) {
      this.#byPorts.delete(previous.groupPods.group);
      this.#repacked = undefined;
    }
  }

  /**
   * Returns the repacked subsets, truncated to `capacity` addresses. Rounding favours earlier subsets, so
   * they are ordered like `getPublished()`, which keeps the published addresses in place.
   */
  list(
    getPublished: () => PublishedSubsets,
    capacity = MAX_ENDPOINTS_ADDRESSES,
  ): { subsets: PodSubset[]; truncated: boolean } {
    const getSizes = (subsets: readonly Repacked[], kind: Readiness): number[] =>
      subsets.map(({ parts }) => sumBy(parts, (part) => part[kind].length));
    const repacked = this.#repack();
    const readyCount = sum(getSizes(repacked, "ready"));
    const truncated = readyCount + sum(getSizes(repacked, "notReady")) > capacity;
    const ordered = truncated && repacked.length > 1 ? sortAsPublished(getPublished(), repacked) : repacked;
    const readyLimits = apportion(getSizes(ordered, "ready"), capacity);
    const notReadyLimits = apportion(getSizes(ordered, "notReady"), Math.max(0, capacity - readyCount));

    const subsets: PodSubset[] = [];
    ordered.forEach(({ ports, parts }, i) => {
      // The API server rejects a subset without addresses.
      if (!readyLimits[i] && !notReadyLimits[i]) return;
      const ready = this.#takeFirst(parts, "ready", readyLimits[i] ?? 0);
      const notReady = this.#takeFirst(parts, "notReady", notReadyLimits[i] ?? 0);
      subsets.push({ ports, ready, notReady });
    });
    return { subsets, truncated };
  }

  toSubset({ ports, ready, notReady }: PodSubset): Subset {
    const toAddress = (pod: Pod): Address => ({
      ip: pod[this.#family],
      targetRef: buildTargetRef(pod),
      hostname: getHostname(this.#service, pod) ?? "",
      nodeName: pod.nodeName || undefined,
    });
    return { ports, addresses: ready.map(toAddress), notReadyAddresses: notReady.map(toAddress) };
  }

  #repack(): Repacked[] {
    if (!this.#repacked) {
      // The map is stored in sorted order, so that the next sort is nearly linear.
      this.#byPorts = new Map([...this.#byPorts].sort(([a], [b]) => compareText(a, b)));
      this.#repacked = repackSubsets([...this.#byPorts.values()]);
    }
    return this.#repacked;
  }

  #takeFirst(parts: readonly PortGroupPods[], kind: Readiness, count: number): Pod[] {
    const heads = parts.map((part) => part[kind].slice(0, count));
    if (heads.length === 1) return heads[0] ?? [];
    return heads.flat().sort(this.#compare).slice(0, count);
  }

  /** Returns the port group of `pod`, which it creates if necessary, or undefined if `pod` is excluded. */
  #ensureGroup(pod: Pod): PortGroupPods | undefined {
    const service = this.#service;
    if (!belongsInEndpoints(service, pod, this.#family)) return undefined;
    if (this.#lastResolved?.podPorts !== pod.ports) {
      const ports = resolvePodPorts(service, pod);
      this.#lastResolved = { podPorts: pod.ports, ports, group: getPortGroupKey("", ports) };
    }
    const { ports, group } = this.#lastResolved;
    if (ports.length === 0 && !(service.headless && service.ports.length === 0)) return undefined;
    return getOrCreate(this.#byPorts, group, () => {
      this.#repacked = undefined;
      return { group, ports: toKeyedPorts(ports), ready: [], notReady: [] };
    });
  }

  #getPodList(pod: Pod, { ready, notReady }: PortGroupPods): Pod[] {
    return isReady(this.#service, pod) ? ready : notReady;
  }

  readonly #compare = (a: Pod, b: Pod): number =>
    compareText(a[this.#family], b[this.#family]) || compareText(a.uid, b.uid) || compareText(a.name, b.name);

  #findSortedIndex(list: readonly Pod[], pod: Pod): number {
    let [low, high] = [0, list.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.#compare(list[middle] as Pod, pod) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

/** Returns `subsets` with those that are in `published` first, in their published order. */
function sortAsPublished(published: PublishedSubsets, subsets: readonly Repacked[]): Repacked[] {
  const ranks = new Map(published.map(({ ports }, rank) => [ports.map(getPortKey).sort()[0] ?? "", rank]));
  const ranked = subsets.filter(({ key }) => ranks.has(key));
  ranked.sort((a, b) => (ranks.get(a.key) ?? 0) - (ranks.get(b.key) ?? 0));
  return ranked.concat(subsets.filter(({ key }) => !ranks.has(key)));
}

/**
 * Returns how many addresses each subset keeps: its proportion of `budget`, rounded up, until none remains.
 */
function apportion(sizes: readonly number[], budget: number): readonly number[] {
  const total = sum(sizes);
  if (total <= budget) return sizes;
  let remaining = budget;
  return sizes.map((size) => {
    const share = Math.min(Math.ceil((size / total) * budget), remaining);
    remaining -= share;
    return share;
  });
}

/** Compares pods by identity, which suffices because a pod's record is replaced when it changes. */
export function isSamePodSubsets(a: readonly PodSubset[], b: readonly PodSubset[]): boolean {
  const isSameList = <T>(left: readonly T[], right: readonly T[] = []): boolean =>
    left.length === right.length && left.every((item, i) => item === right[i]);
  if (a.length !== b.length) return false;
  if (!a.every(({ ready }, i) => isSameList(ready, b[i]?.ready))) return false;
  if (!a.every(({ notReady }, i) => isSameList(notReady, b[i]?.notReady))) return false;
  return a.every(({ ports }, i) => isSameList(ports.map(getPortKey), b[i]?.ports.map(getPortKey)));
}
