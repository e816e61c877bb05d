import { getOwnValue } from "./labels.ts";
import { codecs } from "./protobuf/codec.ts";
import type { Identity } from "./protobuf/messages.ts";
import { parseMilliValue } from "./quantity.ts";
import { CONTROL_PLANE_ROLES, ZONE } from "./well-known.ts";

export interface Node {
  readonly namespace: "";
  readonly name: string;
  readonly uid: string;
  readonly ready: boolean;
  readonly zone: string;
  readonly milliCpu: number;
  /**
   * True if the node is ready and not in the control plane, so that its CPU counts toward its zone's traffic
   * share.
   */
  readonly countsForHints: boolean;
}

export function decodeNode(bytes: Uint8Array, id: Identity, previous?: Node): Node {
  const { metadata, status } = codecs.node.decode(bytes);
  const zone = getOwnValue(metadata.labels, ZONE) ?? "";
  const milliCpu = parseMilliValue(status?.allocatable.cpu?.string ?? "");
  const ready = status?.conditions.find(({ type }) => type === "Ready")?.status === "True";
  const countsForHints = ready && !CONTROL_PLANE_ROLES.some((role) => Object.hasOwn(metadata.labels, role));
  if (
    previous?.uid === id.uid &&
    previous.ready === ready &&
    previous.zone === zone &&
    previous.milliCpu === milliCpu &&
    previous.countsForHints === countsForHints
  )
    return previous;
  return { namespace: "", name: id.name, uid: id.uid, ready, zone, milliCpu, countsForHints };
}
