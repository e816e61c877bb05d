// The transitions of a withdrawal-only round. It runs while the normal round cannot be written, and leaves its phase unchanged.
import type { Write } from "../planner/writes.ts";
import { getNotBefore } from "./backoff/policy.ts";
import { recordRepairs, updateBackoff } from "./backoff/write-backoff.ts";
import { listUnobserved, mapExpectations, recordResults } from "./expectations.ts";
import type { TransitionInput, WriteResult } from "./protocol.ts";
import { internState, type SyncState } from "./tracker/sync-state.ts";

/**
 * Returns those of `plannedWrites` that may be sent now, and the state while they are. Only two things delay a
 * withdrawal: a Retry-After, until `notBefore`, and a conflict whose cause the cache does not show yet.
 */
export function startWithdrawals<T extends Write>(
  state: SyncState,
  plannedWrites: readonly T[],
  input: TransitionInput,
) {
  const conflictedNames = listConflictedNames(state, input);
  let notBefore = Infinity;
  const writes = plannedWrites.filter(({ name }) => {
    const backoffs = state.objectBackoffs.filter((backoff) => backoff.name === name);
    const writeAt = Math.max(...backoffs.map((backoff) => getNotBefore(backoff, true)));
    if (writeAt > input.now) notBefore = Math.min(notBefore, writeAt);
    return writeAt <= input.now && !conflictedNames.includes(name);
  });
  if (writes.length === 0) return { state, writes, notBefore };
  return {
    state: { ...state, ...recordRepairs(state, writes, input.now), isWithdrawing: true },
    writes,
    notBefore,
  };
}

export function endWithdrawals(state: SyncState, results: readonly WriteResult[], now: number): SyncState {
  const sent = results.filter(({ type }) => type !== "unsent");
  // A withdrawal is not built on an earlier indeterminate write, so it cannot replace the record of that write.
  const expectations = mapExpectations(recordResults(state.expectations, sent, now), (expectation, name) => {
    const previous = state.expectations.get(name);
    const isKept = expectation.indeterminateWrite && previous?.baseVersion === expectation.baseVersion;
    return isKept && previous.indeterminateWrite
      ? { ...expectation, indeterminateWrite: previous.indeterminateWrite }
      : expectation;
  });
  return internState({ ...state, ...updateBackoff(state, sent, now), expectations, isWithdrawing: false });
}

/** Returns the existing objects whose write conflicted, and whose cached version is still the conflicting one. */
export function listConflictedNames(state: SyncState, input: TransitionInput): string[] {
  return listUnobserved(state, input).flatMap(([name, { waitsFor, baseVersion }]) =>
    waitsFor === "read" && baseVersion !== "" ? name : [],
  );
}

/** Ends the wait of the conflicts up to `since`, after the objects `names` were read. */
export function recordConflictRead(state: SyncState, names: readonly string[], since: number): SyncState {
  const expectations = mapExpectations(state.expectations, (expectation, name) =>
    names.includes(name) && expectation.baseVersion !== "" && expectation.failedAt <= since
      ? { ...expectation, waitsFor: undefined }
      : expectation,
  );
  return { ...state, expectations };
}
