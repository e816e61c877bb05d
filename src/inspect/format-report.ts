import type { Report } from "./check/check-snapshot.ts";
import { formatCount, formatTable, formatUnchecked, joinParagraphs } from "./text-format.ts";

const EXPLAIN_HINT =
  "This checks only the controllers. For misconfigured Services and pods, run slicekeeper explain -A.";

/**
 * Also escapes the control and format characters that `JSON.stringify` leaves, which could manipulate a
 * terminal.
 */
export function formatJson(value: unknown): string {
  const escapeCodeUnit = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, undefined, 2).replace(/[\x7f-\x9f\p{Cf}]/gu, (text) =>
    text.split("").map(escapeCodeUnit).join(""),
  );
}

export function formatReport({ services, pods, differences, deletions, unchecked }: Report): string {
  const rows = differences.map(({ namespace, service, problem, address, pod, object, detail }) => [
    namespace,
    service,
    problem,
    address,
    pod,
    object,
    detail,
  ]);
  const affectedCount = new Set(differences.map(({ namespace, service }) => `${namespace}/${service}`)).size;
  const summary =
    rows.length > 0
      ? `${formatCount(rows.length, "difference")} in ${formatCount(affectedCount, "Service")}`
      : "no differences";
  const deletionTable = formatTable(
    ["NAMESPACE", "SERVICE", "OBJECT", "REASON"],
    deletions.map(({ namespace, service, object, reason }) => [namespace, service, object, reason]),
  );
  const takeoverLines =
    deletionTable.length > 0 ? ["Taking over, slicekeeper would delete:", ...deletionTable] : [];
  return joinParagraphs(
    formatTable(["NAMESPACE", "SERVICE", "PROBLEM", "ADDRESS", "POD", "OBJECT", "DETAIL"], rows),
    takeoverLines,
    [
      `Checked ${formatCount(services, "Service")} and ${formatCount(pods, "pod")}: ${summary}.`,
      ...formatUnchecked(unchecked),
      ...(rows.length > 0 ? [] : [EXPLAIN_HINT]),
    ],
  );
}
