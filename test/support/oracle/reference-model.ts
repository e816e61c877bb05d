/**
 * The reference model: computes what the three controllers should publish, from scratch and on plain objects.
 * It shares no code with the planner, so that each checks the other.
 */

import type { Plain } from "../../../src/api/protobuf/plain.ts";
import { parseAddress } from "../../../src/testing/server/addresses.ts";
import { compileLabelSelector } from "../../../src/testing/server/label-selector.ts";
import {
  type ClusterObjects,
  type Facts,
  formatFact,
  getLiveSlices,
  getObjectKey,
  getPublishedFacts,
  getServiceKey,
  getSubsetFacts,
  hasControllerOwner,
  LABELS,
  MANAGERS,
  type Port,
  SELECTOR_ANNOTATION,
  type Subset,
  usesAutoHints,
} from "./facts.ts";
import { findHintMismatches, getZone, getZoneMinimums } from "./reference-hints.ts";

export { type ClusterObjects, type Facts, getPublishedFacts } from "./facts.ts";

type Service = Plain<"Service">;
type Pod = Plain<"Pod">;
type Address = NonNullable<Subset["addresses"]>[number];

export interface Limits {
  readonly maxEndpointsPerSubset?: number;
}

/**
 * Returns every difference between the published objects and the reference model. `options.only` names the
 * controllers to check. State that depends on history is not checked: see `getExpectedFacts`.
 */
export function findMismatches(
  objects: ClusterObjects,
  options: Limits & { only?: readonly (keyof Facts)[] } = {},
): string[] {
  const { only = ["slices", "mirrored", "endpoints"] as const } = options;
  const expected = getExpectedFacts(objects, options);
  const isUserSlice = (slice: ClusterObjects["slices"][number]) =>
    slice.metadata.labels?.[LABELS.sliceManager] === MANAGERS.mirrored &&
    !hasControllerOwner(slice) &&
    !expected.mirrored[getServiceKey(slice)];
  const published = getPublishedFacts({
    ...objects,
    slices: objects.slices.filter((slice) => !isUserSlice(slice)),
  });
  const mismatches = only.flatMap((controller) => {
    const keys = Object.keys(
      controller === "mirrored"
        ? { ...published[controller], ...expected[controller] }
        : expected[controller],
    );
    return keys.flatMap((key) => {
      const [expectedLines = [], actualLines = []] = [expected[controller][key], published[controller][key]];
      return [
        ...subtractLines(expectedLines, actualLines).map((line) => `${controller} of ${key} lack ${line}`),
        ...subtractLines(actualLines, expectedLines).map(
          (line) => `${controller} of ${key} should not have ${line}`,
        ),
      ];
    });
  });
  const hintMismatches = only.flatMap((controller) => {
    const services = objects.services.filter((service) => getPodController(service) === controller);
    return findHintMismatches({ ...objects, services }, MANAGERS[controller]);
  });
  return [...mismatches, ...hintMismatches];
}

/**
 * `slices`, `annotated` and `endpoints` cover only Services that select pods. The leftover objects of other
 * Services depend on history, as does the result of rejected creates.
 */
function getExpectedFacts(objects: ClusterObjects, { maxEndpointsPerSubset = 1000 }: Limits = {}): Facts {
  const facts: Facts = { slices: {}, annotated: {}, mirrored: {}, endpoints: {} };
  for (const service of objects.services) {
    const key = getObjectKey(service);
    const source = objects.endpoints.find((endpoints) => getObjectKey(endpoints) === key);
    const controller = getPodController(service);
    if (controller) facts[controller][key] = getSliceFacts(service, objects, MANAGERS[controller]).sort();
    if (selectsPods(service)) {
      facts.endpoints[key] = getEndpointsFacts(service, objects).sort();
    } else if (!hasSelector(service) && source && isMirrored(source)) {
      const lines = getMirroredFacts(source, maxEndpointsPerSubset).sort();
      if (lines.length > 0) facts.mirrored[key] = lines;
    }
  }
  return facts;
}

function hasSelector({ spec }: Service): boolean {
  return Object.keys(spec?.selector ?? {}).length > 0;
}

export function selectsPods(service: Service): boolean {
  return hasSelector(service) && service.spec?.type !== "ExternalName";
}

/** Returns the controller whose slices list the Service's pods, or undefined if it selects none. */
export function getPodController(service: Service): "slices" | "annotated" | undefined {
  if (service.spec?.type === "ExternalName") return undefined;
  if (hasSelector(service)) return "slices";
  return service.metadata.annotations?.[SELECTOR_ANNOTATION] ? "annotated" : undefined;
}

function buildSelector(service: Service): (labels: Record<string, string>) => boolean {
  if (!hasSelector(service)) return compileLabelSelector(service.metadata.annotations?.[SELECTOR_ANNOTATION]);
  const terms = Object.entries(service.spec?.selector ?? {});
  return (labels) => terms.every(([key, value]) => Object.hasOwn(labels, key) && labels[key] === value);
}

/**
 * Returns the endpoints, with ports and without hints, that the slices of `service` should list in `family`.
 */
export function getExpectedEndpoints(
  service: Service,
  family: string,
  {
    pods,
    nodes,
    slices = [],
    registeredNodes = nodes,
  }: Pick<ClusterObjects, "pods" | "nodes"> & Partial<Pick<ClusterObjects, "slices" | "registeredNodes">>,
) {
  const publishAll = service.spec?.publishNotReadyAddresses ?? false;
  const members = getMembers(service, family, pods);
  const findNode = (name?: string) => nodes.find(({ metadata }) => metadata.name === name);
  const published = slices
    .filter((slice) => getServiceKey(slice) === getObjectKey(service) && slice.addressType === family)
    .flatMap(({ endpoints }) => endpoints ?? []);
  const findCopies = (ip: string, uid?: string) =>
    published.filter((endpoint) => endpoint.addresses[0] === ip && endpoint.targetRef?.uid === uid);
  // A ready pod replaces retained endpoints only once it is published, which a quota or a policy can prevent.
  const isAlternative = (member: (typeof members)[number]) =>
    member.serving &&
    !member.terminating &&
    registeredNodes.some(({ metadata }) => metadata.name === member.nodeName) &&
    findCopies(member.ip, member.targetRef.uid).some(({ conditions }) => conditions?.ready);
  const alternatives = members.filter(isAlternative);
  return members.flatMap(({ ip, serving, terminating, ports, ...rest }) => {
    const copies = findCopies(ip, rest.targetRef.uid);
    // A deleted Node in its grace period counts only for the pods that are published.
    const isRegistered = registeredNodes.some(({ metadata }) => metadata.name === rest.nodeName);
    const node = isRegistered || copies.length > 0 ? findNode(rest.nodeName) : undefined;
    if (!node && !publishAll) {
      // Without its Node, a ready pod stays only if it is published and nothing else serves its ports.
      const isReplaced =
        alternatives.length > 0 &&
        ports.every(({ name }) =>
          alternatives.some((member) => member.ports.some((port) => port.name === name)),
        );
      const retained = copies.find((endpoint) => endpoint.conditions?.ready);
      if (!retained || isReplaced || !serving || terminating || !rest.nodeName) return [];
      const conditions = { ready: true, serving, terminating };
      return [{ addresses: [ip], conditions, zone: retained.zone, ports, ...rest }];
    }
    const conditions = { ready: publishAll || (serving && !terminating), serving, terminating };
    return [
      {
        addresses: [ip],
        conditions,
        zone: node && (isRegistered ? getZone(node) : copies[0]?.zone),
        ports,
        ...rest,
      },
    ];
  });
}

function getSliceFacts(service: Service, objects: ClusterObjects, manager: string): string[] {
  const labels = {
    ...getExpectedLabels(service),
    [LABELS.service]: service.metadata.name,
    [LABELS.sliceManager]: manager,
  };
  const lines = (service.spec?.ipFamilies ?? []).flatMap((family) => {
    const endpoints = getExpectedEndpoints(service, family, {
      ...objects,
      slices: getLiveSlices(objects.slices, manager),
    });
    if (endpoints.length === 0) return [formatFact.emptySlice(family, [])];
    const ready = endpoints.filter(({ conditions }) => conditions.ready);
    const isAuto = usesAutoHints(service);
    const autoHints = isAuto && getZoneMinimums(objects.nodes, ready) ? "auto" : undefined;
    return endpoints.map((endpoint) => {
      const hints = isAuto ? autoHints : getDistributionHints(service, endpoint);
      return formatFact.endpoint(
        family,
        endpoint.ports,
        endpoint,
        endpoint.conditions.ready ? hints : undefined,
      );
    });
  });
  return [formatFact.metadata(labels, [buildOwnerReference(service)]), ...lines];
}

export function getDistributionHints(
  { spec }: Service,
  { zone, nodeName }: { zone?: string; nodeName?: string },
) {
  const mode = spec?.trafficDistribution ?? "";
  if (!["PreferClose", "PreferSameZone", "PreferSameNode"].includes(mode)) return undefined;
  return {
    forZones: zone ? [{ name: zone }] : [],
    forNodes: nodeName && mode === "PreferSameNode" ? [{ name: nodeName }] : [],
  };
}

/** Returns the expected subsets of the Service's Endpoints, one for each pod. */
export function getExpectedSubsets(service: Service, pods: readonly Pod[]): Subset[] {
  const { ipFamilies = [], publishNotReadyAddresses: publishAll, ports: servicePorts } = service.spec ?? {};
  return getMembers(service, ipFamilies[0] ?? "", pods)
    .filter(
      ({ terminating, ports }) => (publishAll || !terminating) && (ports.length > 0 || !servicePorts?.length),
    )
    .map(({ serving, terminating, ports, ...address }) =>
      publishAll || serving ? { ports, addresses: [address] } : { ports, notReadyAddresses: [address] },
    );
}

function getEndpointsFacts(service: Service, { pods }: ClusterObjects): string[] {
  const packed = repackSubsets(getExpectedSubsets(service, pods));
  const readyCount = packed.flatMap((subset) => subset.addresses).length;
  const totalCount = readyCount + packed.flatMap((subset) => subset.notReadyAddresses).length;
  return [
    formatFact.metadata({ ...getExpectedLabels(service), [LABELS.endpointsManager]: MANAGERS.endpoints }),
    ...(totalCount > 1000
      ? [formatFact.truncated(1000, Math.min(readyCount, 1000))]
      : getSubsetFacts(packed)),
  ];
}

export function isMirrored({ metadata: { labels, annotations } }: Plain<"Endpoints">): boolean {
  const isLock = annotations?.["control-plane.alpha.kubernetes.io/leader"] !== undefined;
  return !isLock && labels?.["endpointslice.kubernetes.io/skip-mirror"] !== "true";
}

function getMirroredFacts(source: Plain<"Endpoints">, maxPerSubset: number): string[] {
  const compareByIP = (a: Address, b: Address): number => (a.ip < b.ip ? -1 : Number(a.ip > b.ip));
  const lines = repackSubsets(source.subsets ?? []).flatMap(({ addresses, notReadyAddresses, ports }) =>
    [...addresses.sort(compareByIP), ...notReadyAddresses.sort(compareByIP)]
      .flatMap((address) => {
        const parsed = parseAddress(address.ip);
        return parsed && !parsed.reserved ? [{ ...parsed, address }] : [];
      })
      .slice(0, maxPerSubset)
      .flatMap(({ family, canonical, address }) => {
        const conditions = { ready: addresses.includes(address) };
        return formatFact.mirroredEndpoint(family, ports, { ...address, addresses: [canonical], conditions });
      }),
  );
  if (lines.length === 0) return [];
  const { name, labels, annotations = {} } = source.metadata;
  const {
    "endpoints.kubernetes.io/last-change-trigger-time": _time,
    "kubectl.kubernetes.io/last-applied-configuration": _applied,
    "slicekeeper/retry-of": _retry,
    ...copied
  } = annotations;
  const managedLabels = { [LABELS.service]: name, [LABELS.sliceManager]: MANAGERS.mirrored };
  return [
    formatFact.metadata({ ...labels, ...managedLabels }, [buildOwnerReference(source)], copied),
    ...new Set(lines),
  ];
}

/** Groups addresses by port, and merges ports with identical addresses into one subset. */
export function repackSubsets(subsets: readonly Subset[]) {
  const byPort = new Map<
    string,
    { port?: Port; members: Map<string, { address: Address; ready: boolean }> }
  >();
  for (const { ports, addresses = [], notReadyAddresses = [] } of subsets) {
    for (const port of ports?.length ? ports : [undefined]) {
      const portKey = formatFact.ports(port ? [port] : []);
      const entry = byPort.get(portKey) ?? { port, members: new Map() };
      byPort.set(portKey, entry);
      for (const address of [...addresses, ...notReadyAddresses]) {
        const key = `${address.ip} ${address.targetRef?.uid}`;
        const ready = !notReadyAddresses.includes(address) && entry.members.get(key)?.ready !== false;
        entry.members.set(key, { address, ready });
      }
    }
  }
  const packed = new Map<string, Required<Subset>>();
  for (const { port, members } of byPort.values()) {
    const signature = String([...members].map(([key, { ready }]) => `${key} ${ready}`).sort());
    const getAddresses = (ready: boolean) =>
      [...members.values()].filter((member) => member.ready === ready).map((member) => member.address);
    const subset = packed.get(signature) ?? {
      addresses: getAddresses(true),
      notReadyAddresses: getAddresses(false),
      ports: [],
    };
    packed.set(signature, subset);
    if (port) subset.ports.push(port);
  }
  return [...packed.values()];
}

/**
 * Returns the pods that `service` selects in `family`, except those whose address the API server would
 * reject.
 */
function getMembers(service: Service, family: string, pods: readonly Pod[]) {
  const selects = buildSelector(service);
  return pods.flatMap((pod) => {
    const { name, namespace, uid, labels = {}, deletionTimestamp } = pod.metadata;
    if (namespace !== service.metadata.namespace) return [];
    if (!selects(labels)) return [];
    const { phase = "", podIPs = [], conditions = [] } = pod.status ?? {};
    const address = podIPs.map(({ ip }) => parseAddress(ip)).find((parsed) => parsed?.family === family);
    if (!address || address.reserved || ["Succeeded", "Failed"].includes(phase)) return [];
    return {
      ip: address.canonical,
      serving: conditions.some(({ type, status }) => type === "Ready" && status === "True"),
      terminating: Boolean(deletionTimestamp),
      hostname: pod.spec?.subdomain === service.metadata.name ? pod.spec.hostname : undefined,
      nodeName: pod.spec?.nodeName,
      targetRef: { kind: "Pod", namespace, name, uid },
      ports: resolvePorts(service, pod),
    };
  });
}

function resolvePorts(service: Service, { spec }: Pod): Port[] {
  const sidecars = spec?.initContainers?.filter(({ restartPolicy }) => restartPolicy === "Always") ?? [];
  const declared = [...(spec?.containers ?? []), ...sidecars].flatMap(({ ports }) => ports ?? []);
  return (service.spec?.ports ?? []).flatMap(({ name, protocol, appProtocol, targetPort }) => {
    const port =
      typeof targetPort === "string"
        ? declared.find((candidate) => candidate.name === targetPort && candidate.protocol === protocol)
            ?.containerPort
        : targetPort;
    return port ? [{ name, protocol, appProtocol, port }] : [];
  });
}

export function getExpectedLabels({ metadata, spec }: Service): Record<string, string> {
  const { [LABELS.headless]: _given, ...labels } = metadata.labels ?? {};
  return spec?.clusterIP && spec.clusterIP !== "None" ? labels : { ...labels, [LABELS.headless]: "" };
}

export function buildOwnerReference({ kind, metadata: { name, uid = "" } }: Service | Plain<"Endpoints">) {
  return { apiVersion: "v1", kind, name, uid, controller: true, blockOwnerDeletion: true };
}

/** Returns the multiset difference of `lines` and `others`. */
function subtractLines(lines: readonly string[], others: readonly string[]): string[] {
  const remainingCounts = new Map<string, number>();
  for (const line of others) remainingCounts.set(line, (remainingCounts.get(line) ?? 0) + 1);
  return lines.filter((line) => {
    const count = remainingCounts.get(line) ?? 0;
    remainingCounts.set(line, count - 1);
    return count <= 0;
  });
}
