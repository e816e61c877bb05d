import type { Slice } from "../api/published.ts";
import { isContentRejected, isOverQuota } from "../client/errors.ts";
import type { SliceIndex } from "../planner/slice-index.ts";
import type { Write } from "../planner/writes.ts";
import { isBisectionPending } from "../reconcile/backoff/admission-retry.ts";
import { getNotBefore } from "../reconcile/backoff/policy.ts";
import { affectsTraffic } from "../reconcile/backoff/write-backoff.ts";
import { getDisputeBackoff } from "../reconcile/backoff/write-conflict.ts";
import { getLoopBackoff } from "../reconcile/backoff/write-loop.ts";
import type { WritePlan, WriteResult } from "../reconcile/protocol.ts";
import type { SyncState } from "../reconcile/tracker/sync-state.ts";

/** Why a round did not publish a key: admission rejected its write, or a write is still to come. */
type KeyResult = "rejected" | "pending";

/** The state of a Service's endpoint keys at the end of a sync. */
export interface SyncProgress {
  /** Undefined if the sync ended without a round. */
  readonly unpublishedKeys: ReadonlyMap<string, KeyResult> | undefined;
  /** Returns the keys in the cached slices. */
  getListedKeys(): readonly string[];
  /** Returns true if a later round will plan `key`. */
  isQueued(key: string): boolean;
}

export interface SyncObserver {
  /** A round reads the desired state of `keys`. Undefined discards the keys of the previous round. */
  onPlan(service: string, keys: ReadonlySet<string> | undefined): void;
  onSyncEnd(service: string, progress: SyncProgress): void;
}

/**
 * Returns the endpoint keys that `plan` left unpublished, given the `writeResults` of the writes that it started.
 * Ignores a write that moves no traffic and that a write conflict or a write loop in `state` postpones, for up to minutes.
 */
export function getUnpublishedKeys(
  plan: WritePlan,
  writeResults: readonly WriteResult[],
  { slices, state, nowMs }: { slices: SliceIndex; state: SyncState; nowMs: number },
): Map<string, KeyResult> {
  const backoffs = [
    getDisputeBackoff(state.dispute),
    getDisputeBackoff(state.metadataConflict, "metadata"),
    getLoopBackoff(state.loop),
  ];
  const isPaused = backoffs.some((backoff) => getNotBefore(backoff) > nowMs);
  const resultsByName = new Map(writeResults.map((result) => [result.write.name, result]));
  const rejectedVerbs = new Set(writeResults.filter(isRejectedResult).map(({ write }) => write.verb));
  const rejectedKeys: (readonly string[])[] = [];
  const pendingKeys: (readonly string[])[] = [];
  for (const write of plan.writes) {
    const result = resultsByName.get(write.name);
    if (result?.type === "done" && !isBisectionPending(result.admission)) continue;
    if (!result && isPaused && !affectsTraffic(write)) continue;
    // After a few failures of a verb, the writer does not send the round's other writes of that verb.
    const isRejected = result?.type === "unsent" ? rejectedVerbs.has(write.verb) : isRejectedResult(result);
    (isRejected ? rejectedKeys : pendingKeys).push(getAffectedKeys(write));
  }
  // The later entry wins: a move whose write is rejected cannot proceed, and a key's other write still can.
  const results = new Map<string, KeyResult>();
  for (const key of plan.movingKeys ?? []) {
    const rejects = ({ withheld }: Slice) => withheld?.isRefused && withheld.keys.includes(key);
    results.set(key, [...slices.listByKey(key)].some(rejects) ? "rejected" : "pending");
  }
  for (const key of rejectedKeys.flat()) results.set(key, "rejected");
  for (const key of pendingKeys.flat()) results.set(key, "pending");
  return results;
}

function isRejectedResult(result: WriteResult | undefined): boolean {
  return result?.type === "failed" && (isContentRejected(result.error) || isOverQuota(result.error));
}

/** Includes the unedited keys of the slice, because `write` may change their ports. */
function getAffectedKeys({ edit, base }: Write): string[] {
  const { keys = [], indeterminate } = (base ?? {}) as Partial<Slice>;
  return [...(edit?.keys ?? []), ...keys, ...(indeterminate?.dropped ?? [])];
}
