import { Counter, Gauge, Histogram, type Metric, Registry } from "prom-client";

export function createRegistry(): Registry {
  return new Registry();
}

/** The samples of a gauge. The label values are in the order of its `labelNames`. */
export type GaugeSamples = readonly (readonly [labels: readonly string[], value: number])[];

export const createExponentialBuckets = (start: number, length: number): number[] =>
  Array.from({ length }, (_, i) => start * 2 ** i);

/** Histogram buckets from 1 ms to about 1 minute. */
export const DURATION_BUCKETS = createExponentialBuckets(0.001, 17);

/** The maximum number of observations that a series buffers before they are passed to prom-client. */
const BATCH_SIZE = 128;

/** Splits a `series` key, which consists of comma-separated label values. */
const parseLabelValues = (series: string): string[] => (series ? series.split(",") : []);

/**
 * A group of metrics that are in the registry only between `register` and `unregister`. prom-client hashes
 * and validates labels on every update, which is slow in a process that was idle. Increments and observations
 * are therefore buffered as plain numbers and passed to it in batches.
 */
export class MetricSet {
  readonly #registry: Registry;
  /** Keyed by the original name, because an OpenMetrics registry renames counters. */
  readonly #metrics = new Map<string, Metric>();
  #isRegistered = false;

  constructor(registry: Registry) {
    this.#registry = registry;
  }

  /** Adds a counter whose total is obtained from `read` on each scrape. */
  addCounterFunc(name: string, help: string, read: () => number): void {
    const collect = (): void => {
      counter.reset();
      counter.inc(read());
    };
    const counter = new Counter({ name, help, collect, registers: [] });
    this.#metrics.set(name, counter);
  }

  addCounter(name: string, help: string, ...labelNames: string[]) {
    const amounts = new Map<string, number>();
    const collect = (): void => {
      for (const [series, amount] of amounts) counter.labels(...parseLabelValues(series)).inc(amount);
      amounts.clear();
    };
    const counter = new Counter({ name, help, labelNames, collect, registers: [] });
    this.#metrics.set(name, counter);
    return {
      add: (series = "", amount = 1): void => void amounts.set(series, (amounts.get(series) ?? 0) + amount),
    };
  }

  addHistogram(name: string, help: string, buckets: number[], ...labelNames: string[]) {
    const batches = new Map<string, number[]>();
    const flush = (batch: number[], series: string): void => {
      const child = histogram.labels(...parseLabelValues(series));
      for (const value of batch.splice(0)) child.observe(value);
    };
    const collect = (): void => batches.forEach(flush);
    const histogram = new Histogram({ name, help, buckets, labelNames, collect, registers: [] });
    this.#metrics.set(name, histogram);
    return {
      observe(value: number, series = ""): void {
        const batch = batches.get(series);
        if (!batch) batches.set(series, [value]);
        else if (batch.push(value) >= BATCH_SIZE) flush(batch, series);
      },
    };
  }

  /** Adds a gauge that calls `read` on each scrape, so that the hot path never updates it. */
  addGauge(name: string, help: string, read: () => GaugeSamples | number, ...labelNames: string[]): void {
    const collect = (): void => {
      const samples = read();
      gauge.reset();
      if (typeof samples === "number") gauge.set(samples);
      else for (const [labels, value] of samples) gauge.labels(...labels).set(value);
    };
    const gauge = new Gauge({ name, help, labelNames, collect, registers: [] });
    this.#metrics.set(name, gauge);
  }

  register(): void {
    if ([...this.#metrics.keys()].some((name) => this.#registry.getSingleMetric(name))) {
      throw new Error("the registry already has slicekeeper's metrics; give each controller its own");
    }
    for (const metric of this.#metrics.values()) this.#registry.registerMetric(metric);
    this.#isRegistered = true;
  }

  unregister(): void {
    if (this.#isRegistered) for (const name of this.#metrics.keys()) this.#registry.removeSingleMetric(name);
    this.#isRegistered = false;
  }
}
