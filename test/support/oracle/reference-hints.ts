/**
 * Topology mode Auto allows several assignments, so the model checks that hints are valid, not their values.
 */
import type { Plain } from "../../../src/api/protobuf/plain.ts";
import { type ClusterObjects, getLiveSlices, getObjectKey, getServiceKey, usesAutoHints } from "./facts.ts";

type Node = Plain<"Node">;
type Endpoint = NonNullable<Plain<"EndpointSlice">["endpoints"]>[number];

const CONTROL_PLANE_LABELS = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

export function getZone({ metadata }: Node): string | undefined {
  return metadata.labels?.["topology.kubernetes.io/zone"] || undefined;
}

function getMilliCpu({ status }: Node): number {
  const cpu = status?.allocatable?.cpu ?? "0";
  return Math.ceil(cpu.endsWith("m") ? Number(cpu.slice(0, -1)) : Number(cpu) * 1000);
}

function isReadyWorker({ metadata, status }: Node): boolean {
  const ready = status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True");
  return Boolean(ready) && !CONTROL_PLANE_LABELS.some((role) => role in (metadata.labels ?? {}));
}

/** Returns each zone's minimum number of `readyEndpoints`, or undefined if a safeguard disables hints. */
export function getZoneMinimums(nodes: readonly Node[], readyEndpoints: readonly { zone?: string }[]) {
  const workers = nodes.filter(isReadyWorker);
  if (
    workers.some((node) => !getZone(node) || !getMilliCpu(node)) ||
    readyEndpoints.some(({ zone }) => !zone)
  )
    return undefined;
  const sumCpu = (zoneNodes: Node[]): number => zoneNodes.reduce((sum, node) => sum + getMilliCpu(node), 0);
  const minimums = [...new Set(workers.map(getZone))].map((zone) => {
    const share =
      (sumCpu(workers.filter((node) => getZone(node) === zone)) / sumCpu(workers)) * readyEndpoints.length;
    const min = Math.ceil(share * (1 / 1.2));
    return { zone, min };
  });
  const requiredCount = minimums.reduce((sum, { min }) => sum + min, 0);
  return minimums.length >= 2 &&
    readyEndpoints.length >= minimums.length &&
    requiredCount <= readyEndpoints.length
    ? minimums
    : undefined;
}

/** Checks the distribution of Auto hints over zones. The comparison of facts (facts.ts) checks their presence. */
export function findHintMismatches({ services, nodes, slices }: ClusterObjects, manager: string): string[] {
  const live = getLiveSlices(slices, manager);
  return services.filter(usesAutoHints).flatMap((service) =>
    (service.spec?.ipFamilies ?? []).flatMap((family) => {
      const readyEndpoints = live
        .filter((slice) => getServiceKey(slice) === getObjectKey(service) && slice.addressType === family)
        .flatMap(({ endpoints }) => endpoints ?? [])
        .filter(({ conditions }) => conditions?.ready);
      return checkHintDistribution(nodes, readyEndpoints).map(
        (mismatch) => `${family} hints of ${getObjectKey(service)}: ${mismatch}`,
      );
    }),
  );
}

function checkHintDistribution(nodes: readonly Node[], readyEndpoints: readonly Endpoint[]): string[] {
  const minimums = getZoneMinimums(nodes, readyEndpoints);
  if (!minimums) return [];
  const getHintedZone = ({ hints }: Endpoint) => hints?.forZones?.[0]?.name;
  const invalid = readyEndpoints.filter((endpoint) => {
    const isKnownZone = [endpoint, ...minimums].some(({ zone }) => zone === getHintedZone(endpoint));
    return !isKnownZone || endpoint.hints?.forZones?.length !== 1 || endpoint.hints.forNodes?.length;
  });
  if (invalid.length > 0)
    return invalid.map(({ addresses }) => `${addresses} needs one hint, to a known zone or its own`);

  const zones = minimums.map((minimum) => ({
    ...minimum,
    hintCount: readyEndpoints.filter((endpoint) => getHintedZone(endpoint) === minimum.zone).length,
  }));
  const hasSurplusZone = zones.some(({ hintCount, min }) => hintCount > min);
  return zones
    .filter(({ hintCount, min }) => hasSurplusZone && hintCount < min)
    .map(
      ({ zone, hintCount, min }) =>
        `${zone} has ${hintCount} of at least ${min}, and another zone could give`,
    );
}
