import { describeSkippedChecks } from "../check/check-snapshot.ts";
import type { Subject } from "../snapshot.ts";
import type { DetailedSnapshot } from "./detailed-snapshot.ts";
import { buildServiceContext, type Diagnosis, diagnoseService, STATUSES } from "./diagnose.ts";
import { NearMissFinder } from "./near-misses.ts";

export interface Trouble extends Diagnosis {
  readonly namespace: string;
  readonly service: string;
}

export interface Overview {
  /** The number of Services that could be diagnosed. */
  readonly services: number;
  /** The Services that get no traffic or appear misconfigured, worst first. */
  readonly troubles: readonly Trouble[];
  readonly unchecked: readonly string[];
}

export function buildOverview(snapshot: DetailedSnapshot, inspectedServices: readonly Subject[]): Overview {
  const nearMissFinder = new NearMissFinder(snapshot);
  const diagnoses = inspectedServices.flatMap((inspected): Trouble | [] => {
    const { namespace, name, service } = inspected;
    return service
      ? {
          namespace,
          service: name,
          ...diagnoseService(buildServiceContext(snapshot, inspected, service), nearMissFinder),
        }
      : [];
  });
  const getRank = ({ verdict }: Trouble): number => STATUSES.indexOf(verdict.status);
  const undiagnosed = diagnoses.filter(({ verdict }) => verdict.status === "unknown");
  return {
    services: diagnoses.length - undiagnosed.length,
    // With equal status, the Service with more backends is more likely to be in use, so it sorts first.
    troubles: diagnoses
      .filter((diagnosis) => getRank(diagnosis) < STATUSES.indexOf("unknown"))
      .sort((a, b) => getRank(a) - getRank(b) || b.verdict.total - a.verdict.total),
    unchecked: [
      ...(snapshot.hasKinds("Node") || !snapshot.hasKinds("EndpointSlice")
        ? []
        : describeSkippedChecks(snapshot, "Node")),
      ...undiagnosed.map(({ namespace, service, verdict }) => `${namespace}/${service}: ${verdict.text}`),
    ],
  };
}
