import type { Node } from "../../api/node.ts";
import type { Reconciler } from "../../reconcile/reconciler.ts";
import { ADDITION, BULK, WITHDRAWAL } from "../../workqueue/priority.ts";
import type { ControllerContext } from "../context.ts";
import { type ChangeRecorder, enqueueChange } from "./enqueue.ts";

const readsNodes = ({ inputs }: Reconciler): boolean => inputs.includes("nodes");

/** Updates the zone shares, then enqueues the Node's pods and the Services with topology mode Auto as needed. */
export function handleNodeEvent(
  context: ControllerContext,
  before: Node | undefined,
  after: Node | undefined,
  isRegistration: boolean,
): void {
  const { informers, tracker } = context;
  const haveSharesChanged = informers.zoneShares.replaceNode(before, after);
  if (context.startedControllers.length === 0) return;
  // The pods of a Node that registers again can replace endpoints that are retained on other Nodes.
  if (isRegistration || before?.zone !== after?.zone) {
    for (const pod of informers.podsByNode.get((after ?? before)?.name ?? "")) {
      const record: ChangeRecorder = (changes, now) =>
        changes.addKey(pod.name, after ? ADDITION : WITHDRAWAL, now);
      for (const key of informers.selectors.getServiceKeys(pod)) {
        const entry = tracker.find(key);
        if (entry) enqueueChange(context, entry, "immediate", readsNodes, record);
      }
    }
  }
  // Every round rebalances the hints, so a sync without keys is sufficient.
  for (const entry of haveSharesChanged ? context.autoHintsEntries : [])
    enqueueChange(context, entry, "immediate", readsNodes, (changes, now) => changes.requestSync(BULK, now));
}
