import type { Reconciler } from "../../reconcile/reconciler.ts";
import { ADDITION } from "../../workqueue/priority.ts";
import type { HostChange } from "../backend-store.ts";
import type { ControllerContext } from "../context.ts";
import { enqueueChange } from "./enqueue.ts";

const isHost = ({ controller }: Reconciler): boolean => controller === "host";

/** Enqueues the backends that `publish` changed. A Service that does not exist gets a full sync on creation. */
export function handleHostEvent(context: ControllerContext, key: string, change: HostChange | "all"): void {
  const entry = context.tracker.find(key);
  if (!entry) return;
  enqueueChange(context, entry, "batched", isHost, (changes, now) => {
    if (change === "all") return changes.addAll(now);
    for (const id of change.withdrawn) changes.addWithdrawal(id, now);
    for (const id of change.updated) changes.addKey(id, ADDITION, now);
  });
}
