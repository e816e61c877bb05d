import type { Slice } from "../api/published.ts";
import { getRetryAfterMs } from "../client/errors.ts";
import { getBackoffMs, sleep } from "../util/clock.ts";
import type { ChangeSet } from "../workqueue/change-set.ts";
import { BULK, WITHDRAWAL } from "../workqueue/priority.ts";
import { getNotBefore } from "./backoff/policy.ts";
import { getDisputeBackoff } from "./backoff/write-conflict.ts";
import type { Reconciler } from "./reconciler.ts";
import { buildTransitionInput, type SyncContext, type SyncTarget } from "./sync-context.ts";
import { endWithdrawals, listConflictedNames, recordConflictRead, startWithdrawals } from "./withdrawals.ts";

/** The limit for one round, which is planned on the main thread. */
const MAX_KEYS = 2000;

/** Writes observed withdrawals on top of the stored objects, while the normal round waits for a read or a backoff. */
export class WithdrawalRunner {
  readonly #reconciler: Reconciler;
  readonly #context: SyncContext;
  readonly #wake: (key: string) => void;

  constructor(reconciler: Reconciler, context: SyncContext, wake: (key: string) => void) {
    this.#reconciler = reconciler;
    this.#context = context;
    this.#wake = wake;
  }

  /** Runs one withdrawal-only round, and returns the delay until the next, or Infinity if an event will start it. */
  async run(target: SyncTarget): Promise<number> {
    const { entry, locked, changes, releaseWorker } = target;
    const { clock, writer, isLeader, reporter } = this.#context;
    const reconciler = this.#reconciler;
    const mayWrite = (): boolean => isLeader() && reconciler.manages(entry);
    const { observed } = changes;
    if (!observed || !mayWrite()) return Infinity;
    const input = buildTransitionInput(this.#context, reconciler, target);
    const startedAt = input.now;
    let retryAt = observed.mayBeReverted
      ? getNotBefore(getDisputeBackoff(locked.state.dispute), true)
      : Infinity;
    if (retryAt <= startedAt) {
      observed.markUnapplied();
      [observed.mayBeReverted, retryAt] = [false, Infinity];
    }
    if (!observed.hasUnapplied) return retryAt - startedAt;
    // The normal round can start a sync before this runner's own delay has passed.
    if (startedAt < observed.notBefore) return observed.notBefore - startedAt;

    const plannedWrites = reconciler.planWithdrawals(entry, observed.takeUnapplied(MAX_KEYS));
    if (observed.hasUnapplied) retryAt = startedAt;
    const { state, writes, notBefore } = startWithdrawals(locked.state, plannedWrites, input);
    locked.state = state;
    const results = await writer.sendWrites(writes, {
      entry,
      state,
      urgentCount: writes.length,
      isSlow: state.isSlow,
      isRetry: locked.withdrawalFailureCount > 0,
      getPriority: () => WITHDRAWAL,
      mayWrite,
      shouldYield: () => false,
      onSlow: releaseWorker,
    });
    const now = clock.now();
    locked.state = endWithdrawals(locked.state, results, now);

    const storedNames = new Set(results.flatMap(({ type, write }) => (type === "done" ? write.name : [])));
    for (const { name, keys, base } of plannedWrites) {
      if (storedNames.has(name)) requeueObject(changes, base as Slice, now);
      else observed.markUnapplied(keys);
    }
    const errors = results.filter((result) => "error" in result);
    const failure = errors.find(({ type }) => type !== "conflict");
    if (results.length > 0) {
      locked.withdrawalFailureCount = errors.length > 0 ? locked.withdrawalFailureCount + 1 : 0;
      const result = failure ? "error" : errors.length > 0 ? "stale" : "success";
      const changedAt = Math.min(changes.getWithdrawnAt(writes.flatMap(({ keys }) => keys)), startedAt);
      const failureCount = locked.withdrawalFailureCount;
      reporter.reportSync({
        reconciler,
        entry,
        result,
        results,
        error: failure?.error,
        failureCount,
        startedAt,
        changedAt,
      });
    }
    if (failure) {
      observed.notBefore = now + getBackoffMs(clock, locked.withdrawalFailureCount);
      retryAt = Math.min(retryAt, observed.notBefore);
    }
    const hasNewConflict = errors.some(({ type }) => type === "conflict");
    // A sync that is not suspended reads the conflicts itself when it starts, and one in phase `reading` is doing so.
    if (!locked.suspension) retryAt = hasNewConflict ? now : retryAt;
    else if (observed.hasUnapplied && (hasNewConflict || locked.state.phase.type !== "reading"))
      void this.#readConflicts(target);
    return Math.min(retryAt, notBefore) - now;
  }

  /** Reads the objects whose withdrawal conflicted, beside the read that the suspended sync waits for. */
  async #readConflicts(target: SyncTarget): Promise<void> {
    const { entry, locked } = target;
    const { clock, informers, signal } = this.#context;
    const input = buildTransitionInput(this.#context, this.#reconciler, target);
    const names = listConflictedNames(locked.state, input).filter((name) => !locked.readingNames?.has(name));
    if (names.length === 0) return;
    locked.readingNames ??= new Set();
    for (const name of names) locked.readingNames.add(name);
    const { freshness } = informers.getOutputInformer(this.#reconciler.kind);
    try {
      await Promise.all(
        names.map((name) => freshness.confirm({ namespace: entry.namespace, name }, input.now, true)),
      );
      // If no version changed, the server itself is failing.
      const unchangedNames = listConflictedNames(locked.state, input).filter((name) => names.includes(name));
      if (unchangedNames.length > 0)
        await sleep(clock, getBackoffMs(clock, locked.withdrawalFailureCount), signal);
      locked.state = recordConflictRead(locked.state, names, input.now);
    } catch (error) {
      const backoffMs = getBackoffMs(clock, ++locked.withdrawalFailureCount);
      await sleep(clock, Math.max(backoffMs, getRetryAfterMs(error)), signal);
    }
    for (const name of names) locked.readingNames.delete(name);
    this.#wake(entry.key);
  }
}

/** The normal round must still delete an emptied slice, and add again what admission kept out of `base`. */
function requeueObject(
  changes: ChangeSet,
  base: Pick<Slice, "name" | "stored"> & Partial<Slice>,
  now: number,
): void {
  changes.addObject(base.name, now);
  for (const key of (base.stored && base.keys) || []) changes.addKey(key, BULK, now);
}
