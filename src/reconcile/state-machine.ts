// The protocol that keeps docs/promises.md, as pure functions. docs/architecture.md has its diagram.
import type { InputCache } from "../planner/desired/source.ts";
import { isRetryDue, markDueRetries, pruneRetries } from "./backoff/admission-retry.ts";
import { getNotBefore } from "./backoff/policy.ts";
import { applyBackoff, getNextRetryAt, updateBackoff } from "./backoff/write-backoff.ts";
import { getSecondWriterDeadline, getSecondWriterDelayMs } from "./backoff/write-conflict.ts";
import { expireExpectations, listUnobserved, mapExpectations, recordResults } from "./expectations.ts";
import type {
  Effect,
  EffectResult,
  FinishEffect,
  PlannedResult,
  TransitionInput,
  WriteResult,
} from "./protocol.ts";
import {
  buildStaleFreshness,
  type CacheFreshness,
  type Confirmation,
  IDLE_STATE,
  internState,
  type SyncState,
} from "./tracker/sync-state.ts";

export interface Transition {
  readonly state: SyncState;
  readonly effect: Effect;
}

/** How long the watch gets to show the outcome of a write, before the object is read or written again. */
const WATCH_WAIT_MS = 100;
/** The delay between rounds whose writes are all in backoff, while other work of the Service is queued. */
const DELAYED_ROUND_INTERVAL_MS = 250;

/** Returns true if the round that is being written may continue. Call it just before each write. */
export function mayWrite(state: SyncState): boolean {
  return state.phase.type === "writing" && !findUnconfirmedInput(state, state.phase.inputs);
}

/** Advances a sync: wait for expectations, plan, confirm the caches if necessary, write, and record the results. */
export function computeTransition(state: SyncState, event: EffectResult, input: TransitionInput): Transition {
  switch (event.type) {
    case "started":
      return onStarted(state, input);
    case "read":
      return onRead(state, input);
    case "postponed":
      return finishSync(state, input, {
        retryAfterMs: getSecondWriterDeadline(state.dispute, event.oldestAt) - input.now,
      });
    case "planned":
      return onPlanned(state, event, input);
    case "confirmed":
      return onConfirmed(state, input);
    case "written":
      return onWritten(state, event.results, input);
    case "failed": {
      const failureCount = state.failureCount + 1;
      return finishSync({ ...state, failureCount }, input, {
        result: event.isCacheBusy ? "stale" : "error",
        error: event.error,
        retryAfterMs: Math.max(event.retryAfterMs, input.getBackoffMs(failureCount)),
      });
    }
  }
}

function onStarted(state: SyncState, input: TransitionInput): Transition {
  const unobserved = listUnobserved(state, input);
  if (unobserved.length === 0) return startPlan(state, "none", input);
  const since = Math.max(...unobserved.map(([, { failedAt }]) => failedAt));
  const retryAfterMs = since + WATCH_WAIT_MS - input.now;
  const names = unobserved.flatMap(([name, { waitsFor }]) => (waitsFor === "read" ? name : []));
  // A withdrawal that conflicted does not wait for the watch. Repeated failures do, which limits their rate.
  const isUrgent = input.hasWithdrawal && names.length > 0 && state.failureCount <= 1;
  if (retryAfterMs > 0 && !isUrgent) return finishSync(state, input, { retryAfterMs });
  if (names.length === 0) return onRead(state, input);
  return { state: { ...state, phase: { type: "reading" } }, effect: { type: "read", names, since } };
}

function onRead(state: SyncState, input: TransitionInput): Transition {
  const unchanged = listUnobserved(state, input);
  // A name that is still free may have been created and deleted meanwhile, by a writer with newer caches.
  const isNameFree = unchanged.some(([, { baseVersion }]) => baseVersion === "");
  const next = {
    ...state,
    expectations: mapExpectations(state.expectations, (expectation) => ({
      ...expectation,
      waitsFor: undefined,
    })),
    freshness: isNameFree ? buildStaleFreshness(input.now) : state.freshness,
  };
  // No object changed, so the failures are the server's own.
  if (unchanged.length > 0 && state.failureCount > 1)
    return finishSync(next, input, { retryAfterMs: input.getBackoffMs(state.failureCount) });
  return startPlan(next, "none", input);
}

function startPlan(state: SyncState, confirmed: Confirmation, input: TransitionInput): Transition {
  const { now } = input;
  const recheckObjects: string[] = [];
  for (const [name, { retainUntil = Infinity }] of state.expectations)
    if (retainUntil <= now) recheckObjects.push(name);
  const admissionRetries = markDueRetries(state.admissionRetries, input);
  for (const [name, { isDue }] of admissionRetries)
    if (isDue && !isRetryDue(state, name)) recheckObjects.push(name);
  const delayMs = getSecondWriterDelayMs(state.dispute, now);
  return {
    state: {
      ...state,
      phase: { type: "planning", confirmed },
      freshness: dropFreshInputs(state.freshness, input),
      admissionRetries,
      expectations: expireExpectations(state.expectations, input),
      objectBackoffs: state.objectBackoffs.filter((backoff) => getNotBefore(backoff) > now),
    },
    effect: { type: "plan", queuedBefore: delayMs > 0 ? now - delayMs : Infinity, recheckObjects },
  };
}

function onPlanned(state: SyncState, event: PlannedResult, input: TransitionInput): Transition {
  const { writes, inputs, isDestructive, requeueAfterMs = Infinity } = event.plan;
  const { phase } = state;
  if (writes.length === 0) {
    const admissionRetries = pruneRetries(state.admissionRetries, input);
    return finishSync(event.hasMore ? state : { ...state, failureCount: 0, admissionRetries }, input, {
      result: input.isLeader ? "success" : undefined,
      requeueAt: input.now + requeueAfterMs,
    });
  }
  if (!input.isLeader) return finishSync(state, input, { retryAfterMs: Infinity });
  if (phase.type !== "planning") return finishSync(state, input);
  if (isDestructive && phase.confirmed !== "syncStart")
    return startConfirm(
      { ...state, freshness: buildStaleFreshness(input.now) },
      "syncStart",
      inputs,
    ) as Transition;
  // Another client wrote again since the read. Other Services get their turn before the next attempt.
  if (phase.confirmed !== "none" && findUnconfirmedInput(state, inputs) === inputs[0])
    return finishSync(state, input, { result: "stale" });
  const confirmed = phase.confirmed === "none" ? "externalWrite" : phase.confirmed;
  return startConfirm(state, confirmed, inputs) ?? startWrite(state, event, input);
}

/** Confirms one input at a time, in order, so that a write's sources are at least as new as what it overwrites. */
function startConfirm(
  state: SyncState,
  confirmed: Confirmation,
  inputs: readonly InputCache[],
): Transition | undefined {
  const input = findUnconfirmedInput(state, inputs);
  if (!input || state.freshness.type === "fresh") return undefined;
  return {
    state: { ...state, phase: { type: "confirming", confirmed, inputs, input } },
    effect: { type: "confirm", input, since: state.freshness.since },
  };
}

function onConfirmed(state: SyncState, input: TransitionInput): Transition {
  const { phase, freshness } = state;
  if (phase.type !== "confirming" || freshness.type === "fresh")
    return finishSync(state, input, { result: "stale" });
  const unconfirmedInputs = freshness.unconfirmedInputs.filter((name) => name !== phase.input);
  const next = { ...state, freshness: { ...freshness, unconfirmedInputs } };
  // The reads can change the plan, and with it the inputs.
  return startConfirm(next, phase.confirmed, phase.inputs) ?? startPlan(next, phase.confirmed, input);
}

function startWrite(previous: SyncState, event: PlannedResult, input: TransitionInput): Transition {
  const { state, writes, notBefore } = applyBackoff(previous, event, input);
  if (writes.length > 0) return { state, effect: { type: "write", writes } };
  // Delayed writes postpone neither the work that this round had no room for, nor the retries of other objects.
  const nextRoundAt = event.hasMore ? input.now + DELAYED_ROUND_INTERVAL_MS : Infinity;
  return finishSync(state, input, {
    retryAfterMs: Math.min(notBefore, nextRoundAt, getNextRetryAt(state)) - input.now,
  });
}

function onWritten(state: SyncState, results: readonly WriteResult[], input: TransitionInput): Transition {
  const sent = results.filter(({ type }) => type !== "unsent");
  const errors = sent.filter((result) => "error" in result);
  const next = {
    ...state,
    ...updateBackoff(state, sent, input.now),
    expectations: recordResults(state.expectations, sent, input.now),
    failureCount:
      errors.length > 0 ? state.failureCount + 1 : sent.length === results.length ? 0 : state.failureCount,
    isSlow: sent.length > 0 ? sent.some(({ isSlow }) => isSlow) : state.isSlow,
  };
  if (errors.length === 0) return finishSync(next, input, { result: "success" });
  const failure = errors.find(({ type }) => type !== "conflict");
  return finishSync(next, input, {
    result: failure ? "error" : "stale",
    error: failure?.error,
    retryAfterMs: errors.some(({ type }) => type === "failed") ? input.getBackoffMs(next.failureCount) : 0,
  });
}

function finishSync(
  state: SyncState,
  { now }: TransitionInput,
  options: Partial<FinishEffect> = {},
): Transition {
  const { result, error, retryAfterMs = 0, requeueAt: plannedAt = Infinity } = options;
  const requeueAt = Math.max(Math.min(plannedAt, getNextRetryAt(state)), now + retryAfterMs);
  return {
    state: internState({ ...state, phase: IDLE_STATE.phase }),
    effect: { type: "finish", result, error, retryAfterMs, requeueAt },
  };
}

/** Removes the inputs that another read has confirmed meanwhile, such as the one at an election. */
function dropFreshInputs(freshness: CacheFreshness, input: TransitionInput): CacheFreshness {
  if (freshness.type === "fresh") return freshness;
  const unconfirmedInputs = freshness.unconfirmedInputs.filter(
    (name) => !input.isFresh(name, freshness.since),
  );
  return unconfirmedInputs.length > 0 ? { ...freshness, unconfirmedInputs } : IDLE_STATE.freshness;
}

function findUnconfirmedInput(
  { freshness }: SyncState,
  inputs: readonly InputCache[],
): InputCache | undefined {
  return freshness.type === "fresh"
    ? undefined
    : inputs.find((name) => freshness.unconfirmedInputs.includes(name));
}
