import { program } from "commander";
import { service } from "../../src/testing/builders.ts";
import { startControlPlane } from "../../test/support/env/control-plane.ts";
import { spawnProgram } from "../../test/support/env/program.ts";
import { getControlPlaneVersions } from "../../test/support/env/tools.ts";
import { createRandomNamespace } from "../../test/support/smoke-test.ts";
import { sleep } from "../../test/support/wait.ts";
import { RUNTIMES, type Runtime } from "../env/cluster/contenders.ts";
import { createEnumParser, createListOption, parsePositiveNumber } from "../flags.ts";
import { MACHINE } from "../report/results.ts";
import { getMedian } from "../report/stats.ts";
import { formatNumber, logProgress, printTable } from "../report/table.ts";

const options = program
  .name("npm run bench:embed --")
  .description("Times publish and watchEndpoints in two processes, on a real API server.")
  .addOption(createListOption("--backends", "backend counts, up to 65,000", parsePositiveNumber, "10,50000"))
  .addOption(createListOption("--runtimes", RUNTIMES.join(", "), createEnumParser(RUNTIMES), RUNTIMES.join()))
  .option("--changes <n>", "number of single-backend changes", parsePositiveNumber, 300)
  .option("--runs <n>", "runs per runtime and backend count", parsePositiveNumber, 3)
  .parse()
  .opts<{ backends: number[]; runtimes: Runtime[]; changes: number; runs: number }>();

const controlPlane = await startControlPlane();

async function measureRun(runtime: Runtime, backendCount: number): Promise<Record<string, number>> {
  const namespace = await createRandomNamespace(controlPlane.admin);
  await controlPlane.admin.create(service("db", { namespace, selector: null }));
  const startHost = async (role: string) => {
    const args = [role, controlPlane.kubeconfig, `${namespace}/db`, `${backendCount}`, `${options.changes}`];
    const child = spawnProgram(args, { runtime, script: "bench/suites/embed/host.js" });
    await child.waitUntilReady(() => child.lines.length > 0);
    return child;
  };
  const publisher = await startHost("publish");
  const watcher = await startHost("watch");
  // Lets garbage collection of the initial list finish before the changes are timed.
  await sleep(1000);
  publisher.signal("SIGUSR2");
  await Promise.all([publisher.exited, watcher.exited]);
  await controlPlane.admin.send("DELETE", `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`);
  const [published, watched] = [publisher, watcher].map(({ lines }) =>
    Object.assign({}, ...lines.map((line) => JSON.parse(line))),
  );
  return {
    "publish: first list": published.initialMs,
    "same list": published.repeatMs,
    "one change": published.medianChangeMs,
    "CPU per change": published.cpuMsPerChange,
    "watch: start": watched.initialMs,
    "watch: CPU per change": watched.cpuMsPerChange,
  };
}

const rows = [];
for (const runtime of options.runtimes) {
  for (const backendCount of options.backends) {
    const runs: Record<string, number>[] = [];
    for (let run = 1; run <= options.runs; run++) runs.push(await measureRun(runtime, backendCount));
    const cells = Object.keys(runs[0] ?? {}).map((name) => [
      name,
      formatNumber(getMedian(runs.map((result) => result[name] ?? 0))),
    ]);
    rows.push({ Runtime: runtime, Backends: backendCount, ...Object.fromEntries(cells) });
    logProgress(`${runtime}, ${backendCount} backends`);
  }
}
await controlPlane.stop();
printTable(`Milliseconds, as medians of ${options.runs}, on ${MACHINE}, ${getControlPlaneVersions()}`, rows);
