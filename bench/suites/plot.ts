import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { program } from "commander";
import { CONTENDERS, type Contender } from "../env/cluster/contenders.ts";
import { type Chart, renderSvg } from "../report/chart.ts";
import { readResults } from "../report/results.ts";
import type { PeerRow } from "./peer/trial-report.ts";

program
  .name("npm run bench:plot --")
  .description("Draws the results of bench:peer and bench as SVG. A chart needs two sizes, or two lags.")
  .argument("<files...>", "files written with --json")
  .option("--out <directory>", "output directory for charts", "docs")
  .parse();

const SERIES_NAMES: Record<Contender, string> = {
  node: "slicekeeper",
  bun: "slicekeeper on Bun",
  deno: "slicekeeper on Deno",
  tuned: "built-in, tuned",
  "tuned-slices": "built-in, tuned, our slice size",
  defaults: "built-in, defaults",
};

type StoredRow = Partial<PeerRow> & Record<string, unknown>;

const rows = program.args.flatMap((file) => readResults<StoredRow>(file));
const peerRows = rows
  .filter(
    (row): row is PeerRow & StoredRow =>
      row.p99Ms !== undefined && row.contender !== undefined && !row.allControllers,
  )
  .sort((a, b) => CONTENDERS.indexOf(a.contender) - CONTENDERS.indexOf(b.contender));

/**
 * Returns the rows with the same settings and versions as the first one. Runs that timed out are excluded,
 * because their values are only lower bounds.
 */
function filterComparable(candidates: readonly (PeerRow & StoredRow)[]): PeerRow[] {
  return candidates.filter(
    (row) =>
      row.settings === candidates[0]?.settings && row.versions === candidates[0]?.versions && !row.fault,
  );
}

function buildSizeChart(metric: "p99Ms" | "cpuSeconds", title: string, y: string): Chart {
  const singleServiceRows = filterComparable(
    peerRows.filter((row) => /^1x\d+$/.test(row.shape) && row.lagSeconds === undefined),
  );
  // A series needs at least two sizes to form a line.
  const selected = singleServiceRows.filter((a) =>
    singleServiceRows.some((b) => b.contender === a.contender && b.shape !== a.shape),
  );
  const points = selected.map((row) => ({
    series: SERIES_NAMES[row.contender],
    x: Number(row.shape.slice(2)),
    y: row[metric],
  }));
  const subtitle = `Real API server, ${selected[0]?.settings}`;
  return { title, subtitle, x: "Pods in the Service", y, xScale: "log", yScale: "log", points };
}

function buildLagChart(): Chart {
  const lagged = filterComparable(peerRows.filter((row) => row.lagSeconds !== undefined));
  const selected = lagged.filter((row) => row.shape === lagged[0]?.shape);
  return {
    title: "Latency while the watch of slices lags",
    subtitle: `Real API server, Services × pods: ${selected[0]?.shape.replace("x", " × ")}, ${selected[0]?.settings}`,
    x: "Lag, s",
    y: "p99, ms",
    xScale: "value",
    yScale: "log",
    points: selected.map((row) => ({
      series: SERIES_NAMES[row.contender],
      x: row.lagSeconds ?? 0,
      y: row.p99Ms,
    })),
  };
}

function buildCostChart(): Chart {
  const selected = rows.filter((row) => row.section === "pods" && row.Variant === "plain");
  return {
    title: "The controller's processing time for one pod change",
    subtitle: "In-memory cluster",
    x: "Pods in the Service",
    y: "Mean, µs",
    xScale: "log",
    yScale: "value",
    points: selected.map((row) => ({
      series: String(row.runtime),
      x: Number(row.Pods),
      y: Number(row["Mean µs"]),
    })),
  };
}

const charts = Object.entries({
  "latency-by-size": buildSizeChart("p99Ms", "Latency from a pod's change to its slice", "p99, ms"),
  "cpu-by-size": buildSizeChart("cpuSeconds", "CPU time during a rolling update", "CPU, s"),
  "latency-by-lag": buildLagChart(),
  "cost-by-size": buildCostChart(),
}).filter(([, { points }]) => new Set(points.map(({ x }) => x)).size > 1);

if (charts.length === 0)
  program.error("error: these results have neither two sizes of one Service nor two lags");
const { out: outputDirectory } = program.opts<{ out: string }>();
mkdirSync(outputDirectory, { recursive: true });
for (const [name, chart] of charts) {
  const path = join(outputDirectory, `${name}.svg`);
  writeFileSync(path, renderSvg(chart));
  console.log(path);
}
