import { canonicalizeIp, getIpFamily } from "../api/address.ts";
import { parsePortGroupKey } from "../api/port-group.ts";
import { codecs } from "../api/protobuf/codec.ts";
import type { Address, Endpoint, Port, Subset } from "../api/protobuf/messages.ts";
import type { Slice } from "../api/published.ts";
import type { DesiredGroup } from "../planner/slice-job.ts";

/** An endpoint with its ports, from a slice, an Endpoints or the desired state. */
export interface EndpointEntry {
  /** The containing object, such as `endpointslice/web-x7k2p`. Empty for the desired state of a slice. */
  readonly object: string;
  readonly family: string;
  readonly ports: readonly Port[];
  readonly endpoint: Endpoint;
}

export function getSliceEntries(slices: readonly Slice[]): EndpointEntry[] {
  return slices.flatMap(({ name, family, bytes }) => {
    const { ports, endpoints } = codecs.sliceContent.decode(bytes);
    return endpoints.map((endpoint) => ({ object: `endpointslice/${name}`, family, ports, endpoint }));
  });
}

export function getGroupEntries(groups: readonly DesiredGroup[]): EndpointEntry[] {
  return groups.flatMap(({ family, group, endpoints }) => {
    const { ports } = parsePortGroupKey(group);
    return endpoints.map((endpoint) => ({ object: "", family, ports, endpoint }));
  });
}

export function getSubsetEntries(name: string, subsets: readonly Subset[]): EndpointEntry[] {
  return subsets.flatMap(({ ports, addresses, notReadyAddresses }) => {
    const toEntry = ({ ip, hostname, nodeName, targetRef }: Address, ready: boolean): EndpointEntry => ({
      object: `endpoints/${name}`,
      family: getIpFamily(ip),
      ports,
      endpoint: { addresses: [ip], conditions: { ready }, hostname, nodeName, targetRef },
    });
    return [
      ...addresses.map((address) => toEntry(address, true)),
      ...notReadyAddresses.map((address) => toEntry(address, false)),
    ];
  });
}

export function getEntryAddress({ endpoint: { addresses } }: EndpointEntry): string {
  const [address = ""] = addresses;
  return canonicalizeIp(address) || address;
}

/** Empty unless the endpoint's target is a pod. */
export function getEntryPodName({ endpoint: { targetRef } }: EndpointEntry): string {
  return (targetRef?.kind === "Pod" && targetRef.name) || "";
}

export function describePorts(ports: readonly Port[]): string[] {
  const texts = ports.map(
    ({ name, port, protocol, appProtocol }) =>
      `${name && `${name}:`}${port}/${protocol || "TCP"}${appProtocol ? `(${appProtocol})` : ""}`,
  );
  return [...new Set(texts)].sort();
}

export function describeHints({ hints }: Endpoint): string[] {
  return [...(hints?.forZones ?? []), ...(hints?.forNodes ?? [])].map(({ name }) => name);
}
