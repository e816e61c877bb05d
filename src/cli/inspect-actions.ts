import { type CheckOptions, check } from "../inspect/check/check.ts";
import type { Verdict } from "../inspect/explain/diagnose.ts";
import {
  createOverviewQuery,
  createPodQuery,
  createServiceQuery,
  executeQuery,
  type Query,
} from "../inspect/explain/explain.ts";
import { formatExplanation, formatOverview, formatPodExplanation } from "../inspect/explain/format.ts";
import { watchQuery } from "../inspect/explain/watch.ts";
import { formatJson, formatReport } from "../inspect/format-report.ts";
import type { ChoiceOptions } from "../inspect/input-source.ts";
import { sanitizeLine } from "../util/text.ts";
import { warningLogger } from "./warning-logger.ts";

/** The flags shared by `check` and `explain`. */
export interface InspectFlags extends ChoiceOptions {
  readonly filename?: string[];
  readonly allNamespaces?: true;
  readonly output: "table" | "json" | "yaml";
}

export interface ExplainFlags extends InspectFlags {
  readonly watch?: true;
  readonly failOn?: "fault" | "suspicion";
}

/** Resolves to the exit code, as do the `runExplain` functions. */
export async function runCheck(
  flags: InspectFlags & CheckOptions & { readonly wait: number },
): Promise<number> {
  const onWait = (): void => {
    if (process.stderr.isTTY)
      console.error(`Waiting to see whether the differences persist for ${flags.wait / 1000}s...`);
  };
  const report = await check({ ...toOptions(flags), onWait });
  console.log(await formatOutput(report, formatReport, flags));
  return report.differences.length > 0 ? 1 : 0;
}

export function runExplainService(service: string, flags: ExplainFlags): Promise<number> {
  return runQuery(createServiceQuery(service, flags), formatExplanation, ({ verdict }) => [verdict], flags);
}

export function runExplainAll(flags: ExplainFlags): Promise<number> {
  const query = createOverviewQuery(toOptions(flags), !flags.allNamespaces);
  return runQuery(query, formatOverview, ({ troubles }) => troubles.map(({ verdict }) => verdict), flags);
}

export function runExplainPod(pod: string, flags: ExplainFlags): Promise<number> {
  return runQuery(createPodQuery(pod, flags), formatPodExplanation, () => [], flags);
}

async function runQuery<Result extends object>(
  query: Query<Result>,
  formatText: (result: Result) => string,
  getVerdicts: (result: Result) => readonly Verdict[],
  flags: ExplainFlags,
): Promise<number> {
  if (flags.watch) return printOnChange(query, formatText, flags).then(() => 0);
  const result = await executeQuery(query, toOptions(flags));
  console.log(await formatOutput(result, formatText, flags));
  const failingStatuses = flags.failOn ? ["no-traffic", "fault", flags.failOn] : [];
  return getVerdicts(result).some(({ status }) => failingStatuses.includes(status)) ? 1 : 0;
}

function printOnChange<Result extends object>(
  query: Query<Result>,
  formatText: (result: Result) => string,
  flags: ExplainFlags,
): Promise<void> {
  let lastText: string | undefined;
  return watchQuery(query, toOptions(flags), async (result) => {
    const text = typeof result === "string" ? result : await formatOutput(result, formatText, flags);
    if (text === lastText) return;
    const separator = { table: `\n--- ${new Date().toTimeString().slice(0, 8)}\n`, yaml: "---\n", json: "" }[
      flags.output
    ];
    if (typeof result === "string") console.error(`slicekeeper: ${sanitizeLine(result)}`);
    else console.log((lastText === undefined ? "" : separator) + text);
    lastText = text;
  });
}

function toOptions<Flags extends InspectFlags>(flags: Flags): Flags {
  return { ...flags, files: flags.filename, logger: warningLogger };
}

async function formatOutput<T>(
  result: T,
  formatText: (result: T) => string,
  { output }: InspectFlags,
): Promise<string> {
  if (output === "table") return formatText(result);
  if (output === "json") return formatJson(result);
  // Serializes to JSON first, so that the YAML and JSON outputs have the same fields.
  const yaml = (await import("js-yaml")).dump(JSON.parse(JSON.stringify(result)), {
    noArrayIndent: true,
    lineWidth: -1,
  });
  return yaml.replace(/\p{Cf}/gu, "\ufffd").trimEnd();
}
