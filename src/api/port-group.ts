import { compareText } from "../util/text.ts";
import type { Port } from "./protobuf/messages.ts";

/**
 * An address family and an unordered set of ports, serialized as a string. Endpoints can share a slice if and
 * only if their keys are equal.
 */
export type PortGroupKey = string;

type PortGroupTuple = [
  family: string,
  ...ports: [name: string, port: number, protocol: string, appProtocol: string][],
];

export function getPortKey({ name, port, protocol, appProtocol }: Port): string {
  return JSON.stringify([name, port, protocol || "TCP", appProtocol ?? ""]);
}

export function getPortGroupKey(family: string, ports: readonly Port[]): PortGroupKey {
  return `[${[JSON.stringify(family), ...ports.map(getPortKey).sort(compareText)].join()}]`;
}

export function parsePortGroupKey(group: PortGroupKey): { addressType: string; ports: Port[] } {
  const [addressType, ...ports] = JSON.parse(group) as PortGroupTuple;
  return {
    addressType,
    ports: ports.map(([name, port, protocol, appProtocol]) => ({
      name,
      port,
      protocol,
      appProtocol: appProtocol || undefined,
    })),
  };
}
