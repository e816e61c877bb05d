import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, loadavg, totalmem } from "node:os";
import { program } from "commander";
import { getErrorMessage } from "../../src/util/logger.ts";

export const MACHINE = `${availableParallelism()} × ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB`;

const { bun, deno, node } = process.versions;
export const RUNTIME = (bun && `Bun ${bun}`) || (deno && `Deno ${deno}`) || `Node ${node}`;

/** Describes the hardware, with a warning if the load average exceeds the CPU count. */
export function describeMachine(): string {
  const [load = 0] = loadavg();
  const warning = `; its load is already ${load.toFixed(1)}, so timings may be inflated`;
  return MACHINE + (load > availableParallelism() ? warning : "");
}

export function readResults<Row>(file: string): Row[] {
  try {
    return JSON.parse(readFileSync(file, "utf8"));
  } catch (error) {
    return program.error(`error: cannot read the results in ${file}: ${getErrorMessage(error)}`);
  }
}

/** Appends `row` to the JSON array in `file` immediately, so that an interrupted run keeps its results. */
export function appendResult(file: string | undefined, row: object): void {
  if (!file) return;
  const rows = [...(existsSync(file) ? readResults<object>(file) : []), { ...row, machine: MACHINE }];
  writeFileSync(file, `${JSON.stringify(rows, null, 2)}\n`);
}
