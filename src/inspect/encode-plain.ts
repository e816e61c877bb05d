import { decodeIdentity } from "../api/protobuf/identity.ts";
import type { Identity } from "../api/protobuf/messages.ts";
import { encodeObject, type PlainInput } from "../api/protobuf/plain.ts";
import { parseNamespace, parseOption } from "../controller/options/parsers.ts";
import type { InspectedKind } from "./snapshot.ts";

/**
 * Encodes `object` as protobuf, with `namespace` as its default namespace. Throws a TypeError if it is
 * malformed.
 */
export function encodePlain(
  kind: InspectedKind,
  object: unknown,
  namespace: string,
): { bytes: Uint8Array; id: Identity } {
  const bytes = encodeObject(
    kind,
    (kind === "Pod" ? defaultPodIPs(object) : object) as PlainInput<InspectedKind>,
  );
  const id = decodeIdentity(bytes);
  if (!id.name) throw new TypeError("metadata.name is missing");
  if (id.namespace) parseOption("metadata.namespace", parseNamespace, id.namespace);
  const { name, uid, resourceVersion } = id;
  return { bytes, id: { namespace: id.namespace || namespace, name, uid, resourceVersion } };
}

/** Defaults `podIPs` from `podIP` as the API server does, because a manifest may have only `podIP`. */
function defaultPodIPs(pod: unknown): unknown {
  const { status } = (pod ?? {}) as { status?: { podIP?: unknown; podIPs?: unknown } | null };
  if (!status?.podIP || status.podIPs) return pod;
  return { ...(pod as object), status: { ...status, podIPs: [{ ip: status.podIP }] } };
}
