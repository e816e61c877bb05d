import { program } from "commander";
import { ALLOWANCES } from "./allowances.ts";
import { Counts } from "./counts.ts";
import { getReplayCommand, simulate } from "./simulate.ts";

const options = program
  .name("npm run simulate --")
  .description("Runs the controller through seeded faults in virtual time, and checks the invariants.")
  .option("--seeds <first..last>", "the seeds to run", "1..200")
  .option("--seed <n>", "run one seed")
  .option("--trace", "print every event, request and violation")
  .parse()
  .opts();
const range = /^(\d+)(?:\.\.(\d+))?$/.exec(options.seed ?? options.seeds);
const [first, last] = [Number(range?.[1]), Number(range?.[2] ?? range?.[1])];
if (!(first <= last))
  program.error("error: expected a seed such as 7, or a range such as 1..200", { exitCode: 2 });

const startedAt = performance.now();
let [seed, failureCount, writeCount] = [first, 0, 0];
const [eventCounts, allowances] = [new Counts(), new Counts(Object.keys(ALLOWANCES))];
process.on("uncaughtExceptionMonitor", () => console.error(`seed ${seed} threw: ${getReplayCommand(seed)}`));

for (; seed <= last; seed++) {
  const result = await simulate(seed, options.trace ? console.log : undefined);
  writeCount += result.writes;
  eventCounts.merge(result.eventCounts);
  allowances.merge(result.allowances);
  if (result.violations.length === 0) continue;
  failureCount++;
  console.log(`seed ${seed}: ${result.violations[0]}\n  ${getReplayCommand(seed)}`);
}

console.log(`\nOccurred: ${eventCounts}\n\nAllowances used: ${allowances}\n`);
const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
console.log(
  `${last - first + 1} seeds, ${writeCount} writes, ${seconds} s: ${failureCount} violated an invariant`,
);
process.exitCode = failureCount > 0 ? 1 : 0;
