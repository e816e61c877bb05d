import type { ExternalEvent } from "../protocol.ts";
import type { WriteConflictState } from "../tracker/sync-state.ts";
import { type Backoff, getNotBefore, MAX_BACKOFF_MS, REPAIR_DELAY_MS } from "./policy.ts";

/** A writer or a loop counts as active for this long after its last write. */
export const ACTIVE_MS = 10_000;
/** A conflict ends this long after our last repair. It must outlast the longest backoff. */
const EXPIRY_MS = MAX_BACKOFF_MS + ACTIVE_MS;
/** This many reverted repairs cause no backoff, unless the built-in controller reverted them. */
const MAX_IMMEDIATE_REPAIRS = 8;

export function recordExternalWrite(
  previous: WriteConflictState | undefined,
  { name, change, isBuiltIn }: Extract<ExternalEvent, { type: "externalWrite" }>,
  now: number,
): WriteConflictState {
  const repair = previous?.repair && now - previous.repair.at <= EXPIRY_MS ? previous.repair : undefined;
  const conflict = {
    ...(repair && previous ? previous : { revertCount: 0 }),
    wroteAt: now,
    isBuiltIn: isBuiltIn || getSecondWriterDelayMs(previous, now) > 0,
  };
  if (!repair || repair.isReverted || !repair.names.includes(name)) return conflict;
  const lastRevert = { name, isDeletion: change === "deleted" || change === "emptied" };
  const revertCount = conflict.revertCount + 1;
  return { ...conflict, repair: { ...repair, isReverted: true }, revertCount, lastRevert };
}

/** Call before the writes to `names` are sent, since the event that reverts one can arrive before its response. */
export function recordRepair(conflict: WriteConflictState, names: string[], now: number): WriteConflictState {
  const repair = { at: now, names, isReverted: false };
  return now - conflict.wroteAt > EXPIRY_MS ? conflict : { ...conflict, repair };
}

/** Returns how long an addition is delayed so that the built-in controller writes it first, or 0 if it is inactive. */
export function getSecondWriterDelayMs(conflict: WriteConflictState | undefined, now: number): number {
  return conflict?.isBuiltIn && now - conflict.wroteAt < ACTIVE_MS ? REPAIR_DELAY_MS : 0;
}

/** Returns the time at which the second-writer delay ends for a change observed at `changedAt`. */
export function getSecondWriterDeadline(conflict: WriteConflictState | undefined, changedAt: number): number {
  return Math.min(changedAt + REPAIR_DELAY_MS, (conflict?.wroteAt ?? -Infinity) + ACTIVE_MS);
}

/** The backoff starts at our last repair, so a write that is reverted later than the delay is repaired at once. */
export function getDisputeBackoff(
  conflict: WriteConflictState | undefined,
  reason: "dispute" | "metadata" = "dispute",
): Backoff | undefined {
  if (!conflict?.repair?.isReverted) return undefined;
  // A repair of metadata is never urgent, and a withdrawal from the same object would have to wait for it.
  const immediateRepairCount = conflict.isBuiltIn ? 0 : reason === "dispute" ? MAX_IMMEDIATE_REPAIRS : 1;
  const exponent = conflict.revertCount - immediateRepairCount;
  return exponent < 0 ? undefined : { reason, startedAt: conflict.repair.at, multiplier: 2 ** exponent };
}

export function isDisputed(conflict: WriteConflictState | undefined, now: number): boolean {
  if (!conflict || conflict.isBuiltIn || conflict.revertCount < MAX_IMMEDIATE_REPAIRS) return false;
  return now < Math.max(conflict.wroteAt + ACTIVE_MS, getNotBefore(getDisputeBackoff(conflict)));
}
