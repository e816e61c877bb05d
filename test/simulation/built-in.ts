/**
 * A fake of kube-controller-manager's three controllers, built on the reference model. Its cache never lags.
 */
import type { MemoryCluster, Plain } from "../../src/testing/index.ts";
import { parseAddress } from "../../src/testing/server/addresses.ts";
import { getObjectRef } from "../../src/testing/server/registry.ts";
import {
  type ClusterObjects,
  formatFact,
  getLiveSlices,
  getObjectKey,
  getServiceKey,
  getSubsetFacts,
  LABELS,
  MANAGERS,
  usesAutoHints,
} from "../support/oracle/facts.ts";
import {
  buildOwnerReference,
  getDistributionHints,
  getExpectedEndpoints,
  getExpectedLabels,
  getExpectedSubsets,
  isMirrored,
  repackSubsets,
  selectsPods,
} from "../support/oracle/reference-model.ts";
import { type Endpoint, flattenSubsets, type Slice } from "./endpoint-facts.ts";
import { tryChange } from "./workload.ts";

export const BUILT_IN = { manager: "kube-controller-manager" };

type Service = Plain<"Service">;
/** The expected endpoints of one address family and port set. */
type PortGroup = Pick<Slice, "addressType" | "ports"> & { endpoints: Endpoint[] };

/** Syncs every Service `delayMs` after any change. Returns a function that stops it. */
export function runBuiltIn(cluster: MemoryCluster, delayMs: number, limit: number): () => void {
  const apply = (object: Plain): void => tryChange(() => cluster.apply(object, BUILT_IN), 422);
  const cache = {
    Service: new Map(),
    Pod: new Map(),
    Node: new Map(),
    Endpoints: new Map(),
    EndpointSlice: new Map(),
  };
  const listCached = (kind: keyof typeof cache) => [...cache[kind].values()];
  let cancel: (() => void) | undefined;

  function sync(): void {
    const objects = { pods: listCached("Pod"), nodes: listCached("Node") };
    for (const service of listCached("Service")) {
      const source = cache.Endpoints.get(getObjectKey(service));
      const shouldMirror = !service.spec?.selector && source && isMirrored(source);
      // As with the built-in controllers, a Service that loses its selector keeps its objects.
      if (selectsPods(service)) {
        syncSlices(service, MANAGERS.slices, getExpectedLabels(service), buildPodGroups(service, objects));
        syncEndpoints(service, source, objects.pods);
      }
      syncSlices(
        source ?? service,
        MANAGERS.mirrored,
        source?.metadata.labels,
        shouldMirror ? buildMirroredGroups(source) : [],
      );
    }
    cancel = undefined;
  }

  function syncEndpoints(
    service: Service,
    old: Plain<"Endpoints"> | undefined,
    pods: ClusterObjects["pods"],
  ): void {
    const subsets = repackSubsets(getExpectedSubsets(service, pods));
    if (old && String(getSubsetFacts(old.subsets ?? []).sort()) === String(getSubsetFacts(subsets).sort()))
      return;
    const labels = { ...getExpectedLabels(service), [LABELS.endpointsManager]: MANAGERS.endpoints };
    apply({ kind: "Endpoints", metadata: { ...old?.metadata, ...getObjectRef(service), labels }, subsets });
  }

  /** Existing endpoints stay in their slices, and new ones fill free capacity up to `limit`. */
  function syncSlices(
    owner: Service | Plain<"Endpoints">,
    manager: string,
    baseLabels: object | undefined,
    groups: PortGroup[],
  ): void {
    const { namespace, name } = getObjectRef(owner);
    const labels = { ...baseLabels, [LABELS.service]: name, [LABELS.sliceManager]: manager };
    const old = getLiveSlices(listCached("EndpointSlice"), manager).filter(
      (slice) => getServiceKey(slice) === getObjectKey(owner),
    );
    const kept = new Set<Slice>();
    for (const { endpoints, ...group } of groups) {
      const unassigned = new Map(endpoints.map((endpoint) => [getEndpointKey(endpoint), endpoint]));
      const take = (id: string): Endpoint[] =>
        [unassigned.get(id) ?? []].flat().filter(() => unassigned.delete(id));
      const fill = (listed: Endpoint[]) => [
        ...listed,
        ...[...unassigned.keys()].slice(0, Math.max(0, limit - listed.length)).flatMap(take),
      ];
      const groupSlices = old
        .filter(
          (slice) =>
            getGroupKey(slice) === getGroupKey(group) &&
            slice.metadata.ownerReferences?.[0]?.uid === owner.metadata.uid,
        )
        .map((slice) => ({ slice, retained: (slice.endpoints ?? []).map(getEndpointKey).flatMap(take) }));
      let hasSlice = false;
      for (const { slice, retained } of groupSlices) {
        const listed = fill(retained);
        if (listed.length === 0 && (hasSlice || endpoints.length > 0)) continue;
        hasSlice = true;
        kept.add(slice);
        if (formatEndpoints(listed) !== formatEndpoints(slice.endpoints))
          apply({ ...slice, endpoints: listed });
      }
      for (; unassigned.size > 0 || !hasSlice; hasSlice = true) {
        const metadata = {
          namespace,
          name: "",
          generateName: `${name}-`,
          labels,
          ownerReferences: [buildOwnerReference(owner)],
        };
        apply({ kind: "EndpointSlice", metadata, ...group, endpoints: fill([]) });
      }
    }
    for (const slice of old)
      if (!kept.has(slice)) cluster.remove("EndpointSlice", getObjectRef(slice), BUILT_IN);
  }

  const scheduleSync = (): void => {
    cancel ??= cluster.clock.after(delayMs, sync);
  };
  const subscriptions = (Object.keys(cache) as (keyof typeof cache)[]).map((kind) => {
    for (const object of cluster.objects(kind)) cache[kind].set(getObjectKey(object), object);
    return cluster.subscribe(kind, (type, object) => {
      if (type === "DELETED") cache[kind].delete(getObjectKey(object));
      else cache[kind].set(getObjectKey(object), object);
      scheduleSync();
    });
  });
  scheduleSync();
  return () => {
    for (const unsubscribe of subscriptions) unsubscribe();
    cancel?.();
  };
}

function buildPodGroups(service: Service, objects: Pick<ClusterObjects, "pods" | "nodes">): PortGroup[] {
  return (service.spec?.ipFamilies ?? []).flatMap((addressType) => {
    const expected = getExpectedEndpoints(service, addressType, objects).map(({ ports, ...endpoint }) => {
      const isHinted = endpoint.conditions.ready && !usesAutoHints(service);
      const hints = isHinted ? getDistributionHints(service, endpoint) : undefined;
      return { addressType, ports, endpoints: [{ ...endpoint, hints }] };
    });
    return expected.length > 0 ? mergeGroups(expected) : [{ addressType, ports: [], endpoints: [] }];
  });
}

function buildMirroredGroups({ subsets = [] }: Plain<"Endpoints">): PortGroup[] {
  return mergeGroups(
    flattenSubsets(repackSubsets(subsets)).flatMap(({ ip, ports, endpoint }) => {
      const address = parseAddress(ip);
      if (!address) return [];
      return {
        addressType: address.family,
        ports,
        endpoints: [{ ...endpoint, addresses: [address.canonical] }],
      };
    }),
  );
}

function mergeGroups(inputGroups: PortGroup[]): PortGroup[] {
  const groups = new Map<string, PortGroup>();
  for (const group of inputGroups) {
    if (!groups.get(getGroupKey(group))?.endpoints.push(...group.endpoints))
      groups.set(getGroupKey(group), group);
  }
  return [...groups.values()];
}

function getGroupKey({ addressType, ports }: Pick<Slice, "addressType" | "ports">): string {
  return `${addressType} ${formatFact.ports(ports)}`;
}

function getEndpointKey({ addresses, targetRef }: Endpoint): string {
  return `${addresses} ${targetRef?.uid}`;
}

/** Omits hints: this fake computes no Auto hints, and would otherwise overwrite slicekeeper's forever. */
function formatEndpoints(endpoints: Endpoint[] = []): string {
  return String(endpoints.map((endpoint) => formatFact.endpoint("", [], endpoint)));
}
