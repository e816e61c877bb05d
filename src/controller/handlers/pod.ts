import { applyServiceNetwork } from "../../api/networks.ts";
import { hasIp, type Pod } from "../../api/pod.ts";
import { isWithdrawal } from "../../planner/desired/pod-rules.ts";
import type { ControllerContext, EventHandler } from "../context.ts";
import { enqueueCleanup, getDelayMs } from "./enqueue.ts";
import { classifyPodChange, isAddressReused, recordPodChange } from "./pod-batching.ts";

/** Updates the selector index, then enqueues the pod for each Service that selects or selected it. */
export const handlePodEvent: EventHandler<Pod> = (context, before, after) => {
  const { selectors } = context.informers;
  const oldKeys = selectors.getServiceKeys(before);
  selectors.replacePod(before, after);
  if (context.startedControllers.length === 0 || (!hasIp(before) && !hasIp(after))) return;

  const newKeys = selectors.getServiceKeys(after);
  for (const key of newKeys) {
    const wasSelected = oldKeys === newKeys || oldKeys.includes(key);
    enqueuePod(context, key, wasSelected ? before : undefined, after, newKeys.length);
  }
  if (before && isWithdrawal(before, after))
    for (const key of context.formerSelectors.getServiceKeys(before))
      if (!oldKeys.includes(key) && !newKeys.includes(key)) enqueuePod(context, key, before, undefined, 1);
  if (oldKeys === newKeys) return;
  for (const key of oldKeys)
    if (!newKeys.includes(key)) enqueuePod(context, key, before, undefined, newKeys.length);
};

/** Enqueues the change for the Service `key`, one of the `serviceCount` Services that select the pod. */
function enqueuePod(
  context: ControllerContext,
  key: string,
  oldPod: Pod | undefined,
  newPod: Pod | undefined,
  serviceCount: number,
): void {
  const { clock, informers, tracker } = context;
  const entry = tracker.find(key);
  if (!entry) return;
  const before = applyServiceNetwork(entry.service, oldPod);
  const after = applyServiceNetwork(entry.service, newPod);
  const now = clock.now();
  let type = classifyPodChange(entry, before, after, serviceCount, now);
  if (type === "minor" && before && isAddressReused(before, informers.podsByNode.get(before.nodeName)))
    type = "addition";
  // These two types carry their own deadline in the ChangeSet, and must not shorten an existing delay.
  const hasDeadline = type === "minor" || type === "batchedAddition";
  const readyChangedAt = after?.readyChangedAt ?? 0;
  for (const controller of context.startedControllers) {
    const { reconciler, queue, batchMs } = controller;
    if (!reconciler.manages(entry)) enqueueCleanup(context, controller, entry);
    else if (reconciler.inputs.includes("pods"))
      queue.add(entry.key, getDelayMs(context, hasDeadline ? Infinity : batchMs), (changes) => {
        recordPodChange(changes, type, before, after, now, batchMs);
        if (readyChangedAt > (before?.readyChangedAt ?? 0)) changes.addTriggerTime(readyChangedAt);
        changes.sourceChangedAt = now;
      });
  }
}
