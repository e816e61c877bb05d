import type { Reconciler } from "../../reconcile/reconciler.ts";
import type { ServiceEntry } from "../../reconcile/tracker/service-entry.ts";
import type { ChangeSet } from "../../workqueue/change-set.ts";
import { BULK, type Priority } from "../../workqueue/priority.ts";
import type { ControllerContext, ControllerInstance } from "../context.ts";

/** A standby only verifies the leader's writes, so it batches every change for this long. */
const STANDBY_BATCH_MS = 500;

export type ChangeRecorder = (changes: ChangeSet, now: number) => void;

/** Returns `leaderDelayMs` on the leader, and the standby's batch period otherwise. */
export function getDelayMs(context: ControllerContext, leaderDelayMs: number): number {
  return context.isLeader() ? leaderDelayMs : STANDBY_BATCH_MS;
}

/**
 * Enqueues a change of the desired state for each started controller that manages `entry` and satisfies
 * `isAffected`. A "batched" change waits for the controller's batch period.
 */
export function enqueueChange(
  context: ControllerContext,
  entry: ServiceEntry,
  timing: "immediate" | "batched",
  isAffected: (reconciler: Reconciler) => boolean,
  record: ChangeRecorder,
): void {
  const now = context.clock.now();
  for (const controller of context.startedControllers) {
    const { reconciler, queue, batchMs } = controller;
    if (!reconciler.manages(entry)) enqueueCleanup(context, controller, entry);
    else if (isAffected(reconciler))
      queue.add(entry.key, getDelayMs(context, timing === "batched" ? batchMs : 0), (changes) => {
        record(changes, now);
        changes.sourceChangedAt = now;
      });
  }
}

/** Enqueues all endpoints of `entry`, by default for every controller that manages it. */
export function enqueueFullSync(
  context: ControllerContext,
  entry: ServiceEntry,
  triggerTime = 0,
  priority: Priority = BULK,
  isAffected: (reconciler: Reconciler) => boolean = () => true,
): void {
  enqueueChange(context, entry, "immediate", isAffected, (changes, now) => {
    changes.addAll(now);
    if (priority !== BULK) changes.requestSync(priority, now);
    changes.addTriggerTime(triggerTime);
  });
}

/**
 * Handles any change of `entry` for a controller that does not manage it: re-evaluates a pending handover,
 * or else reports the slices that carry the controller's label.
 */
export function enqueueCleanup(
  context: ControllerContext,
  { reconciler, queue }: ControllerInstance,
  entry: ServiceEntry,
): void {
  if (reconciler.needsCleanup(entry))
    queue.add(entry.key, getDelayMs(context, 0), (changes) => changes.addAll(context.clock.now()));
  else if (entry.slices.has(reconciler.manager)) context.reporter.reportConditions(reconciler, entry);
}

/** Wakes delayed work whose object is gone, so that a sync discards it, and removes `entry` if it is unused. */
export function pruneEntry({ startedControllers, tracker }: ControllerContext, entry: ServiceEntry): void {
  for (const { reconciler, queue } of startedControllers)
    if (!reconciler.manages(entry) && !reconciler.needsCleanup(entry)) queue.wake(entry.key);
  tracker.prune(entry);
}
