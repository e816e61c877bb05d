import { type Command, Option } from "commander";
import { FLAGS, resolveOptions } from "../controller/options/flags.ts";
import type { FlagOptions } from "../controller/options/options.ts";
import { tuneRuntime } from "./tune-runtime.ts";

/** The CLI serves health probes by default. The module does not. */
const DEFAULT_PORT = "10265";
const INDENT = " ".repeat(8);
const LOG_LEVELS = ["debug", "info", "warn", "error"];

export function addRunCommand(program: Command): void {
  const command = program
    .command("run")
    .description("run the controllers")
    .configureHelp({
      // The built-in controllers' flags are too long to leave room for a second column.
      formatItem: (term, _, text, help) =>
        `  ${term}\n${help.boxWrap(text, (help.helpWidth ?? 80) - INDENT.length).replace(/^/gm, INDENT)}`,
    });
  const flags = new Map<keyof FlagOptions, Option>();
  for (const name of Object.keys(FLAGS) as (keyof FlagOptions)[]) {
    const { usage, help, defaultValue = name === "port" ? DEFAULT_PORT : undefined } = FLAGS[name];
    const option = new Option(usage, help).default(defaultValue, defaultValue);
    flags.set(name, option);
    command.addOption(option);
  }
  command.addOption(
    new Option("--log-level <level>", "minimum log level").choices(LOG_LEVELS).default("info", "info"),
  );
  for (const usage of ["--until-replaced <selector>", "--release-account <name>"])
    command.addOption(new Option(usage, "internal to the Helm chart").hideHelp());

  command.action(async (values: Record<string, string | undefined>) => {
    const options: FlagOptions = Object.fromEntries(
      [...flags].map(([name, flag]) => [name, values[flag.attributeName()]]),
    );
    // Validates before `createController` does, so that an error names the flag instead of the option.
    resolveOptions(options, (name) => flags.get(name)?.long ?? name);
    tuneRuntime();
    // Imported after `tuneRuntime`, so that the heap does not grow before the V8 flags are set.
    await (await import("./run-action.ts")).runController(options, values);
  });
}
