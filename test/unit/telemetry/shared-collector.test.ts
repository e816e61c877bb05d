import { expect, test } from "vitest";
import { SharedCollector } from "../../../src/telemetry/shared-collector.ts";
import { VirtualClock } from "../../../src/testing/index.ts";
import { sleep } from "../../../src/util/clock.ts";

test("50 continuous scrapers share collections, which take a tenth of the time", async () => {
  const clock = new VirtualClock(1);
  let collectionCount = 0;
  const collector = new SharedCollector(() => sleep(clock, 100).then(() => ++collectionCount), clock);
  const results = [];
  const scrapeForever = async () => {
    for (;;) results.push(await collector.getResult());
  };
  for (let index = 0; index < 50; index++) void scrapeForever();
  await clock.advance(9500);
  collector.close();
  expect([collectionCount, results.length, clock.timers]).toEqual([10, 500, 0]);
});
