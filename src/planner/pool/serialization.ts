import { Packr } from "msgpackr";
import type { ResyncJob } from "../desired/resync-job.ts";
import { type PlannerJob, runJob } from "./job.ts";
import { type FlatResyncJob, flattenResyncJob, unflattenResyncJob } from "./pod-columns.ts";

const packr = new Packr({ useRecords: true });

/** Serializes `value` into its own ArrayBuffer, which can be transferred instead of copied. */
export function pack(value: unknown): ArrayBuffer {
  return new Uint8Array(packr.pack(value)).buffer;
}

export function unpack<T>(packed: ArrayBuffer): T {
  return packr.unpack(Buffer.from(packed)) as T;
}

export function packJob(job: PlannerJob): ArrayBuffer {
  return pack(job.kind === "resync" ? flattenResyncJob(job) : job);
}

/** Runs a serialized job and returns its serialized result. This is a worker's only task. */
export function runPackedJob(packed: ArrayBuffer): ArrayBuffer {
  const job = unpack<Exclude<PlannerJob, ResyncJob> | FlatResyncJob>(packed);
  return pack(runJob(job.kind === "resync" ? unflattenResyncJob(job) : job));
}
