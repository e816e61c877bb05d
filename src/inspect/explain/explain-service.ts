import type { Pod } from "../../api/pod.ts";
import { getObjectKey, type Service } from "../../api/service.ts";
import { getCondition } from "../../planner/equality.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import { describeSkippedChecks } from "../check/check-snapshot.ts";
import type { Difference } from "../check/compare.ts";
import { type ControllerConfig, findDifferences } from "../check/differences.ts";
import {
  describeHints,
  describePorts,
  type EndpointEntry,
  getEntryAddress,
  getEntryPodName,
  getSliceEntries,
} from "../endpoint-entry.ts";
import type { Subject } from "../snapshot.ts";
import type { DetailedSnapshot } from "./detailed-snapshot.ts";
import { buildServiceContext, type Diagnosis, diagnoseService } from "./diagnose.ts";
import { type NearMiss, NearMissFinder } from "./near-misses.ts";
import { getPodReasons } from "./pod-reasons.ts";
import { getHintStatuses, getServiceNotes, type HintStatus, type Reason } from "./service-notes.ts";

/** A selected pod in one family, or an address that a slice lists, or both. */
export interface Row {
  readonly pod: string;
  readonly family: string;
  readonly address: string;
  /**
   * `slice`, `conditions`, `ports` and `hints` are the published values. They are empty if no slice lists the
   * endpoint.
   */
  readonly slice: string;
  readonly conditions: Partial<Record<"ready" | "serving" | "terminating", boolean>>;
  readonly ports: readonly string[];
  readonly hints: readonly string[];
  /** Empty if nothing blocks traffic to the endpoint. */
  readonly reasons: readonly Reason[];
}

export interface Explanation extends Diagnosis {
  readonly namespace: string;
  readonly service: string;
  readonly selector: string;
  readonly notes: readonly Reason[];
  readonly hints: readonly HintStatus[];
  /** False if the input has no slices, in which case the published fields of `endpoints` are unknown. */
  readonly hasSlices: boolean;
  readonly endpoints: readonly Row[];
  readonly nearMisses: readonly NearMiss[];
  readonly unchecked: readonly string[];
}

const SLICE_CONTROLLERS_CONFIG: ControllerConfig = {
  controllers: ["endpointslice-controller", "endpointslice-mirroring-controller"],
  mirroringMaxEndpointsPerSubset: 1000,
};

/**
 * Returns the Service `name` in `namespace`, or in any namespace if that is undefined. Throws unless exactly
 * one matches. `scopeDescription` names the searched scope in the error.
 */
export function findService(
  snapshot: DetailedSnapshot,
  name: string,
  namespace: string | undefined,
  scopeDescription: string,
): Service {
  const candidates = snapshot
    .listSubjects()
    .flatMap(({ service }) => (service?.name === name ? service : []));
  const [service, ...otherServices] = candidates.filter(
    (candidate) => !namespace || candidate.namespace === namespace,
  );
  if (!service) throw new Error(`there is no Service ${JSON.stringify(name)} in ${scopeDescription}`);
  if (otherServices.length > 0)
    throw new Error(`choose one with -n: ${candidates.map(getObjectKey).join(", ")}`);
  return service;
}

export function explainService(snapshot: DetailedSnapshot, service: Service): Explanation {
  const inspected = snapshot.getSubject(getObjectKey(service));
  const podLister = snapshot.selectPods(service);
  const pods = [...podLister.listPodNames()].flatMap((pod) => podLister.getPod(pod) ?? []);
  const nearMissFinder = new NearMissFinder(snapshot);
  return {
    namespace: service.namespace,
    service: service.name,
    ...diagnoseService(buildServiceContext(snapshot, inspected, service), nearMissFinder),
    selector: service.selector?.text ?? "",
    notes: getServiceNotes(snapshot, inspected, service, pods),
    hints: getHintStatuses(snapshot, service),
    hasSlices: snapshot.hasKinds("EndpointSlice"),
    endpoints: buildRows(snapshot, inspected, service, pods),
    nearMisses: nearMissFinder.find(service, pods.length > 0),
    unchecked: describeSkippedChecks(snapshot),
  };
}

type RowKey = Pick<Row, "pod" | "family" | "address">;

function buildRows(
  snapshot: DetailedSnapshot,
  inspected: Subject,
  service: Service,
  pods: readonly Pod[],
): Row[] {
  const rowsByKey = new Map<
    string,
    RowKey & { reasons: Reason[]; entries: EndpointEntry[]; differences: Difference[] }
  >();
  const getRow = ({ pod, family, address }: RowKey) =>
    getOrCreate(rowsByKey, `${family} ${pod || address}`, () => ({
      pod,
      family,
      address,
      reasons: [],
      entries: [],
      differences: [],
    }));
  for (const pod of pods) {
    for (const family of service.families)
      getRow({ pod: pod.name, family, address: pod[family] }).reasons = getPodReasons(
        snapshot,
        service,
        pod,
        family,
      );
  }
  for (const entry of getSliceEntries(inspected.slices))
    getRow({
      pod: getEntryPodName(entry),
      family: entry.family,
      address: getEntryAddress(entry),
    }).entries.push(entry);
  const isDeployed = !pods.some((pod) => snapshot.isTemplate(pod));
  for (const difference of isDeployed ? findDifferences(snapshot, inspected, SLICE_CONTROLLERS_CONFIG) : [])
    getRow(difference).differences.push(difference);

  return [...rowsByKey.values()].flatMap(({ pod, family, address, reasons, entries, differences }) => {
    const getReasons = (object: string | undefined): Reason[] => [
      ...reasons,
      ...differences
        .filter((difference) => !object || !difference.object || difference.object === object)
        .map(({ problem, object, detail }) => ({
          code: problem,
          message: `${problem}: ${address || !object ? "" : `${object}: `}${detail}`,
        })),
    ];
    if (entries.length > 0) return entries.map((entry) => buildPublishedRow(entry, getReasons(entry.object)));
    return {
      pod,
      family,
      address,
      slice: "",
      conditions: {},
      ports: [],
      hints: [],
      reasons: getReasons(undefined),
    };
  });
}

function buildPublishedRow(entry: EndpointEntry, reasons: readonly Reason[]): Row {
  const { object, family, ports, endpoint } = entry;
  const conditionNames = ["ready", "serving", "terminating"] as const;
  return {
    pod: getEntryPodName(entry),
    family,
    address: getEntryAddress(entry),
    slice: object.slice(object.indexOf("/") + 1),
    conditions: Object.fromEntries(conditionNames.map((name) => [name, getCondition(endpoint, name)])),
    ports: describePorts(ports),
    hints: describeHints(endpoint),
    reasons,
  };
}
