import type { Options } from "../../../src/index.ts";
import { MemoryEnv } from "../../env/memory/memory-env.ts";
import { getMedian } from "../../report/stats.ts";
import { buildUniformApps, type Layout } from "../../workload/shapes.ts";
import { type Row, runBenchmark, type Section } from "./section.ts";

/** A replacement is six pod events. The first, a pod without an IP, changes no slice. */
const CHANGES_PER_REPLACEMENT = 5;
/** Small enough to run quickly, and a count at which three zones keep Auto hints throughout a replacement. */
const PODS_PER_SERVICE = 6;
const PASS_COUNT = 5;
const MEAN_COLUMN = "Mean µs";
const MEDIAN_COLUMN = "Median µs";

const VARIANTS: Record<string, Partial<Layout>> = {
  plain: {},
  "Auto hints": { autoHints: true },
  "shared labels": { sharedLabels: true },
};

interface Case {
  readonly label: Row;
  readonly layout: Layout;
  readonly options?: Options;
}

type Measurements = Record<string, number>;

async function measurePass(env: MemoryEnv, rounds: number): Promise<Measurements> {
  const { stopwatch, recorder } = env;
  let writesBefore = 0;
  const onWarm = (): void => {
    writesBefore = recorder.writeCount;
  };
  const replacePod = async () => {
    const before = stopwatch.now();
    await env.replacePod();
    return { overriddenDuration: (stopwatch.now() - before) / CHANGES_PER_REPLACEMENT };
  };
  const { mean, p50, samplesCount } = await runBenchmark(replacePod, { rounds, onWarm });
  const changeCount = samplesCount * CHANGES_PER_REPLACEMENT;
  return {
    [MEAN_COLUMN]: mean * 1000,
    [MEDIAN_COLUMN]: p50 * 1000,
    Writes: (recorder.writeCount - writesBefore) / changeCount,
  };
}

/**
 * Interleaves the passes of `cases`, so that JIT warm-up, garbage collection and background load affect all
 * equally. Each value is the median over the passes.
 */
async function compareCases(cases: readonly Case[], replacements: number): Promise<Row[]> {
  const runs: { env: MemoryEnv; label: Row; startMs: number; passes: Measurements[] }[] = [];
  for (const { label, layout, options } of cases) {
    const env = new MemoryEnv(layout, options);
    const before = env.stopwatch.now();
    await env.start();
    runs.push({ env, label, startMs: env.stopwatch.now() - before, passes: [] });
  }
  for (let passIndex = 0; passIndex < PASS_COUNT; passIndex++)
    for (const { env, passes } of passIndex % 2 ? runs.toReversed() : runs)
      passes.push(await measurePass(env, Math.ceil(replacements / PASS_COUNT)));
  for (const { env } of runs) await env.finish();
  return runs.map(({ label, startMs, passes }) => {
    const medians = Object.keys(passes[0] ?? {}).map((key) => [
      key,
      getMedian(passes.flatMap((measurements) => measurements[key] ?? [])),
    ]);
    return { ...label, ...Object.fromEntries(medians), "Start ms": startMs };
  });
}

/**
 * Compares each of `sizes` with `referenceSize`, or with the first size if that is not listed. Variants other
 * than "plain" run only at that baseline and at the last size.
 */
async function* measureBySize(
  column: string,
  sizes: readonly number[],
  referenceSize: number,
  buildApps: (size: number) => number[],
  replacements: number,
): AsyncGenerator<Row> {
  const baseSize = sizes.includes(referenceSize) ? referenceSize : sizes[0];
  for (const [variant, settings] of Object.entries(VARIANTS)) {
    const cases = sizes
      .filter((size) => variant === "plain" || size === baseSize || size === sizes.at(-1))
      .map((size) => ({
        label: { Variant: variant, [column]: size },
        layout: { ...settings, apps: buildApps(size) },
      }));
    const rows = await compareCases(cases, replacements);
    const baseRow = rows.find((row) => row[column] === baseSize);
    const getRatio = (row: Row, key: string): number => Number(row[key]) / Number(baseRow?.[key]);
    for (const row of rows)
      yield {
        ...row,
        "Mean ratio": getRatio(row, MEAN_COLUMN),
        "Median ratio": getRatio(row, MEDIAN_COLUMN),
      };
  }
}

export const podsSection: Section = {
  title:
    "The controller's processing time for one pod change, by the size of the Service (target: 1.5 times that at 500)",
  measure: (options) => measureBySize("Pods", options.pods, 500, (size) => [size], options.replacements),
};

export const servicesSection: Section = {
  title: `The same, by the number of Services of ${PODS_PER_SERVICE} pods (target: 1.5 times that at 100)`,
  measure: (options) =>
    measureBySize(
      "Services",
      options.services,
      100,
      (size) => buildUniformApps(size, PODS_PER_SERVICE),
      options.replacements,
    ),
};

export const settingsSection: Section = {
  title: "The same, on 2 Services of 2,500 pods, with one option changed",
  async *measure({ shards, workers, thresholds, replacements }) {
    const optionSets: Options[] = [
      {},
      ...shards.map((queueShards) => ({ queueShards })),
      ...workers.map((count) => ({ workers: count })),
      ...thresholds.map((poolThreshold) => ({ poolThreshold })),
    ];
    const cases = optionSets.map((options) => ({
      label: { Option: Object.entries(options).flat().join(" ") || "defaults" },
      layout: { apps: buildUniformApps(2, 2500) },
      options,
    }));
    yield* await compareCases(cases, replacements);
  },
};
