import type { Endpoints } from "../../api/published.ts";
import { ENDPOINTS_MANAGER } from "../../api/well-known.ts";
import { listWithdrawnKeys } from "../../planner/desired/mirror.ts";
import type { Reconciler } from "../../reconcile/reconciler.ts";
import { ADDITION } from "../../workqueue/priority.ts";
import type { EventHandler } from "../context.ts";
import { classifyMetadataEdit } from "../writer-detection.ts";
import { enqueueChange, pruneEntry } from "./enqueue.ts";
import { abortHandovers, findController, handleExternalWrite, isExternal } from "./external-write.ts";

const isMirror = ({ kind, inputs }: Reconciler): boolean =>
  kind !== "Endpoints" && inputs.includes("endpoints");

/** Updates the tracker, then enqueues the Endpoints for mirroring, and for repair if another writer changed it. */
export const handleEndpointsEvent: EventHandler<Endpoints> = (context, before, after, origin) => {
  const entry = context.tracker.putEndpoints((after ?? before) as Endpoints, after);
  const controller = isExternal(origin) && findController(context, "Endpoints", ENDPOINTS_MANAGER);
  if (controller) {
    // An Endpoints has no generation, so a read cannot show a change that was reverted. Only a watch can.
    const metadataEdit = origin === "watch" ? classifyMetadataEdit(before, after) : undefined;
    const change = metadataEdit ?? (after && !after.deleting ? "rewrote" : "deleted");
    handleExternalWrite(context, controller, entry, { change, origin, before, after }, (changes, now) =>
      changes.addObject(entry.name, now),
    );
  }
  if (isExternal(origin)) abortHandovers(context, entry);
  enqueueChange(context, entry, "batched", isMirror, (changes, now) => {
    changes.requestSync(ADDITION, now);
    for (const key of before && after ? listWithdrawnKeys(before, after) : [])
      changes.addWithdrawal(key, now);
  });
  pruneEntry(context, entry);
};
