import { codecs } from "../../api/protobuf/codec.ts";
import type { Cluster, Ref } from "../../client/cluster.ts";
import { CONDITION_REASONS } from "../../controller/conditions.ts";
import { listAll } from "../../informer/list.ts";
import type { Reason } from "./service-notes.ts";

/** Excludes the Event for an unowned slice, which `explain` detects from the objects. */
const WRITE_EVENT_REASONS: readonly string[] = [
  CONDITION_REASONS.altered,
  CONDITION_REASONS.refused,
  CONDITION_REASONS.disputed,
  CONDITION_REASONS.loop,
  "SecondWriter",
  "FailedToUpdateEndpointSlices",
  "FailedToUpdateEndpoint",
  "FailedToCreateEndpoint",
];

/** Returns the latest Event for each component and reason about the writes for one Service. */
export async function readWriteEvents(cluster: Cluster, { namespace, name }: Ref): Promise<Reason[]> {
  const latest = new Map<string, { seconds: number; reason: string; message: string }>();
  const visit = (bytes: Uint8Array): void => {
    const { involvedObject, reason, message, source, lastTimestamp } = codecs.event.decode(bytes);
    if (involvedObject?.name !== name || !WRITE_EVENT_REASONS.includes(reason)) return;
    const [key, seconds] = [`${source?.component} ${reason}`, lastTimestamp?.seconds ?? 0];
    if (seconds >= (latest.get(key)?.seconds ?? 0)) latest.set(key, { seconds, reason, message });
  };
  await listAll(cluster, "Event", { namespace }, visit, new AbortController().signal);
  return [...latest.values()]
    .sort((a, b) => b.seconds - a.seconds)
    .map(({ seconds, reason, message }) => ({
      code: reason,
      message: `${reason} at ${new Date(seconds * 1000).toISOString().slice(0, 19)}Z: ${message}`,
    }));
}
