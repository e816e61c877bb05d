/**
 * Splits published objects into facts about single endpoints, and computes the expected facts from the
 * reference model.
 */

import type { Plain } from "../../src/api/protobuf/plain.ts";
import { parseAddress } from "../../src/testing/server/addresses.ts";
import {
  type Facts,
  formatFact,
  getObjectKey,
  getServiceKey,
  LABELS,
  MANAGERS,
  type Subset,
  usesAutoHints,
} from "../support/oracle/facts.ts";
import {
  getDistributionHints,
  getExpectedEndpoints,
  getExpectedSubsets,
  getPodController,
  isMirrored,
  selectsPods,
} from "../support/oracle/reference-model.ts";

export type PublishedObject = Plain<"EndpointSlice" | "Endpoints">;
export type Slice = Plain<"EndpointSlice">;
export type Endpoint = NonNullable<Slice["endpoints"]>[number];

/** Identifies one endpoint of one Service, as published by one controller. */
export interface EndpointId {
  readonly controllerKind: keyof Facts;
  readonly service: string;
  readonly family: string;
  /** The name of its pod, or else its address. */
  readonly name: string;
}

/**
 * The facts about an endpoint. `states` and `ports` are separate, since a copy in a draining slice keeps its
 * old ports.
 */
export interface EndpointFacts {
  /** Address, conditions, zone, pod, hostname, Node and hints. */
  readonly states: string[];
  readonly ports: string[];
  /** Each address and port that receives traffic. */
  readonly routes: string[];
}

/** One occurrence of an endpoint in a published object. */
export interface EndpointCopy extends EndpointFacts {
  readonly endpointId: EndpointId;
  /** The kind and key of the object that lists it. */
  readonly object: string;
  readonly address: string;
  /**
   * Copies of one address with the same `groupKey` are duplicates. With different keys, the endpoint is
   * moving.
   */
  readonly groupKey: string;
  /** The number of its entries that repeat another in the same object. */
  readonly repeatCount: number;
}

const NO_FACTS: EndpointFacts = { states: [], ports: [], routes: [] };

export function getObjectId(object: PublishedObject): string {
  return `${object.kind} ${getObjectKey(object)}`;
}

export function getSliceController({ metadata }: Slice): "slices" | "annotated" | "mirrored" | undefined {
  return (["slices", "annotated", "mirrored"] as const).find(
    (controllerKind) => metadata.labels?.[LABELS.sliceManager] === MANAGERS[controllerKind],
  );
}

export function getCopies(object: PublishedObject): Map<string, EndpointCopy> {
  const copies = new Map<string, EndpointCopy>();
  const entries = new Set<string>();
  const objectId = getObjectId(object);
  const add = (
    controllerKind: EndpointId["controllerKind"],
    service: string,
    family: string,
    endpoint: Endpoint,
    ports: Slice["ports"],
    groupKey = "",
  ): void => {
    const [address = ""] = endpoint.addresses;
    const name = (controllerKind !== "mirrored" && endpoint.targetRef?.name) || address;
    const id = `${name} in the ${family} ${controllerKind} of ${service}`;
    const [facts, other] = [getEndpointFacts(endpoint, ports), copies.get(id)];
    // Two pods can share an address, and the mirroring controller then lists both.
    const entry = `${name} ${controllerKind === "mirrored" && endpoint.targetRef?.uid} ${facts.ports}`;
    const repeatCount = (other?.repeatCount ?? 0) + Number(entries.has(entry));
    entries.add(entry);
    const endpointId = { controllerKind, service, family, name };
    copies.set(id, {
      ...(other ? mergeFacts([facts, other]) : facts),
      endpointId,
      object: objectId,
      address,
      groupKey,
      repeatCount,
    });
  };
  if (object.kind === "Endpoints") {
    for (const { endpoint, ports } of flattenSubsets(object.subsets))
      add("endpoints", getObjectKey(object), "only", endpoint, ports);
    return copies;
  }
  const controllerKind = getSliceController(object);
  if (!controllerKind) return copies;
  const { ownerReferences, deletionTimestamp } = object.metadata;
  const groupKey = `${formatFact.ports(object.ports)} ${ownerReferences?.[0]?.uid} ${deletionTimestamp}`;
  for (const endpoint of object.endpoints ?? [])
    add(controllerKind, getServiceKey(object), object.addressType, endpoint, object.ports, groupKey);
  return copies;
}

/**
 * Returns the expected facts for one state each of the Service, the pod or Endpoints, and the Node. Empty
 * `states` means that the endpoint should be absent.
 */
export function getExpectedEndpointFacts(
  { controllerKind, family, name }: EndpointId,
  [service, source, node]: readonly (Plain | undefined)[],
): EndpointFacts {
  if (service?.kind !== "Service" || !source) return NO_FACTS;
  if (source.kind === "Endpoints") {
    if (service.spec?.selector || !isMirrored(source)) return NO_FACTS;
    const entries = flattenSubsets(source.subsets).filter(({ ip }) => parseAddress(ip)?.canonical === name);
    return mergeFacts(
      entries.map(({ endpoint, ports }) => getEndpointFacts({ ...endpoint, addresses: [name] }, ports)),
    );
  }
  if (source.kind !== "Pod") return NO_FACTS;
  if (controllerKind === "endpoints") {
    const subsets = selectsPods(service) ? getExpectedSubsets(service, [source]) : [];
    return mergeFacts(
      flattenSubsets(subsets).map(({ endpoint, ports }) => getEndpointFacts(endpoint, ports)),
    );
  }
  if (getPodController(service) !== controllerKind || !service.spec?.ipFamilies?.includes(family))
    return NO_FACTS;
  const [endpoint] = getExpectedEndpoints(service, family, {
    pods: [source],
    nodes: node?.kind === "Node" ? [node] : [],
  });
  if (!endpoint) return NO_FACTS;
  const withHints = (hints?: Endpoint["hints"]) => getEndpointFacts({ ...endpoint, hints }, endpoint.ports);
  if (!endpoint.conditions.ready) return withHints();
  // The presence and zone of an Auto hint depend on the other endpoints and on history.
  if (usesAutoHints(service)) return mergeFacts([withHints(), withHints({ forZones: [{ name: "*" }] })]);
  return withHints(getDistributionHints(service, endpoint));
}

/** Returns true if `expected` includes all of `states` and `ports`. */
export function includesFacts(
  expected: EndpointFacts,
  { states = [], ports = [] }: Partial<EndpointFacts>,
): boolean {
  const includesState = (state: string): boolean =>
    expected.states.includes(state) ||
    expected.states.includes(state.replace(/zones \[[^,\]]+\]/, "zones [*]"));
  return states.every(includesState) && ports.every((port) => expected.ports.includes(port));
}

export function getEndpointFacts(endpoint: Endpoint, ports: Slice["ports"] = []): EndpointFacts {
  const { addresses, conditions = {}, zone = "", targetRef, hostname = "", nodeName = "", hints } = endpoint;
  const flags = (["ready", "serving", "terminating"] as const).filter((flag) => conditions[flag]);
  const [zones, nodes] = [hints?.forZones, hints?.forNodes].map((targets = []) =>
    targets.map(({ name }) => name),
  );
  const target = `${zone} ${nodeName} ${hostname} ${targetRef?.uid ?? ""}`;
  const portKeys = ports.length > 0 ? ports.map(({ name = "", port }) => `${name}:${port}`) : [""];
  return {
    states: [`${addresses} [${flags}] ${target} zones [${zones}] nodes [${nodes}]`],
    ports: ports.map((port) => formatFact.ports([port])),
    routes: conditions.ready === false ? [] : portKeys.map((portKey) => `${addresses} ${portKey}`),
  };
}

function mergeFacts(factsList: readonly EndpointFacts[]): EndpointFacts {
  return {
    states: factsList.flatMap(({ states }) => states),
    ports: factsList.flatMap(({ ports }) => ports),
    routes: factsList.flatMap(({ routes }) => routes),
  };
}

export function flattenSubsets(subsets: readonly Subset[] = []) {
  return subsets.flatMap(({ addresses = [], notReadyAddresses = [], ports }) =>
    [...addresses, ...notReadyAddresses].map(({ ip, ...rest }, index) => ({
      ip,
      ports,
      endpoint: { ...rest, addresses: [ip], conditions: { ready: index < addresses.length } },
    })),
  );
}
