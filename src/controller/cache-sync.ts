import { hasCode } from "../client/errors.ts";
import { sleepBeforeRetry } from "../informer/retry.ts";
import type { InputCache } from "../planner/desired/source.ts";
import type { Reconciler } from "../reconcile/reconciler.ts";
import { waitWithTimeout } from "../util/clock.ts";
import { getErrorMessage } from "../util/logger.ts";
import type { ControllerContext } from "./context.ts";

/** Published kinds are listed first, so that the later lists are at least as new as their writer's caches. */
const LIST_STAGES: InputCache[][] = [["slices"], ["endpoints"], ["services", "pods", "nodes"]];
/** A list that adds no object for this long stops delaying the next stage. */
const LIST_PROGRESS_TIMEOUT_MS = 2000;

interface InitialList {
  /** Resolves to the time at which the cache synced. */
  readonly synced: Promise<number>;
  /** The inputs that had synced before this list started. */
  readonly predecessors: readonly InputCache[];
}

/** Runs the initial lists, and tells each controller when its own inputs have synced. */
export class CacheSync {
  /** Resolves when the first cache has synced, which shows that the API server is available. */
  readonly firstSynced: Promise<unknown>;
  /** Resolves when all caches have synced. Rejects on the first fatal error. */
  readonly allSynced: Promise<unknown>;
  readonly #context: ControllerContext;
  readonly #lists = new Map<InputCache, Promise<InitialList>>();

  /** Starts the informers that the enabled controllers read. */
  constructor(context: ControllerContext) {
    this.#context = context;
    const { informers, controllers } = context;
    const enabledInputs = controllers.flatMap(({ reconciler: { enabled, inputs } }) =>
      enabled ? inputs : [],
    );
    const required = new Set<InputCache>(["services", ...enabledInputs]);
    const syncs: Promise<number>[] = [];
    let previousStage: Promise<unknown> = Promise.resolve();
    for (const stage of LIST_STAGES) {
      const stageStart = previousStage;
      for (const input of stage.filter((name) => required.has(name))) {
        const list = stageStart.then(() => ({
          predecessors: [...required].filter((name) => informers[name].hasSynced),
          synced: this.#syncInformer(input),
        }));
        const synced = list.then(({ synced }) => synced);
        this.#lists.set(input, list);
        syncs.push(synced);
        if (stage !== LIST_STAGES.at(-1))
          previousStage = list.then(() => this.#waitWhileProgressing(input, synced));
      }
    }
    this.firstSynced = Promise.race(syncs);
    this.allSynced = Promise.all(syncs);
  }

  /** Resolves when the inputs of `reconciler` have synced, and are at least as new as the objects that it publishes. */
  async waitForInputs({ kind, inputs, enabled }: Reconciler): Promise<void> {
    const output: InputCache = kind === "Endpoints" ? "endpoints" : "slices";
    const outputSyncedAt = await (await this.#lists.get(output))?.synced;
    const waitForInput = async (input: InputCache): Promise<void> => {
      const list = await this.#lists.get(input);
      await list?.synced;
      // A disabled controller only deletes, and confirms its inputs before each delete.
      if (!enabled || !list || outputSyncedAt === undefined || input === output) return;
      if (!list.predecessors.includes(output)) await this.#confirmCache(input, outputSyncedAt);
    };
    await Promise.all(inputs.map(waitForInput));
  }

  /** Rejects on 401 or 403, and on any other permanent error while no kind at all could be listed. */
  async #syncInformer(input: InputCache): Promise<number> {
    const { informers, clock } = this.#context;
    const isFatal = (error: unknown): boolean =>
      hasCode((error as Error).cause, 401, 403) || !informers.all.some(({ hasSynced }) => hasSynced);
    await this.#retry(input, () => informers[input].waitForCacheSync(), isFatal);
    return clock.now();
  }

  /** Resolves when the cache of `input` contains every change up to `sinceMs`. */
  #confirmCache(input: InputCache, sinceMs: number): Promise<void> {
    const { informers, settings } = this.#context;
    const namespace = input === "nodes" ? "" : (settings.namespace ?? "");
    return this.#retry(input, () => informers[input].freshness.confirm({ namespace }, sinceMs));
  }

  async #retry(input: InputCache, attempt: () => Promise<void>, isFatal?: (error: unknown) => boolean) {
    const { logger, signal } = this.#context;
    for (let failureCount = 1; ; failureCount++) {
      signal.throwIfAborted();
      try {
        return await attempt();
      } catch (error) {
        if (signal.aborted || isFatal?.(error)) throw error;
        const level = Number.isInteger(Math.log2(failureCount)) ? "warn" : "debug";
        const fields = { input, error: getErrorMessage(error), failures: failureCount };
        logger[level](fields, "cannot sync a cache; retrying");
        await sleepBeforeRetry(this.#context, error, failureCount);
      }
    }
  }

  async #waitWhileProgressing(input: InputCache, synced: Promise<unknown>): Promise<void> {
    const informer = this.#context.informers[input];
    let previousSize = -1;
    while (!informer.hasSynced && informer.cache.size > previousSize) {
      previousSize = informer.cache.size;
      await waitWithTimeout(this.#context.clock, LIST_PROGRESS_TIMEOUT_MS, synced);
    }
  }
}
