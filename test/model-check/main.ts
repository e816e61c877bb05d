import { program } from "commander";
import { explore } from "./explore.ts";
import { SCENARIOS } from "./scenarios.ts";

const { faults, scenario: nameFilter } = program
  .name("npm run explore --")
  .description("Checks the state machine under every interleaving of events in a small model.")
  .option(
    "--faults <n>",
    "maximum number of faults in one interleaving",
    (text) => Number.parseInt(text, 10),
    2,
  )
  .option("--scenario <text>", "run only the scenarios whose name contains this text", "")
  .parse()
  .opts();
const scenarios = SCENARIOS.filter(({ name }) => name.includes(nameFilter));
if (!(faults >= 0) || scenarios.length === 0)
  program.error(
    `error: expected a number of faults, and one of: ${SCENARIOS.map(({ name }) => name).join("; ")}`,
  );

for (const scenario of scenarios) {
  const startedAt = performance.now();
  const { stateCount, violation } = await explore(scenario, faults);
  const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
  console.log(
    `${scenario.name}: ${stateCount} states in ${seconds} s, ${violation ?? "no invariant violated"}`,
  );
  if (violation) process.exitCode = 1;
}
