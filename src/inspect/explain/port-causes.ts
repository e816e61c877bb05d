import type { Pod } from "../../api/pod.ts";
import { parsePortGroupKey } from "../../api/port-group.ts";
import { codecs } from "../../api/protobuf/codec.ts";
import type { Port } from "../../api/protobuf/messages.ts";
import type { ServicePort } from "../../api/service.ts";
import { SLICE_MANAGERS } from "../../api/well-known.ts";
import { isMirrored } from "../../planner/desired/ownership.ts";
import { resolvePort } from "../../planner/desired/pod-rules.ts";
import { type Cause, formatNames, type ServiceContext } from "./causes.ts";
import { describeUnresolvedPort } from "./pod-reasons.ts";

/** Applies kube-proxy's rule: a slice port serves the Service port with the same name and protocol. */
export function servesPort(ports: readonly Port[], { name, protocol }: ServicePort): boolean {
  return ports.some((port) => port.name === name && (port.protocol || "TCP") === protocol);
}

/**
 * Reports target ports that no selected pod has. A port that only some pods have is a valid way to split
 * traffic.
 */
export function findTargetPortCauses({ snapshot, service, pods }: ServiceContext): Cause[] {
  // Picks one pod for each distinct port list.
  const samplePods = [...new Map(pods.map((pod) => [pod.ports, pod])).values()];
  const declaredPorts = samplePods.flatMap((pod) => snapshot.getDeclaredPorts(pod));
  const declaredText = formatNames(
    declaredPorts.map(({ name, containerPort }) => `${containerPort}${name && ` (${name})`}`),
  );
  // Clients of a headless Service choose the port themselves.
  const isProxied = snapshot.getServiceDetails(service).clusterIP !== "None";
  return (pods.length > 0 ? service.ports : []).flatMap((port): Cause | [] => {
    const { target, protocol } = port;
    if (typeof target === "number") {
      if (!isProxied || declaredPorts.length === 0) return [];
      const sameNumberPorts = declaredPorts.filter((declaredPort) => declaredPort.containerPort === target);
      // A container may declare a number once, and serve both protocols on it.
      const protocols = service.ports.flatMap((servicePort) =>
        servicePort.target === target ? servicePort.protocol : [],
      );
      if (sameNumberPorts.some((declaredPort) => protocols.includes(declaredPort.protocol || "TCP")))
        return [];
      const [targetText, actualText] = sameNumberPorts[0]
        ? [`${target}/${protocol}`, `${target}/${sameNumberPorts[0].protocol || "TCP"}`]
        : [target, declaredText];
      return {
        code: "undeclared-port",
        severity: "suspicion",
        message: `no pod declares targetPort ${targetText}, only ${actualText}. This is not conclusive: a pod may listen on a port that it does not declare`,
        cure: `unless the pods listen on ${targetText}, set ${sameNumberPorts[0] ? "protocol" : "targetPort"} to one of theirs`,
      };
    }
    if (samplePods.some((pod) => resolvePort(port, pod) !== undefined)) return [];
    const hasSameName = samplePods.some(({ ports }) => ports.some(({ name }) => name === target));
    return {
      code: hasSameName ? "port-protocol" : "no-port",
      severity: "fault",
      message: `the pods have ${describeUnresolvedPort(port, samplePods)}${hasSameName || !declaredText ? "" : `, only ${declaredText}`}`,
      cure: hasSameName
        ? `give the Service's port and the container's the same protocol`
        : `name a ${protocol} port of the container ${target}, or change targetPort`,
    };
  });
}

/**
 * Reports selected pods that declare none of the target ports while other selected pods do. They still get
 * the traffic of a numeric target port.
 */
export function findWideSelectorCauses({ snapshot, service, pods }: ServiceContext): Cause[] {
  const targets = service.ports.map(({ target }) => target);
  const declaresTargetPort = (pod: Pod): boolean =>
    snapshot
      .getDeclaredPorts(pod)
      .some(({ name, containerPort }) => targets.includes(containerPort) || targets.includes(name));
  const isProxied =
    snapshot.getServiceDetails(service).clusterIP !== "None" &&
    targets.some((target) => typeof target === "number");
  const unrelatedPods = isProxied
    ? pods.filter((pod) => snapshot.getDeclaredPorts(pod).length > 0 && !declaresTargetPort(pod))
    : [];
  if (unrelatedPods.length === 0 || !pods.some(declaresTargetPort)) return [];
  return [
    {
      code: "wide-selector",
      severity: "suspicion",
      message: `the selector also matches ${formatNames(unrelatedPods.map(({ name }) => name))}, whose containers declare none of the target ports`,
      cure: "unless those pods are intended backends, add a label to the selector that excludes them",
    },
  ];
}

/** Reports user-managed Endpoints and slices whose ports do not match the Service's. */
export function findPortNameCauses({ snapshot, subject: inspected, service }: ServiceContext): Cause[] {
  if (snapshot.getServiceDetails(service).clusterIP === "None" || service.ports.length === 0) return [];
  const { endpoints, slices } = inspected;
  const subsets =
    endpoints && !service.manager && isMirrored(inspected)
      ? codecs.subsets.decode(endpoints.bytes).subsets
      : [];
  const userObjects = [
    ...subsets.map(({ ports }) => ({ object: `Endpoints ${inspected.name}`, ports })),
    ...slices
      .filter(
        ({ manager, keys, family }) =>
          !SLICE_MANAGERS.includes(manager) && keys.length > 0 && family !== "FQDN",
      )
      .map(({ name, group }) => ({ object: `EndpointSlice ${name}`, ports: parsePortGroupKey(group).ports })),
  ];
  const servesNoPort = ({ ports }: (typeof userObjects)[number]): boolean =>
    !service.ports.some((servicePort) => servesPort(ports, servicePort));
  const hasUnknownPort = ({ ports }: (typeof userObjects)[number]): boolean =>
    ports.some((port) => !service.ports.some((servicePort) => servesPort([port], servicePort)));
  const unservedPorts = service.manager
    ? []
    : service.ports.filter((servicePort) => !userObjects.some(({ ports }) => servesPort(ports, servicePort)));
  const mismatched =
    userObjects.find(servesNoPort) ??
    (unservedPorts.length > 0 ? userObjects.find(hasUnknownPort) : undefined);
  if (!mismatched) return [];
  const formatPorts = (ports: readonly Pick<Port, "name" | "protocol">[]): string =>
    formatNames(
      ports.map(({ name, protocol }) => `${name ? `"${name}"` : "an unnamed port"}/${protocol || "TCP"}`),
    ) || "no port";
  return [
    {
      code: "port-name",
      severity: "fault",
      message: `${mismatched.object} has ${formatPorts(mismatched.ports)}, and the Service ${formatPorts(service.ports)}`,
      cure: "give each port the name and the protocol that it has in the Service",
    },
  ];
}
