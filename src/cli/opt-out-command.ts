import type { Command } from "commander";
import { FLAGS } from "../controller/options/flags.ts";
import {
  parseBareServiceName,
  parseDuration,
  parseNamespace,
  parseOption,
} from "../controller/options/parsers.ts";
import type { OptOutFlags } from "./install-actions.ts";

export function addOptOutCommand(program: Command): void {
  program
    .command("opt-out")
    .argument("[service]", "by default every Service with the slicekeeper/selector annotation", (name) =>
      parseOption("Service", parseBareServiceName, name),
    )
    .description("restore spec.selector on opted-in Services, and delete slicekeeper's slices")
    .option(FLAGS.kubeconfig.usage, FLAGS.kubeconfig.help)
    .option(FLAGS.context.usage, FLAGS.context.help)
    .option(FLAGS.namespace.usage, "by default the context's", (name) =>
      parseOption("--namespace", parseNamespace, name),
    )
    .option("-A, --all-namespaces", "in all namespaces")
    .option("--dry-run", "print the changes without making them")
    .option("--wait <duration>", "timeout for the new slices; by default 1m", (value) =>
      parseOption("--wait", parseDuration, value),
    )
    .action(async (name: string | undefined, flags: OptOutFlags) => {
      if (flags.allNamespaces && (name || flags.namespace))
        throw new Error("--all-namespaces takes no Service and no --namespace");
      process.exitCode = await (await import("./install-actions.ts")).runOptOut(name, flags);
    });
}
