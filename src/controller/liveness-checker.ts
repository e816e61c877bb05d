import type { WriteLimiter } from "../reconcile/write-limiter.ts";
import type { ControllerContext } from "./context.ts";

/** Far above the request timeout, so that requests that time out still count as progress. */
const STALL_TIMEOUT_MS = 300_000;

/** Detects work that makes no progress although it is not waiting for the API server. It has no timer. */
export class LivenessChecker {
  readonly #context: ControllerContext;
  readonly #writeLimiter: WriteLimiter;
  /** The progress marker of each task, and when `check` first saw that value. */
  #observations = new Map<string, { readonly progress: unknown; readonly since: number }>();

  constructor(context: ControllerContext, writeLimiter: WriteLimiter) {
    this.#context = context;
    this.#writeLimiter = writeLimiter;
  }

  /** Describes a task whose progress marker has been unchanged for `STALL_TIMEOUT_MS`, or returns undefined. */
  check(): string | undefined {
    const now = this.#context.clock.now();
    const previous = this.#observations;
    this.#observations = new Map();
    let failure: string | undefined;
    for (const [task, progress] of this.#listTasks()) {
      const last = previous.get(task);
      const since = last && last.progress === progress ? last.since : now;
      this.#observations.set(task, { progress, since });
      if (now - since >= STALL_TIMEOUT_MS)
        failure = `${task} has made no progress for ${Math.round((now - since) / 1000)} s`;
    }
    return failure;
  }

  /** Excludes reads: a large list from a slow server has no upper bound. */
  *#listTasks(): Generator<[task: string, progress: unknown]> {
    const { informers, tracker, startedControllers } = this.#context;
    for (const { reconciler, queue } of startedControllers) {
      if (reconciler.inputs.some((input) => informers[input].lastError)) continue;
      const running = queue.listRunning();
      if (queue.depth > 0 && running.length === 0)
        yield [`the queue ${reconciler.queueName}`, queue.syncCount];
      for (const { key, since } of running) {
        const phase = tracker.find(key)?.getState(reconciler.manager).phase;
        const task = `the sync of ${key} in ${reconciler.queueName}`;
        if (phase?.type === "planning") yield [task, phase];
        if (phase?.type === "writing") yield [task, Math.max(since, this.#writeLimiter.lastProgressAt)];
      }
    }
  }
}
