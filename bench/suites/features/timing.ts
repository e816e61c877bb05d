import type { Process } from "../../../test/support/env/processes.ts";
import { type ProgramOptions, spawnProgram } from "../../../test/support/env/program.ts";
import type { Runtime } from "../../env/cluster/contenders.ts";
import { pollUntil } from "../../poll.ts";

export const TIMEOUT_MS = 120_000;

export interface Timing {
  readonly feature: string;
  readonly entryPoint: "program" | "module";
  /**
   * "reference" is the tuned kube-controller-manager, kubectl fetching the same objects, or Node parsing the
   * same file.
   */
  readonly subject: Runtime | "reference";
  readonly seconds: number;
}

export const HOST_SCRIPT = "bench/suites/features/host.js";

export async function measureSeconds(action: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

export async function waitUntilStarted({ lines }: Process): Promise<void> {
  if (!(await pollUntil(() => lines.some((line) => line.includes('"started"')), TIMEOUT_MS, 2)))
    throw new Error(`the process did not start:\n${lines.slice(-10).join("\n")}`);
}

/**
 * Runs the program and returns its output lines. Throws on a non-zero exit code, as `check` has on a
 * difference.
 */
export async function runProgram(args: string[], options?: ProgramOptions): Promise<string[]> {
  const { exited, lines } = spawnProgram(args, options);
  const { code } = await exited;
  if (code !== 0)
    throw new Error(`${args.join(" ")} exited with code ${code}:\n${lines.slice(-10).join("\n")}`);
  return lines;
}
