import { Option, program } from "commander";
import {
  createEnumParser,
  createListOption,
  parseNonNegativeInteger,
  parsePositiveNumber,
} from "../flags.ts";
import { appendResult, describeMachine, RUNTIME } from "../report/results.ts";
import { logProgress, printTable } from "../report/table.ts";
import { blockingSection } from "./in-memory/blocking.ts";
import { podsSection, servicesSection, settingsSection } from "./in-memory/churn.ts";
import { lagSection } from "./in-memory/lag.ts";
import { partsSection } from "./in-memory/parts.ts";
import { poolSection } from "./in-memory/pool.ts";
import { parseMaxSurge, rolloutSection } from "./in-memory/rollout.ts";
import type { Flags, Row } from "./in-memory/section.ts";

const SECTIONS = {
  parts: partsSection,
  pool: poolSection,
  pods: podsSection,
  services: servicesSection,
  settings: settingsSection,
  lag: lagSection,
  blocking: blockingSection,
  rollout: rolloutSection,
};
const SECTION_NAMES = Object.keys(SECTIONS) as (keyof typeof SECTIONS)[];

/** Builds a rollout option. Setting it implies `--only=rollout`. */
function createRolloutOption<T>(
  flag: string,
  help: string,
  parse: (text: string) => T,
  defaultValue: T,
): Option {
  return new Option(flag, `rollout: ${help}`)
    .argParser(parse)
    .default(defaultValue)
    .implies({ only: ["rollout"] });
}

function parsePositiveInteger(text: string): number {
  return parseNonNegativeInteger(`${parsePositiveNumber(text)}`);
}

const options = program
  .name("npm run bench --")
  .description(
    "Times the controller and its components on the in-memory cluster, excluding the cluster's time.",
  )
  .addOption(
    createListOption(
      "--only",
      "the tables to measure",
      createEnumParser(SECTION_NAMES),
      SECTION_NAMES.join(),
    ),
  )
  .addOption(createListOption("--pods", "pods in the one Service", parsePositiveNumber, "100,500,5000,50000"))
  .addOption(createListOption("--services", "numbers of Services", parsePositiveNumber, "10,100,1000,10000"))
  .addOption(createListOption("--shards", "numbers of queue shards", parsePositiveNumber, "1,64"))
  .addOption(createListOption("--workers", "numbers of worker threads", parseNonNegativeInteger, "0,2"))
  .addOption(
    createListOption(
      "--thresholds",
      "job size thresholds of the worker pool",
      parseNonNegativeInteger,
      "0,100",
    ),
  )
  .addOption(
    createListOption(
      "--lag",
      "lag of the EndpointSlice watch, in seconds",
      parseNonNegativeInteger,
      "0,5,60",
    ),
  )
  .addOption(
    createListOption(
      "--job-sizes",
      "endpoints in a job for the pool",
      parsePositiveNumber,
      "1,10,100,1000,5000",
    ),
  )
  .option("--large-pods <n>", "pod count for the event loop blocking table", parsePositiveNumber, 20_000)
  .option("--replacements <n>", "pods replaced for each row", parsePositiveNumber, 400)
  .addOption(createRolloutOption("--replicas <n>", "the Deployment's pods", parsePositiveInteger, 1000))
  .addOption(
    createRolloutOption(
      "--nodes <n>",
      "Node count; each Node receives every write",
      parsePositiveInteger,
      100,
    ),
  )
  .addOption(
    createRolloutOption("--max-surge <n>", "pods replaced at once, or a percentage", parseMaxSurge, "25%"),
  )
  .addOption(
    createRolloutOption(
      "--ready-after <seconds>",
      "the time that a pod takes to become ready",
      parsePositiveNumber,
      10,
    ),
  )
  .addOption(createRolloutOption("--round-trip <ms>", "the time that a write takes", parsePositiveNumber, 5))
  .addOption(
    createListOption(
      "--slice-sizes",
      "rollout: slice sizes besides the default",
      parsePositiveInteger,
      "10,50,100",
    ).implies({
      only: ["rollout"],
    }),
  )
  .addOption(createRolloutOption("--compare <file>", "a run that was saved with --json", String, undefined))
  .option("--charts <directory>", "rollout: output directory for charts", "bench-results")
  .option("--json <file>", "append each row to this file")
  .parse()
  .opts<Flags & { only: typeof SECTION_NAMES; json?: string }>();

console.log(`${RUNTIME} on ${describeMachine()}`);
for (const section of options.only) {
  logProgress(`measuring ${section}`);
  const rows: Row[] = [];
  for await (const row of SECTIONS[section].measure(options)) {
    rows.push(row);
    appendResult(options.json, { section, runtime: RUNTIME, ...row });
  }
  printTable(SECTIONS[section].title, rows);
}
logProgress("done");
