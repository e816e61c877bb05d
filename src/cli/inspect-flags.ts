import { type Command, Option } from "commander";
import { FLAGS } from "../controller/options/flags.ts";
import { parseNamespace, parseOption } from "../controller/options/parsers.ts";
import type { InspectFlags } from "./inspect-actions.ts";

const appendValue = (value: string, values: string[] = []): string[] => [...values, value];

/** Creates an option that applies only to a live cluster, and therefore conflicts with `--filename`. */
export function createLiveOption(usage: string, help: string): Option {
  return new Option(usage, help).conflicts("filename");
}

/** Throws if `name` is combined with a flag that selects several Services. */
export function validateNameArgument(
  name: string | undefined,
  { allNamespaces, selector }: InspectFlags,
): void {
  const flag = allNamespaces ? "--all-namespaces" : selector !== undefined && "--selector";
  if (name !== undefined && flag) throw new Error(`${flag} has no effect together with a name`);
}

/** Adds the flags shared by `check` and `explain`. */
export function addInspectFlags(command: Command, namespaceHelp: string): Command {
  return command
    .addOption(createLiveOption(FLAGS.kubeconfig.usage, FLAGS.kubeconfig.help))
    .addOption(createLiveOption(FLAGS.context.usage, FLAGS.context.help))
    .addOption(createLiveOption("--as <user>", "user to impersonate"))
    .addOption(
      createLiveOption("--as-group <group>", "group to impersonate; the flag may be repeated").argParser(
        appendValue,
      ),
    )
    .option(FLAGS.namespace.usage, namespaceHelp, (name) => parseOption("--namespace", parseNamespace, name))
    .addOption(new Option("-A, --all-namespaces", "inspect all namespaces").conflicts("namespace"))
    .option("-l, --selector <labels>", "only the Services with these labels")
    .option(FLAGS.networkCidrs.usage, "the controller's value, for Services on secondary networks", (value) =>
      parseOption("--network-cidrs", FLAGS.networkCidrs.parse, value),
    )
    .option(
      "-f, --filename <path>",
      "read a file or a directory instead of a cluster; - is standard input, and the flag may be repeated",
      appendValue,
    )
    .addOption(
      new Option("-o, --output <format>", "output format")
        .choices(["table", "json", "yaml"])
        .default("table", "table"),
    );
}
