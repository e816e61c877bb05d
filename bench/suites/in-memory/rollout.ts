import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { InvalidArgumentError } from "commander";
import { encodeObject } from "../../../src/api/protobuf/plain.ts";
import { DEFAULT_PACKING, getFillSize } from "../../../src/planner/packing.ts";
import { VirtualClock } from "../../../src/testing/index.ts";
import { sleep } from "../../../src/util/clock.ts";
import { getPercentile } from "../../../src/util/numbers.ts";
import { MemoryEnv } from "../../env/memory/memory-env.ts";
import { renderSvg } from "../../report/chart.ts";
import { readResults } from "../../report/results.ts";
import { logProgress, printTable } from "../../report/table.ts";
import { type Driver, rollOutInWaves } from "../../workload/scenarios.ts";
import type { Row, Section } from "./section.ts";

export interface RolloutFlags {
  readonly replicas: number;
  readonly nodes: number;
  /** A number of pods, or a percentage. */
  readonly maxSurge: string;
  readonly readyAfter: number;
  readonly roundTrip: number;
  readonly sliceSizes: readonly number[];
  readonly charts: string;
  readonly compare?: string;
}

const CHART_COLUMNS = ["p99 ms", "Writes", "MB to all Nodes"];
/** The mean interval between pod changes of each of 16 concurrent senders: about 100 changes a second. */
const CHANGE_INTERVAL_MS = 160;
const TIMEOUT_MS = 600_000;

export function parseMaxSurge(text: string): string {
  if (!/^[1-9]\d*%?$/.test(text))
    throw new InvalidArgumentError("Expected a number above 0, or a percentage such as 25%.");
  return text;
}

function formatSettings({ replicas, nodes, maxSurge, readyAfter, roundTrip }: RolloutFlags): string {
  return `${replicas} pods, ${nodes} Nodes, maxSurge ${maxSurge}, ready after ${readyAfter} s, ${roundTrip} ms round trip`;
}

async function measureRollout(flags: RolloutFlags, maxEndpointsPerSlice: number | undefined): Promise<Row> {
  const { replicas, nodes, maxSurge, readyAfter, roundTrip } = flags;
  const clock = new VirtualClock();
  // Worker threads cannot follow a virtual clock.
  const env = new MemoryEnv(
    { apps: [replicas], nodes },
    { clock, workers: 0, maxEndpointsPerSlice, writeBudget: undefined },
  );
  const { fleet, recorder } = env;
  await clock.until(env.start());
  await clock.advance(2000);
  const writesBefore = recorder.writeCount;
  let bytes = 0;
  env.cluster.subscribe("EndpointSlice", (_, slice) => {
    bytes += encodeObject("EndpointSlice", slice).length;
  });
  env.network.fault = () => ({ delayMs: roundTrip / 2, replyMs: roundTrip / 2 });

  const driver: Driver = {
    ...env.driver,
    async advance(fleetPod, stage) {
      env.driver.advance(fleetPod, stage);
      await sleep(clock, 2 * CHANGE_INTERVAL_MS * clock.random());
    },
  };
  const surgeCount = Math.ceil(Number.parseInt(maxSurge, 10) * (maxSurge.endsWith("%") ? replicas / 100 : 1));
  await clock.until(
    rollOutInWaves({ fleet, recorder, driver, clock }, fleet.getApp(0), surgeCount, readyAfter * 1000),
  );
  for (let elapsedMs = 0; recorder.pendingCount > 0 && elapsedMs < TIMEOUT_MS; elapsedMs += 1000)
    await clock.advance(1000);
  if (recorder.pendingCount > 0) {
    await clock.until(env.controller.stop());
    return { Result: "timed out" };
  }
  await clock.until(env.finish());
  const samples = recorder.takeSamples();
  const getLatenciesMs = (affectsTraffic: boolean): number[] =>
    samples.flatMap(({ affectsTraffic: sampleAffectsTraffic, ms }) =>
      sampleAffectsTraffic === affectsTraffic ? ms : [],
    );
  return {
    Result: "right",
    "p50 ms": getPercentile(getLatenciesMs(true), 0.5),
    "p99 ms": getPercentile(getLatenciesMs(true), 0.99),
    "Longest wait ms": getPercentile(getLatenciesMs(false), 1),
    Writes: recorder.writeCount - writesBefore,
    "MB to all Nodes": (bytes * nodes) / 1e6,
  };
}

/** Returns the successful rows of the `--compare` file that have the same settings as this run. */
function readSavedRows(flags: RolloutFlags): Row[] {
  if (!flags.compare) return [];
  const rolloutRows = readResults<Row>(flags.compare).filter(({ section }) => section === "rollout");
  const comparable = rolloutRows.filter(
    (row) => row.Settings === formatSettings(flags) && row.Result === "right",
  );
  if (comparable.length === 0)
    logProgress(
      `${flags.compare} has no finished rollout of ${formatSettings(flags)}, so nothing is compared`,
    );
  // If a slice size was saved several times, the latest row is used.
  return [...new Map(comparable.map((row) => [row["Slice size"], row])).values()];
}

function writeCharts(flags: RolloutFlags, runs: Record<string, readonly Row[]>): void {
  const getSliceSize = (row: Row) => {
    const isDefault = row["Slice size"] === "default";
    return {
      x: isDefault ? getFillSize(flags.replicas, DEFAULT_PACKING) : Number(row["Slice size"]),
      suffix: isDefault ? ", default" : "",
    };
  };
  mkdirSync(flags.charts, { recursive: true });
  for (const column of CHART_COLUMNS) {
    const points = Object.entries(runs).flatMap(([run, rows]) =>
      rows.map((row) => ({
        series: run + getSliceSize(row).suffix,
        x: getSliceSize(row).x,
        y: Number(row[column]),
      })),
    );
    const title = `A rollout: ${column}`;
    const path = join(flags.charts, `rollout-${column.replaceAll(" ", "-").toLowerCase()}.svg`);
    const subtitle = formatSettings(flags);
    writeFileSync(
      path,
      renderSvg({ title, subtitle, x: "Slice size", y: column, xScale: "log", yScale: "value", points }),
    );
    console.log(path);
  }
}

export const rolloutSection: Section = {
  title: "A Deployment's rollout, in virtual time. Latency counts the changes that affect traffic",
  async *measure(flags) {
    // Read first, because this run may append to the same file.
    const savedRows = readSavedRows(flags);
    const rows: Row[] = [];
    for (const size of [undefined, ...flags.sliceSizes]) {
      const row = {
        Settings: formatSettings(flags),
        "Slice size": size ?? "default",
        ...(await measureRollout(flags, size)),
      };
      rows.push(row);
      yield row;
    }
    const finishedRows = rows.filter(({ Result }) => Result === "right");
    if (finishedRows.length > 0) writeCharts(flags, { "this run": finishedRows, "saved run": savedRows });
    const ratios = finishedRows.flatMap((row) => {
      const before = savedRows.find((savedRow) => savedRow["Slice size"] === row["Slice size"]);
      const cells = CHART_COLUMNS.map((column) => [column, Number(row[column]) / Number(before?.[column])]);
      return before ? { "Slice size": row["Slice size"], ...Object.fromEntries(cells) } : [];
    });
    printTable("This rollout divided by the saved one", ratios);
  },
};
