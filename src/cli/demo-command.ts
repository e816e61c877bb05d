import type { Command } from "commander";
import { createIntegerParser, parseDuration, parseOption } from "../controller/options/parsers.ts";

export function addDemoCommand(program: Command): void {
  program
    .command("demo")
    .description(
      "run a rolling update of a large Service on an in-memory cluster whose EndpointSlice watch lags",
    )
    .option("--pods <n>", "pods in the Service", "10000")
    .option("--lag <duration>", "delay of the EndpointSlice watch", "5s")
    .action(async (flags: { pods: string; lag: string }) => {
      const pods = parseOption("--pods", createIntegerParser(1, 50_000), flags.pods);
      const lagMs = parseOption("--lag", parseDuration, flags.lag);
      const { runDemo } = await import("./demo-action.ts");
      process.exitCode = await runDemo({ pods, lagMs });
    });
}
