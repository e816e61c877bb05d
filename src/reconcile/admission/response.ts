import { buildIntendedRecord } from "../../api/intended.ts";
import { getPortGroupKey } from "../../api/port-group.ts";
import { codecs } from "../../api/protobuf/codec.ts";
import { decodeIdentity } from "../../api/protobuf/identity.ts";
import { decodeEndpoints, type Published, type Slice } from "../../api/published.ts";
import { decodeSlice } from "../../api/slice-decoder.ts";
import { findAlteredParts } from "../../planner/alteration.ts";
import { changesRouting, decodeObject, getEntryId, getReadinessLevel } from "../../planner/decoded-object.ts";
import type { Write } from "../../planner/writes.ts";
import type { AdmissionResult } from "../tracker/sync-state.ts";
import type { ReducedWrite } from "./send-admitted.ts";

/**
 * Returns the cache record for the `response` to a write, and how the stored object differs from that write.
 */
export function decodeWriteResponse(
  { kind, object }: Write,
  reduced: ReducedWrite | undefined,
  response: Uint8Array,
): { record: Published; admission?: AdmissionResult } {
  const id = decodeIdentity(response);
  const stored = kind === "Endpoints" ? decodeEndpoints(response, id) : decodeSlice(response, id);
  const parts = object && !reduced ? findAlteredParts(kind, object, response) : [];
  if (!object || (!reduced && parts.length === 0)) return { record: stored };
  const affectsTraffic = changesRouting(kind, object, response);
  const withheld = "keys" in stored ? findWithheldKeys(object, stored, reduced) : undefined;
  return {
    record: buildIntendedRecord(stored, object, withheld),
    admission: reduced
      ? { type: "refused", leftOut: reduced.leftOut, cause: reduced.cause, affectsTraffic }
      : { type: "altered", parts, affectsTraffic },
  };
}

function findWithheldKeys(slice: Uint8Array, stored: Slice, reduced?: ReducedWrite): Slice["withheld"] {
  const { keys } = decodeSlice(slice, decodeIdentity(slice));
  // An endpoint that a webhook rewrote is still stored. Only one that it removed is withheld.
  if (!reduced && stored.keys.length >= keys.length) return undefined;
  if (!reduced) return { keys: keys.filter((key) => !stored.keys.includes(key)), isRefused: true };
  const { object, leftOut } = reduced;
  const { endpoints, ports } = codecs.sliceContent.decode(slice);
  const sent = decodeObject("EndpointSlice", object);
  const hasSamePorts = getPortGroupKey("", ports) === getPortGroupKey("", sent.ports);
  const isSentByIndex = endpoints.map((endpoint) => {
    const entry = sent.entries.get(getEntryId(endpoint));
    return hasSamePorts && entry && getReadinessLevel(entry) === getReadinessLevel([{ endpoint, ports }]);
  });
  return { keys: keys.filter((_, i) => !isSentByIndex[i]), isRefused: leftOut.isComplete };
}
