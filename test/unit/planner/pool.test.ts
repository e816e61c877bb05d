import { expect, test, vi } from "vitest";
import { resolvePacking } from "../../../src/planner/packing.ts";
import { PlannerPool } from "../../../src/planner/pool/pool.ts";
import { startThreads } from "../../../src/planner/pool/threads.ts";
import { silentLogger } from "../../../src/util/logger.ts";

vi.mock("../../../src/planner/pool/threads.ts", () => ({ startThreads: vi.fn() }));

test("a job submitted after close runs inline and starts no worker", async () => {
  const pool = new PlannerPool({ workers: 1, threshold: 0, logger: silentLogger, onJob() {} });
  await pool.close();
  expect(await pool.run({ kind: "resync", services: [], packing: resolvePacking(100) }, 1)).toEqual([]);
  expect(startThreads).not.toHaveBeenCalled();
});
