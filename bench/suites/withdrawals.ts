import { program } from "commander";
import { nodes } from "../../src/testing/builders.ts";
import { startControlPlane } from "../../test/support/env/control-plane.ts";
import { getControlPlaneVersions } from "../../test/support/env/tools.ts";
import { startEtcdProxy } from "../../test/support/faults/etcd-proxy.ts";
import {
  createEnumParser,
  createListOption,
  parseNonNegativeInteger,
  parsePositiveNumber,
} from "../flags.ts";
import { describeMachine } from "../report/results.ts";
import { getMedian } from "../report/stats.ts";
import { formatNumber, logProgress, printTable } from "../report/table.ts";
import { type Measurement, SCENARIOS } from "./withdrawals/scenarios.ts";
import { CONTENDERS, type Contender, createTrial } from "./withdrawals/trial.ts";

type Row = `${keyof typeof SCENARIOS}`;
const ROWS = Object.keys(SCENARIOS) as Row[];

const options = program
  .name("npm run bench:withdrawals --")
  .description(
    "Times withdrawals while other clients edit objects, reads fail or lag, or a bulk change runs.",
  )
  .addOption(createListOption("--rows", "the scenarios to run", createEnumParser(ROWS), ROWS.join(",")))
  .addOption(createListOption("--round-trips", "ms added to each request", parseNonNegativeInteger, "0,300"))
  .addOption(
    createListOption("--contenders", "what to measure", createEnumParser(CONTENDERS), CONTENDERS.join(",")),
  )
  .option("--samples <n>", "withdrawals in each trial", parsePositiveNumber, 3)
  .option("--timeout <seconds>", "for a withdrawal; a bulk change gets twice this", parsePositiveNumber, 4)
  .addHelpText("after", `\nRows:\n${ROWS.map((row) => `  ${row}  ${SCENARIOS[row].title}`).join("\n")}`)
  .parse()
  .opts<{ rows: Row[]; roundTrips: number[]; contenders: Contender[]; samples: number; timeout: number }>();

const [withdrawalTimeoutMs, changeTimeoutMs] = [options.timeout * 1000, options.timeout * 2000];

const COLUMNS: [name: string, timeoutMs: number, getValue: (result: Measurement) => number | undefined][] = [
  ["Median", withdrawalTimeoutMs, ({ withdrawalsMs }) => getMedian(withdrawalsMs)],
  ["Maximum", withdrawalTimeoutMs, ({ withdrawalsMs }) => Math.max(...withdrawalsMs)],
  ["Whole change", changeTimeoutMs, ({ changeMs }) => changeMs],
];

/** Formats `tunedMs / oursMs`, which is only a bound if one of them timed out. */
function formatRatio(oursMs: number, tunedMs: number, timeoutMs: number): string {
  if (oursMs === Infinity) return tunedMs === Infinity ? "no ratio" : `<${formatNumber(tunedMs / timeoutMs)}`;
  return tunedMs === Infinity ? `>${formatNumber(timeoutMs / oursMs)}` : formatNumber(tunedMs / oursMs);
}

function formatCells(results: ReadonlyMap<Contender, Measurement>): Record<string, string> {
  const cells = COLUMNS.map(([name, timeoutMs, getValue]) => {
    const values = CONTENDERS.flatMap((contender) => {
      const result = results.get(contender);
      return (result && getValue(result)) ?? [];
    });
    const text = values
      .map((ms) => (ms === Infinity ? `>${timeoutMs / 1000} s` : formatNumber(ms)))
      .join(" / ");
    const [oursMs, tunedMs] = values;
    return [name, oursMs && tunedMs ? `${text} (${formatRatio(oursMs, tunedMs, timeoutMs)})` : text];
  });
  return Object.fromEntries(cells);
}

const machine = describeMachine();
const etcdProxy = await startEtcdProxy();
const plane = await startControlPlane({ flags: etcdProxy.routeTo });
await Promise.all(nodes(3).map((node) => plane.admin.create(node)));
const tableRows = [];
try {
  for (const row of options.rows) {
    for (const roundTripMs of options.roundTrips) {
      const results = new Map<Contender, Measurement>();
      for (const contender of options.contenders) {
        const limits = { sampleCount: options.samples, withdrawalTimeoutMs, changeTimeoutMs };
        const trial = await createTrial(plane, etcdProxy, { contender, roundTripMs, ...limits });
        const result = await SCENARIOS[row].run(trial).finally(trial.close);
        results.set(contender, result);
        const samples = result.withdrawalsMs.map(Math.round).join(", ");
        logProgress(`row ${row}, ${roundTripMs} ms, ${contender}: withdrawals of ${samples} ms`);
      }
      const title = `${row}: ${SCENARIOS[row].title}`;
      tableRows.push({ Row: title, "Round trip": `${roundTripMs}`, ...formatCells(results) });
    }
  }
} finally {
  const order = CONTENDERS.filter((contender) => options.contenders.includes(contender)).join(" / ");
  printTable(
    `Milliseconds from a pod's change to its slice: ${order} (tuned divided by ours), on ${machine}, ${getControlPlaneVersions()}`,
    tableRows,
  );
  await plane.stop();
  etcdProxy.stop();
}
