import type { Slice } from "../../api/published.ts";
import { MIRROR_MANAGER } from "../../api/well-known.ts";
import { BULK } from "../../workqueue/priority.ts";
import type { EventHandler } from "../context.ts";
import { isRewritten } from "../writer-detection.ts";
import { enqueueCleanup, pruneEntry } from "./enqueue.ts";
import { abortHandovers, findController, handleExternalWrite, isExternal } from "./external-write.ts";

/** Treats a change of the service-name or managed-by label as a deletion followed by a creation. */
export const handleEndpointSliceEvent: EventHandler<Slice> = (context, before, after, origin) => {
  const hasSameOwner = before?.service === after?.service && before?.manager === after?.manager;
  if (before && !hasSameOwner) applySliceChange(context, before, undefined, origin);
  if (after) applySliceChange(context, hasSameOwner ? before : undefined, after, origin);
};

/** Updates the tracker, then enqueues the slice if another writer changed it. */
const applySliceChange: EventHandler<Slice> = (context, before, after, origin) => {
  const slice = (after ?? before) as Slice;
  if (slice.service === "") return;
  const entry = context.tracker.putSlice(slice, after);
  const controller = isExternal(origin) && findController(context, "EndpointSlice", slice.manager);
  const isFirstDeletion = !after && !entry.deletedFamilies?.includes(slice.family);
  if (isFirstDeletion) entry.deletedFamilies = [...(entry.deletedFamilies ?? []), slice.family];
  if (controller) {
    // After an earlier deletion, the deleter may not have known that this was the family's last slice.
    const wasOnlySlice =
      isFirstDeletion && ![...entry.slices.values()].some((index) => index.hasFamily(slice.family));
    const isEmptied = wasOnlySlice && origin === "watch" && controller.reconciler.inputs.includes("pods");
    // A mirrored slice may have only the annotations of its Endpoints, so any other one needs a repair, like a label.
    const isRelabelled = slice.manager === MIRROR_MANAGER || before?.generation !== after?.generation;
    const metadataEdit =
      before?.serviceUid !== after?.serviceUid ? "edited" : isRelabelled ? "relabelled" : "annotated";
    const contentEdit = after && !after.deleting ? "rewrote" : isEmptied ? "emptied" : "deleted";
    const change = isRewritten(before, after) ? contentEdit : metadataEdit;
    handleExternalWrite(context, controller, entry, { change, origin, before, after }, (changes, now) => {
      changes.addObject(slice.name, now);
      for (const key of before?.keys ?? []) if (!after?.keys.includes(key)) changes.addKey(key, BULK, now);
    });
  }
  if (isExternal(origin)) abortHandovers(context, entry);
  for (const started of context.startedControllers)
    if (!started.reconciler.manages(entry)) enqueueCleanup(context, started, entry);
  if (!after) pruneEntry(context, entry);
};
