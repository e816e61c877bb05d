import { canonicalizeIp } from "../api/address.ts";
import { type FullBackend, isSameBackend } from "../api/backend.ts";
import { codecs } from "../api/protobuf/codec.ts";
import type { Slice } from "../api/published.ts";
import { getCondition } from "../planner/equality.ts";
import { getOrCreate } from "../util/multi-map.ts";
import { compareText } from "../util/text.ts";

export interface EndpointsChange {
  readonly added: readonly FullBackend[];
  /** The values after the change. */
  readonly changed: readonly FullBackend[];
  /** The last values before the removal. */
  readonly removed: readonly FullBackend[];
}

/**
 * One endpoint of one slice. `target` distinguishes endpoints that share an address: it is the targetRef name
 * or, without one, the serialized ports.
 */
interface SliceEntry extends Omit<FullBackend, "id"> {
  readonly slice: string;
  readonly name: string;
  readonly target: string;
}

/** Merges the slices of one Service into backends. A change costs time proportional to the changed slice. */
export class BackendSet {
  /** Keyed by address, like `#ids` and `#retained`. */
  readonly #entries = new Map<string, SliceEntry[]>();
  /** Backend ids by address and target. */
  readonly #ids = new Map<string, Map<string, string>>();
  readonly #backends = new Map<string, FullBackend>();
  readonly #retained = new Map<string, readonly SliceEntry[]>();
  readonly #slices = new Map<string, { readonly group: string; readonly addresses: readonly string[] }>();
  /** Names of the slices that the current port change has reused. */
  readonly #reusedSlices = new Set<string>();
  readonly #dirtyAddresses = new Set<string>();
  #snapshot: readonly FullBackend[] | undefined;

  /** The backends as of the last `flush`. */
  get backends(): readonly FullBackend[] {
    this.#snapshot ??= Object.freeze([...this.#backends.values()]);
    return this.#snapshot;
  }

  /**
   * Sets or deletes the slice `name`. When a Service's port changes, the built-in controller reuses each
   * slice for other pods, which removes the previous pods before they are in a new slice. Their ready entries
   * are retained until they reappear or `releaseRetained` is called. Returns true if this call reused a slice
   * and entries are retained.
   */
  setSlice(name: string, slice: Slice | undefined): boolean {
    const before = this.#slices.get(name);
    const entries = slice ? decodeEntries(slice) : [];
    // A placeholder has no endpoints, so it is no port change. With one slice, no other write can follow.
    const isReused = entries.length > 0 && before?.group !== slice?.group && this.#slices.size > 1;
    // A sync writes each slice once, so a second reuse means that the previous port change is complete.
    if (isReused && this.#reusedSlices.has(name)) this.releaseRetained();
    for (const address of before?.addresses ?? []) {
      const entries = this.#entries.get(address) ?? [];
      const readyEntries = isReused ? entries.filter((entry) => entry.slice === name && entry.ready) : [];
      if (readyEntries.length > 0) this.#retained.set(address, readyEntries);
      this.#entries.set(
        address,
        entries.filter((entry) => entry.slice !== name),
      );
      this.#dirtyAddresses.add(address);
    }
    for (const entry of entries) {
      getOrCreate(this.#entries, entry.address, () => []).push(entry);
      this.#dirtyAddresses.add(entry.address);
    }
    if (slice)
      this.#slices.set(name, { group: slice.group, addresses: entries.map(({ address }) => address) });
    else this.#slices.delete(name);
    if (!isReused || this.#retained.size === 0) return false;
    this.#reusedSlices.add(name);
    return true;
  }

  releaseRetained(): void {
    for (const address of this.#retained.keys()) this.#dirtyAddresses.add(address);
    this.#retained.clear();
    this.#reusedSlices.clear();
  }

  /** Applies all `setSlice` calls since the last flush, and returns them as one change. */
  flush(): EndpointsChange | undefined {
    const before = new Map<string, FullBackend | undefined>();
    const setBackend = (id: string, backend: FullBackend | undefined): void => {
      const previous = this.#backends.get(id);
      if (!before.has(id)) before.set(id, previous);
      if (backend) this.#backends.set(id, Object.freeze(backend));
      else this.#backends.delete(id);
    };
    // Ids are freed before they are allocated, so that a backend whose address changed keeps its id.
    const unassigned: SliceEntry[] = [];
    for (const address of this.#dirtyAddresses) {
      const entries = this.#entries.get(address) ?? [];
      if (entries.length > 0) this.#retained.delete(address);
      const merged = mergeEntries(this.#retained.get(address) ?? entries);
      const ids = this.#ids.get(address);
      for (const [target, id] of ids ?? []) {
        if (merged.some((entry) => entry.target === target)) continue;
        ids?.delete(target);
        setBackend(id, undefined);
      }
      for (const entry of merged) {
        const id = ids?.get(entry.target);
        if (id === undefined) unassigned.push(entry);
        else if (!isSameBackend(this.#backends.get(id) as FullBackend, buildBackend(id, entry)))
          setBackend(id, buildBackend(id, entry));
      }
      if (merged.length > 0) continue;
      this.#ids.delete(address);
      this.#entries.delete(address);
    }
    this.#dirtyAddresses.clear();
    for (const entry of unassigned) {
      const id = this.#allocateId(entry);
      getOrCreate(this.#ids, entry.address, () => new Map()).set(entry.target, id);
      setBackend(id, buildBackend(id, entry));
    }
    return this.#computeChange(before);
  }

  #allocateId({ name, address }: SliceEntry): string {
    if (!this.#backends.has(name || address)) return name || address;
    for (let suffix = 1; ; suffix++) {
      const id = `${name}@${address}${suffix > 1 ? `#${suffix}` : ""}`;
      if (!this.#backends.has(id)) return id;
    }
  }

  #computeChange(before: ReadonlyMap<string, FullBackend | undefined>): EndpointsChange | undefined {
    const [added, changed, removed] = [[], [], []] as [FullBackend[], FullBackend[], FullBackend[]];
    for (const [id, previous] of before) {
      const current = this.#backends.get(id);
      if (previous && !current) removed.push(previous);
      if (current && !(previous && isSameBackend(previous, current)))
        (previous ? changed : added).push(current);
    }
    if (added.length + changed.length + removed.length === 0) return undefined;
    this.#snapshot = undefined;
    return { added, changed, removed };
  }
}

/**
 * Follows the API's rules: only the first address is used, `ready` defaults to true, and FQDN slices are
 * ignored.
 */
function decodeEntries(slice: Slice): SliceEntry[] {
  if (slice.family === "FQDN") return [];
  const content = codecs.sliceContent.decode(slice.bytes);
  const portPairs = content.ports.flatMap(({ name, port }) => (port ? [[name, port] as const] : []));
  const ports = Object.freeze(Object.fromEntries(portPairs));
  const portsKey = JSON.stringify(portPairs.sort());
  return content.endpoints.map((endpoint) => {
    const ready = getCondition(endpoint, "ready") ?? true;
    const name = endpoint.targetRef?.name ?? "";
    return {
      slice: slice.name,
      name,
      target: name || portsKey,
      address: canonicalizeIp(endpoint.addresses[0] ?? ""),
      ports,
      ready,
      serving: getCondition(endpoint, "serving") ?? ready,
      terminating: getCondition(endpoint, "terminating") ?? false,
      zone: endpoint.zone || undefined,
      nodeName: endpoint.nodeName || undefined,
      hostname: endpoint.hostname || undefined,
    };
  });
}

/**
 * Deduplicates the `entries` of one address by port. A ready entry takes precedence over a serving one, and
 * that over the rest. Ties are broken by target name, then by slice name.
 */
function mergeEntries(entries: readonly SliceEntry[]): readonly SliceEntry[] {
  if (entries.length < 2) return entries;
  const getRank = ({ ready, serving }: SliceEntry): number => (ready ? 2 : Number(serving));
  const sorted = entries.toSorted(
    (a, b) => getRank(b) - getRank(a) || compareText(b.name, a.name) || compareText(a.slice, b.slice),
  );
  const byTarget = new Map<string, SliceEntry>();
  const seenPorts = new Set<string>();
  for (const entry of sorted) {
    const ports = Object.entries(entry.ports).map(String);
    if (byTarget.size > 0 && ports.every((port) => seenPorts.has(port))) continue;
    const best = byTarget.get(entry.target) ?? entry;
    if (getRank(entry) < getRank(best)) continue;
    const merged = { ...best, ports: Object.freeze({ ...entry.ports, ...best.ports }) };
    byTarget.set(entry.target, merged);
    for (const port of Object.entries(merged.ports)) seenPorts.add(String(port));
  }
  return [...byTarget.values()];
}

function buildBackend(id: string, entry: SliceEntry): FullBackend {
  const { address, ports, ready, serving, terminating, zone, nodeName, hostname } = entry;
  return { id, address, ports, ready, serving, terminating, zone, nodeName, hostname };
}
