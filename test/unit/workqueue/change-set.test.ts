import { expect, test } from "vitest";
import { ChangeSet } from "../../../src/workqueue/change-set.ts";
import { WITHDRAWAL } from "../../../src/workqueue/priority.ts";

test("bulk work whose batch is discarded for a consistent read is in the next batch, with a withdrawal", () => {
  const splitter = {
    listAll: () => ({ objects: [], unpublishedKeys: [] }),
    countKeys: () => 1,
    roundSize: 100,
  };
  const changes = new ChangeSet();
  const takeBatch = () => {
    changes.addKey("pod-1", WITHDRAWAL, 0);
    return changes.takeBatch(0, Infinity, splitter);
  };
  changes.addObject("slice-1", 0);
  expect(takeBatch().objectNames).toEqual([]);
  const discardedBatch = takeBatch();
  expect(discardedBatch.objectNames).toEqual(["slice-1"]);
  changes.requeue(discardedBatch);
  expect(takeBatch().objectNames).toEqual(["slice-1"]);
});
