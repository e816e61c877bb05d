import { program } from "commander";
import { nodes } from "../../src/testing/builders.ts";
import { getPercentile } from "../../src/util/numbers.ts";
import { createClusterEnv } from "../../test/support/env/cluster-env.ts";
import { type ControlPlane, startControlPlane } from "../../test/support/env/control-plane.ts";
import { spawnProgram } from "../../test/support/env/program.ts";
import { getControlPlaneVersions } from "../../test/support/env/tools.ts";
import { mapConcurrently, sleep } from "../../test/support/wait.ts";
import { ALL_TUNED_FLAGS } from "../env/cluster/contenders.ts";
import { createEnumParser, createListOption, parsePositiveNumber } from "../flags.ts";
import { pollUntil } from "../poll.ts";
import { MACHINE } from "../report/results.ts";
import { formatNumber, logProgress, printTable } from "../report/table.ts";

const CONTENDERS = ["slicekeeper", "tuned", "defaults"] as const;
type Contender = (typeof CONTENDERS)[number];

const options = program
  .name("npm run bench:slow --")
  .description("Delays every request of a leader, and times the withdrawals that it publishes.")
  .addOption(createListOption("--delays", "seconds added to each request", Number, "0,0.5,1,2.2,4.5,6,8"))
  .addOption(
    createListOption("--contenders", "what to measure", createEnumParser(CONTENDERS), CONTENDERS.join(",")),
  )
  .option("--services <n>", "Services of three pods, which become unready in turn", parsePositiveNumber, 15)
  .option("--duration <seconds>", "time over which all pods become unready", parsePositiveNumber, 30)
  .parse()
  .opts<{ delays: number[]; contenders: Contender[]; services: number; duration: number }>();

const PODS_PER_SERVICE = 3;
/** Long enough for the slowest contender to drain its workqueue, unless it has stalled. */
const TIMEOUT_MS = 60_000;

async function measureWithdrawals(
  controlPlane: ControlPlane,
  contender: Contender,
  delaySeconds: number,
): Promise<string> {
  const env = await createClusterEnv(controlPlane);
  const { proxy, namespace, watcher } = env;
  const apps = Array.from({ length: options.services }, (_, index) => `app-${index}`);
  await mapConcurrently(apps, (app) => env.addService({}, app));
  const pods = [];
  for (let round = 0; round < PODS_PER_SERVICE; round++)
    for (const app of apps) pods.push(...(await env.addPods(1, { labels: { app } })));

  const leaseFlag = `--leader-elect-resource-name=${namespace}`;
  const flags = [leaseFlag, "--leader-elect=true", ...(contender === "tuned" ? ALL_TUNED_FLAGS : [])];
  const leader =
    contender === "slicekeeper"
      ? spawnProgram(["run", `--kubeconfig=${proxy.kubeconfig}`, "--port=0", leaseFlag])
      : controlPlane.startControllerManager({ kubeconfig: proxy.kubeconfig, flags });
  let hasExited = false;
  void leader.exited.then(() => {
    hasExited = true;
  });
  await env.waitForConvergence();
  await env.waitUntilIdle();

  watcher.reset();
  proxy.inject({}, { delayMs: delaySeconds * 1000 });
  for (const { metadata } of pods) {
    await env.setReady(metadata.name, false);
    await sleep((options.duration * 1000) / pods.length);
  }
  await pollUntil(() => hasExited || watcher.latencies.length === pods.length, TIMEOUT_MS);
  const [p50, max] = [0.5, 1].map((quantile) =>
    formatNumber(getPercentile(watcher.latencies, quantile) / 1000),
  );
  const missedCount = pods.length - watcher.latencies.length;
  const result =
    missedCount > 0
      ? `${hasExited ? "exits" : "stops"}, ${missedCount} of ${pods.length} left`
      : `${p50}, ${max}`;
  await leader.kill();
  await env.close();
  // Deletes the Services, so that the next contender has nothing to reconcile in this namespace.
  await mapConcurrently(apps, (app) => controlPlane.admin.delete("Service", env.ref(app)));
  return result;
}

const controlPlane = await startControlPlane();
await Promise.all(nodes(3).map((node) => controlPlane.admin.create(node)));
const rows = [];
for (const delaySeconds of options.delays) {
  const row: Record<string, string | number> = { "Delay s": delaySeconds };
  for (const contender of options.contenders) {
    row[contender] = await measureWithdrawals(controlPlane, contender, delaySeconds);
    logProgress(`${delaySeconds} s, ${contender}: ${row[contender]}`);
  }
  rows.push(row);
}
await controlPlane.stop();
printTable(
  `Seconds from a pod's change to its slice: median, longest, on ${MACHINE}, ${getControlPlaneVersions()}`,
  rows,
);
