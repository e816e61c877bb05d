import { Piscina } from "piscina";
import type { JobResult, PlannerJob } from "./job.ts";
import { packJob, unpack } from "./serialization.ts";
import { workerFile } from "./worker-file.ts";

/** Runs jobs off the main thread. */
export interface WorkerThreads {
  run<J extends PlannerJob>(job: J): Promise<JobResult<J>>;
  close(): Promise<void>;
}

/** Workers start on demand and hold no state, so an idle one only wastes memory. */
const IDLE_TIMEOUT_MS = 2000;

export function startThreads(workers: number): WorkerThreads {
  const piscina = new Piscina<ArrayBuffer, ArrayBuffer>({
    filename: workerFile,
    minThreads: 0,
    maxThreads: workers,
    idleTimeout: IDLE_TIMEOUT_MS,
    recordTiming: false,
    // Otherwise a queued job moves to the back whenever another finishes, while its Service's sync stays
    // blocked.
    stricterFIFO: true,
    // The host process's flags, such as --input-type, may be invalid for a worker.
    execArgv: [],
    resourceLimits: { maxYoungGenerationSizeMb: 12 },
  });
  // A worker that dies during a job rejects that job. One that dies while idle is replaced on demand.
  piscina.on("error", () => {});
  const pending = new Set<AbortController>();
  // Piscina would keep a job queued forever if the only worker died during startup.
  const abortIfNoWorkers = (): void => {
    if (piscina.threads.length === 0) for (const abortController of pending) abortController.abort();
  };
  piscina.on("workerDestroy", () => queueMicrotask(abortIfNoWorkers));
  return {
    async run(job) {
      const packed = packJob(job);
      const abortController = new AbortController();
      pending.add(abortController);
      try {
        return unpack(await piscina.run(packed, { transferList: [packed], signal: abortController.signal }));
      } finally {
        pending.delete(abortController);
      }
    },
    close: () => piscina.destroy(),
  };
}
