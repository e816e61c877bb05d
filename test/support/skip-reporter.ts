import type { Reporter, TestModule, Vitest } from "vitest/e2e-node";
import { INSTALL_HINT } from "./env/tools.ts";

/** Returns a reporter that lists every skipped test. If $CI is set, a skipped test fails the run. */
export function createSkipReporter(excludedFiles: string[]): Reporter {
  let vitest: Vitest;
  return {
    onInit(instance) {
      vitest = instance;
    },
    onTestRunEnd(modules: readonly TestModule[]) {
      const { testNamePattern, project } = vitest.config;
      if (testNamePattern) return;
      const tests = modules
        .filter((module) => module.state() !== "failed")
        .flatMap((module) => [...module.children.allTests("skipped")])
        .map((test) => `${test.module.relativeModuleId} > ${test.fullName}`);
      const skipped = [...(project.length === 0 || project.includes("real") ? excludedFiles : []), ...tests];
      if (skipped.length === 0) return;

      const separator = "!".repeat(80);
      const summary = process.env.CI ? "CI is set, so this run FAILS." : "This run is NOT a full check.";
      const list = skipped.map((name) => `  ${name}`);
      console.error(
        [separator, "THESE TESTS WERE SKIPPED:", ...list, INSTALL_HINT, summary, separator].join("\n"),
      );
      if (process.env.CI) process.exitCode = 1;
    },
  };
}
