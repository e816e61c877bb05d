import { getIpFamily } from "../../api/address.ts";
import { BACKEND_KIND, type FullBackend } from "../../api/backend.ts";
import { getPortGroupKey, type PortGroupKey } from "../../api/port-group.ts";
import type { Endpoint } from "../../api/protobuf/messages.ts";
import { getObjectKey, type Service, type ServicePort } from "../../api/service.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import { buildSliceMetadata } from "../metadata.ts";
import type { DesiredGroup } from "../slice-job.ts";
import { buildHints, buildTargetRef, resolveServicePorts } from "./pod-rules.ts";
import type { DesiredState, EndpointSource, EndpointWarning } from "./source.ts";

/** A Service's backends by id. Undefined until the host program has published a list. */
export type Backends = ReadonlyMap<string, FullBackend> | undefined;
type BackendLookup = (serviceKey: string) => Backends;

/**
 * Creates the source for the backends that the host program publishes. An endpoint's key is its backend's id.
 */
export function createHostSource(manager: string, getBackends: BackendLookup): EndpointSource {
  return {
    manager,
    // Nodes determine the Auto hints and the write budget.
    inputs: ["nodes"],
    manages: ({ service }) => service !== undefined && getBackends(getObjectKey(service)) !== undefined,
    getDesiredState: ({ service }) => buildHostState(service as Service, manager, getBackends),
  };
}

function buildHostState(service: Service, manager: string, getBackends: BackendLookup): DesiredState {
  const key = getObjectKey(service);
  const getBackend = (id: string): FullBackend | undefined => getBackends(key)?.get(id);
  const hasServiceFamily = ({ address }: FullBackend): boolean =>
    service.families.includes(getIpFamily(address));
  return {
    type: "known",
    placeholderFamilies: [],
    mayCreate: !service.deleting,
    listKeys: () => getBackends(key)?.keys() ?? [],
    buildGroups(ids, getAutoZone) {
      const groups = new Map<PortGroupKey, DesiredGroup & { keys: string[]; endpoints: Endpoint[] }>();
      for (const id of ids) {
        const backend = getBackend(id);
        if (!backend || !hasServiceFamily(backend)) continue;
        const { address, ports } = backend;
        const family = getIpFamily(address);
        const getPort = ({ name }: ServicePort) => (Object.hasOwn(ports, name) ? ports[name] : undefined);
        const group = getPortGroupKey(family, resolveServicePorts(service, getPort));
        const members = getOrCreate(groups, group, () => ({ family, group, keys: [], endpoints: [] }));
        members.keys.push(id);
        members.endpoints.push(buildEndpoint(service, backend, getAutoZone?.(id, family)));
      }
      return [...groups.values()];
    },
    getReadyZone(id, family) {
      const backend = getBackend(id);
      return backend?.ready && getIpFamily(backend.address) === family ? (backend.zone ?? "") : undefined;
    },
    getWarnings(ids) {
      const backends = [...ids].flatMap((id) => getBackend(id) ?? []);
      const portNames = service.ports.map(({ name }) => name);
      const hasNoMatchingPort = ({ ports }: FullBackend): boolean =>
        portNames.length > 0 && !portNames.some((name) => Object.hasOwn(ports, name));
      const skipped = backends.filter((backend) => !hasServiceFamily(backend));
      const unrouted = backends.filter(hasNoMatchingPort);
      const warnings: EndpointWarning[] = [];
      if (skipped[0]) {
        const cause = `are skipped: the Service's ipFamilies do not include ${getIpFamily(skipped[0].address)}`;
        warnings.push(buildWarning("InvalidIPAddress", skipped, cause));
      }
      if (unrouted[0]) {
        const cause = `get no traffic: they have none of the Service's ports, ${JSON.stringify(portNames)}`;
        warnings.push(buildWarning("NoMatchingPort", unrouted, cause));
      }
      return warnings;
    },
    buildMetadata: (triggerTime) => buildSliceMetadata(service, triggerTime, manager),
    canUseSlice: (slice) => !slice.deleting && slice.serviceUid === service.uid,
  };
}

function buildWarning(reason: string, backends: readonly FullBackend[], cause: string): EndpointWarning {
  const message = `Backends such as ${backends[0]?.id} ${cause}`;
  return { involvedKind: "Service", reason, message, addressCount: backends.length };
}

function buildEndpoint(service: Service, backend: FullBackend, autoZone: string | undefined): Endpoint {
  const { id, address, ready, serving, terminating, zone, nodeName, hostname } = backend;
  return {
    addresses: [address],
    conditions: { ready, serving, terminating },
    hostname,
    targetRef: buildTargetRef({ namespace: "", name: id, uid: "" }, BACKEND_KIND),
    nodeName,
    zone,
    hints: ready ? buildHints(service, nodeName, zone, autoZone) : undefined,
  };
}
