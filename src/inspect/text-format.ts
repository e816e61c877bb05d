import { sanitizeLine } from "../util/text.ts";

const COLUMN_GAP = 3;

export function formatUnchecked(unchecked: readonly string[]): string[] {
  return unchecked.map((text) => `Could not check ${sanitizeLine(text)}.`);
}

export function formatTable(header: readonly string[], rows: readonly (readonly string[])[]): string[] {
  return rows.length > 0 ? alignColumns([header, ...rows]) : [];
}

export function alignColumns(rows: readonly (readonly string[])[]): string[] {
  const cells = rows.map((row) => row.map((cell) => sanitizeLine(cell) || "<none>"));
  const widths: number[] = [];
  for (const row of cells)
    for (const [i, cell] of row.entries()) widths[i] = Math.max(widths[i] ?? 0, cell.length);
  return cells.map((row) =>
    row
      .map((cell, i) => cell.padEnd((widths[i] ?? 0) + COLUMN_GAP))
      .join("")
      .trimEnd(),
  );
}

export function joinParagraphs(...blocks: (readonly string[])[]): string {
  return blocks.flatMap((lines) => (lines.length > 0 ? lines.join("\n") : [])).join("\n\n");
}

export function formatCount(quantity: number, noun: string): string {
  return `${quantity} ${noun}${quantity === 1 ? "" : "s"}`;
}
