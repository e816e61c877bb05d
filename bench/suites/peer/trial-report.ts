import { type Contender, isSlicekeeper } from "../../env/cluster/contenders.ts";
import { getMedian, groupBy } from "../../report/stats.ts";
import { formatMedianAndRange, formatNumber, printTable } from "../../report/table.ts";
import type { TrialResult } from "./trial.ts";

export interface PeerRow extends TrialResult {
  readonly shape: string;
  readonly contender: Contender;
  readonly allControllers: boolean;
  /** Undefined if no proxy delayed the watch. */
  readonly lagSeconds?: number;
  /** The churn's rate and duration, and slicekeeper's extra arguments. */
  readonly settings: string;
}

const COLUMNS = {
  p50Ms: "p50 ms",
  p99Ms: "p99 ms",
  withdrawalP99Ms: "Withdrawal p99 ms",
  longestWaitMs: "Longest wait ms",
  cpuSeconds: "CPU s",
  peakMiB: "MiB",
  nodeMB: "Node MB",
  coldSeconds: "Cold start s",
  rewriteSeconds: "Rewrite s",
  writes: "Writes",
  writesUp: "Writes up",
  gaps: "Gaps",
} as const;

type Metric = keyof typeof COLUMNS;
type Targets = Partial<Record<Metric, number>>;

const COMPARED_METRICS: readonly Metric[] = [
  "p99Ms",
  "cpuSeconds",
  "peakMiB",
  "writes",
  "nodeMB",
  "coldSeconds",
];

/** The target ratios of the tuned peer's median to slicekeeper's. */
const TARGETS = new Map<string, Targets>([
  ["1x5000", { p99Ms: 15, cpuSeconds: 15, peakMiB: 3, writes: 1.1, nodeMB: 6, coldSeconds: 1 }],
  ["1000x10", { p99Ms: 2, cpuSeconds: 8, peakMiB: 4, writes: 1, nodeMB: 1.2, coldSeconds: 2 }],
  ["20x10", { p99Ms: 1, cpuSeconds: 2, peakMiB: 1.2, writes: 1.4, nodeMB: 1.7 }],
  ["scale", { writes: 1, nodeMB: 1 }],
  ["waves", { writes: 1, nodeMB: 1 }],
  ["1x5000, all controllers", { p99Ms: 2, cpuSeconds: 2 }],
  ["1000x10, all controllers", { p99Ms: 2, cpuSeconds: 2 }],
]);

export function formatCaseName(row: Pick<PeerRow, "shape" | "allControllers" | "lagSeconds">): string {
  const lag = row.lagSeconds !== undefined && `lag ${row.lagSeconds} s`;
  return [row.shape, row.allControllers && "all controllers", lag].filter(Boolean).join(", ");
}

const getValues = (rows: readonly PeerRow[], metric: Metric): number[] =>
  rows.flatMap((row) => row[metric] ?? []);

export function formatTrialSummary(row: PeerRow): string {
  const measurements = COMPARED_METRICS.map(
    (metric) => `${COLUMNS[metric]} ${formatNumber(row[metric] ?? Number.NaN)}`,
  );
  return [...measurements, row.fault ? `FAILED: ${row.fault}` : "passed"].join(", ");
}

/** Prints separate tables for each distinct `settings` value. */
export function printReport(rows: readonly PeerRow[]): void {
  for (const [settings, group] of groupBy(rows, (row) => row.settings)) printTables(settings, group);
}

function printTables(settings: string, rows: readonly PeerRow[]): void {
  const results: Record<string, string>[] = [];
  const ratios: Record<string, string>[] = [];
  const runtimes: Record<string, string>[] = [];
  for (const [name, trials] of groupBy(rows, formatCaseName)) {
    const tuned = trials.filter(({ contender }) => contender === "tuned");
    const node = trials.filter(({ contender }) => contender === "node");
    for (const [contenderName, runs] of groupBy(trials, ({ contender }) => contender)) {
      const cells = Object.entries(COLUMNS)
        .map(([metric, title]) => [title, getValues(runs, metric as Metric)] as const)
        .filter(([, values]) => values.length > 0);
      const successRatio = `${runs.filter(({ fault }) => !fault).length}/${runs.length}`;
      const medianCells = Object.fromEntries(
        cells.map(([title, values]) => [title, formatMedianAndRange(values)]),
      );
      results.push({ Shape: name, Contender: contenderName, ...medianCells, Passed: successRatio });
      if (isSlicekeeper(contenderName as Contender) && tuned.length > 0)
        ratios.push({
          Shape: name,
          Contender: contenderName,
          ...formatRatios(tuned, runs, TARGETS.get(name)),
        });
      if ((contenderName === "bun" || contenderName === "deno") && node.length > 0)
        runtimes.push({ Shape: name, Contender: contenderName, ...formatRatios(runs, node) });
    }
  }
  printTable(`Medians (lowest–highest), ${settings}`, results);
  printTable("The tuned peer's median divided by ours (target)", ratios);
  printTable("Other runtimes' medians divided by Node's", runtimes);
}

function formatRatios(
  numeratorRows: readonly PeerRow[],
  denominatorRows: readonly PeerRow[],
  targets?: Targets,
): Record<string, string> {
  const formatCell = (metric: Metric): string => {
    const ratio = getMedian(getValues(numeratorRows, metric)) / getMedian(getValues(denominatorRows, metric));
    const target = targets?.[metric];
    return formatNumber(ratio) + (target ? ` (${target}${ratio < target ? ", missed" : ""})` : "");
  };
  return Object.fromEntries(
    COMPARED_METRICS.map((metric) => [COLUMNS[metric].replace(/ (ms|s|MB)$/, ""), formatCell(metric)]),
  );
}
