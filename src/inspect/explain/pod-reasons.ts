import type { Family } from "../../api/address.ts";
import type { Pod } from "../../api/pod.ts";
import type { Service, ServicePort } from "../../api/service.ts";
import { getSliceExclusion, isReady, resolvePort } from "../../planner/desired/pod-rules.ts";
import { findNode } from "../../planner/desired/pods.ts";
import { EXCLUSION_MESSAGES } from "../exclusion-messages.ts";
import type { ContainerStatus, DetailedSnapshot, PodMessage } from "./detailed-snapshot.ts";
import type { Reason } from "./service-notes.ts";

/** Returns the reasons why a selected pod, or one of its ports, gets no traffic. */
export function getPodReasons(
  snapshot: DetailedSnapshot,
  service: Service,
  pod: Pod,
  family: Family,
): Reason[] {
  const unreadyReason = getUnreadyReason(snapshot, service, pod, family);
  if (unreadyReason && unreadyReason.code !== "unready" && unreadyReason.code !== "terminating")
    return [unreadyReason];
  const unresolved = service.ports
    .filter((port) => resolvePort(port, pod) === undefined)
    .map((port) => ({ code: "no-port", message: `the pod has ${describeUnresolvedPort(port, [pod])}` }));
  return unreadyReason ? [unreadyReason, ...unresolved] : unresolved;
}

/** Returns the reason why a selected pod should not be published as ready, if any. */
export function getUnreadyReason(
  snapshot: DetailedSnapshot,
  service: Service,
  pod: Pod,
  family: Family,
): Reason | undefined {
  const node = findNode(snapshot.selectPods(service), pod, family);
  const exclusion = getSliceExclusion(service, pod, family, node);
  if ((!exclusion && isReady(service, pod)) || snapshot.isTemplate(pod)) return undefined;
  if (!exclusion && pod.terminating) return { code: "terminating", message: "the pod is terminating" };
  const summary = exclusion ? EXCLUSION_MESSAGES[exclusion](service, pod, family) : "the pod is not Ready";
  const details =
    exclusion === "node-missing" || exclusion === "refused-ip"
      ? undefined
      : snapshot.getUnreadyPodDetails(pod);
  const isNodeDown = snapshot.nodeDetails.get(pod.nodeName)?.isReady === false;
  const cause =
    details && (isNodeDown ? `its Node ${pod.nodeName} is not ready` : findStartupFailure(details));
  return { code: exclusion ?? "unready", message: cause ? `${summary}: ${cause}` : summary };
}

/** Describes why a named target port does not resolve. The text follows "the pod has". */
export function describeUnresolvedPort({ target, protocol }: ServicePort, pods: readonly Pod[]): string {
  const sameNamePort = pods.flatMap(({ ports }) => ports).find(({ name }) => name === target);
  return `no ${protocol} port named ${target}${sameNamePort ? `, only a ${sameNamePort.protocol} one` : ""}`;
}

/**
 * Returns the first failure in the order of pod startup: scheduling, init containers, containers, readiness
 * gates.
 */
function findStartupFailure({ spec, status }: PodMessage): string | undefined {
  const { conditions = [], initContainerStatuses = [], containerStatuses = [], reason } = status ?? {};
  const findCondition = (conditionType: string) => conditions.find(({ type }) => type === conditionType);
  const scheduled = findCondition("PodScheduled");
  if (scheduled?.status === "False") return `it is not scheduled: ${scheduled.message || scheduled.reason}`;
  if (reason) return reason;

  const isPending = ({ ready, state }: ContainerStatus): boolean =>
    !ready && state?.terminated?.exitCode !== 0;
  const initContainer = initContainerStatuses.find(isPending);
  if (initContainer)
    return `init container ${initContainer.name} ${describeContainerState(initContainer) ?? "has not finished"}`;
  const unready = containerStatuses.filter(({ ready }) => !ready);
  const container = unready.find(describeContainerState) ?? unready[0];
  if (container)
    return `container ${container.name} ${describeContainerState(container) ?? "runs, but its readiness or startup probe has not passed"}`;
  const gate = spec?.readinessGates.find(
    ({ conditionType }) => findCondition(conditionType)?.status !== "True",
  );
  if (!gate) return undefined;
  const { status: gateStatus = "not set", message } = findCondition(gate.conditionType) ?? {};
  return `its readiness gate ${gate.conditionType} is ${gateStatus}${message ? `: ${message}` : ""}`;
}

/** Returns undefined if the container is running. */
function describeContainerState({ state, lastState }: ContainerStatus): string | undefined {
  const termination = state?.terminated ?? lastState?.terminated;
  const exitText =
    termination &&
    `exited with ${termination.exitCode}${termination.reason ? ` (${termination.reason})` : ""}`;
  if (!state?.waiting) return (state?.terminated && exitText) || undefined;
  const { reason, message } = state.waiting;
  const suffix = exitText ? `, and last ${exitText}` : message && `: ${message}`;
  return `is waiting with ${reason}${suffix}`;
}

export function shouldPublishAsReady(snapshot: DetailedSnapshot, service: Service, pod: Pod): boolean {
  return service.families.some((family) => !getUnreadyReason(snapshot, service, pod, family));
}
