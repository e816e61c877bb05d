import { program } from "commander";
import { nodes } from "../../src/testing/builders.ts";
import { createClusterEnv } from "../../test/support/env/cluster-env.ts";
import { startControlPlane } from "../../test/support/env/control-plane.ts";
import type { Process } from "../../test/support/env/processes.ts";
import { startProgram } from "../../test/support/env/program.ts";
import { getControlPlaneVersions } from "../../test/support/env/tools.ts";
import { startChurn } from "../../test/support/fixtures/churn.ts";
import { sleep, waitUntil } from "../../test/support/wait.ts";
import { createEnumParser, createListOption, parsePositiveNumber } from "../flags.ts";
import { MACHINE } from "../report/results.ts";
import { formatMedianAndRange, logProgress, printTable } from "../report/table.ts";

const CONTENDERS = ["slicekeeper", "built-in"] as const;
type Contender = (typeof CONTENDERS)[number];

const options = program
  .name("npm run bench:failover --")
  .description(
    "Terminates a leader under churn, with default settings, and times the next change to be published.",
  )
  .addOption(
    createListOption("--contenders", "what to measure", createEnumParser(CONTENDERS), CONTENDERS.join(",")),
  )
  .option("--runs <n>", "failovers for each signal", parsePositiveNumber, 5)
  .parse()
  .opts<{ contenders: Contender[]; runs: number }>();

const POD_COUNT = 100;
const ROLLING_POD_COUNT = 10;
/** The pod whose readiness change is timed. The churn does not modify it. */
const PROBE_POD = `web-${POD_COUNT - 1}`;

const controlPlane = await startControlPlane();
await Promise.all(nodes(3).map((node) => controlPlane.admin.create(node)));

const startCandidate = async (contender: Contender): Promise<Process> =>
  contender === "built-in"
    ? controlPlane.startControllerManager({ flags: ["--leader-elect=true"] })
    : startProgram({ kubeconfig: controlPlane.kubeconfig, leaderElect: true });

async function measureFailovers(contender: Contender) {
  const env = await createClusterEnv(controlPlane);
  await Promise.all([env.addService(), env.addPods(POD_COUNT)]);
  let leader = await startCandidate(contender);
  await env.waitForConvergence();
  const churn = await startChurn(env, ROLLING_POD_COUNT);
  let [ready, observedReady, observedAt] = [true, true, 0];
  const probeWatch = await controlPlane.admin.watch(
    "EndpointSlice",
    { namespace: env.namespace },
    (_, slice) => {
      const endpointReady = slice.endpoints?.find(({ targetRef }) => targetRef?.name === PROBE_POD)
        ?.conditions?.ready;
      if (endpointReady !== undefined && endpointReady !== observedReady)
        [observedReady, observedAt] = [endpointReady, performance.now()];
    },
  );

  const rows = [];
  for (const signal of ["SIGTERM", "SIGKILL"] as const) {
    const seconds = [];
    env.watcher.reset();
    for (let run = 1; run <= options.runs; run++) {
      const standby = await startCandidate(contender);
      // Randomizes when the signal arrives between two Lease renewals.
      await sleep(2000 + Math.random() * 2000);
      const signalledAt = performance.now();
      leader.signal(signal);
      // The pod changes after the leader has exited, so that only its successor can publish the change.
      await leader.exited;
      ready = !ready;
      await env.setReady(PROBE_POD, ready);
      await waitUntil(() => observedReady === ready, 60_000);
      seconds.push((observedAt - signalledAt) / 1000);
      logProgress(`${contender}, ${signal} ${run}: ${seconds.at(-1)?.toFixed(2)} s`);
      leader = standby;
    }
    const { gaps, duplicates } = env.watcher;
    rows.push({
      Contender: contender,
      Signal: signal,
      Seconds: formatMedianAndRange(seconds),
      Gaps: gaps.length,
      Duplicates: duplicates.length,
    });
  }
  probeWatch.stop();
  await churn.stop();
  await leader.kill();
  await env.close();
  return rows;
}

const rows = [];
for (const contender of options.contenders) rows.push(...(await measureFailovers(contender)));
await controlPlane.stop();
printTable(
  `From the signal to a published change: median (range) of ${options.runs}, on ${MACHINE}, ${getControlPlaneVersions()}`,
  rows,
);
