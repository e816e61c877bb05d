import { isDeepStrictEqual } from "node:util";
import { matchesSelector } from "../../api/selector.ts";
import type { Service } from "../../api/service.ts";
import { applyExternalEvent } from "../../reconcile/external-events.ts";
import { ADDITION, BULK } from "../../workqueue/priority.ts";
import type { ControllerContext, EventHandler } from "../context.ts";
import { enqueueFullSync, pruneEntry } from "./enqueue.ts";

/** Updates the selector index and the tracker, then enqueues a full sync of the Service. */
export const handleServiceEvent: EventHandler<Service> = (context, before, after) => {
  context.informers.selectors.replaceService(before, after);
  const isRelabelled = before !== undefined && after !== undefined && differsOnlyInLabels(before, after);
  const entry = context.tracker.putService((after ?? before) as Service, after, isRelabelled);
  context.formerSelectors.recordChange(entry.key, before, after);
  const selectsSamePods = before?.uid === after?.uid && before?.selector?.text === after?.selector?.text;
  const change = !after ? "deleted" : selectsSamePods ? "edited" : "reselected";
  // New labels invalidate no endpoint, so the running round completes, and the full sync follows it.
  for (const locked of isRelabelled ? [] : entry.states.values())
    locked.state = applyExternalEvent(locked.state, { type: "serviceChanged", change }, context.clock.now());
  if (after?.autoHints) context.autoHintsEntries.add(entry);
  else context.autoHintsEntries.delete(entry);
  if (context.startedControllers.length > 0) {
    const triggerTime = after ? getTriggerTime(context, before, after) : 0;
    enqueueFullSync(context, entry, triggerTime, before ? BULK : ADDITION);
  }
  pruneEntry(context, entry);
};

function differsOnlyInLabels(before: Service, after: Service): boolean {
  return isDeepStrictEqual({ ...before, labels: after.labels }, after);
}

/** Returns the creation time of a new Service, the earliest readiness change among newly selected pods, or 0. */
function getTriggerTime(context: ControllerContext, before: Service | undefined, after: Service): number {
  if (before?.uid !== after.uid || !before.selector) return after.createdAt;
  if (!after.selector || after.selector.text === before.selector.text) return 0;
  const podLister = context.informers.getPodLister(after);
  let earliest = Infinity;
  for (const name of podLister.listPodNames()) {
    const pod = podLister.getPod(name);
    if (pod?.readyChangedAt && !matchesSelector(before.selector, pod.labels))
      earliest = Math.min(earliest, pod.readyChangedAt);
  }
  return earliest === Infinity ? 0 : earliest;
}
