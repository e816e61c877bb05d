import type { InformerFactory } from "../informer/factory.ts";
import { type Clock, getBackoffMs } from "../util/clock.ts";
import type { ChangeSet } from "../workqueue/change-set.ts";
import type { RetryBudget } from "./backoff/admission-retry.ts";
import { isInputFresh } from "./confirm.ts";
import type { TransitionInput, WriteResult } from "./protocol.ts";
import type { Reconciler } from "./reconciler.ts";
import type { LockedState, ServiceEntry } from "./tracker/service-entry.ts";
import type { Tracker } from "./tracker/tracker.ts";
import type { Writer } from "./writer.ts";

export interface SyncReport {
  readonly reconciler: Reconciler;
  readonly entry: ServiceEntry;
  readonly result: "success" | "stale" | "error";
  readonly results: readonly WriteResult[];
  readonly error?: unknown;
  /** The number of consecutive failed syncs, including this one. */
  readonly failureCount: number;
  readonly startedAt: number;
  /** When the oldest change that caused the writes was observed. */
  readonly changedAt: number;
}

export interface SyncReporter {
  /** Called when a sync must confirm a possibly stale cache before it writes. */
  reportConfirmation(): void;
  reportSync(report: SyncReport): void;
  /** Called when a sync ends in a state other than `IDLE_STATE`. */
  reportConditions(reconciler: Reconciler, entry: ServiceEntry): void;
}

export interface SyncContext {
  /** Aborted when the manager stops. */
  readonly signal: AbortSignal;
  readonly clock: Clock;
  readonly informers: InformerFactory;
  readonly tracker: Tracker;
  readonly writer: Writer;
  readonly retries: RetryBudget;
  readonly isLeader: () => boolean;
  readonly reporter: SyncReporter;
}

/** The Service of one sync, and its queued work. */
export interface SyncTarget {
  readonly entry: ServiceEntry;
  readonly locked: LockedState;
  readonly changes: ChangeSet;
  readonly releaseWorker: () => void;
}

export function buildTransitionInput(
  { clock, informers, retries, isLeader }: SyncContext,
  reconciler: Reconciler,
  { entry, changes }: SyncTarget,
): TransitionInput {
  const { cache } = informers.getOutputInformer(reconciler.kind);
  return {
    now: clock.now(),
    isLeader: isLeader(),
    hasWithdrawal: changes.observed?.hasUnapplied === true,
    getCachedVersion: (name) => cache.get(entry.namespace, name)?.resourceVersion ?? "",
    differsFromIntent: (name) => cache.get(entry.namespace, name)?.stored !== undefined,
    isFresh: (input, since) => isInputFresh(informers, entry, input, since),
    takeRetryToken: (admission) => retries.takeToken(admission, clock.now()),
    getBackoffMs: (failureCount) => getBackoffMs(clock, failureCount),
    getRoundCount: () => reconciler.countRounds?.(entry) ?? 0,
  };
}
