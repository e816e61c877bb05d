import { Registry } from "prom-client";
import { expect, onTestFinished, test, vi } from "vitest";
import { Resyncer } from "../../src/controller/resync.ts";
import { watchEndpoints } from "../../src/index.ts";
import { Informer } from "../../src/informer/informer.ts";
import { FaultyCluster, service } from "../../src/testing/index.ts";
import { silentLogger } from "../../src/util/logger.ts";
import { createMemoryEnv } from "../support/env/memory-env.ts";

const throwError = () => {
  throw new Error("callback failed");
};
const FAILING_CALLBACKS = [
  ["throws", throwError],
  ["rejects", async () => throwError()],
];
const createLogger = (log) => ({ debug: log, info: log, warn: log, error: log });

function createEnv() {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  env.putPods(2);
  return env;
}

test.each(FAILING_CALLBACKS)("syncs continue if the logger %s", async (_, callback) => {
  const env = createEnv();
  let isFailing = false;
  await env.start({ logger: createLogger(() => (isFailing ? callback() : undefined)) });
  isFailing = true;
  for (const index of [2, 3]) {
    env.putPod(index);
    await env.clock.advance(2000);
  }
  expect(env.getPublishedEndpoints()).toHaveLength(4);
});

test.each(FAILING_CALLBACKS)("a listener that %s is logged", async (_, callback) => {
  const env = createEnv();
  const error = vi.fn();
  const { controller } = await env.start({ logger: { ...silentLogger, error } });
  controller.on("write", callback);
  env.putPod(2);
  await env.clock.advance(1000);
  expect(error).toHaveBeenCalledWith({ event: "write", error: "callback failed" }, "a listener threw");
  expect(env.findMismatches()).toEqual([]);
});

test.each(FAILING_CALLBACKS)("watchEndpoints recovers a watch if its logger %s", async (_, callback) => {
  const env = createEnv();
  await env.start();
  const cluster = new FaultyCluster(env.cluster);
  const options = { cluster, clock: env.clock, logger: createLogger(callback) };
  const watch = await env.clock.until(watchEndpoints("default/web", options));
  onTestFinished(() => env.clock.until(watch.close()));
  await env.clock.advance(1000);
  cluster.expireWatches();
  env.putPod(2);
  await env.clock.advance(5000);
  expect(watch.backends).toHaveLength(3);
});

test("stop resolves if the registry throws on removal", async () => {
  const env = createEnv();
  const registry = Object.assign(new Registry(), { removeSingleMetric: throwError });
  const { controller } = await env.start({ registry });
  await expect(env.clock.until(controller.stop())).resolves.toBeUndefined();
});

test("a cache listener that throws does not hide changes from other listeners", async () => {
  const { clock, cluster, putPod } = createEnv();
  const abort = new AbortController();
  onTestFinished(() => abort.abort());
  const context = { clock, cluster, logger: silentLogger, signal: abort.signal };
  const informer = new Informer(context, { kind: "Pod", decode: (_, id) => id });
  const names = [];
  informer.cache.subscribe({ onChange: throwError, onListEnd: throwError });
  informer.cache.subscribe({ onChange: (_, pod) => names.push(pod.name) });
  await clock.until(informer.waitForCacheSync());
  putPod(2);
  await clock.advance(1000);
  expect(names).toEqual(["web-0", "web-1", "web-2"]);
});

test.each(["filterServices", "compareServices"])(
  "startup and resyncs continue if Resyncer.%s throws",
  async (method) => {
    const env = createEnv();
    const { controller } = await env.start();
    await env.clock.until(controller.stop());
    env.putPod(2);
    const spy = vi.spyOn(Resyncer.prototype, method).mockImplementation(async () => throwError());
    onTestFinished(() => spy.mockRestore());
    await env.start({ minResyncPeriod: "1m" });
    expect(env.findMismatches()).toEqual([]);
    await env.clock.advance(360_000);
    expect(spy.mock.calls.length).toBeGreaterThanOrEqual(4);
  },
);
