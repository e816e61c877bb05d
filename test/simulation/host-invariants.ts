import type { Backend } from "../../src/index.ts";
import type { MemoryCluster, Plain } from "../../src/testing/index.ts";
import { getObjectId } from "./endpoint-facts.ts";
import type { ExternalTools } from "./external-tools.ts";

type Slice = Plain<"EndpointSlice">;

export const MANAGER = "inventory.example.com";

/** Formats what a slice publishes about a backend, except its ports and hints. */
const formatState = ({ address, ready, zone }: Backend): string => `${address} ready=${ready} ${zone}`;
const getFamily = ({ address }: Backend): string => (address.includes(":") ? "IPv6" : "IPv4");

function getBackends(slice: Slice | undefined): Backend[] {
  const ports = Object.fromEntries((slice?.ports ?? []).map(({ name, port }) => [name, port]));
  return (slice?.endpoints ?? []).map(({ targetRef, addresses, conditions, zone }) => ({
    id: targetRef.name,
    address: addresses[0],
    ready: conditions.ready,
    ports,
    zone,
  }));
}

/** Checks each write against all backend lists that the hosts have published for one Service. */
export class HostInvariantChecker {
  readonly lists: ReadonlyMap<string, Backend>[] = [];
  readonly #slices = new Map<string, Slice>();
  /** For each slice and backend id, the index of the earliest list that its copy can come from. */
  readonly #minListIndexes = new Map<string, number>();
  /**
   * The ids of backends of which another client removed a copy, on which a lagging controller may have
   * relied.
   */
  readonly #invalidatedIds = new Set<string>();

  constructor(cluster: MemoryCluster, name: string, tools: ExternalTools, fail: (text: string) => void) {
    cluster.subscribe("EndpointSlice", (type, slice, manager) => {
      if (slice.metadata.labels["kubernetes.io/service-name"] !== name) return;
      const sliceName = slice.metadata.name;
      const before = this.#slices.get(sliceName);
      if (type === "DELETED") this.#slices.delete(sliceName);
      else this.#slices.set(sliceName, slice);
      const [oldBackends, newBackends] = [getBackends(before), getBackends(this.#slices.get(sliceName))];
      const removed = oldBackends.filter(({ id }) => !newBackends.some((backend) => backend.id === id));
      if (manager !== "slicekeeper") for (const { id } of removed) this.#invalidatedIds.add(id);
      else {
        // The check applies to what the controller sent, not to a webhook's mutation of it.
        const sent = type === "DELETED" ? [] : getBackends((tools.sent as Slice | undefined) ?? slice);
        for (const { id } of sent)
          if (!newBackends.some((copy) => copy.id === id)) this.#invalidatedIds.add(id);
        for (const copy of removed) {
          const isAllowed =
            sent.some(({ id }) => id === copy.id) || tools.rejectedAddresses.has(copy.address);
          if (!isAllowed && this.#isGap(sliceName, copy, tools.rejectedWrites.has(getObjectId(slice))))
            fail(`${name}: ${copy.id} has a gap`);
        }
        for (const copy of sent) {
          const isUnchanged = oldBackends.some(
            (stored) => stored.id === copy.id && formatState(stored) === formatState(copy),
          );
          // A withdrawal changes only the conditions, so its entry can keep an older zone.
          const isWithdrawn =
            oldBackends.some(
              (stored) =>
                stored.id === copy.id && formatState({ ...stored, ready: false }) === formatState(copy),
            ) &&
            this.lists.some(
              (list) => list.get(copy.id)?.ready === false && list.get(copy.id)?.address === copy.address,
            );
          if (!isUnchanged && !this.#advanceToMatchingList(sliceName, copy) && !isWithdrawn)
            fail(`${name}: ${formatState(copy)} is stale or was never published by the host`);
        }
        if (new Set(newBackends.map(({ id }) => id)).size < newBackends.length)
          fail(`${sliceName} lists a backend twice`);
      }
      for (const { id } of removed) this.#minListIndexes.delete(`${sliceName} ${id}`);
    });
  }

  /** Returns the published backends, in the format of `getExpectedBackends`. */
  getPublishedBackends(): string[] {
    return [...this.#slices.values()].flatMap(getBackends).map(formatBackend).sort();
  }

  getExpectedBackends(portNames: string[]): string[] {
    const filterPorts = ({ ports }: Backend) =>
      Object.entries(ports).filter(([name]) => portNames.includes(name));
    const backends = [...(this.lists.at(-1)?.values() ?? [])];
    return backends
      .map((backend) => formatBackend({ ...backend, ports: Object.fromEntries(filterPorts(backend)) }))
      .sort();
  }

  #advanceToMatchingList(sliceName: string, copy: Backend): boolean {
    const key = `${sliceName} ${copy.id}`;
    const minIndex = this.#minListIndexes.get(key) ?? 0;
    const index = this.lists.findIndex((list, i) => {
      const backend = list.get(copy.id);
      return i >= minIndex && backend !== undefined && formatState(backend) === formatState(copy);
    });
    this.#minListIndexes.set(key, Math.max(index, minIndex));
    return index >= 0;
  }

  /**
   * Returns true if no slice lists `copy`, although every list since its own has the backend at that address.
   * If `wasRejected`, a withdrawal may remove the entry.
   */
  #isGap(sliceName: string, copy: Backend, wasRejected: boolean): boolean {
    const laterLists = this.lists.slice(this.#minListIndexes.get(`${sliceName} ${copy.id}`) ?? 0);
    const isExpected = laterLists
      .map((list) => list.get(copy.id))
      .every((backend) => backend?.address === copy.address && (backend.ready || !wasRejected));
    const remaining = [...this.#slices.values()].flatMap(getBackends);
    const isListed = remaining.some(
      (backend) => backend.id === copy.id && getFamily(backend) === getFamily(copy),
    );
    return isExpected && !isListed && !this.#invalidatedIds.delete(copy.id);
  }
}

function formatBackend(backend: Backend): string {
  return `${backend.id} ${formatState(backend)} ${Object.entries(backend.ports).sort()}`;
}
