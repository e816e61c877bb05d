import { expect, onTestFinished, test, vi } from "vitest";
import { EndpointSliceReconciler } from "../../src/controller/endpointslice-reconciler.ts";
import { service } from "../../src/testing/index.ts";
import { silentLogger } from "../../src/util/logger.ts";
import { createMemoryEnv } from "../support/env/memory-env.ts";

test.for(["getSplitter", "onSynced"])(
  "an exception in the reconciler's %s is logged, and the Service is synced again",
  async (method) => {
    const env = createMemoryEnv();
    env.cluster.apply(service("web"));
    env.putPods(3);
    const messages = [];
    const record = (fields) => messages.push(fields.error);
    await env.start({ logger: { ...silentLogger, warn: record, error: record } });
    const spy = vi.spyOn(EndpointSliceReconciler.prototype, method).mockImplementationOnce(() => {
      throw new Error("injected");
    });
    onTestFinished(() => spy.mockRestore());
    for (const index of [0, 1]) {
      env.putPod(index, { state: "unready" });
      await env.clock.advance(1000);
      expect(env.findMismatches()).toEqual([]);
    }
    expect(messages).toEqual(["injected"]);
  },
);
