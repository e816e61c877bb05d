import type { Command } from "commander";
import { FLAGS } from "../controller/options/flags.ts";
import { parseDuration, parseOption } from "../controller/options/parsers.ts";
import type { HookFlags } from "./install-actions.ts";

/** The command of the chart's hook Jobs. The arguments after `--` are the `run` flags from the chart values. */
export function addChartHookCommand(program: Command): void {
  program
    .command("chart-hook", { hidden: true })
    .argument("[run...]")
    .option(FLAGS.kubeconfig.usage, FLAGS.kubeconfig.help)
    .requiredOption("--release-account <name>", "the ServiceAccount that records the release's current flags")
    .requiredOption("--pods <selector>", "the pods to read the flags from, if the ServiceAccount has none")
    .option("--leaving", "no writing pod will remain")
    .option("--bridge <selector>", "wait for these pods")
    .option("--wait <duration>", "timeout for --bridge", (value) =>
      parseOption("--wait", parseDuration, value),
    )
    .action(async (runArgs: string[], flags: HookFlags) =>
      (await import("./install-actions.ts")).runChartHook(runArgs, flags),
    );
}
