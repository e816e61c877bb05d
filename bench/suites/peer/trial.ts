import { getPercentile } from "../../../src/util/numbers.ts";
import { startProxy } from "../../../test/support/faults/proxy.ts";
import type { ClusterEnv } from "../../env/cluster/cluster-env.ts";
import { type Contender, type ContenderOptions, startContender } from "../../env/cluster/contenders.ts";
import { watchAsNode } from "../../env/cluster/node-watch.ts";
import { getCpuSeconds, getPeakMiB, waitUntilIdle } from "../../env/process-usage.ts";
import { pollUntil } from "../../poll.ts";
import { getMedian } from "../../report/stats.ts";
import { endpointsMatchFleet } from "../../workload/endpoints.ts";
import { LatencyRecorder } from "../../workload/latency-recorder.ts";
import { SCENARIOS } from "../../workload/scenarios.ts";

export interface TrialOptions extends ContenderOptions {
  readonly duration: number;
  readonly rate: number;
  readonly timeout: number;
  /** Milliseconds added to each request of the contender. */
  readonly roundTrip?: number;
}

export interface TrialResult {
  readonly p50Ms: number;
  readonly p99Ms: number;
  readonly withdrawalP99Ms: number;
  /** The maximum latency of changes that do not affect traffic, which the percentiles exclude. */
  readonly longestWaitMs?: number;
  readonly writesUp?: number;
  readonly cpuSeconds: number;
  readonly peakMiB: number;
  readonly nodeMB: number;
  readonly writes: number;
  readonly gaps: number;
  readonly coldSeconds: number;
  readonly coldCpuSeconds: number;
  readonly coldNodeMB: number;
  readonly rewriteSeconds?: number;
  readonly samples: number;
  /** Set if the contender had not converged by the timeout. The measurements are then lower bounds. */
  readonly fault?: string;
}

export const IDLE_TIMEOUT_MS = 10_000;

/** Starts `contender` on a cluster without slices, and measures it through the shape's scenario. */
export async function runTrial(
  env: ClusterEnv,
  contender: Contender,
  lagSeconds: number | undefined,
  options: TrialOptions,
): Promise<TrialResult> {
  const { controlPlane, shape, fleet, driver } = env;
  const timeoutMs = options.timeout * 1000;
  await driver.reset();
  const recorder = new LatencyRecorder(fleet);
  const watch = await watchAsNode(controlPlane, recorder);
  const proxy = lagSeconds === undefined && !options.roundTrip ? undefined : await startProxy(controlPlane);
  for (const fleetPod of fleet.listPods()) recorder.expect(fleetPod, "ready");
  const startedAt = performance.now();
  const program = startContender(contender, controlPlane, (proxy ?? controlPlane).kubeconfig, options);

  /** Waits until the objects are as expected and the process is idle. Returns the mismatch on a timeout. */
  async function waitForConvergence(): Promise<string | undefined> {
    const deadline = performance.now() + timeoutMs;
    const areSlicesCorrect = () =>
      recorder.writeCount > 0 && recorder.pendingCount === 0 && !recorder.findMismatch();
    await program.waitUntilReady(() => areSlicesCorrect() || performance.now() > deadline, 2 * timeoutMs);
    await waitUntilIdle(program.pid, IDLE_TIMEOUT_MS);
    const areEndpointsCorrect = async () =>
      !options.allControllers || endpointsMatchFleet(fleet, await controlPlane.admin.list("Endpoints"));
    const hasConverged = await pollUntil(areEndpointsCorrect, deadline - performance.now(), 1000);
    return (
      recorder.findMismatch() ?? (hasConverged ? undefined : "an Endpoints differs from the expected state")
    );
  }

  try {
    const coldStartMismatch = await waitForConvergence();
    const coldStart = {
      at: recorder.lastWriteAt,
      cpu: getCpuSeconds(program.pid),
      bytes: watch.bytes,
      writes: recorder.writeCount,
    };
    recorder.takeSamples();
    proxy?.lag("endpointslices", (lagSeconds ?? 0) * 1000);
    if (options.roundTrip) proxy?.inject({}, { delayMs: options.roundTrip });
    const workload = {
      fleet,
      recorder,
      driver,
      seconds: options.duration,
      rate: options.rate,
      peak: shape.peak,
      timeoutMs,
    };
    const { rewritesMs, writesUp } = await SCENARIOS[shape.scenario](workload);
    const mismatch = await waitForConvergence();
    const samples = recorder.takeSamples();
    const latenciesMs = samples.flatMap(({ affectsTraffic, ms }) => (affectsTraffic ? ms : []));
    const isSwap = shape.scenario === "swap";
    const batchedLatenciesMs = samples.flatMap(({ affectsTraffic, ms }) =>
      affectsTraffic || isSwap ? [] : ms,
    );
    const withdrawalStage = shape.scenario === "scale" ? "gone" : "terminating";
    const withdrawalLatenciesMs = samples
      .filter(({ stage }) => stage === withdrawalStage)
      .map(({ ms }) => ms);
    return {
      p50Ms: getPercentile(latenciesMs, 0.5),
      p99Ms: getPercentile(latenciesMs, 0.99),
      withdrawalP99Ms: getPercentile(withdrawalLatenciesMs, 0.99),
      longestWaitMs: batchedLatenciesMs.length > 0 ? getPercentile(batchedLatenciesMs, 1) : undefined,
      writesUp,
      cpuSeconds: getCpuSeconds(program.pid) - coldStart.cpu,
      peakMiB: getPeakMiB(program.pid),
      nodeMB: (watch.bytes - coldStart.bytes) / 1e6,
      writes: recorder.writeCount - coldStart.writes,
      gaps: recorder.gapCount,
      coldSeconds: (coldStart.at - startedAt) / 1000,
      coldCpuSeconds: coldStart.cpu,
      coldNodeMB: coldStart.bytes / 1e6,
      rewriteSeconds: rewritesMs && getMedian(rewritesMs) / 1000,
      samples: samples.length,
      fault: coldStartMismatch ?? mismatch,
    };
  } finally {
    watch.stop();
    await program.stop();
    await proxy?.stop();
  }
}
