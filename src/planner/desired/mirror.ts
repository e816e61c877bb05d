import { canonicalizeIp, getAddressKey, getIpFamily, isPublishable } from "../../api/address.ts";
import { getPortGroupKey, type PortGroupKey } from "../../api/port-group.ts";
import { codecs } from "../../api/protobuf/codec.ts";
import type { Address, Endpoint, Port, Subset } from "../../api/protobuf/messages.ts";
import { decodeMetadata, type Endpoints, getStoredBytes } from "../../api/published.ts";
import { MIRROR_MANAGER } from "../../api/well-known.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import { buildMirrorMetadata } from "../metadata.ts";
import { compareAddresses } from "../plan-endpoints.ts";
import type { DesiredGroup } from "../slice-job.ts";
import { isMirrored, isOrphanedEndpoints } from "./ownership.ts";
import { repackSubsets, toKeyedPorts } from "./repack.ts";
import type { DesiredState, EndpointSource, EndpointWarning } from "./source.ts";

interface SubsetAddress {
  readonly address: Address;
  readonly ready: boolean;
}

/** Addresses by IP and target uid. */
type SubsetAddresses = Map<string, SubsetAddress>;

interface MirrorOptions {
  /** The maximum number of addresses mirrored from one subset. */
  readonly maxPerSubset: number;
  /**
   * True if the EndpointSlice controller runs too, and deletes an Endpoints for which `isOrphanedEndpoints`
   * holds.
   */
  readonly deletesOrphanedEndpoints: boolean;
}

/**
 * Creates the source that mirrors the Endpoints of a Service without a selector. Keys identify an IP and
 * target uid.
 */
export function createMirrorSource(options: MirrorOptions): EndpointSource {
  const { maxPerSubset, deletesOrphanedEndpoints } = options;
  return {
    manager: MIRROR_MANAGER,
    inputs: ["endpoints"],
    manages: (objects) => isMirrored(objects) && !(deletesOrphanedEndpoints && isOrphanedEndpoints(objects)),
    getDesiredState: ({ endpoints }) => buildMirrorState(endpoints as Endpoints, maxPerSubset),
  };
}

export function buildMirrorState(endpoints: Endpoints, maxPerSubset: number): DesiredState {
  const { groups, invalidIps, excessCount } = buildMirroredGroups(endpoints, maxPerSubset);
  const invalidMessage = `Skipped addresses that are invalid in an EndpointSlice: ${invalidIps.join(", ")}`;
  const excessMessage = `Skipped ${excessCount} addresses: a subset mirrors at most ${maxPerSubset}`;
  const involvedKind = "Endpoints";
  const warnings: EndpointWarning[] = [
    { involvedKind, reason: "InvalidIPAddress", message: invalidMessage, addressCount: invalidIps.length },
    { involvedKind, reason: "TooManyAddressesToMirror", message: excessMessage, addressCount: excessCount },
  ];
  return {
    type: "known",
    placeholderFamilies: [],
    mayCreate: !endpoints.deleting,
    listKeys: () => new Set([...groups.values()].flatMap((group) => [...group.endpoints.keys()])),
    buildGroups: (requestedKeys) =>
      [...groups].flatMap(([group, { family, endpoints: endpointsByKey }]): DesiredGroup[] => {
        const keys = [...endpointsByKey.keys()].filter((key) => requestedKeys.has(key));
        const endpoints = keys.map((key) => endpointsByKey.get(key) as Endpoint);
        return keys.length > 0 ? [{ family, group, keys, endpoints }] : [];
      }),
    getWarnings: () => warnings.filter(({ addressCount }) => addressCount > 0),
    buildMetadata: () => buildMirrorMetadata(decodeMetadata({ bytes: getStoredBytes(endpoints) })),
    canUseSlice: (slice) => !slice.deleting,
  };
}

/**
 * Returns the endpoints by port group and key, the IPs that EndpointSlice validation rejects, and the number
 * of addresses skipped because of `maxPerSubset`.
 */
function buildMirroredGroups(endpoints: Endpoints, maxPerSubset: number) {
  const groups = new Map<PortGroupKey, { family: string; endpoints: Map<string, Endpoint> }>();
  const invalidIps = new Set<string>();
  let excessCount = 0;
  const { subsets } = codecs.subsets.decode(getStoredBytes(endpoints));
  for (const { ports, members } of normalizeSubsets(subsets)) {
    const valid: (SubsetAddress & { ip: string })[] = [];
    for (const member of members.values()) {
      const ip = canonicalizeIp(member.address.ip);
      // The fields are listed because V8 takes 30 times as long for a spread that adds a field.
      if (isPublishable(ip)) valid.push({ address: member.address, ready: member.ready, ip });
      else invalidIps.add(member.address.ip);
    }
    valid.sort((a, b) => Number(b.ready) - Number(a.ready) || compareAddresses(a.address, b.address));
    excessCount += valid.splice(maxPerSubset).length;
    for (const distinctPorts of splitDuplicatePortNames(ports)) {
      const v4 = getPortGroupKey("IPv4", distinctPorts);
      const v6 = getPortGroupKey("IPv6", distinctPorts);
      for (const { ip, ready, address } of valid) {
        const family = getIpFamily(ip);
        const group = getOrCreate(groups, family === "IPv4" ? v4 : v6, () => ({
          family,
          endpoints: new Map(),
        }));
        // Two notations of one IP are one endpoint. The not-ready one is sorted last, so it takes precedence.
        group.endpoints.set(getAddressKey(ip, address.targetRef?.uid), {
          addresses: [ip],
          conditions: { ready },
          hostname: address.hostname || undefined,
          nodeName: address.nodeName || undefined,
          targetRef: address.targetRef ? { ...address.targetRef } : undefined,
        });
      }
    }
  }
  return { groups, invalidIps: [...invalidIps], excessCount };
}

/** Repacks `subsets`, and then merges those that have the same addresses and readiness. */
function normalizeSubsets(subsets: readonly Subset[]): { ports: Port[]; members: SubsetAddresses }[] {
  const keyed = subsets.map((subset) => ({ ...subset, ports: toKeyedPorts(subset.ports) }));
  const repacked = repackSubsets(keyed).map(({ ports, parts }) => ({
    ports,
    members: mergeAddresses(parts),
  }));
  if (repacked.length === 1) return repacked;
  const byContent = new Map<string, { ports: Port[]; members: SubsetAddresses }>();
  for (const { ports, members } of repacked) {
    const content = [...members].map(([key, { ready }]) => `${key} ${ready}`).sort();
    const merged = getOrCreate(byContent, content.join(), () => ({ ports: [], members }));
    merged.ports = merged.ports.concat(ports);
  }
  return [...byContent.values()];
}

function mergeAddresses(subsets: readonly Omit<Subset, "ports">[]): SubsetAddresses {
  const members: SubsetAddresses = new Map();
  const add = (address: Address, ready: boolean): void => {
    const key = getAddressKey(address.ip, address.targetRef?.uid);
    const first = members.get(key);
    members.set(key, { address: first?.address ?? address, ready: ready && (first?.ready ?? true) });
  };
  for (const { addresses, notReadyAddresses } of subsets) {
    for (const address of addresses) add(address, true);
    for (const address of notReadyAddresses) add(address, false);
  }
  return members;
}

/**
 * Splits `ports` into lists with unique names, because a subset may repeat a port name and a slice may not.
 */
function splitDuplicatePortNames(ports: readonly Port[]): Port[][] {
  const portLists: Port[][] = [[]];
  const countsByName = new Map<string, number>();
  for (const port of ports.toSorted((a, b) => a.port - b.port)) {
    const listIndex = countsByName.get(port.name) ?? 0;
    countsByName.set(port.name, listIndex + 1);
    if (!portLists[listIndex]?.push(port)) portLists[listIndex] = [port];
  }
  return portLists;
}

/** Returns the keys of the addresses that are ready in `before`, and whose IP is not ready in `after`. */
export function listWithdrawnKeys(before: Endpoints, after: Endpoints): string[] {
  const listReady = (endpoints: Endpoints): Address[] =>
    codecs.subsets.decode(getStoredBytes(endpoints)).subsets.flatMap(({ addresses }) => addresses);
  const readyIps = new Set(listReady(after).map(({ ip }) => canonicalizeIp(ip)));
  return listReady(before).flatMap(({ ip, targetRef }) =>
    readyIps.has(canonicalizeIp(ip)) ? [] : getAddressKey(canonicalizeIp(ip), targetRef?.uid),
  );
}
