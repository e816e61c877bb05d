import type { Endpoints, Published, Slice } from "../../api/published.ts";
import type { ChangeOrigin } from "../../informer/cache.ts";
import { applyExternalEvent } from "../../reconcile/external-events.ts";
import type { ExternalEvent } from "../../reconcile/protocol.ts";
import type { Reconciler } from "../../reconcile/reconciler.ts";
import type { ServiceEntry } from "../../reconcile/tracker/service-entry.ts";
import type { ControllerContext, ControllerInstance } from "../context.ts";
import { isWrittenByBuiltIn, mayBeOwnWrite } from "../writer-detection.ts";
import { type ChangeRecorder, getDelayMs } from "./enqueue.ts";

/** Another client's write to a managed object. An "annotated" one never counts as a write conflict. */
interface ExternalWrite {
  readonly change: Extract<ExternalEvent, { type: "externalWrite" }>["change"] | "annotated";
  readonly origin: ChangeOrigin;
  readonly before: Published | undefined;
  readonly after: Slice | Endpoints | undefined;
}

/** How long after an election the previous leader's writes can still commit: the API server's request timeout. */
const LATE_WRITES_MS = 60_000;

export function isExternal(origin: ChangeOrigin): boolean {
  return origin !== "initialList" && origin !== "ownWrite";
}

/** Returns the enabled controller that writes objects of `kind` with the managed-by label `manager`. */
export function findController(
  { controllers }: ControllerContext,
  kind: Reconciler["kind"],
  manager: string,
): ControllerInstance | undefined {
  return controllers.find(
    ({ reconciler }) => reconciler.enabled && reconciler.kind === kind && reconciler.manager === manager,
  );
}

/** Applies the write to the sync state, reports it if the built-in controller made it, and enqueues `record`. */
export function handleExternalWrite(
  context: ControllerContext,
  { reconciler, queue }: ControllerInstance,
  entry: ServiceEntry,
  { change, origin, before, after }: ExternalWrite,
  record: ChangeRecorder,
): void {
  const hasStarted = context.startedControllers.length > 0;
  // The garbage collector or the API server deletes the objects of a deleted Service. Neither reads pods,
  // so that deletion is no evidence of a stale cache.
  if (!after && !entry.service && hasStarted && !entry.getState(reconciler.manager).dispute) return;
  const now = context.clock.now();
  const isManaged = reconciler.manages(entry);
  const locked = entry.getLockedState(reconciler.manager);
  const { name } = (after ?? before) as Published;
  const isSoleWriter =
    context.isLeader() &&
    now - context.electedAt > LATE_WRITES_MS &&
    !mayBeOwnWrite(locked.state, name, origin);
  const isBuiltIn =
    isManaged &&
    change === "rewrote" &&
    after !== undefined &&
    isWrittenByBuiltIn(entry, before, after, isSoleWriter, now);
  if (change !== "annotated")
    locked.state = applyExternalEvent(locked.state, { type: "externalWrite", change, name, isBuiltIn }, now);
  if (isBuiltIn) context.reporter.reportSecondWriter(reconciler, entry);
  if (isManaged && hasStarted)
    queue.add(entry.key, getDelayMs(context, 0), (changes) => {
      record(changes, now);
      if (changes.observed && change === "rewrote") changes.observed.mayBeReverted = true;
    });
}

/** Aborts each running cleanup of `entry`, because the successor's objects that justified it may have changed. */
export function abortHandovers({ controllers, clock }: ControllerContext, entry: ServiceEntry): void {
  for (const { reconciler } of controllers) {
    const locked = entry.states.get(reconciler.manager);
    if (locked && !reconciler.manages(entry))
      locked.state = applyExternalEvent(locked.state, { type: "successorChanged" }, clock.now());
  }
}
