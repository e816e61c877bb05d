import type { Write } from "../planner/writes.ts";
import type { TransitionInput, WriteResult } from "./protocol.ts";
import { type Expectation, MAX_REQUEST_LIFETIME_MS, type SyncState } from "./tracker/sync-state.ts";

type Expectations = SyncState["expectations"];

/** Returns `expectations` after the `results` of a round. An indeterminate write is resolved by a new resourceVersion, not by a 409. */
export function recordResults(
  expectations: Expectations,
  results: readonly WriteResult[],
  now: number,
): Expectations {
  if (expectations.size === 0 && results.every(({ type }) => type === "done")) return expectations;
  const next = new Map(expectations);
  for (const { type, write } of results) {
    const previous = next.get(write.name);
    if (type === "done" || type === "namespaceGone") {
      if (previous) next.set(write.name, { ...previous, waitsFor: undefined, indeterminateWrite: undefined });
    } else if (type !== "failed") {
      const baseVersion = write.base?.resourceVersion ?? "";
      const earlierWrite = previous?.baseVersion === baseVersion ? previous.indeterminateWrite : undefined;
      const isLostCreate =
        type === "indeterminate" && write.verb === "create" && write.kind === "EndpointSlice";
      next.set(write.name, {
        baseVersion,
        failedAt: now,
        // An indeterminate update or delete is simply repeated, and conflicts if the first attempt committed.
        waitsFor: type === "conflict" || baseVersion === "" ? "read" : "watch",
        indeterminateWrite: type === "indeterminate" ? write : earlierWrite,
        retainUntil: isLostCreate ? now + MAX_REQUEST_LIFETIME_MS : previous?.retainUntil,
      });
    }
  }
  return mapExpectations(next, (expectation) => expectation);
}

/** Returns the expectations that wait for an outcome which the cache does not show yet. */
export function listUnobserved(state: SyncState, input: TransitionInput): [string, Expectation][] {
  return [...state.expectations].filter(
    ([name, { waitsFor, baseVersion }]) => waitsFor && baseVersion === input.getCachedVersion(name),
  );
}

/** Clears every `waitsFor`, each `indeterminateWrite` whose precondition fails, and each past `retainUntil`. */
export function expireExpectations(expectations: Expectations, input: TransitionInput): Expectations {
  return mapExpectations(
    expectations,
    ({ baseVersion, failedAt, indeterminateWrite, retainUntil }, name) => ({
      baseVersion,
      failedAt,
      waitsFor: undefined,
      indeterminateWrite: baseVersion === input.getCachedVersion(name) ? indeterminateWrite : undefined,
      retainUntil: retainUntil !== undefined && retainUntil > input.now ? retainUntil : undefined,
    }),
  );
}

/** Applies `update` to each expectation, and drops those that are then empty. */
export function mapExpectations(
  expectations: Expectations,
  update: (expectation: Expectation, name: string) => Expectation,
): Expectations {
  if (expectations.size === 0) return expectations;
  const next = new Map<string, Expectation>();
  for (const [name, previous] of expectations) {
    const updated = update(previous, name);
    if (updated.waitsFor || updated.indeterminateWrite || updated.retainUntil) next.set(name, updated);
  }
  return next;
}

/** Returns the write that failed after `since` and can still commit to the object `name` at `cachedVersion`. */
export function findIndeterminateWrite(
  state: SyncState,
  name: string,
  cachedVersion: string,
  since = -Infinity,
): Write | undefined {
  const { baseVersion, failedAt = since, indeterminateWrite } = state.expectations.get(name) ?? {};
  return baseVersion === cachedVersion && failedAt > since ? indeterminateWrite : undefined;
}
