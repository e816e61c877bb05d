import { program } from "commander";
import { DEFAULT_PACKING } from "../../src/planner/packing.ts";
import { getControlPlaneVersions } from "../../test/support/env/tools.ts";
import { AuditLog } from "../env/cluster/audit-log.ts";
import { type ClusterEnv, createPopulatedCluster } from "../env/cluster/cluster-env.ts";
import { CONTENDERS, type Contender, isSlicekeeper } from "../env/cluster/contenders.ts";
import {
  createEnumParser,
  createListOption,
  createPassthroughOption,
  parseNonNegativeInteger,
  parsePositiveNumber,
} from "../flags.ts";
import { appendResult, describeMachine, readResults } from "../report/results.ts";
import { groupBy } from "../report/stats.ts";
import { logProgress } from "../report/table.ts";
import { type Incident, NAMED_SHAPES, parseShape, type Shape } from "../workload/shapes.ts";
import { runIncident } from "./peer/incident.ts";
import { formatIncidentSummary, type IncidentRow, printIncidents } from "./peer/incident-report.ts";
import { runTrial, type TrialOptions } from "./peer/trial.ts";
import { formatCaseName, formatTrialSummary, type PeerRow, printReport } from "./peer/trial-report.ts";

interface Options extends TrialOptions {
  readonly shapes: Shape[];
  readonly contenders: Contender[];
  readonly lag: number[];
  readonly runs: number;
  readonly json?: string;
  readonly report?: string;
}

const options = program
  .name("npm run bench:peer --")
  .description("Measures slicekeeper against kube-controller-manager on a real API server. Needs Linux.")
  .addOption(
    createListOption("--shapes", `SERVICESxPODS, or ${NAMED_SHAPES}`, parseShape, "1x5000,1000x10,20x10"),
  )
  .addOption(
    createListOption(
      "--contenders",
      CONTENDERS.join(", "),
      createEnumParser(CONTENDERS),
      "node,tuned,tuned-slices,defaults",
    ),
  )
  .option("--runs <n>", "runs of each contender, in alternating order", parseNonNegativeInteger, 3)
  .option("--duration <seconds>", "length of the churn", parsePositiveNumber, 20)
  .option("--rate <n>", "pods replaced each second", parsePositiveNumber, 15)
  .option("--all-controllers", "also run the Endpoints and mirroring controllers, on both sides")
  .addOption(
    createListOption(
      "--lag",
      "seconds by which a proxy delays the slice watch, such as 0,5,60",
      parseNonNegativeInteger,
      "",
    ),
  )
  .option(
    "--round-trip <ms>",
    "delay each request of a contender by this much, through a proxy",
    parsePositiveNumber,
  )
  .option(
    "--slice-size <n>",
    "endpoints per slice for tuned-slices",
    parseNonNegativeInteger,
    DEFAULT_PACKING.largeFill,
  )
  .option("--timeout <seconds>", "timeout for a contender to converge", parsePositiveNumber, 180)
  .addOption(createPassthroughOption("--arg", "an argument for slicekeeper run"))
  .addOption(createPassthroughOption("--runtime-arg", "an argument for its runtime, such as --cpu-prof"))
  .option("--json <file>", "append each run to this file as it ends")
  .option("--report <file>", "print the tables of a --json file without measuring")
  .parse()
  .opts<Options>();

type Row = (PeerRow | IncidentRow) & { readonly versions?: string };

function getContenders({ apps, peak = 0 }: Shape, run: number): Contender[] {
  const fitsOneSlice = Math.max(peak, ...apps) <= options.sliceSize;
  const contenders = options.contenders.filter((name) => name !== "tuned-slices" || !fitsOneSlice);
  return run % 2 ? contenders : contenders.toReversed();
}

async function* runTrials(env: ClusterEnv): AsyncGenerator<PeerRow> {
  const shape = env.shape.name;
  const { allControllers = false, duration, rate, roundTrip, arg, runtimeArg } = options;
  const roundTripLabel = roundTrip ? [`at ${roundTrip} ms of round trip`] : [];
  const settings = [`${rate} pods a second for ${duration} s`, ...roundTripLabel, ...runtimeArg, ...arg].join(
    " ",
  );
  for (let run = 1; run <= options.runs; run++)
    for (const lagSeconds of options.lag.length > 0 ? options.lag : [undefined])
      for (const contender of getContenders(env.shape, run)) {
        const measurements = await runTrial(env, contender, lagSeconds, options);
        const row = { shape, contender, allControllers, lagSeconds, settings, ...measurements };
        logProgress(
          `${formatCaseName(row)}, run ${run}/${options.runs}, ${contender}: ${formatTrialSummary(row)}`,
        );
        yield row;
      }
}

async function* runIncidents(
  env: ClusterEnv,
  incident: Incident,
  auditLog: AuditLog,
): AsyncGenerator<IncidentRow> {
  const shape = env.shape.name;
  for (let run = 1; run <= options.runs; run++)
    for (const contender of getContenders(env.shape, run)) {
      const measurements = await runIncident(env, incident, auditLog, contender, options);
      const row = { shape, incident, contender, ...measurements };
      logProgress(`${shape}, run ${run}/${options.runs}, ${contender}: ${formatIncidentSummary(row)}`);
      yield row;
    }
}

async function measureShapes(): Promise<Row[]> {
  const rows: Row[] = [];
  logProgress(describeMachine());
  const versions = getControlPlaneVersions();
  logProgress(versions);
  for (const shape of options.shapes) {
    const { incident } = shape;
    const auditLog = incident && new AuditLog();
    const env = await createPopulatedCluster(shape, auditLog?.serverFlags);
    try {
      for await (const result of auditLog ? runIncidents(env, incident, auditLog) : runTrials(env)) {
        const row = { ...result, versions };
        rows.push(row);
        appendResult(options.json, row);
      }
    } finally {
      await env.controlPlane.stop();
    }
  }
  return rows;
}

const rows = options.report ? readResults<Row>(options.report) : await measureShapes();
for (const [versions, versionRows] of groupBy(rows, (row) => row.versions ?? "unknown versions")) {
  console.log(`\nControl plane: ${versions}`);
  printReport(versionRows.filter((row): row is PeerRow => !("incident" in row)));
  printIncidents(versionRows.filter((row) => "incident" in row));
}
if (rows.some((row) => isSlicekeeper(row.contender) && (row.fault || row.gaps))) process.exitCode = 1;
