import { getErrorMessage, type Logger } from "../../util/logger.ts";
import { type JobResult, type PlannerJob, runJob } from "./job.ts";
import type { WorkerThreads } from "./threads.ts";

interface PoolOptions {
  readonly workers: number;
  /** A `workload` of fewer endpoints runs inline, which costs less than the round trip to a worker. */
  readonly threshold: number;
  readonly logger: Logger;
  readonly onJob: (executor: "pool" | "inline") => void;
  /** Replaces the worker threads in a simulation. */
  readonly threads?: WorkerThreads;
}

/**
 * After this many failures and no success, workers are assumed unable to start, as when a bundle lacks the
 * worker file.
 */
const MAX_STARTUP_FAILURES = 3;

/** Runs planner jobs: small workloads inline, and the others in worker threads. */
export class PlannerPool {
  readonly #options: PoolOptions;
  #isClosed = false;
  #threads: WorkerThreads | Promise<WorkerThreads> | undefined;
  #hasSucceeded = false;
  #failureCount = 0;

  constructor(options: PoolOptions) {
    this.#options = options;
    this.#threads = options.threads;
  }

  /** `workload` is the number of endpoints in the whole operation that `job` is part of. */
  run<J extends PlannerJob>(job: J, workload: number): JobResult<J> | Promise<JobResult<J>> {
    const { workers, threshold } = this.#options;
    const cannotStart = !this.#hasSucceeded && this.#failureCount >= MAX_STARTUP_FAILURES;
    const useWorker = workers > 0 && workload >= threshold && !cannotStart && !this.#isClosed;
    return useWorker ? this.#runInWorker(job) : this.#runInline(job);
  }

  /** Terminates the workers. Later jobs run on the calling thread. */
  async close(): Promise<void> {
    this.#isClosed = true;
    const [threads] = await Promise.allSettled([this.#threads]);
    if (threads.status === "fulfilled") await threads.value?.close();
  }

  #runInline<J extends PlannerJob>(job: J): JobResult<J> {
    this.#options.onJob("inline");
    return runJob(job);
  }

  async #runInWorker<J extends PlannerJob>(job: J): Promise<JobResult<J>> {
    const { workers, onJob, logger } = this.#options;
    // Imported on first use, so that a small cluster never loads Piscina or msgpackr.
    this.#threads ??= import("./threads.ts").then(({ startThreads }) => startThreads(workers));
    try {
      const result = await (await this.#threads).run(job);
      this.#hasSucceeded = true;
      onJob("pool");
      return result;
    } catch (error) {
      if (this.#hasSucceeded || this.#failureCount++ === 0)
        logger.warn({ error: getErrorMessage(error) }, "a worker failed; planning on the main thread");
      return this.#runInline(job);
    }
  }
}
