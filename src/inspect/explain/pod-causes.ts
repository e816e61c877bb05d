import { resolvePodPorts } from "../../planner/desired/pod-rules.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import { type Backends, type Cause, formatNames, type ServiceContext } from "./causes.ts";
import type { NearMissFinder } from "./near-misses.ts";
import { getUnreadyReason, shouldPublishAsReady } from "./pod-reasons.ts";
import { findPortNameCauses } from "./port-causes.ts";

/** Returns the causes for a Service that has no backends to publish. */
export function findSourceCauses(
  context: ServiceContext,
  nearMissFinder: NearMissFinder,
  backendCount: number,
  servingCount: number,
): Cause[] {
  const { snapshot, subject: inspected, service, pods } = context;
  const createFault = (code: string, message: string, cure: string): Cause[] => [
    { code, severity: "fault", message, cure },
  ];
  if (service.problem)
    return createFault(
      "invalid",
      service.problem,
      "correct the error: the slices are not updated until then",
    );
  if (!service.selector) {
    if (servingCount > 0 || findPortNameCauses(context).length > 0) return [];
    if (backendCount > 0)
      return createFault(
        "unready",
        "none of its addresses is marked as ready",
        "check the controller or tool that writes them",
      );
    const detail = inspected.endpoints
      ? "no address of its Endpoints is mirrored"
      : "no Endpoints or slice has its name";
    return createFault(
      "no-selector",
      `it has no selector, and ${detail}`,
      "give it a selector, or write an EndpointSlice for it",
    );
  }
  if (!snapshot.hasKinds("Pod"))
    return servingCount > 0
      ? []
      : createFault(
          "unready",
          "its slices list no ready endpoint",
          "add the pods to the input to find the cause",
        );
  const areAllJobTemplates = pods.every((pod) => snapshot.isTemplate(pod) && /^(cron)?job\//.test(pod.name));
  if (!areAllJobTemplates || (pods.length === 0 && servingCount > 0)) return [];
  const noMatchMessage = `no pod matches ${service.selector.text}`;
  const [nearMiss] = nearMissFinder.find(service, false);
  if (pods.length > 0) {
    const message = `only ${formatNames(pods.map(({ name }) => name))} matches, while ${nearMiss?.pod} has ${nearMiss?.has}`;
    return nearMiss?.has
      ? [{ code: "only-jobs", severity: "suspicion", message, cure: "compare its labels with the selector" }]
      : [];
  }
  if (!nearMiss && snapshot.mayLackTemplates) {
    const message = `no pod template matches ${service.selector.text}, but a custom resource may create such pods`;
    return [
      {
        code: "no-template",
        severity: "suspicion",
        message,
        cure: "if one does, exclude the Service with -l",
      },
    ];
  }
  if (!nearMiss)
    return createFault(
      "no-pods",
      noMatchMessage,
      "check that its workload exists, has replicas and can create pods",
    );
  if (nearMiss.needs.startsWith("namespace "))
    return createFault(
      "no-pods",
      `${noMatchMessage} here, but ${nearMiss.pod} does`,
      "a Service selects pods of its own namespace only: move one or the other",
    );
  const detail = nearMiss.has ? `has ${nearMiss.has}` : `lacks ${nearMiss.needs}`;
  return createFault(
    "no-pods",
    `${noMatchMessage}; the nearest, ${nearMiss.pod}, ${detail}`,
    `if that is the intended pod, change ${nearMiss.needs} in the selector, or the pod's labels`,
  );
}

/** Returns the most common reasons why pods get no traffic. They are faults only if `servingCount` is 0. */
export function findPodCauses(
  { snapshot, service, pods }: ServiceContext,
  backends: Backends,
  servingCount: number,
): Cause[] {
  const groups = new Map<string, { code: string; message: string; pods: string[] }>();
  for (const pod of pods) {
    if (backends.get(pod.name)?.isServing) continue;
    const unreadyReason = shouldPublishAsReady(snapshot, service, pod)
      ? undefined
      : getUnreadyReason(snapshot, service, pod, service.families[0] ?? "IPv4");
    if (!unreadyReason && resolvePodPorts(service, pod).length === 0 && service.ports.length > 0) continue;
    const { code, message } = unreadyReason ?? {
      code: "missing",
      message: "the pod is ready, but no slice lists it as ready",
    };
    getOrCreate(groups, message, () => ({ code, message, pods: [] })).pods.push(pod.name);
  }
  return [...groups.values()]
    .sort((a, b) => b.pods.length - a.pods.length)
    .slice(0, 3)
    .map(({ code, message, pods: names }) => ({
      code,
      severity: servingCount === 0 ? "fault" : "note",
      message: `${formatNames(names)}: ${message}`,
      cure:
        code === "missing"
          ? formatControllerAdvice(service)
          : `kubectl describe pod ${names[0]} -n ${service.namespace}`,
    }));
}

/** With a Local traffic policy, kube-proxy drops traffic on Nodes that have no local endpoint. */
export function findLocalPolicyCauses(
  { snapshot, service, pods }: ServiceContext,
  backends: Backends,
): Cause[] {
  const { internalTrafficPolicy, externalTrafficPolicy, type, clusterIP } =
    snapshot.getServiceDetails(service);
  const [isInternal, isExternal] = [internalTrafficPolicy === "Local", externalTrafficPolicy === "Local"];
  if (!(isInternal || isExternal) || clusterIP === "None" || pods.some((pod) => snapshot.isTemplate(pod)))
    return [];
  const coveredNodes = new Set([...backends.values()].map(({ isServing, node }) => isServing && node));
  const uncoveredNodes = [...snapshot.nodeDetails].filter(
    ([name, node]) => node.isReady && !node.isTainted && !coveredNodes.has(name),
  );
  if (uncoveredNodes.length === 0) return [];
  const nodes = formatNames(uncoveredNodes.map(([name]) => name));
  const cure = "run a pod on every Node, or set the policy to Cluster";
  const code = "local-policy";
  if (isInternal) {
    const message = `internalTrafficPolicy is Local, so clients on ${nodes} reach nothing: those Nodes have no endpoint`;
    return [{ code, severity: "suspicion", message, cure }];
  }
  const message = `externalTrafficPolicy is Local, so external traffic to ${nodes} is dropped`;
  const loadBalancerRemedy = "nothing, if the load balancer checks healthCheckNodePort";
  return [{ code, severity: "note", message, cure: type === "LoadBalancer" ? loadBalancerRemedy : cure }];
}

/** Reports pods that are wrongly published as ready. A write in flight briefly has the same symptom. */
export function findStaleCauses(
  { service }: ServiceContext,
  stalePods: readonly string[],
  servingCount: number,
): Cause[] {
  if (stalePods.length === 0) return [];
  return [
    {
      code: "stale",
      severity: servingCount === 0 ? "fault" : "suspicion",
      message: `the slices still send traffic to ${formatNames(stalePods)}, which should get none`,
      cure: formatControllerAdvice(service),
    },
  ];
}

function formatControllerAdvice({ name, namespace }: ServiceContext["service"]): string {
  return `if this persists, check that the EndpointSlice controller is running: slicekeeper check ${name} -n ${namespace}`;
}
