import type { Slice } from "../api/published.ts";
import { getRetryAfterMs } from "../client/errors.ts";
import { CacheBusyError } from "../informer/consistent-read.ts";
import type { Write } from "../planner/writes.ts";
import type { ChangeSet, WorkBatch } from "../workqueue/change-set.ts";
import { ADDITION, BULK, getHigherPriority } from "../workqueue/priority.ts";
import type { RequeueResult } from "../workqueue/workqueue.ts";
import { isBisectionPending } from "./backoff/admission-retry.ts";
import { confirmInput, hasBufferedChange } from "./confirm.ts";
import type { Effect, EffectResult, FinishEffect, WritePlan, WriteResult } from "./protocol.ts";
import { EMPTY_PLAN, type Reconciler } from "./reconciler.ts";
import { computeTransition, mayWrite, type Transition } from "./state-machine.ts";
import { buildTransitionInput, type SyncContext, type SyncTarget } from "./sync-context.ts";
import { IDLE_STATE } from "./tracker/sync-state.ts";
import { WithdrawalRunner } from "./withdrawal-runner.ts";
import { orderWrites } from "./write-order.ts";

const SUSPENDED: RequeueResult = { retryAfterMs: Infinity, requeueAt: Infinity };

/** One sync, and the work that it has taken from the queue. */
interface SyncRun extends SyncTarget {
  taken: { readonly batch: WorkBatch; readonly plan: WritePlan } | undefined;
  /** When the source last changed before the plan, or -Infinity. A later change belongs to the next sync. */
  sourceChangedAt: number;
  results: readonly WriteResult[];
}

/**
 * Runs the effects of the state machine, for slices and Endpoints alike. It makes no safety decision itself. A sync
 * that needs a read is suspended: it frees its worker and its key, so that withdrawals are written meanwhile.
 */
export class SyncRunner {
  readonly #reconciler: Reconciler;
  readonly #context: SyncContext;
  readonly #wake: (key: string) => void;
  readonly #withdrawals: WithdrawalRunner;

  /** `wake` must schedule a sync of its key at once. */
  constructor(reconciler: Reconciler, context: SyncContext, wake: (key: string) => void) {
    this.#reconciler = reconciler;
    this.#context = context;
    this.#wake = wake;
    this.#withdrawals = new WithdrawalRunner(reconciler, context, wake);
  }

  readonly sync = async (
    key: string,
    changes: ChangeSet,
    releaseWorker: () => void,
  ): Promise<RequeueResult> => {
    const { tracker, clock } = this.#context;
    const entry = tracker.getOrCreate(key);
    const locked = entry.getLockedState(this.#reconciler.manager);
    await locked.mutex.lock();
    const startedAt = clock.now();
    const run: SyncRun = {
      entry,
      locked,
      changes,
      releaseWorker,
      taken: undefined,
      sourceChangedAt: -Infinity,
      results: [],
    };
    try {
      const result = await this.#advance(run, startedAt);
      if (run.results.length > 0 || !changes.observed) return result;
      return { ...result, retryAfterMs: Math.min(result.retryAfterMs, await this.#withdrawals.run(run)) };
    } finally {
      locked.mutex.unlock();
      tracker.prune(entry);
    }
  };

  /** Starts or resumes the sync, and runs it until it finishes or is suspended. */
  async #advance(run: SyncRun, startedAt: number): Promise<RequeueResult> {
    const { entry, locked, changes } = run;
    let event = locked.suspension ? locked.suspension.takeResult?.() : ({ type: "started" } as const);
    if (!event) return SUSPENDED;
    locked.suspension = undefined;
    for (;;) {
      const input = buildTransitionInput(this.#context, this.#reconciler, run);
      const { state, effect }: Transition = computeTransition(locked.state, event, input);
      locked.state = state;
      if (effect.type === "plan") event = await this.#plan(run, effect).catch(toFailure);
      else if (effect.type === "write") event = await this.#write(run, effect.writes).catch(toFailure);
      else {
        changes.sourceChangedAt = Math.max(changes.sourceChangedAt, run.sourceChangedAt);
        if (effect.type !== "finish") return this.#suspend(run, effect);
        this.#finish(run, effect, startedAt);
        this.#reconciler.onSynced?.(entry, changes, run.taken?.plan, run.results);
        return effect;
      }
    }
  }

  /** Starts the read of `effect`. Its result resumes the sync. */
  #suspend(
    { entry, locked, changes, taken }: SyncRun,
    effect: Extract<Effect, { since: number }>,
  ): RequeueResult {
    const { informers, clock, reporter } = this.#context;
    if (taken) {
      reporter.reportConfirmation();
      // The read can change any key of the batch, not only those of the writes.
      changes.requeue(taken.batch);
      requeueWrites(changes, taken.batch, taken.plan.writes);
    }
    // The workqueue drops a key that has no work, and could then not be woken.
    if (changes.priority === undefined) changes.requestSync(BULK, clock.now());
    const { freshness } = informers.getOutputInformer(this.#reconciler.kind);
    const read =
      effect.type === "confirm"
        ? confirmInput(informers, entry, effect.input, effect.since)
        : Promise.all(
            effect.names.map((name) =>
              freshness.confirm({ namespace: entry.namespace, name }, effect.since, true),
            ),
          );
    // This is evaluated on resumption, when no withdrawal of this controller is in flight.
    const takeResult = (): EffectResult => {
      if (effect.type === "read") return { type: "read" };
      if (!hasBufferedChange(informers, entry, effect.input)) return { type: "confirmed" };
      return toFailure(new CacheBusyError("a write to the object that was read is in flight"));
    };
    locked.suspension = {};
    void read
      .then(
        () => takeResult,
        (error: unknown) => () => toFailure(error),
      )
      .then((takeResult) => {
        locked.suspension = { takeResult };
        this.#wake(entry.key);
      });
    return SUSPENDED;
  }

  async #plan(
    run: SyncRun,
    { queuedBefore, recheckObjects }: Extract<Effect, { type: "plan" }>,
  ): Promise<EffectResult> {
    const { entry, changes } = run;
    for (const name of recheckObjects) changes.addObject(name, this.#context.clock.now());
    const batch = changes.takeBatch(
      this.#context.clock.now(),
      queuedBefore,
      this.#reconciler.getSplitter?.(entry),
    );
    if (!batch) return { type: "postponed", oldestAt: changes.oldestAt };
    run.sourceChangedAt = Math.max(run.sourceChangedAt, changes.sourceChangedAt);
    changes.sourceChangedAt = -Infinity;
    try {
      run.taken = { batch, plan: await this.#reconciler.plan({ entry, batch, changes, queuedBefore }) };
    } catch (error) {
      changes.requeue(batch);
      changes.addAll(batch.changedAt);
      throw error;
    }
    const { plan } = run.taken;
    const writesEntries = plan.writes.some(({ edit }) => (edit?.keys ?? batch.keys).length > 0);
    const { sourceChangedAt } = run;
    const cause = sourceChangedAt === -Infinity ? "none" : writesEntries ? "entries" : "source";
    return { type: "planned", plan, hasMore: changes.priority !== undefined, cause, sourceChangedAt };
  }

  async #write(run: SyncRun, writes: readonly Write[]): Promise<EffectResult> {
    const { entry, locked, changes } = run;
    const { batch, plan } = run.taken as NonNullable<SyncRun["taken"]>;
    const { writer, isLeader, clock } = this.#context;
    const { orderedWrites, urgentCount } = orderWrites(writes, batch);
    const results = await writer.sendWrites(orderedWrites, {
      urgentCount,
      entry,
      state: locked.state,
      isSlow: locked.state.isSlow,
      isRetry: locked.state.failureCount > 0,
      getPriority: () => getHigherPriority(batch.priority, changes.priority),
      mayWrite: () => isLeader() && mayWrite(locked.state),
      shouldYield: () => changes.hasNewWithdrawal,
      onSlow: run.releaseWorker,
    });
    run.results = results;
    this.#reconciler.onWritten?.(entry, results);
    // If no slice can be created, the old copies stay and no further round is needed.
    const { movingKeys = [], recheckObjects = [] } = results.some(({ type }) => type === "namespaceGone")
      ? EMPTY_PLAN
      : plan;
    for (const key of movingKeys)
      changes.addKey(key, batch.priority === BULK ? BULK : ADDITION, batch.changedAt);
    for (const name of recheckObjects) changes.addObject(name, clock.now());
    for (const result of results) {
      if (result.type !== "done") continue;
      run.sourceChangedAt = -Infinity;
      const retry = locked.state.admissionRetries.get(result.write.name);
      if (retry && !result.admission) this.#context.retries.recordSuccess(retry);
      // A finalizer holds the deleted slice, so it must still be emptied.
      const { verb, name } = result.write;
      if (verb === "delete" && result.version) changes.addObject(name, clock.now());
      if (isBisectionPending(result.admission)) changes.addObject(name, clock.now());
    }
    return { type: "written", results };
  }

  /** Requeues the unfinished work, and reports the sync. */
  #finish(run: SyncRun, { result, error }: FinishEffect, startedAt: number): void {
    const { entry, locked, changes, taken, results } = run;
    const { clock, reporter } = this.#context;
    const { failureCount } = locked.state;
    const completedWrites = new Set(
      results.flatMap(({ type, write }) => (type === "done" || type === "namespaceGone" ? write : [])),
    );
    const unfinishedWrites = taken?.plan.writes.filter((write) => !completedWrites.has(write)) ?? [];
    if (taken && unfinishedWrites.length > 0) {
      const unsentNames = new Set(
        results.flatMap(({ type, write }) => (type === "unsent" ? write.name : [])),
      );
      if (unsentNames.size > 0)
        changes.prependObjects(
          taken.batch.objectNames.filter((name) => unsentNames.has(name)),
          taken.batch.changedAt,
        );
      requeueWrites(changes, taken.batch, unfinishedWrites);
      // These slices wait for the unfinished writes, and have no write of their own that would requeue them.
      changes.requeue(taken.batch, { keys: [], objectNames: taken.plan.recheckObjects ?? [] });
    }
    changes.pruneObservedWithdrawals(taken?.batch.withdrawnKeys ?? []);
    const changedAt = Math.min(taken?.batch.changedAt ?? startedAt, clock.now());
    if (result)
      reporter.reportSync({
        reconciler: this.#reconciler,
        entry,
        result,
        results,
        error,
        failureCount,
        startedAt,
        changedAt,
      });
    if (locked.state !== IDLE_STATE) reporter.reportConditions(this.#reconciler, entry);
  }
}

function toFailure(error: unknown): EffectResult {
  return {
    type: "failed",
    error,
    isCacheBusy: error instanceof CacheBusyError,
    retryAfterMs: getRetryAfterMs(error),
  };
}

/** Requeues only the keys and objects of `writes`, so that the queued work is proportional to the difference. */
function requeueWrites(changes: ChangeSet, batch: WorkBatch, writes: readonly Write[]): void {
  const keys = writes.flatMap(({ edit, base }) => {
    // An Endpoints write names no keys, and includes every withdrawal.
    if (!edit) return [...batch.withdrawnKeys];
    // The changes of an indeterminate write are not in this edit, and would be lost if it ends in a conflict.
    const { indeterminate, keys = [] } = (base ?? {}) as Partial<Slice>;
    return indeterminate ? [...edit.keys, ...keys, ...indeterminate.dropped] : edit.keys;
  });
  changes.requeue(batch, { keys, objectNames: writes.map(({ name }) => name) });
}
