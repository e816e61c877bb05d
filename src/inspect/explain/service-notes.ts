import type { Pod } from "../../api/pod.ts";
import type { Service } from "../../api/service.ts";
import { LEADER_LOCK, MIRROR_MANAGER, SKIP_MIRROR, SLICE_MANAGERS } from "../../api/well-known.ts";
import { describeUnowned, isUnowned } from "../../controller/conditions.ts";
import { isMirrored } from "../../planner/desired/ownership.ts";
import { TRAFFIC_DISTRIBUTIONS } from "../../planner/desired/pod-rules.ts";
import { SAFEGUARD_MESSAGES } from "../../planner/topology/zone-shares.ts";
import type { Snapshot, Subject } from "../snapshot.ts";

export interface Reason {
  /** A machine-readable identifier. */
  readonly code: string;
  readonly message: string;
}

export interface HintStatus extends Reason {
  readonly family: string;
}

/** Returns the conditions that apply to the whole Service rather than to one pod. */
export function getServiceNotes(
  snapshot: Snapshot,
  inspected: Subject,
  service: Service,
  pods: readonly Pod[],
): Reason[] {
  const notes: Reason[] = [];
  const addNote = (code: string, message: string) => notes.push({ code, message });
  const { endpoints } = inspected;
  if (service.deleting) addNote("deleting", "the Service is being deleted, so it gets no new slices");
  if (service.problem) {
    addNote("invalid", `the slices are not updated, because ${service.problem}`);
  } else if (service.selector) {
    if (pods.length === 0 && snapshot.hasKinds("Pod")) addNote("no-pods", "no pod matches the selector");
    if (service.network) {
      const caveat = snapshot.networkCidrs ? "" : ", if they are inside the controller's --network-cidrs";
      addNote("network", `the pods' addresses on ${service.network} are published${caveat}`);
    }
    if (service.publishNotReady)
      addNote("publish-not-ready", "publishNotReadyAddresses is set, so every listed pod counts as ready");
  } else if (service.hasSpecSelector) {
    addNote("external-name", "the Service is an ExternalName, so its selector is ignored");
  } else if (isMirrored(inspected)) {
    addNote("mirrored", "the Service has no selector, so its slices mirror the Endpoints of the same name");
  } else if (endpoints) {
    const marker = endpoints.skipMirror ? `label ${SKIP_MIRROR}` : `annotation ${LEADER_LOCK}`;
    addNote(
      "not-mirrored",
      `the Service has no selector, and the ${marker} keeps its Endpoints from being mirrored`,
    );
  } else {
    addNote("no-selector", "the Service has no selector, so it uses only user-managed Endpoints or slices");
  }
  const activeManagers = [service.manager, isMirrored(inspected) && MIRROR_MANAGER];
  for (const slice of inspected.slices)
    if (SLICE_MANAGERS.includes(slice.manager) && !activeManagers.includes(slice.manager) && isUnowned(slice))
      addNote("unowned", describeUnowned(slice));
  return notes;
}

/** Returns for each address family whether hints should be set, and the reason if not. */
export function getHintStatuses(snapshot: Snapshot, service: Service): HintStatus[] {
  if (!service.selector || !snapshot.hasKinds("Pod")) return [];
  const { autoHints, trafficDistribution } = service;
  const hints = autoHints ? snapshot.computeAutoHints(service) : undefined;
  const desiredState = snapshot.getDesiredState(service);
  const desiredGroups = desiredState.buildGroups(new Set(desiredState.listKeys()));
  const mode = autoHints ? "topology mode Auto" : `trafficDistribution ${trafficDistribution}`;
  return service.families.map((family) => {
    const createStatus = (code: string, message: string): HintStatus => ({ family, code, message });
    if (!autoHints && !trafficDistribution)
      return createStatus("not-requested", "off: neither trafficDistribution nor topology mode Auto is set");
    if (!autoHints && !TRAFFIC_DISTRIBUTIONS.includes(trafficDistribution))
      return createStatus(
        "unknown-distribution",
        `off: ${mode} is none of ${TRAFFIC_DISTRIBUTIONS.join(", ")}`,
      );
    if (!snapshot.hasKinds("Node")) return createStatus("nodes-unseen", `unknown: ${mode} depends on Nodes`);
    const safeguard = hints?.getSafeguard(family);
    if (safeguard)
      return createStatus(safeguard, `off: ${mode} is set, but ${SAFEGUARD_MESSAGES[safeguard]}`);
    const endpoints = desiredGroups.flatMap((group) => (group.family === family ? group.endpoints : []));
    // kube-proxy uses hints only if every ready endpoint has one.
    return !autoHints && endpoints.some(({ conditions, hints }) => conditions?.ready && !hints)
      ? createStatus(
          "endpoint-without-zone",
          `off: ${mode} is set, but ${SAFEGUARD_MESSAGES["endpoint-without-zone"]}`,
        )
      : createStatus("on", `on, by ${mode}`);
  });
}
