import { getStoredBytes, type Slice } from "../../api/published.ts";
import { changesRouting } from "../../planner/decoded-object.ts";
import type { Write } from "../../planner/writes.ts";
import { getErrorMessage } from "../../util/logger.ts";
import type { PlannedResult, TransitionInput, WriteResult } from "../protocol.ts";
import type { ObjectBackoff, SyncState } from "../tracker/sync-state.ts";
import { getRetryAt, isBisectionPending, isRetryDue, recordAdmission } from "./admission-retry.ts";
import { getNotBefore } from "./policy.ts";
import { getDisputeBackoff, recordRepair } from "./write-conflict.ts";
import { getLoopBackoff, mayBeReaction, recordRound } from "./write-loop.ts";

/**
 * Returns the writes of `plan` that no backoff delays, the state in which they are being written, and the
 * earliest time at which one of the other writes may be sent.
 */
export function applyBackoff(
  state: SyncState,
  { plan, cause, sourceChangedAt }: PlannedResult,
  { now, getRoundCount }: TransitionInput,
): { state: SyncState; writes: readonly Write[]; notBefore: number } {
  const previousLoop =
    cause === "source" && !mayBeReaction(state.loop, sourceChangedAt) ? undefined : state.loop;
  const disputeBackoff = cause === "none" ? getDisputeBackoff(state.dispute) : undefined;
  const metadataBackoff =
    cause === "none" ? getDisputeBackoff(state.metadataConflict, "metadata") : undefined;
  const loopBackoff = getLoopBackoff(previousLoop);
  const isExplained = (write: Write): boolean =>
    (write.edit ? write.edit.keys.length > 0 : cause === "entries") ||
    (!!loopBackoff && affectsTraffic(write));
  const explainedWrites = new Set(cause === "none" ? [] : plan.writes.filter(isExplained));

  let notBefore = Infinity;
  const writes = plan.writes.filter((write) => {
    const objectBackoffs = state.objectBackoffs.filter(
      ({ name, reason }) => name === write.name && (reason === "retryAfter" || cause !== "entries"),
    );
    const backoffs = [
      ...objectBackoffs,
      disputeBackoff,
      metadataBackoff,
      explainedWrites.has(write) ? undefined : loopBackoff,
    ];
    // Decoding the write is the expensive part, and the delay without traffic is the longer one.
    if (backoffs.every((backoff) => getNotBefore(backoff) <= now)) return true;
    const isUrgent = affectsTraffic(write);
    const writeAt = Math.max(...backoffs.map((backoff) => getNotBefore(backoff, isUrgent)));
    if (writeAt > now) notBefore = Math.min(notBefore, writeAt);
    return writeAt <= now;
  });
  if (writes.length === 0) return { state, writes, notBefore };

  // Admission retries and disputes have their own backoff, and do not count as a loop.
  const isRetry = ({ name }: Write): boolean =>
    isRetryDue(state, name) && !isBisectionPending(state.admissionRetries.get(name));
  const hasConflictBackoff = disputeBackoff || (metadataBackoff && !writes.some(affectsTraffic));
  const isCounted = !hasConflictBackoff && !writes.every(isRetry) && explainedWrites.size !== writes.length;
  const loop = isCounted ? recordRound(previousLoop, getRoundCount(), now) : previousLoop;
  const phase = { type: "writing", inputs: plan.inputs, previousLoop, explainedWrites } as const;
  return { state: { ...state, ...recordRepairs(state, writes, now), phase, loop }, writes, notBefore };
}

/** Returns the conflict fields of `state` as `writes` are about to be sent. */
export function recordRepairs(
  { dispute, metadataConflict }: SyncState,
  writes: readonly Write[],
  now: number,
) {
  const names = writes.map(({ name }) => name);
  const record = (conflict: SyncState["dispute"]) => conflict && recordRepair(conflict, names, now);
  return { dispute: record(dispute), metadataConflict: record(metadataConflict) };
}

/** Returns the backoff fields of `state` after the `results` of a round. */
export function updateBackoff(state: SyncState, results: readonly WriteResult[], now: number) {
  const { phase } = state;
  let { loop, objectBackoffs } = state;
  for (const result of results) {
    const { name, verb } = result.write;
    if (!("error" in result)) {
      objectBackoffs = objectBackoffs.filter((backoff) => backoff.name !== name);
      continue;
    }
    const { retryAfterMs, rejectedRoutesHash: routesHash } = result;
    const addBackoff = (fields: Omit<ObjectBackoff, "name" | "startedAt">): void => {
      objectBackoffs = [...objectBackoffs, { ...fields, name, startedAt: now }];
    };
    if (retryAfterMs > 0) addBackoff({ reason: "retryAfter", multiplier: retryAfterMs / 1000 });
    // Retries can alternate between several forms of a write, so each rejected form gets a record.
    const updateError = verb === "update" ? getErrorMessage(result.error) : undefined;
    if (routesHash !== undefined) addBackoff({ reason: "rejected", multiplier: 1, routesHash, updateError });
  }
  if (phase.type === "writing") {
    const stored = results.filter(({ type }) => type === "done");
    if (stored.length === 0) loop = phase.previousLoop;
    else if (stored.some(({ write }) => phase.explainedWrites.has(write))) loop = undefined;
  }
  return { loop, objectBackoffs, admissionRetries: recordAdmission(state.admissionRetries, results, now) };
}

/** Returns the earliest time at which `state` needs a sync without an event, or Infinity. */
export function getNextRetryAt({ expectations, objectBackoffs, admissionRetries }: SyncState): number {
  let retryAt = Infinity;
  for (const { retainUntil = Infinity } of expectations.values()) retryAt = Math.min(retryAt, retainUntil);
  for (const backoff of objectBackoffs)
    if (backoff.reason === "rejected") retryAt = Math.min(retryAt, getNotBefore(backoff));
  for (const retry of admissionRetries.values()) retryAt = Math.min(retryAt, getRetryAt(retry));
  return retryAt;
}

/** Returns true if `write` changes what is routed, or follows an indeterminate write, whose effect is unknown. */
export function affectsTraffic({ kind, base, object }: Write): boolean {
  const isIndeterminate = (base as Slice | undefined)?.indeterminate !== undefined;
  return isIndeterminate || changesRouting(kind, base && getStoredBytes(base), object);
}
