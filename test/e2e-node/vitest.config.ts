import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/e2e-node/*.test.ts"],
    reporters: ["verbose"],
    testTimeout: 300_000,
    hookTimeout: 300_000,
    // Each test depends on the cluster state that the previous one left.
    bail: 1,
  },
});
