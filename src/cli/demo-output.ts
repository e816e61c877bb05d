import type { Watcher } from "../testing/index.ts";
import { getPercentile } from "../util/numbers.ts";

export interface DemoResults {
  readonly watcher: Watcher;
  readonly gaps: readonly string[];
  readonly duplicates: readonly string[];
  /** The number of writes after all changes were published. */
  readonly lateWriteCount: number;
  readonly sliceCount: number;
  readonly jobs: { readonly pool: number; readonly inline: number };
}

const BAR_WIDTH = 20;

function formatNumber(value: number): string {
  return String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ",");
}

export function formatQuantity(value: number, noun: string): string {
  return `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** Prints a progress bar for each stage: redrawn in place on a TTY, otherwise as a new line per interval. */
export class ProgressBar {
  readonly #watcher: Watcher;
  #finish: (() => void) | undefined;

  constructor(watcher: Watcher) {
    this.#watcher = watcher;
  }

  begin(stage: string, total: number, getCompleted: () => number, unit = "pods"): void {
    const { stdout } = process;
    const { writes } = this.#watcher;
    const drawBar = (ending: string): void => {
      const completed = Math.min(total, getCompleted());
      const bar = "█".repeat(Math.round((BAR_WIDTH * completed) / total)).padEnd(BAR_WIDTH, "░");
      const amount = `${formatNumber(completed)} of ${formatNumber(total)} ${unit}`;
      const line = `${stage.padEnd(11)}${bar}  ${amount}, ${formatQuantity(this.#watcher.writes - writes, "write")}`;
      stdout.write(stdout.isTTY ? `\r${line.slice(0, stdout.columns - 1)}\x1b[K${ending}` : `${line}\n`);
    };
    const timer = setInterval(() => drawBar(""), stdout.isTTY ? 100 : 2500);
    this.#finish = () => {
      clearInterval(timer);
      drawBar("\n");
    };
  }

  end(): void {
    this.#finish?.();
    this.#finish = undefined;
  }
}

/** Prints the results. Returns true if no invariant was violated. */
export function printResults({
  watcher,
  gaps,
  duplicates,
  lateWriteCount,
  sliceCount,
  jobs,
}: DemoResults): boolean {
  const formatLatency = (quantile: number): string => `${watcher.latency(quantile).toFixed(1)} ms`;
  const measurements = [
    ["Latency", `p50 ${formatLatency(0.5)}, p99 ${formatLatency(0.99)}, longest ${formatLatency(1)}`],
    [
      "Longest wait",
      `${getPercentile(watcher.waits, 1).toFixed(0)} ms, for a change that does not affect traffic`,
    ],
    [
      "Writes",
      `${formatNumber(watcher.writes)} for ${formatNumber(watcher.latencies.length + watcher.waits.length)} pod changes, ending with ${formatQuantity(sliceCount, "slice")}`,
    ],
    ["Planner jobs", `${formatNumber(jobs.pool)} in the worker pool, ${formatNumber(jobs.inline)} inline`],
  ] as const;
  const invariants = [
    ["Gaps", gaps.length, gaps[0]],
    ["Duplicates", duplicates.length, duplicates[0]],
    ["Unpublished changes", watcher.pending, undefined],
    ["Writes when idle", lateWriteCount, undefined],
  ] as const;

  console.log("\nWhat an independent watcher saw:\n");
  for (const [name, text] of measurements) console.log(`    ${name.padEnd(21)}${text}`);
  for (const [name, violationCount, example] of invariants) {
    console.log(
      `  ${violationCount ? "✗" : "✓"} ${name.padEnd(21)}${formatNumber(violationCount)}${example ? `, such as ${example}` : ""}`,
    );
  }
  const passed = invariants.every(([, violationCount]) => violationCount === 0);
  console.log(passed ? "\nAll invariants held." : "\nAn invariant was violated.");
  return passed;
}
