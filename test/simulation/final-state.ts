import type { Plain } from "../../src/api/protobuf/plain.ts";
import {
  type ClusterObjects,
  formatFact,
  getObjectKey,
  getServiceKey,
  hasControllerOwner,
  usesAutoHints,
} from "../support/oracle/facts.ts";
import { findMismatches, getExpectedEndpoints, getPodController } from "../support/oracle/reference-model.ts";
import type { Allowance } from "./allowances.ts";
import { hasGeneratedSubsets, isGenerated } from "./authorship.ts";
import { getSliceController, type Slice } from "./endpoint-facts.ts";
import type { Setup } from "./setup.ts";

type Service = Plain<"Service">;
type CheckSettings = Pick<Setup, "options" | "sizes" | "limit">;

interface FinalStateResult {
  readonly violations: string[];
  /** The slices whose hints a new leader may change, under the allowance for a terminating Service. */
  readonly rehintableSlices: Slice[];
}

/**
 * Checks a converged cluster against the reference model, and against the rules for what the model leaves
 * unspecified.
 */
export function checkFinalState(
  objects: ClusterObjects,
  settings: CheckSettings,
  allow: (allowance: Allowance) => void,
): FinalStateResult {
  const isAlongside = settings.options.mode === "alongside";
  const only = isAlongside
    ? (["annotated"] as const)
    : (["slices", "annotated", "mirrored", "endpoints"] as const);
  let violations = findMismatches(objects, { only });
  const rehintableSlices: Slice[] = [];
  for (const service of objects.services) {
    const slices = objects.slices.filter((slice) => getServiceKey(slice) === getObjectKey(service));
    const allowed = service.metadata.deletionTimestamp
      ? filterRequiringCreate(violations, service, slices, settings)
      : [];
    violations = violations.filter((violation) => !allowed.includes(violation));
    if (allowed.length > 0) {
      allow("terminatingService");
      if (usesAutoHints(service)) rehintableSlices.push(...slices);
      // A handover waits for slices that cannot be created, and so does the mirroring of the Endpoints to be
      // handed over.
      const source = objects.endpoints.find((endpoints) => getObjectKey(endpoints) === getObjectKey(service));
      if (getPodController(service) === "slices" || (source && hasGeneratedSubsets(source)))
        violations = violations.filter(
          (violation) => !violation.startsWith(`mirrored of ${getObjectKey(service)} `),
        );
    } else violations.push(...checkHandover(service, slices, objects, isAlongside));

    for (const slice of slices) {
      const [controllerKind, size] = [getSliceController(slice), slice.endpoints?.length ?? 0];
      const isManaged =
        controllerKind === "mirrored"
          ? hasControllerOwner(slice)
          : controllerKind === getPodController(service);
      if (!isManaged || !only.some((candidate) => candidate === controllerKind)) continue;
      if (slice.metadata.deletionTimestamp && size > 0 && allowed.length === 0)
        violations.push(`${getObjectKey(slice)} is terminating and still has endpoints`);
      if (controllerKind !== "mirrored" && size > settings.limit)
        violations.push(`${getObjectKey(slice)} exceeds the limit of endpoints per slice`);
    }
  }
  return { violations, rehintableSlices };
}

export function differsOnlyInHints(before: Slice, after: Slice | undefined): boolean {
  const [a, b] = [before, after].map((slice) =>
    JSON.stringify([slice?.metadata.labels, slice?.ports, slice?.endpoints], (key, value) =>
      key === "hints" ? undefined : value,
    ),
  );
  return a === b;
}

/** Returns the `violations` of `service` that only a new slice could repair. */
function filterRequiringCreate(
  violations: string[],
  service: Service,
  slices: Slice[],
  { options, sizes }: CheckSettings,
): string[] {
  const controllerKind = getPodController(service);
  const capacity = options.maxEndpointsPerSlice ?? sizes?.packing.largeFill ?? 100;
  const live = slices.filter(
    (slice) => getSliceController(slice) === controllerKind && !slice.metadata.deletionTimestamp,
  );
  const usable = live.filter(({ metadata }) => metadata.ownerReferences?.[0]?.uid === service.metadata.uid);
  const matching = violations.filter((violation) =>
    violation.startsWith(`${controllerKind} of ${getObjectKey(service)} `),
  );
  const hasCapacity = (family: string, ports: string): boolean =>
    usable.some(
      (slice) =>
        slice.addressType === family &&
        formatFact.ports(slice.ports) === ports &&
        (slice.endpoints?.length ?? 0) < capacity,
    );
  const hasNoSlice = (family: string): boolean => !usable.some(({ addressType }) => addressType === family);
  // A slice that has lost its owner is replaced, not adopted.
  const awaitsReplacement = (slice: Slice): boolean =>
    slice.endpoints?.length
      ? !hasCapacity(slice.addressType, formatFact.ports(slice.ports))
      : hasNoSlice(slice.addressType);
  const ownerless = live.filter((slice) => !usable.includes(slice));
  const unassigned = matching.filter((violation) => {
    if (violation.includes(" lack labels ")) return usable.length === 0;
    if (violation.includes(" should not have labels "))
      return ownerless.length > 0 && ownerless.every(awaitsReplacement);
    const [, emptyFamily] = / lack an empty (IPv\d)/.exec(violation) ?? [];
    if (emptyFamily) return hasNoSlice(emptyFamily);
    const [, family, ports = ""] = / lack (IPv\d) \S+ (\[.*?\])/.exec(violation) ?? [];
    return family !== undefined && !hasCapacity(family, ports);
  });
  // An unassigned endpoint keeps its old copy, and Auto hints cannot be distributed over missing endpoints.
  const isConsequence = (violation: string): boolean => {
    if (violation.includes(` hints of ${getObjectKey(service)}:`)) return unassigned.length > 0;
    const [, endpoint] =
      (matching.includes(violation) && / should not have (IPv\d \S+ )/.exec(violation)) || [];
    return endpoint !== undefined && unassigned.some((missing) => missing.includes(` lack ${endpoint}`));
  };
  return [...unassigned, ...violations.filter(isConsequence)];
}

/**
 * Checks that a former manager's objects are deleted: all of them if another manager lists the pods, and
 * otherwise those whose addresses other slices route.
 */
function checkHandover(
  service: Service,
  slices: Slice[],
  { endpoints }: ClusterObjects,
  isAlongside: boolean,
): string[] {
  const [key, successor] = [getObjectKey(service), getPodController(service)];
  const violations: string[] = [];
  if (
    successor === "annotated" &&
    endpoints.some((object) => getObjectKey(object) === key && isGenerated(object))
  )
    violations.push(`the Endpoints ${key} was not handed over`);
  for (const controllerKind of ["slices", "annotated"] as const) {
    if (controllerKind === successor || (isAlongside && controllerKind === "slices" && !successor)) continue;
    for (const family of ["IPv4", "IPv6"]) {
      const familySlices = slices.filter((slice) => slice.addressType === family);
      // Consumers still route by a terminating slice.
      const routed = familySlices.filter(
        (slice) => getSliceController(slice) === controllerKind && hasControllerOwner(slice),
      );
      const live = routed.filter(({ metadata }) => !metadata.deletionTimestamp);
      const covered = getReadyAddresses(
        familySlices.filter(
          (slice) =>
            (getSliceController(slice) ?? "mirrored") === "mirrored" && !slice.metadata.deletionTimestamp,
        ),
      );
      const isDue = successor || getReadyAddresses(routed).every((address) => covered.includes(address));
      const empty = live.find((slice) => !slice.endpoints?.length);
      if (empty)
        violations.push(`the empty slice ${getObjectKey(empty)} stays, although its manager lists no pods`);
      else if (live.length > 0 && isDue)
        violations.push(`the ${family} ${controllerKind} of ${key} were not handed over`);
    }
  }
  return violations;
}

/** Returns a violation for each address that a Service's managed slices route but should not. */
export function findStaleRoutes(objects: ClusterObjects, { options }: CheckSettings): string[] {
  return objects.services.flatMap((service) => {
    const controllerKind = getPodController(service);
    if (!controllerKind || (controllerKind === "slices" && options.mode === "alongside")) return [];
    const expected = (service.spec?.ipFamilies ?? []).flatMap((family) =>
      getExpectedEndpoints(service, family, objects),
    );
    const readyAddresses = expected.flatMap(({ addresses, conditions }) =>
      conditions.ready ? addresses : [],
    );
    const matching = objects.slices.filter(
      (slice) =>
        getServiceKey(slice) === getObjectKey(service) && getSliceController(slice) === controllerKind,
    );
    return getReadyAddresses(matching).flatMap((ip) =>
      readyAddresses.includes(ip) ? [] : `${getObjectKey(service)} still routes ${ip}`,
    );
  });
}

/**
 * Returns the mismatches that affect traffic. An unready pod can regroup an Endpoints' ports, so each port is
 * compared separately.
 */
export function filterAffectingTraffic(violations: string[]): string[] {
  const lines = violations.flatMap((violation) => {
    const [, head, ports, tail] = /^(endpoints .*?)\[(.*?)\]( in addresses .*)/.exec(violation) ?? [];
    if (head) return ports.split(",").map((port) => head + port + tail);
    return /(ready|serving)=true/.test(violation) ? violation : [];
  });
  const invertMismatch = (line: string) =>
    line.replace(/ (lack|should not have) /, (_, verb) => (verb === "lack" ? " should not have " : " lack "));
  return lines.filter((line) => !lines.includes(invertMismatch(line)));
}

function getReadyAddresses(slices: Slice[]): string[] {
  return slices.flatMap(({ endpoints = [] }) =>
    endpoints.flatMap((endpoint) => (endpoint.conditions?.ready === false ? [] : endpoint.addresses)),
  );
}

/** Returns the keys of the controller-written Endpoints whose Service does not exist. */
export function findOrphanEndpoints({ services, endpoints }: ClusterObjects): string[] {
  return endpoints
    .filter(
      (object) =>
        isGenerated(object) && !services.some((service) => getObjectKey(service) === getObjectKey(object)),
    )
    .map(getObjectKey);
}
