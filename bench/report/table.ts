import { getMedian } from "./stats.ts";

/** Formats `value` with three significant digits, or as an integer from 100 up. */
export function formatNumber(value: number): string {
  if (!Number.isFinite(value)) return "";
  const digits = value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

/** Formats `values` as "median (min–max)". */
export function formatMedianAndRange(values: readonly number[]): string {
  const medianText = formatNumber(getMedian(values));
  return values.length > 1
    ? `${medianText} (${formatNumber(Math.min(...values))}–${formatNumber(Math.max(...values))})`
    : medianText;
}

/** Prints Markdown that is also aligned for a terminal. */
export function printTable(title: string, rows: readonly Record<string, string | number>[]): void {
  if (rows.length === 0) return;
  const columns = [...new Set(rows.flatMap((row) => Object.keys(row)))];
  const formatCell = (cell: string | number = ""): string =>
    typeof cell === "number" ? formatNumber(cell) : cell;
  const body = rows.map((row) => columns.map((column) => formatCell(row[column])));
  const widths = columns.map((name, index) =>
    Math.max(name.length, ...body.map((row) => row[index]?.length ?? 0)),
  );
  const lines = [columns, widths.map((width) => "-".repeat(width)), ...body].map(
    (cells) => `| ${cells.map((cell, index) => cell.padEnd(widths[index] ?? 0)).join(" | ")} |`,
  );
  console.log(`\n${title}\n\n${lines.join("\n")}`);
}

const START_MS = performance.now();

/** Logs to stderr, so that stdout contains only the tables. */
export function logProgress(message: string): void {
  console.error(`[${((performance.now() - START_MS) / 1000).toFixed(0).padStart(4)} s] ${message}`);
}
