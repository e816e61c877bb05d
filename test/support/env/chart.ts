import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { parseAllDocuments } from "yaml";
import { getToolPath } from "./tools.ts";

export const CHART_PATH = "deploy/chart";
export const IMAGE_FLAG = '--set-json=image.repository="example.com/slicekeeper"';

/** Runs `tool`, and resolves to its standard output. */
export async function runTool(tool: Parameters<typeof getToolPath>[0], ...args: string[]): Promise<string> {
  return (await promisify(execFile)(getToolPath(tool), args)).stdout;
}

/** Returns the objects that `helm template` renders from `values`. */
export async function renderChart(values: object = {}, namespace = "kube-system", flags = ["--no-hooks"]) {
  const valueFlags = Object.entries(values).map(
    ([key, value]) => `--set-json=${key}=${JSON.stringify(value)}`,
  );
  const text = await runTool(
    "helm",
    "template",
    "slicekeeper",
    CHART_PATH,
    `--namespace=${namespace}`,
    IMAGE_FLAG,
    ...flags,
    ...valueFlags,
  );
  return parseAllDocuments(text).map((document) => document.toJS());
}
