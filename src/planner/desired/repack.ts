import { getPortKey } from "../../api/port-group.ts";
import type { Port } from "../../api/protobuf/messages.ts";
import { getOrCreate } from "../../util/multi-map.ts";

/** Ports with their keys. An empty port list is represented by a single entry with the key "". */
export type KeyedPorts = readonly (readonly [key: string, port?: Port])[];

export function toKeyedPorts(ports: readonly Port[]): KeyedPorts {
  return ports.length > 0 ? ports.map((port) => [getPortKey(port), port]) : [[""]];
}

export interface RepackedSubset<Part> {
  /** The smallest key of its ports, which identifies the subset. */
  key: string;
  readonly ports: Port[];
  readonly parts: readonly Part[];
}

/**
 * Groups ports into Endpoints subsets. Ports that occur in the same `parts` have the same addresses and share
 * a subset.
 */
export function repackSubsets<Part extends { readonly ports: KeyedPorts }>(
  parts: readonly Part[],
): RepackedSubset<Part>[] {
  const partsByPort = new Map<string, { port: Port | undefined; indexes: number[] }>();
  parts.forEach(({ ports }, index) => {
    for (const [key, port] of ports)
      getOrCreate(partsByPort, key, () => ({ port, indexes: [] })).indexes.push(index);
  });
  const subsets = new Map<string | number | undefined, RepackedSubset<Part>>();
  for (const [key, { port, indexes }] of partsByPort) {
    const subset = getOrCreate(subsets, indexes.length === 1 ? indexes[0] : indexes.join(), () => ({
      key,
      ports: [],
      parts: indexes.map((index) => parts[index] as Part),
    }));
    if (key < subset.key) subset.key = key;
    if (port) subset.ports.push(port);
  }
  return [...subsets.values()];
}
