import { createController } from "../index.ts";
import {
  FaultyCluster,
  MemoryCluster,
  nodes,
  type PodState,
  pod,
  podIP,
  rollingUpdate,
  service,
  Watcher,
} from "../testing/index.ts";
import { sleep, systemClock } from "../util/clock.ts";
import { type DemoResults, formatQuantity, ProgressBar, printResults } from "./demo-output.ts";

export interface DemoOptions {
  readonly pods: number;
  /** The delay of the controller's EndpointSlice watch. */
  readonly lagMs: number;
}

const NODE_COUNT = 100;
const ROLLOUT_SECONDS = 10;
const MAX_REPLACEMENTS = 5000;
const TIMEOUT_MS = 6000;

/** Runs a rolling update on the in-memory cluster with the real controller. Resolves to the exit code. */
export async function runDemo({ pods, lagMs }: DemoOptions): Promise<number> {
  const cluster = new MemoryCluster({ history: 5000 });
  const watcher = new Watcher();
  cluster.subscribe("Pod", (type, object) => watcher.observe(type, object));
  cluster.subscribe("EndpointSlice", (type, object) => watcher.observe(type, object));

  function setPod(index: number, state: PodState | "gone"): void {
    const name = `web-${index}`;
    if (state === "gone") cluster.remove("Pod", { namespace: "default", name });
    else cluster.apply(pod(name, { ip: podIP(index), node: `node-${index % NODE_COUNT}`, state }));
  }

  console.log(`A Service of ${formatQuantity(pods, "pod")}, on a cluster in memory.`);
  console.log(`The controller sees its own slices ${lagMs / 1000} s late.\n`);
  for (const node of nodes(NODE_COUNT)) cluster.apply(node);
  cluster.apply(service("web"));
  for (let index = 0; index < pods; index++) setPod(index, "ready");

  const laggingCluster = new FaultyCluster(cluster);
  laggingCluster.setLag("EndpointSlice", lagMs);
  const controller = createController({
    cluster: laggingCluster,
    controllers: ["endpointslice-controller"],
    leaderElection: false,
  });
  const progress = new ProgressBar(watcher);
  try {
    progress.begin("Publishing", pods, () => pods - watcher.pending);
    await controller.start();
    await waitUntilPublished(watcher);
    const initialViolations = { gaps: watcher.gaps, duplicates: [...watcher.duplicates] };
    progress.end();
    watcher.reset();

    const replacements = Math.min(pods, MAX_REPLACEMENTS);
    let replacedCount = 0;
    progress.begin("Replacing", replacements, () => replacedCount);
    await rollingUpdate({
      replacements,
      perSecond: Math.max(10, replacements / ROLLOUT_SECONDS),
      change(index, generation, state) {
        setPod(generation === "old" ? index : pods + index, state);
        if (state === "gone") replacedCount++;
      },
    });
    await waitUntilPublished(watcher);
    progress.end();

    // The delayed watch events are still in flight, and must not cause writes.
    const { writes } = watcher;
    const idleMs = Math.min(lagMs + 500, TIMEOUT_MS);
    const idleSince = performance.now();
    progress.begin("Listening", idleMs, () => performance.now() - idleSince, "ms");
    await sleep(systemClock, idleMs);
    progress.end();

    const metrics = await controller.metrics();
    const results: DemoResults = {
      watcher,
      gaps: [...initialViolations.gaps, ...watcher.gaps],
      duplicates: [...initialViolations.duplicates, ...watcher.duplicates],
      lateWriteCount: watcher.writes - writes,
      sliceCount: cluster.objects("EndpointSlice").length,
      jobs: { pool: parseJobCount(metrics, "pool"), inline: parseJobCount(metrics, "inline") },
    };
    return printResults(results) ? 0 : 1;
  } finally {
    progress.end();
    await controller.stop();
  }
}

async function waitUntilPublished(watcher: Watcher): Promise<void> {
  const deadline = performance.now() + TIMEOUT_MS;
  while (watcher.pending > 0 && performance.now() < deadline) await sleep(systemClock, 10);
}

function parseJobCount(metrics: string, executor: string): number {
  return Number(
    new RegExp(`^slicekeeper_plan_jobs_total\\{place="${executor}"\\} (\\d+)`, "m").exec(metrics)?.[1] ?? 0,
  );
}
