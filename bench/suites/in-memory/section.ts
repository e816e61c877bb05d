import { Bench, type Fn, type Statistics } from "tinybench";
import type { RolloutFlags } from "./rollout.ts";

export interface Flags extends RolloutFlags {
  readonly pods: number[];
  readonly services: number[];
  readonly shards: number[];
  readonly workers: number[];
  readonly thresholds: number[];
  readonly lag: number[];
  readonly jobSizes: number[];
  readonly largePods: number;
  readonly replacements: number;
}

export type Row = Record<string, string | number>;

/** One result table. Each row is keyed by column title. */
export interface Section {
  readonly title: string;
  measure(options: Flags): AsyncIterable<Row>;
}

/** Runs `task` under tinybench for at least `ms` and `rounds`, after a warm-up of a third of each. */
export async function runBenchmark(
  task: Fn,
  { ms = 0, rounds = 3, onWarm }: { ms?: number; rounds?: number; onWarm?: () => void },
): Promise<Statistics> {
  const bench = new Bench({
    time: ms,
    iterations: rounds,
    warmupTime: ms / 3,
    warmupIterations: Math.ceil(rounds / 3),
    throws: true,
  });
  const beforeAll = (mode?: string) => (mode === "run" ? onWarm?.() : undefined);
  const [{ result } = {}] = await bench.add("task", task, { beforeAll }).run();
  if (result?.state !== "completed") throw new Error(`the tinybench task ended in state ${result?.state}`);
  return result.latency;
}
