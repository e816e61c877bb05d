import { type ResyncJob, runResyncJob } from "../desired/resync-job.ts";
import { planSubsets, type SubsetsJob } from "../plan-endpoints.ts";
import { planSlices } from "../plan-slices.ts";
import type { SliceJob, SlicePlan } from "../slice-job.ts";

export type PlannerJob = SliceJob | SubsetsJob | ResyncJob;
type Results = { slices: SlicePlan; subsets: Uint8Array | null; resync: boolean[] };
export type JobResult<J extends PlannerJob> = Results[J["kind"]];

/** Runs `job`. This is the entry point both on the main thread and in a worker. */
export function runJob<J extends PlannerJob>(job: J): JobResult<J> {
  if (job.kind === "resync") return runResyncJob(job) as JobResult<J>;
  return (job.kind === "slices" ? planSlices(job) : planSubsets(job)) as JobResult<J>;
}
