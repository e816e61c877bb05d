import { applyExternalEvent } from "../../reconcile/external-events.ts";
import type { ControllerContext } from "../context.ts";

/** Marks every Service as possibly stale: the caches may lack the previous leader's last writes. */
export function handleNewTerm(context: ControllerContext): void {
  const now = context.clock.now();
  context.electedAt = now;
  context.tracker.markAllStale(now);
  for (const entry of context.tracker.entries())
    for (const locked of entry.states.values())
      locked.state = applyExternalEvent(locked.state, { type: "elected" }, now);
}
