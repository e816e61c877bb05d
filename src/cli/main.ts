#!/usr/bin/env node
import { Command, CommanderError } from "commander";
import { getErrorMessage } from "../util/logger.ts";
import { sanitizeLine } from "../util/text.ts";
import { VERSION } from "../util/version.ts";
import { addChartHookCommand } from "./chart-hook-command.ts";
import { addCheckCommand } from "./check-command.ts";
import { addCompletionCommand } from "./completion-command.ts";
import { addDemoCommand } from "./demo-command.ts";
import { addExplainCommand } from "./explain-command.ts";
import { normalizeArgs } from "./normalize-args.ts";
import { addOptOutCommand } from "./opt-out-command.ts";
import { addRunCommand } from "./run-command.ts";

/** As with `kubectl diff`, exit code 1 means that differences were found, so errors use 2. */
const ERROR_EXIT_CODE = 2;

const program = new Command("slicekeeper")
  .description("Keeps EndpointSlices and Endpoints in sync with Services and Pods.")
  .version(VERSION)
  .configureOutput({
    outputError: (text, write) =>
      write(`slicekeeper: ${sanitizeLine(text.replace(/^error: /, "").trim())}\n`),
  })
  .exitOverride();
addRunCommand(program);
addCheckCommand(program);
addExplainCommand(program);
addOptOutCommand(program);
addDemoCommand(program);
addCompletionCommand(program);
addChartHookCommand(program);

program
  .parseAsync(normalizeArgs(program, process.argv.slice(2)), { from: "user" })
  .catch((error: unknown) => {
    if (!(error instanceof CommanderError))
      console.error(`slicekeeper: ${sanitizeLine(getErrorMessage(error))}`);
    process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? 0 : ERROR_EXIT_CODE;
  });
