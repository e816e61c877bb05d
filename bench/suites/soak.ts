import { setTimeout as delay } from "node:timers/promises";
import { getHeapCodeStatistics } from "node:v8";
import { program } from "commander";
import { createController } from "../../src/index.ts";
import { collectGarbage, MemoryCluster, nodes } from "../../src/testing/index.ts";
import { parsePositiveNumber } from "../flags.ts";
import { pollUntil } from "../poll.ts";
import { formatNumber, logProgress, printTable } from "../report/table.ts";
import { runTenantLifecycle } from "../workload/tenant.ts";

const options = program
  .name("npm run bench:soak --")
  .description("Creates and deletes namespaces, Services and pods, then checks for memory leaks.")
  .option(
    "--duration <seconds>",
    "length of the churn, after a warm-up of a tenth of that",
    parsePositiveNumber,
    600,
  )
  .option("--rate <n>", "namespaces created each second", parsePositiveNumber, 5)
  .option("--tolerance <KiB>", "allowed heap growth, as bounded caches fill", parsePositiveNumber, 1024)
  .option("--timeout <seconds>", "timeout for expiring entries to be removed", parsePositiveNumber, 150)
  .parse()
  .opts<{ duration: number; rate: number; tolerance: number; timeout: number }>();

const runGc = globalThis.gc ?? program.error("error: run Node with --expose-gc");
const cluster = new MemoryCluster();
const stopCollecting = collectGarbage(cluster);
const controller = createController({ cluster, leaderElection: false });
let tenantCount = 0;

async function getIndexSizes(): Promise<Map<string, number>> {
  const series = (await controller.metrics()).matchAll(
    /^slicekeeper_index_entries\{index="(.+?)"\} (\d+)$/gm,
  );
  return new Map([...series].map(([, name = "", entryCount]) => [name, Number(entryCount)]));
}

/**
 * Returns the size of the heap and its ArrayBuffers, excluding the cluster's watch history and compiled code,
 * which keeps growing for minutes.
 */
async function measureHeapKiB(): Promise<number> {
  // A real cluster expires Events.
  for (const { metadata } of cluster.objects("Event"))
    cluster.remove("Event", { namespace: "", ...metadata });
  cluster.compact();
  // Weak references and finalizers need an event loop iteration between two collections.
  for (let pass = 0; pass < 3; pass++) {
    runGc();
    await delay(50);
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  const code = getHeapCodeStatistics();
  return (heapUsed + arrayBuffers - code.code_and_metadata_size - code.bytecode_and_metadata_size) / 1024;
}

/** Creates tenants for `seconds`. Tracks only running ones, because a list of all would grow the heap. */
async function runChurn(seconds: number): Promise<void> {
  const running = new Set<Promise<void>>();
  const start = performance.now();
  for (let iteration = 1; iteration <= seconds * options.rate; iteration++) {
    const lifecycle: Promise<void> = runTenantLifecycle(cluster, tenantCount++).then(
      () => void running.delete(lifecycle),
    );
    running.add(lifecycle);
    await delay(Math.max(0, start + (iteration * 1000) / options.rate - performance.now()));
    if (iteration % Math.ceil(30 * options.rate) === 0)
      logProgress(`${tenantCount} namespaces, heap ${formatNumber(await measureHeapKiB())} KiB`);
  }
  await Promise.all(running);
}

for (const node of nodes(3)) cluster.apply(node);
await controller.start();
const initialSizes = await getIndexSizes();
if (initialSizes.size === 0) throw new Error("the controller reports no indexes");

async function waitForInitialSizes(): Promise<Map<string, number>> {
  const hasInitialSizes = async () =>
    [...(await getIndexSizes())].every(([name, entryCount]) => entryCount === initialSizes.get(name));
  await pollUntil(hasInitialSizes, options.timeout * 1000, 500);
  return getIndexSizes();
}

await runChurn(options.duration / 10);
await waitForInitialSizes();
const heapBefore = await measureHeapKiB();
logProgress(`warm, heap ${formatNumber(heapBefore)} KiB`);
await runChurn(options.duration);
const finalSizes = await waitForInitialSizes();
await pollUntil(
  async () => (await measureHeapKiB()) <= heapBefore + options.tolerance,
  options.timeout * 1000,
  5000,
);
const heapAfter = await measureHeapKiB();
await controller.stop();
stopCollecting();

const buildRow = (What: string, Before: number, After: number, tolerance = 0) => ({
  What,
  Before,
  After,
  Verdict: After <= Before + tolerance ? "back" : "GREW",
});
const rows = [
  buildRow("heap KiB", heapBefore, heapAfter, options.tolerance),
  ...[...finalSizes].map(([name, entryCount]) =>
    buildRow(`index ${name}`, initialSizes.get(name) ?? 0, entryCount),
  ),
];
printTable(`After ${formatNumber(tenantCount)} namespaces`, rows);
if (rows.some(({ Verdict }) => Verdict !== "back")) process.exitCode = 1;
