import { program } from "commander";
import { getControlPlaneVersions } from "../../test/support/env/tools.ts";
import { createPopulatedCluster } from "../env/cluster/cluster-env.ts";
import { RUNTIMES, type Runtime } from "../env/cluster/contenders.ts";
import { createEnumParser, createListOption, parseNonNegativeInteger } from "../flags.ts";
import { describeMachine } from "../report/results.ts";
import { getMedian, groupBy } from "../report/stats.ts";
import { formatNumber, logProgress, printTable } from "../report/table.ts";
import { parseShape, type Shape } from "../workload/shapes.ts";
import { timeAlongside } from "./features/alongside.ts";
import { timeControllers } from "./features/controllers.ts";
import { timeInspection } from "./features/inspection.ts";
import type { Timing } from "./features/timing.ts";

const PARTS = { controllers: timeControllers, inspection: timeInspection, alongside: timeAlongside };
type Part = keyof typeof PARTS;
const PART_NAMES = Object.keys(PARTS) as Part[];

const { shapes, runtimes, parts, runs } = program
  .name("npm run bench:features --")
  .description(
    "Times each feature through the program and the module, on a real API server.\nThe reference is the tuned kube-controller-manager, or for check, kubectl fetching the same objects.",
  )
  .addOption(
    createListOption(
      "--shapes",
      "SERVICESxPODS, with at most 1,000 pods in a Service",
      parseShape,
      "3x7,4x900",
    ),
  )
  .addOption(
    createListOption("--runtimes", "where slicekeeper runs", createEnumParser(RUNTIMES), RUNTIMES.join()),
  )
  .addOption(createListOption("--parts", "what to time", createEnumParser(PART_NAMES), PART_NAMES.join()))
  .option("--runs <n>", "runs of each feature", parseNonNegativeInteger, 3)
  .parse()
  .opts<{ shapes: Shape[]; runtimes: Runtime[]; parts: Part[]; runs: number }>();

logProgress(describeMachine());
const versions = getControlPlaneVersions();
for (const shape of shapes) {
  const env = await createPopulatedCluster(shape);
  const timings: Timing[] = [];
  try {
    for (let run = 1; run <= runs; run++) {
      logProgress(`${shape.name}: run ${run}/${runs}`);
      for (const part of parts) for await (const timing of PARTS[part](env, runtimes)) timings.push(timing);
    }
  } finally {
    await env.controlPlane.stop();
  }
  const rows = [...groupBy(timings, ({ feature, entryPoint }) => `${feature} ${entryPoint}`).values()].map(
    (group) => {
      const formatCell = (subject: Timing["subject"]) =>
        formatNumber(
          getMedian(group.flatMap((timing) => (timing.subject === subject ? timing.seconds : []))),
        );
      const cells = Object.fromEntries(
        [...runtimes, "reference" as const].map((subject) => [subject, formatCell(subject)]),
      );
      return { Feature: group[0]?.feature ?? "", Through: group[0]?.entryPoint ?? "", ...cells };
    },
  );
  printTable(`${shape.name}: median seconds of ${runs}, on ${versions}`, rows);
}
