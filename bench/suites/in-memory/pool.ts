import { PlannerPool } from "../../../src/planner/pool/pool.ts";
import type { SliceJob } from "../../../src/planner/slice-job.ts";
import { silentLogger } from "../../../src/util/logger.ts";
import { getThreadCpuMs } from "../../env/process-usage.ts";
import { buildUnreadyJob } from "../../workload/fixtures.ts";
import { type Row, runBenchmark, type Section } from "./section.ts";

async function measureJob(
  pool: PlannerPool,
  job: SliceJob,
  size: number,
): Promise<{ wallMicros: number; mainThreadMicros: number }> {
  let cpuAfterWarmupMs = 0;
  const runPlan = async (): Promise<void> => {
    const { edits } = await pool.run(job, size);
    if (edits.reduce((sum, { updated }) => sum + updated, 0) !== size)
      throw new Error(`expected ${size} updated endpoints`);
  };
  const onWarm = (): void => {
    cpuAfterWarmupMs = getThreadCpuMs();
  };
  const { mean, samplesCount } = await runBenchmark(runPlan, { ms: 400, onWarm });
  return {
    wallMicros: mean * 1000,
    mainThreadMicros: ((getThreadCpuMs() - cpuAfterWarmupMs) * 1000) / samplesCount,
  };
}

function createPool(workers: number): PlannerPool {
  const onJob = (executor: string): void => {
    if (workers > 0 && executor !== "pool")
      throw new Error("a job ran on the main thread instead of a worker");
  };
  return new PlannerPool({ workers, threshold: 0, logger: silentLogger, onJob });
}

export const poolSection: Section = {
  title: "One job in which every endpoint changes, inline and in a worker (main-thread time needs Linux)",
  async *measure({ jobSizes }): AsyncGenerator<Row> {
    const [inlinePool, workerPool] = [createPool(0), createPool(1)];
    for (const size of jobSizes) {
      const job = buildUnreadyJob(size);
      const inline = await measureJob(inlinePool, job, size);
      const pooled = await measureJob(workerPool, job, size);
      yield {
        Endpoints: size,
        "In place µs": inline.wallMicros,
        "Pool, main thread µs": pooled.mainThreadMicros,
        "Pool, wall µs": pooled.wallMicros,
        "Main thread ratio": pooled.mainThreadMicros / inline.mainThreadMicros,
        "Wall ratio": pooled.wallMicros / inline.wallMicros,
      };
    }
    await workerPool.close();
  },
};
