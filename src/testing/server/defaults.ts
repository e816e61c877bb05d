import type { Plain } from "../../api/protobuf/plain.ts";

type ServiceSpec = NonNullable<Plain<"Service">["spec"]>;

/** Returns a copy of `object` with the API server's defaults applied. */
export function withDefaults(object: Plain): Plain {
  switch (object.kind) {
    case "Service":
      return { ...object, spec: withServiceDefaults(object.spec ?? {}) };
    case "EndpointSlice":
      return { ...object, ports: object.ports?.map((port) => ({ name: "", ...withProtocol(port) })) };
    case "Endpoints":
      return { ...object, subsets: object.subsets?.map(withProtocols) };
    case "Pod": {
      const { containers = [], initContainers } = object.spec ?? {};
      const lists = {
        containers: containers.map(withProtocols),
        initContainers: initContainers?.map(withProtocols),
      };
      return { ...object, spec: { ...object.spec, ...lists } };
    }
    default:
      return object;
  }
}

function withServiceDefaults(spec: ServiceSpec): ServiceSpec {
  const { type = "ClusterIP", ipFamilies = ["IPv4"], internalTrafficPolicy = "Cluster" } = spec;
  const ports = spec.ports?.map((port) => ({
    ...withProtocol(port),
    targetPort: port.targetPort || port.port,
  }));
  if (type === "ExternalName") return { ...spec, ports, clusterIP: undefined, ipFamilies: undefined };
  // No traffic is routed, so all Services can share one ClusterIP.
  const clusterIP = spec.clusterIP || (ipFamilies[0] === "IPv6" ? "fd00:96::1" : "10.96.0.1");
  return { ...spec, type, ports, clusterIP, ipFamilies, internalTrafficPolicy };
}

function withProtocol<Port extends { protocol?: string }>(port: Port): Port {
  return port.protocol ? port : { ...port, protocol: "TCP" };
}

function withProtocols<Holder extends { ports?: { protocol?: string }[] }>(holder: Holder): Holder {
  return { ...holder, ports: holder.ports?.map(withProtocol) };
}
