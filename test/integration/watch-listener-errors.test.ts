import { expect, onTestFinished, test } from "vitest";
import { watchEndpoints } from "../../src/index.ts";
import { silentLogger } from "../../src/util/logger.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

function throwError() {
  throw new Error("host error");
}

test.each([
  ["a listener throws", throwError, () => {}],
  ["an async listener rejects", async () => throwError(), () => {}],
  ["a listener and the logger throw", throwError, throwError],
])("watchEndpoints continues if %s", async (_name, listener, onLog) => {
  const { cluster, clock } = createMemoryEnv();
  const counts = { errors: 0, changes: 0 };
  const logError = () => {
    counts.errors++;
    onLog();
  };
  const logger = { ...silentLogger, error: logError };
  const watch = await clock.until(watchEndpoints("default/web", { cluster, clock, logger }));
  onTestFinished(() => clock.until(watch.close()));
  watch.on("change", listener);
  watch.on("change", () => counts.changes++);
  for (const address of ["10.0.0.1", "10.0.0.2"]) {
    const metadata = { ...ref("a"), labels: { "kubernetes.io/service-name": "web" } };
    cluster.apply({
      kind: "EndpointSlice",
      metadata,
      addressType: "IPv4",
      endpoints: [{ addresses: [address] }],
    });
    await clock.advance(10);
  }
  expect(counts).toEqual({ errors: 2, changes: 2 });
});
