/** Normalizes published objects to facts: sorted lines of text that omit slice names, order and packing. */

import type { Plain } from "../../../src/api/protobuf/plain.ts";
import type { MemoryCluster } from "../../../src/testing/memory-cluster.ts";

type Slice = Plain<"EndpointSlice">;
type Endpoint = NonNullable<Slice["endpoints"]>[number];
type StringMap = Record<string, string>;
export type Subset = NonNullable<Plain<"Endpoints">["subsets"]>[number];
export type Port = NonNullable<Subset["ports"]>[number];

/** A cluster's objects, as the API server returns them. */
export interface ClusterObjects {
  readonly services: readonly Plain<"Service">[];
  readonly pods: readonly Plain<"Pod">[];
  readonly nodes: readonly Plain<"Node">[];
  /** The Nodes that exist, if `nodes` also has deleted ones in their grace period. */
  readonly registeredNodes?: readonly Plain<"Node">[];
  readonly endpoints: readonly Plain<"Endpoints">[];
  readonly slices: readonly Slice[];
}

export function getClusterObjects(cluster: MemoryCluster): ClusterObjects {
  return {
    services: cluster.objects("Service"),
    pods: cluster.objects("Pod"),
    nodes: cluster.objects("Node"),
    slices: cluster.objects("EndpointSlice"),
    endpoints: cluster.objects("Endpoints"),
  };
}

/** For each controller, the lines of each Service by `namespace/name`. */
export type Facts = Record<"slices" | "annotated" | "mirrored" | "endpoints", Record<string, string[]>>;

export const LABELS = {
  service: "kubernetes.io/service-name",
  sliceManager: "endpointslice.kubernetes.io/managed-by",
  endpointsManager: "endpoints.kubernetes.io/managed-by",
  headless: "service.kubernetes.io/headless",
} as const;

export const MANAGERS = {
  slices: "endpointslice-controller.k8s.io",
  annotated: "slicekeeper",
  mirrored: "endpointslicemirroring-controller.k8s.io",
  endpoints: "endpoint-controller",
} as const;

export const SELECTOR_ANNOTATION = "slicekeeper/selector";

export function getObjectKey({ metadata }: Plain): string {
  return `${metadata.namespace}/${metadata.name}`;
}

export function getServiceKey({ metadata }: Slice): string {
  return `${metadata.namespace}/${metadata.labels?.[LABELS.service]}`;
}

/** Returns the slices of `manager` that have no deletionTimestamp. */
export function getLiveSlices(slices: readonly Slice[], manager: string): Slice[] {
  return slices.filter(
    ({ metadata }) => metadata.labels?.[LABELS.sliceManager] === manager && !metadata.deletionTimestamp,
  );
}

/**
 * Returns true if the slice has a controller owner. One without it belongs to the user, unless a controller
 * manages the Service.
 */
export function hasControllerOwner({ metadata }: Slice): boolean {
  return metadata.ownerReferences?.some(({ controller }) => controller) ?? false;
}

export function usesAutoHints({ metadata: { annotations = {} } }: Plain<"Service">): boolean {
  const mode =
    annotations["service.kubernetes.io/topology-aware-hints"] ??
    annotations["service.kubernetes.io/topology-mode"];
  return mode === "Auto" || mode === "auto";
}

/** Formats the non-null fields of `record` as sorted `key=value` pairs. */
function formatFields(record: object | undefined): string {
  const entries = Object.entries(record ?? {}).filter(([, value]) => value !== undefined && value !== null);
  return entries
    .map(([key, value]) => `${key}=${value}`)
    .sort()
    .join(" ");
}

function formatTarget({
  hostname,
  nodeName,
  targetRef,
}: Pick<Endpoint, "hostname" | "nodeName" | "targetRef">): string {
  return `{${formatFields({ hostname, nodeName })}} target {${formatFields(targetRef)}}`;
}

/** The formatter of each kind of fact, shared by the reference model and `getPublishedFacts`. */
export const formatFact = {
  ports(ports: readonly Partial<Port>[] | undefined): string {
    const formatted = (ports ?? []).map(
      ({ name = "", port, protocol, appProtocol = "" }) => `${name}:${port}/${protocol}/${appProtocol}`,
    );
    return `[${formatted.sort()}]`;
  },

  metadata(labels?: StringMap, owners: readonly object[] = [], annotations?: StringMap): string {
    return `labels {${formatFields(labels)}} owners {${owners.map(formatFields)}} annotations {${formatFields(annotations)}}`;
  },

  /** Several Auto hint assignments are valid, so `hints` = "auto" records only that a hint exists. */
  endpoint(
    family: string,
    ports: Slice["ports"],
    endpoint: Endpoint,
    hints?: Endpoint["hints"] | "auto",
  ): string {
    const targets =
      hints === "auto" ? [{ name: "auto" }] : [...(hints?.forZones ?? []), ...(hints?.forNodes ?? [])];
    const state = formatFields({ ...endpoint.conditions, zone: endpoint.zone });
    const hintNames = targets.map(({ name }) => name);
    return `${family} ${endpoint.addresses} ${formatFact.ports(ports)} ${state} hints [${hintNames}] ${formatTarget(endpoint)}`;
  },

  /** Returns one line for each port, since regrouping subsets is invisible to consumers. */
  mirroredEndpoint(family: string, ports: Slice["ports"], endpoint: Endpoint): string[] {
    const portLists = ports?.length ? ports.map((port) => [port]) : [[]];
    return portLists.map((portList) => formatFact.endpoint(family, portList, endpoint, endpoint.hints));
  },

  emptySlice: (family: string, ports: Slice["ports"]): string =>
    `an empty ${family} slice with ports ${formatFact.ports(ports)}`,

  /** Records only counts, since a truncated Endpoints may keep any of its entries. */
  truncated: (entryCount: number, readyCount: number): string =>
    `truncation to ${entryCount} entries, ${readyCount} ready`,
};

export function getSubsetFacts(subsets: readonly Subset[]): string[] {
  return subsets.flatMap((subset) =>
    (["addresses", "notReadyAddresses"] as const).flatMap((list) =>
      (subset[list] ?? []).map(
        (address) => `${address.ip} ${formatFact.ports(subset.ports)} in ${list} ${formatTarget(address)}`,
      ),
    ),
  );
}

/**
 * Returns the facts of the published objects. A duplicate endpoint gives two lines, and each distinct
 * metadata gives one.
 */
export function getPublishedFacts({
  services,
  slices,
  endpoints,
}: Pick<ClusterObjects, "services" | "slices" | "endpoints">): Facts {
  const facts: Facts = { slices: {}, annotated: {}, mirrored: {}, endpoints: {} };
  const autoHintKeys = new Set(services.filter(usesAutoHints).map(getObjectKey));

  for (const controller of ["slices", "annotated", "mirrored"] as const) {
    for (const slice of getLiveSlices(slices, MANAGERS[controller])) {
      const key = getServiceKey(slice);
      const { addressType, ports, metadata } = slice;
      const lines = facts[controller][key] ?? [];
      facts[controller][key] = lines;
      const { "slicekeeper/retry-of": _retry, ...annotations } = metadata.annotations ?? {};
      const metadataLine = formatFact.metadata(
        metadata.labels,
        metadata.ownerReferences,
        controller === "mirrored" ? annotations : {},
      );
      if (!lines.includes(metadataLine)) lines.push(metadataLine);
      if (!slice.endpoints?.length) lines.push(formatFact.emptySlice(addressType, ports));
      for (const endpoint of slice.endpoints ?? []) {
        const hints = endpoint.hints && autoHintKeys.has(key) ? "auto" : endpoint.hints;
        if (controller !== "mirrored") lines.push(formatFact.endpoint(addressType, ports, endpoint, hints));
        else lines.push(...formatFact.mirroredEndpoint(addressType, ports, endpoint));
      }
    }
    for (const lines of Object.values(facts[controller])) lines.sort();
  }

  for (const object of endpoints) {
    const { metadata, subsets = [] } = object;
    const lines = getSubsetFacts(subsets);
    const readyCount = subsets.flatMap(({ addresses = [] }) => addresses).length;
    const truncated = metadata.annotations?.["endpoints.kubernetes.io/over-capacity"] === "truncated";
    const content = truncated ? [formatFact.truncated(lines.length, readyCount)] : lines;
    facts.endpoints[getObjectKey(object)] = [formatFact.metadata(metadata.labels), ...content].sort();
  }
  return facts;
}
