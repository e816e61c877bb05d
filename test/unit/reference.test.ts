import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { FLAGS } from "../../src/controller/options/flags.ts";
import { getAllMetrics } from "../support/env/memory-env.ts";

const PAGE_PATH = "docs/reference.md";
const formatCode = (text) => (text ? `\`${text}\`` : "");
const formatTable = (header, rows) =>
  [header, header.map(() => "---"), ...rows].map((row) => `| ${row.join(" | ")} |\n`).join("");

/** After a change to a flag or a metric, `npx vitest run reference --update` rewrites the page. */
test("the reference lists every flag and metric as the code defines it", async () => {
  const flags = Object.entries(FLAGS).map(([option, { usage, defaultValue, help }]) => [
    formatCode(usage),
    formatCode(option),
    formatCode(defaultValue),
    help.replace("*", "`*`"),
  ]);
  const metrics = (await getAllMetrics())
    .map(({ name, type, labelNames, help }) => [
      formatCode(name),
      type,
      labelNames.map(formatCode).join(", "),
      help,
    ])
    .sort();
  const page = readFileSync(PAGE_PATH, "utf8")
    .replace(/^\| Flag .*\n(\|.*\n)*/m, () => formatTable(["Flag", "Option", "Default", "Meaning"], flags))
    .replace(/^\| Metric .*\n(\|.*\n)*/m, () =>
      formatTable(["Metric", "Type", "Labels", "Meaning"], metrics),
    );
  await expect(page).toMatchFileSnapshot(`../../${PAGE_PATH}`);
  expect(page).toContain(flags[0][0]);
  expect(page).toContain(metrics[0][0]);
});
