import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { program } from "commander";
import { FaultyCluster, MemoryCluster } from "../../src/testing/index.ts";
import { createTempDirectory } from "../../test/support/env/processes.ts";
import { spawnProgram, startProgram } from "../../test/support/env/program.ts";
import { RUNTIMES } from "../env/cluster/contenders.ts";
import { startFakeApiServer } from "../env/memory/fake-api-server.ts";
import { MemoryDriver } from "../env/memory/memory-driver.ts";
import { getCpuSeconds, getMainThreadSeconds, getPeakMiB, waitUntilIdle } from "../env/process-usage.ts";
import {
  createEnumParser,
  createListOption,
  createPassthroughOption,
  parseNonNegativeInteger,
  parsePositiveNumber,
} from "../flags.ts";
import { pollUntil } from "../poll.ts";
import { appendResult } from "../report/results.ts";
import { formatNumber, logProgress, printTable } from "../report/table.ts";
import { Fleet } from "../workload/fleet.ts";
import { LatencyRecorder } from "../workload/latency-recorder.ts";
import { SCENARIOS } from "../workload/scenarios.ts";
import { buildUniformApps } from "../workload/shapes.ts";
import type { Row } from "./in-memory/section.ts";

interface Options {
  readonly pods: number;
  readonly services: number;
  readonly nodes: number;
  readonly duration: number;
  readonly rate: number;
  readonly reviews: number;
  readonly runtimes: (typeof RUNTIMES)[number][];
  readonly arg: string[];
  readonly runtimeArg: string[];
  readonly json?: string;
}

const TIMEOUT_MS = 900_000;
const SERVICES_PER_NAMESPACE = 100;

const options = program
  .name("npm run bench:memory --")
  .description("Measures the built program's peak memory against a fake API server. Needs Linux.")
  .option("--pods <n>", "total pod count", parsePositiveNumber, 150_000)
  .option("--services <n>", "Services, which share the pods evenly", parsePositiveNumber, 10_000)
  .option("--nodes <n>", "Nodes", parsePositiveNumber, 5000)
  .option("--duration <seconds>", "length of the churn", parsePositiveNumber, 10)
  .option("--rate <n>", "pods replaced each second", parsePositiveNumber, 100)
  .option(
    "--reviews <n>",
    "restarts on the converged cluster, with and without workers",
    parseNonNegativeInteger,
    3,
  )
  .addOption(createListOption("--runtimes", RUNTIMES.join(", "), createEnumParser(RUNTIMES), "node"))
  .addOption(createPassthroughOption("--arg", "an argument for slicekeeper run"))
  .addOption(createPassthroughOption("--runtime-arg", "an argument for its runtime"))
  .option("--json <file>", "append each row to this file")
  .parse()
  .opts<Options>();

function writeKubeconfig(server: string): string {
  const path = join(createTempDirectory(), "kubeconfig");
  const config = {
    "current-context": "bench",
    clusters: [{ name: "bench", cluster: { server } }],
    users: [{ name: "bench", user: {} }],
    contexts: [{ name: "bench", context: { cluster: "bench", user: "bench" } }],
  };
  writeFileSync(path, JSON.stringify(config));
  return path;
}

async function* measurePhases(runtime: (typeof RUNTIMES)[number]): AsyncGenerator<Row> {
  const { services, nodes, duration: seconds, rate } = options;
  const apps = buildUniformApps(services, Math.ceil(options.pods / services));
  const fleet = new Fleet({ apps, nodes, namespaces: Math.ceil(services / SERVICES_PER_NAMESPACE) });
  const cluster = new MemoryCluster();
  const driver = new MemoryDriver(cluster, fleet);
  const recorder = new LatencyRecorder(fleet);
  driver.populate();
  for (const fleetPod of fleet.listPods()) recorder.expect(fleetPod, "ready");
  cluster.subscribe("EndpointSlice", (type, slice) => recorder.observe(type, slice));
  const faultyCluster = new FaultyCluster(cluster);
  const server = await startFakeApiServer(faultyCluster);
  logProgress(`${runtime}: the fake API server is populated`);

  let phaseStart = { ms: performance.now(), cpuSeconds: 0 };
  const kubeconfig = writeKubeconfig(server.url);
  const { arg: flags, runtimeArg: runtimeFlags } = options;
  const controller = await startProgram({ kubeconfig, runtime, flags, runtimeFlags, until: "serving" });
  const { pid } = controller;

  async function finishPhase(phase: string, isDone = () => recorder.pendingCount === 0): Promise<Row> {
    await controller.waitUntilReady(isDone, TIMEOUT_MS);
    await waitUntilIdle(pid, TIMEOUT_MS);
    const mismatch = recorder.findMismatch();
    if (mismatch) throw new Error(`the slices differ from the expected state: ${mismatch}`);
    const before = phaseStart;
    phaseStart = { ms: performance.now(), cpuSeconds: getCpuSeconds(pid) };
    const costs = {
      "CPU s": phaseStart.cpuSeconds - before.cpuSeconds,
      "Wall s": (phaseStart.ms - before.ms) / 1000,
    };
    return { Runtime: runtime, Phase: phase, "Peak MiB so far": getPeakMiB(pid), ...costs };
  }

  /** Starts a new process with `extraArgs` on the converged cluster, and times its resync of all Services. */
  async function measureResync(extraArgs: string[]): Promise<Row> {
    const args = [
      "run",
      `--kubeconfig=${kubeconfig}`,
      "--leader-elect=false",
      "--port=0",
      "--log-level=debug",
    ];
    const child = spawnProgram([...args, ...flags, ...extraArgs], { runtime, runtimeFlags });
    const sampleAtLogLine = async (message: string) => {
      await pollUntil(() => child.lines.some((line) => line.includes(message)), TIMEOUT_MS, 2);
      return {
        wallSeconds: performance.now() / 1000,
        cpuSeconds: getCpuSeconds(child.pid),
        mainThreadSeconds: getMainThreadSeconds(child.pid),
      };
    };
    const [start, end] = [await sampleAtLogLine("resync started"), await sampleAtLogLine("resync finished")];
    await waitUntilIdle(child.pid, TIMEOUT_MS);
    const peakMiB = getPeakMiB(child.pid);
    await child.stop();
    const costs = {
      "CPU s": end.cpuSeconds - start.cpuSeconds,
      "Wall s": end.wallSeconds - start.wallSeconds,
      "Main thread s": end.mainThreadSeconds - start.mainThreadSeconds,
    };
    return {
      Runtime: runtime,
      Phase: ["review", ...extraArgs].join(" "),
      "Peak MiB so far": peakMiB,
      ...costs,
    };
  }

  try {
    yield await finishPhase("cold start");
    await SCENARIOS.rolling({ fleet, recorder, driver, seconds, rate, timeoutMs: TIMEOUT_MS });
    yield await finishPhase("churn");
    // The client reopens each watch when its relist is complete.
    const expired = new Set(server.watches);
    faultyCluster.expireWatches();
    const countReopened = () => [...server.watches].filter((watch) => !expired.has(watch)).length;
    yield await finishPhase("relist", () => countReopened() === expired.size);
    await controller.stop();
    for (let run = 0; run < options.reviews; run++)
      for (const extraArgs of [[], ["--workers=0"]]) yield await measureResync(extraArgs);
  } finally {
    await controller.stop();
    server.close();
  }
}

const shape = `${formatNumber(options.pods)} pods, ${formatNumber(options.services)} Services, ${formatNumber(options.nodes)} Nodes`;
const rows: Row[] = [];
for (const runtime of options.runtimes)
  for await (const row of measurePhases(runtime)) {
    logProgress(`${runtime}, ${row.Phase}: ${formatNumber(Number(row["Peak MiB so far"]))} MiB`);
    appendResult(options.json, { shape, ...row });
    rows.push(row);
  }
printTable(`${shape} (target: 300 MiB at the default size)`, rows);
