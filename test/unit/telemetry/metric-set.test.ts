import { Registry } from "prom-client";
import { expect, test } from "vitest";
import { MetricSet } from "../../../src/telemetry/metric-set.ts";
import { parseMetrics } from "../../support/env/program.ts";

test("each value is counted once for any batch size between scrapes", async () => {
  const registry = new Registry();
  const metricSet = new MetricSet(registry);
  const counter = metricSet.addCounter("uses", "Uses.", "kind");
  const histogram = metricSet.addHistogram("sizes", "Sizes.", [1, 2], "kind", "mode");
  metricSet.register();
  let total = 0;
  for (const batchSize of [1, 0, 1000, 128]) {
    for (let index = 0; index < batchSize; index++, total++) {
      counter.add("a");
      histogram.observe(2, "a,");
    }
    const metric = parseMetrics(await registry.metrics());
    expect(metric("uses", { kind: "a" })).toBe(total);
    expect(metric("sizes_sum", { kind: "a", mode: "" })).toBe(2 * total);
    expect(["1", "2"].map((le) => metric("sizes_bucket", { le }))).toEqual([0, total]);
  }
});

test("a gauge drops a series that its callback no longer returns", async () => {
  const registry = new Registry();
  const metricSet = new MetricSet(registry);
  const kinds = ["a", "b"];
  metricSet.addGauge("present", "Present.", () => [[[kinds.shift()], 1]], "kind");
  metricSet.register();
  expect(await registry.metrics()).toContain('kind="a"');
  expect(await registry.metrics()).not.toContain('kind="a"');
});

test("counters are unregistered from an OpenMetrics registry, which renames them", async () => {
  const registry = new Registry(Registry.OPENMETRICS_CONTENT_TYPE);
  const metricSet = new MetricSet(registry);
  metricSet.addCounter("uses_total", "Uses.").add();
  metricSet.register();
  expect(await registry.metrics()).toContain("uses_total 1");
  metricSet.unregister();
  expect(registry.getMetricsAsArray()).toEqual([]);
});
