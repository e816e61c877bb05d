import { matchesRequirement, type Requirement } from "../api/selector.ts";
import type { Snapshot, Subject } from "./snapshot.ts";

/** Selects the Services to inspect. An absent field matches all Services. */
export interface ServiceFilter {
  readonly namespace?: string;
  readonly name?: string;
  /** Requirements on the Service's labels. */
  readonly labels?: readonly Requirement[];
}

export function filterSubjects(snapshot: Snapshot, { namespace, name, labels }: ServiceFilter): Subject[] {
  const matchesLabels = ({ service }: Subject): boolean =>
    !labels ||
    (service !== undefined && labels.every((requirement) => matchesRequirement(requirement, service.labels)));
  return snapshot
    .listSubjects()
    .filter(
      (inspected) =>
        (!namespace || inspected.namespace === namespace) &&
        (!name || inspected.name === name) &&
        matchesLabels(inspected),
    );
}
