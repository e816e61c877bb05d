import { type Contender, isSlicekeeper } from "../../env/cluster/contenders.ts";
import { getMedian, groupBy } from "../../report/stats.ts";
import { formatMedianAndRange, formatNumber, printTable } from "../../report/table.ts";
import type { Incident } from "../../workload/shapes.ts";
import type { IncidentResult } from "./incident.ts";

export interface IncidentRow extends IncidentResult {
  readonly shape: string;
  readonly incident: Incident;
  readonly contender: Contender;
}

const COLUMNS = [
  ["reads", "Reads"],
  ["connections", "New connections"],
  ["seconds", "Seconds"],
  ["serverCpuSeconds", "Server CPU s"],
] as const;

type Metric = (typeof COLUMNS)[number][0];

/** Upper limits: `reads` and `connections` are counts, and the others are ratios to the tuned peer. */
const LIMITS = {
  reads: 30,
  connections: 4,
  serverCpu: 2,
  time: { failover: 0.5, "slices-deleted": 1.5, "zone-lost": 1 },
};

const getValues = (rows: readonly IncidentRow[], metric: Metric): number[] => rows.map((row) => row[metric]);

export function formatIncidentSummary(row: IncidentRow): string {
  const measurements = COLUMNS.map(([metric, title]) => `${title} ${formatNumber(row[metric])}`);
  const reads = Object.entries(row.readsByResource).map(([resource, count]) => `${count} of ${resource}`);
  const status = row.fault ? `FAILED: ${row.fault}` : row.gaps ? `${row.gaps} GAPS` : "passed";
  return [...measurements, status].join(", ") + (reads.length > 0 ? `; reads: ${reads.join(", ")}` : "");
}

export function printIncidents(rows: readonly IncidentRow[]): void {
  const results: Record<string, string>[] = [];
  const comparisons: Record<string, string>[] = [];
  for (const [name, trials] of groupBy(rows, ({ shape }) => shape)) {
    const tuned = trials.filter(({ contender }) => contender === "tuned");
    for (const [contenderName, runs] of groupBy(trials, ({ contender }) => contender)) {
      const medianCells = COLUMNS.map(([metric, title]) => [
        title,
        formatMedianAndRange(getValues(runs, metric)),
      ]);
      const successRatio = `${runs.filter(({ fault, gaps }) => !fault && !gaps).length}/${runs.length}`;
      results.push({
        Shape: name,
        Contender: contenderName,
        ...Object.fromEntries(medianCells),
        Passed: successRatio,
      });
      if (isSlicekeeper(contenderName as Contender))
        comparisons.push({ Shape: name, Contender: contenderName, ...compareWithLimits(runs, tuned) });
    }
  }
  printTable("Incidents: medians (lowest–highest)", results);
  printTable("Our highest counts, and our medians divided by the tuned peer's (limit)", comparisons);
}

function compareWithLimits(
  slicekeeper: readonly IncidentRow[],
  tuned: readonly IncidentRow[],
): Record<string, string> {
  const { incident } = slicekeeper[0] as IncidentRow;
  const getMax = (metric: Metric): number => Math.max(...getValues(slicekeeper, metric));
  const getRatio = (metric: Metric): number =>
    getMedian(getValues(slicekeeper, metric)) / getMedian(getValues(tuned, metric));
  const formatCell = (value: number, limit: number): string =>
    Number.isNaN(value) ? "" : `${formatNumber(value)} (${limit}${value > limit ? ", missed" : ""})`;
  return {
    Reads: formatCell(getMax("reads"), LIMITS.reads),
    "New connections": formatCell(getMax("connections"), LIMITS.connections),
    Time: formatCell(getRatio("seconds"), LIMITS.time[incident]),
    "Server CPU": formatCell(getRatio("serverCpuSeconds"), LIMITS.serverCpu),
  };
}
