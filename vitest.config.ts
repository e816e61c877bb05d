import { readdirSync } from "node:fs";
import { defineConfig } from "vitest/config";
import { CONTROL_PLANE, hasTool } from "./test/support/env/tools.ts";
import { createSkipReporter } from "./test/support/skip-reporter.ts";

const e2eTests = readdirSync("test/e2e")
  .filter((name) => name.endsWith(".test.ts"))
  .map((name) => `test/e2e/${name}`);
const hasControlPlane = CONTROL_PLANE.every(hasTool);
/** These tests start processes or threads, or simulate many minutes, so the quick project excludes them. */
const LONG_TESTS = [
  "test/unit/**/{deploy,runtimes,saved-objects,health-server}.test.ts",
  "test/integration/{consistent-reads,election,limits,other-tools,batching,planner,pool,probes,replacement,slow-server}.test.ts",
];

export default defineConfig({
  test: {
    reporters: ["default", createSkipReporter(hasControlPlane ? [] : e2eTests)],
    // The default leaves one core idle, which is half of a small machine.
    maxWorkers: "100%",
    projects: [
      {
        test: {
          name: "quick",
          include: ["test/{unit,integration}/**/*.test.ts"],
          exclude: LONG_TESTS,
          testTimeout: 30_000,
          // Most of these files take less time to run than to re-import the source.
          isolate: false,
        },
      },
      { test: { name: "long", include: LONG_TESTS, testTimeout: 30_000, isolate: false } },
      {
        test: {
          // Projects start in name order. This one is slow, so it must not start last.
          name: "invariants",
          include: ["test/{simulation,model-check}/**/*.test.ts"],
          testTimeout: 180_000,
        },
      },
      {
        test: {
          name: "e2e",
          include: hasControlPlane ? e2eTests : [],
          globalSetup: hasControlPlane ? "test/support/env/install-tools.ts" : [],
          testTimeout: 180_000,
          hookTimeout: 180_000,
          // These tests mostly wait, so they run well in parallel, but CPU-bound projects would starve them.
          maxWorkers: 3,
          maxConcurrency: 10,
          sequence: { groupOrder: 1 },
        },
      },
    ],
  },
});
