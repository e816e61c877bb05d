import { test as base } from "vitest";
import { nodes } from "../../../src/testing/builders.ts";
import { type ClusterEnv, createClusterEnv } from "./cluster-env.ts";
import { type ControlPlane, type ControlPlaneOptions, startControlPlane } from "./control-plane.ts";

/**
 * Returns a `test` function. The tests of a file share a `plane` with three Nodes in three zones, and each
 * gets its own `env`.
 */
export const createTest = (options?: ControlPlaneOptions) =>
  base.extend<{ plane: ControlPlane; env: ClusterEnv }>({
    plane: [
      // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's dependencies from this pattern
      async ({}, use) => {
        const plane = await startControlPlane(options);
        await Promise.all(nodes(3).map((node) => plane.admin.create(node)));
        await use(plane);
        await plane.stop();
      },
      { scope: "file" },
    ],
    async env({ plane, task }, use) {
      const env = await createClusterEnv(plane);
      await use(env);
      if (task.result?.state === "fail") console.error(env.getLogTail());
      await env.close();
    },
  });

export const test = createTest();
