import { expect, test } from "vitest";
import { getReplayCommand, simulate } from "./simulate.ts";

const SEED_COUNT = 200;
const BATCH_SIZE = 20;
const batches = Array.from({ length: SEED_COUNT / BATCH_SIZE }, (_, index) => [
  index * BATCH_SIZE + 1,
  (index + 1) * BATCH_SIZE,
]);

test.each(batches)("seeds %i to %i violate no invariant", async (first, last) => {
  for (let seed = first; seed <= last; seed++) {
    const { violations } = await simulate(seed);
    expect(violations, `replay with: ${getReplayCommand(seed)}`).toEqual([]);
  }
});

test("a seed replays exactly", async () => {
  const traces = [[], []];
  for (const lines of traces) await simulate(7, (line) => lines.push(line));
  expect(traces[0].length).toBeGreaterThan(100);
  expect(traces[1]).toEqual(traces[0]);
});
