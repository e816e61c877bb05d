import { expect, test } from "vitest";
import { getWriteLimits } from "../../../src/controller/manager.ts";
import { resolveOptions } from "../../../src/controller/options/flags.ts";
import { WriteLimiter } from "../../../src/reconcile/write-limiter.ts";
import { VirtualClock } from "../../../src/testing/index.ts";
import { WITHDRAWAL } from "../../../src/workqueue/priority.ts";

/** Counts the writes of 500 MB fan-out that one shard admits in 10 s. */
async function countWrites(shardCount: number, writeBudget: number) {
  const clock = new VirtualClock(1);
  const settings = { ...resolveOptions({}), writeBudget, shard: { index: 0, count: shardCount } };
  const limiter = new WriteLimiter(clock, getWriteLimits(settings), () => false);
  const request = {
    fanOutBytes: 5e8,
    getPriority: () => WITHDRAWAL,
    isSlow: false,
    isRetry: false,
    onSlow() {},
  };
  let writeCount = 0;
  void (async () => {
    for (let permit = await limiter.acquire(request); permit; permit = await limiter.acquire(request)) {
      limiter.release(permit);
      writeCount++;
    }
  })();
  await clock.advance(10_000);
  limiter.close();
  return writeCount;
}

test.each([1, 2, 8])("the default budget admits 20 writes a second with %i shards", async (shardCount) => {
  expect(await countWrites(shardCount, 1e9)).toBeGreaterThanOrEqual(200);
});

test("a budget below the default is divided among the shards and has no minimum rate", async () => {
  expect(await countWrites(2, 5e8)).toBeLessThanOrEqual(6);
});
