import { getObjectKey, type Service } from "../../api/service.ts";
import { RESOURCES } from "../../client/cluster.ts";
import { filterSubjects, type ServiceFilter } from "../service-filter.ts";
import type { InspectedKind, Snapshot } from "../snapshot.ts";
import type { Difference } from "./compare.ts";
import { type Deletion, findDeletions } from "./deletions.ts";
import { type ControllerConfig, findDifferences } from "./differences.ts";

export interface Finding extends Difference {
  readonly namespace: string;
  readonly service: string;
}

export interface Report {
  /** The number of Services checked. */
  readonly services: number;
  readonly pods: number;
  readonly differences: readonly Finding[];
  /** The objects that slicekeeper would delete on takeover. They are not necessarily errors. */
  readonly deletions: readonly (Deletion & Pick<Finding, "namespace" | "service">)[];
  /** What could not be checked, and why. */
  readonly unchecked: readonly string[];
}

const CHECKS_BY_REQUIRED_KIND: Readonly<Record<InspectedKind, string>> = {
  Service: "anything",
  Pod: "Services that select pods",
  Node: "zones, zone hints, and whether each pod's Node exists",
  EndpointSlice: "EndpointSlices",
  Endpoints: "Endpoints and mirrored slices",
};

/** Returns all differences in `snapshot`. Throws if it lacks the kinds needed for a comparison. */
export function checkSnapshot(snapshot: Snapshot, config: ControllerConfig & ServiceFilter): Report {
  const comparableKinds = (["Pod", "EndpointSlice", "Endpoints"] as const).filter((kind) =>
    snapshot.hasKinds(kind),
  );
  if (!snapshot.hasKinds("Service") || comparableKinds.length < 2) {
    const saveCommand = "kubectl get services,pods,endpointslices,endpoints,nodes -A -o yaml";
    const missingKinds = [...snapshot.unavailableKinds.keys()]
      .map((kind) => RESOURCES[kind].plural)
      .join(", ");
    throw new Error(`nothing to compare: the input has no ${missingKinds}; save them with ${saveCommand}`);
  }
  const inspectedServices = filterSubjects(snapshot, config);
  const services = inspectedServices.flatMap(({ service }) => service ?? []);
  const lacksNetworkCidrs = (service?: Service): boolean =>
    Boolean(service?.network) && !snapshot.networkCidrs;
  const results = inspectedServices
    .filter(({ service }) => !lacksNetworkCidrs(service))
    .map((inspected) => {
      const serviceRef = { namespace: inspected.namespace, service: inspected.name };
      const differences = findDifferences(snapshot, inspected, config);
      const deletions = findDeletions(snapshot, inspected, config, differences.length > 0);
      return {
        differences: differences.map((difference) => ({ ...serviceRef, ...difference })),
        deletions: deletions.map((deletion) => ({ ...serviceRef, ...deletion })),
      };
    });
  return {
    services: services.length,
    pods: snapshot.pods.countInNamespace(config.namespace ?? ""),
    differences: results.flatMap((result) => result.differences),
    deletions: results.flatMap((result) => result.deletions),
    unchecked: [
      ...describeSkippedChecks(snapshot),
      ...services.flatMap((service) =>
        service.problem ? `${getObjectKey(service)}: ${service.problem}` : [],
      ),
      ...services
        .filter(lacksNetworkCidrs)
        .map(
          (service) => `${getObjectKey(service)}: a secondary network needs the controller's --network-cidrs`,
        ),
    ],
  };
}

/** Returns true if nothing was checked, for example because the namespace is misspelled. */
export function isEmptyReport({ services, differences }: Report): boolean {
  return services === 0 && differences.length === 0;
}

/** Describes the checks skipped because a kind is unavailable, for all kinds or only for `onlyKind`. */
export function describeSkippedChecks({ unavailableKinds }: Snapshot, onlyKind?: InspectedKind): string[] {
  return [...unavailableKinds].flatMap(([kind, cause]) =>
    onlyKind && kind !== onlyKind ? [] : `${CHECKS_BY_REQUIRED_KIND[kind]}: ${cause}`,
  );
}
