import { getAddressKey } from "../api/address.ts";
import { getOwnValue } from "../api/labels.ts";
import { getPortGroupKey } from "../api/port-group.ts";
import { codecs, prependMetadata } from "../api/protobuf/codec.ts";
import type { Address, Endpoint, Port, PreservedMeta, Subset } from "../api/protobuf/messages.ts";
import { HEADLESS, PROXY_NAME, SERVICE_NAME } from "../api/well-known.ts";
import { getOrCreate } from "../util/multi-map.ts";
import { compareText } from "../util/text.ts";
import { getCondition, isSameEndpoint } from "./equality.ts";

export type PublishedKind = "EndpointSlice" | "Endpoints";

/**
 * The occurrences of one address and target in an object. In an Endpoints there is one for each subset, with
 * its ports.
 */
export type AddressEntry = readonly Occurrence[];
type Occurrence = { readonly endpoint: Endpoint; readonly ports: readonly Port[] };

/** An object's entries by `getEntryId`. */
export type AddressEntries = ReadonlyMap<string, AddressEntry>;

/** The fields of an object other than its entries. For an Endpoints, `family` and `ports` are empty. */
export interface ObjectHeader {
  readonly metadata: PreservedMeta;
  readonly family: string;
  readonly ports: readonly Port[];
}

/**
 * A common form of EndpointSlice and Endpoints, for comparing and rebuilding. It needs a full decode, so the
 * hot path avoids it.
 */
export interface DecodedObject extends ObjectHeader {
  readonly entries: AddressEntries;
}

/** The labels by which consumers select the objects that they route by. */
const ROUTING_LABELS = [SERVICE_NAME, HEADLESS, PROXY_NAME];

export function decodeObject(kind: PublishedKind, bytes: Uint8Array): DecodedObject {
  const { metadata } = codecs.metadata.decode(bytes);
  const entries = new Map<string, Occurrence[]>();
  const add = (endpoint: Endpoint, ports: readonly Port[]): void =>
    void getOrCreate(entries, getEntryId(endpoint), () => []).push({ endpoint, ports });
  if (kind === "EndpointSlice") {
    const { addressType, ports, endpoints } = codecs.sliceContent.decode(bytes);
    for (const endpoint of endpoints) add(endpoint, []);
    return { metadata, family: addressType, ports, entries };
  }
  const subsets = codecs.subsets
    .decode(bytes)
    .subsets.toSorted((a, b) => compareText(getPortGroupKey("", a.ports), getPortGroupKey("", b.ports)));
  for (const { addresses, notReadyAddresses, ports } of subsets) {
    for (const address of addresses) add(toEndpoint(address, true), ports);
    for (const address of notReadyAddresses) add(toEndpoint(address, false), ports);
  }
  return { metadata, family: "", ports: [], entries };
}

function toEndpoint({ ip, hostname, nodeName, targetRef }: Address, ready: boolean): Endpoint {
  return { addresses: [ip], conditions: { ready }, hostname, nodeName, targetRef };
}

export function encodeObject(kind: PublishedKind, object: DecodedObject): Uint8Array {
  const { metadata, family, ports, entries } = object;
  const occurrences = [...entries.values()].flat();
  if (kind === "EndpointSlice") {
    const endpoints = occurrences.map(({ endpoint }) => endpoint);
    return prependMetadata(metadata, codecs.sliceContent.encode({ endpoints, ports, addressType: family }));
  }
  const subsets = new Map<string, Subset & { addresses: Address[]; notReadyAddresses: Address[] }>();
  for (const { endpoint, ports } of occurrences) {
    const { addresses, hostname, nodeName, targetRef } = endpoint;
    const group = getPortGroupKey("", ports);
    const subset = getOrCreate(subsets, group, () => ({ ports, addresses: [], notReadyAddresses: [] }));
    const list = getCondition(endpoint, "ready") ? subset.addresses : subset.notReadyAddresses;
    list.push({ ip: addresses[0] ?? "", hostname, nodeName: nodeName || undefined, targetRef });
  }
  return prependMetadata(metadata, codecs.subsets.encode({ subsets: [...subsets.values()] }));
}

export function getEntryId({ addresses, targetRef }: Endpoint): string {
  return getAddressKey(addresses[0] ?? "", targetRef?.uid);
}

export function isSameEntry(a: AddressEntry, b: AddressEntry | undefined): boolean {
  if (a.length !== b?.length) return false;
  return a.every(({ endpoint, ports }, i) => {
    const other = b[i] as Occurrence;
    return isSameEndpoint(endpoint, other.endpoint) && isSamePorts(ports, other.ports);
  });
}

/** Ignores the order of the ports. */
export function isSamePorts(a: readonly Port[], b: readonly Port[]): boolean {
  return getPortGroupKey("", a) === getPortGroupKey("", b);
}

/**
 * Returns 2 if `entry` is ready, 1 if it is only serving (used when no endpoint is ready), and otherwise 0.
 */
export function getReadinessLevel(entry: AddressEntry = []): number {
  const getLevel = ({ endpoint }: Occurrence): number =>
    getCondition(endpoint, "ready") !== false ? 2 : Number(getCondition(endpoint, "serving") === true);
  return Math.max(0, ...entry.map(getLevel));
}

/**
 * Serializes an object's routed addresses, ports and DNS names for comparison. Omits hints, which only shift
 * traffic.
 */
export function serializeRoutes({ metadata, ports: sharedPorts, entries }: DecodedObject): string {
  const formatPort = ({ name, port, protocol }: Port): string => `${name}:${port}/${protocol}`;
  const routes = [...entries.values()].flat().flatMap((occurrence) => {
    const { addresses, hostname = "", nodeName = "" } = occurrence.endpoint;
    const readiness = getReadinessLevel([occurrence]);
    const ports = [...sharedPorts, ...occurrence.ports].map(formatPort);
    return readiness > 0 ? `${addresses} ${readiness} ${hostname} ${nodeName} ${ports.sort()}` : [];
  });
  const labels = ROUTING_LABELS.map((label) => getOwnValue(metadata.labels, label) ?? null);
  return routes.length > 0 ? JSON.stringify([labels, routes.sort()]) : "";
}

/** Returns true if `before` and `after` route traffic differently. Undefined stands for an absent object. */
export function changesRouting(kind: PublishedKind, before?: Uint8Array, after?: Uint8Array): boolean {
  const getRoutes = (bytes?: Uint8Array): string => (bytes ? serializeRoutes(decodeObject(kind, bytes)) : "");
  return getRoutes(before) !== getRoutes(after);
}
