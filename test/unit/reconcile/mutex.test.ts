import { expect, test } from "vitest";
import { Mutex } from "../../../src/reconcile/tracker/mutex.ts";

test("holders of the mutex run one at a time, in FIFO order", async () => {
  const mutex = new Mutex();
  const log = [];
  const runLocked = async (name) => {
    await mutex.lock();
    log.push(`${name} in`);
    await new Promise(setImmediate);
    log.push(`${name} out`);
    mutex.unlock();
  };
  await Promise.all(["a", "b", "c"].map(runLocked));
  expect([log.join(), mutex.isLocked]).toEqual(["a in,a out,b in,b out,c in,c out", false]);
});
