import { program } from "commander";
import { requireRoot, runIsolated } from "../../test/support/env/isolation.ts";
import { CONTROL_PLANE, getControlPlaneVersions, getToolPath } from "../../test/support/env/tools.ts";
import { CONTENDERS, type Contender } from "../env/cluster/contenders.ts";
import { createTrafficEnv, TRAFFIC_SCENARIOS, type TrafficScenarioName } from "../env/cluster/kube-proxy.ts";
import { createEnumParser, createListOption, parseNonNegativeInteger } from "../flags.ts";
import { MACHINE } from "../report/results.ts";
import { logProgress, printTable } from "../report/table.ts";

const SCENARIO_NAMES = Object.keys(TRAFFIC_SCENARIOS) as TrafficScenarioName[];

const options = program
  .name("npm run bench:traffic --")
  .description(
    "Counts failed requests through a real kube-proxy, in an isolated network namespace. Needs root.",
  )
  .addOption(
    createListOption(
      "--scenarios",
      SCENARIO_NAMES.join(", "),
      createEnumParser(SCENARIO_NAMES),
      SCENARIO_NAMES.join(),
    ),
  )
  .addOption(
    createListOption(
      "--contenders",
      CONTENDERS.join(", "),
      createEnumParser(CONTENDERS),
      "node,defaults,tuned",
    ),
  )
  .option("--runs <n>", "runs of each contender, in alternating order", parseNonNegativeInteger, 3)
  .parse()
  .opts<{ scenarios: TrafficScenarioName[]; contenders: Contender[]; runs: number }>();

async function measureScenarios(): Promise<void> {
  const env = await createTrafficEnv();
  const rows = [];
  for (const scenario of options.scenarios) {
    const results = new Map(options.contenders.map((contender) => [contender, [] as string[]]));
    for (let run = 1; run <= options.runs; run++) {
      for (const contender of run % 2 ? options.contenders : options.contenders.toReversed()) {
        const { sent, failures } = await env.run(scenario, contender);
        results.get(contender)?.push(`${failures.length} of ${sent}`);
        logProgress(
          `${scenario}, run ${run}/${options.runs}, ${contender}: ${failures.length} of ${sent} failed`,
        );
      }
    }
    rows.push({
      Scenario: scenario,
      ...Object.fromEntries([...results].map(([contender, runs]) => [contender, runs.join(", ")])),
    });
  }
  await env.close();
  printTable(`Failed requests in each run, on ${MACHINE}, ${getControlPlaneVersions()}`, rows);
}

if (process.env.IS_ISOLATED) {
  await measureScenarios();
} else {
  requireRoot("npm run bench:traffic");
  // Downloads the binaries first, because the network namespace has no external connectivity.
  CONTROL_PLANE.forEach(getToolPath);
  getToolPath("kube-proxy");
  process.exitCode = runIsolated("private", process.argv.toSpliced(2, 0, "traffic"), { IS_ISOLATED: "1" });
}
