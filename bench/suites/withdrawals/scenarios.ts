import { service } from "../../../src/testing/builders.ts";
import { buildReadyStatus } from "../../../test/support/env/kubelet.ts";
import type { Request } from "../../../test/support/faults/proxy.ts";
import {
  addForeignEndpoint,
  annotateSlice,
  isExpiredPodWatch,
  isPodListPage,
  OVERSIZED_SELECTOR,
  storePods,
} from "../../../test/support/fixtures/withdrawals.ts";
import { mapConcurrently, sleep } from "../../../test/support/wait.ts";
import type { Trial } from "./trial.ts";

export interface Measurement {
  readonly withdrawalsMs: number[];
  /** The time until a bulk change is completely published. */
  readonly changeMs?: number;
}

interface Scenario {
  readonly title: string;
  readonly run: (trial: Trial) => Promise<Measurement>;
}

const buildLabelPatch = (iteration: number) => ({ metadata: { labels: { revision: `${iteration}` } } });

/** Adds the Service `web`, with three pods more than the trial withdraws. */
const addSmallService = (trial: Trial) => trial.addService("web", trial.sampleCount + 3);

/** Measures withdrawals that start 100 ms after the bulk change `changing`. */
async function measureDuringChange(trial: Trial, changing: Promise<number>): Promise<Measurement> {
  const withdrawing = sleep(100).then(() => trial.measureWithdrawals());
  const [changeMs, withdrawalsMs] = await Promise.all([changing, withdrawing]);
  return { withdrawalsMs, changeMs };
}

async function runRelabelledSlice(trial: Trial): Promise<Measurement> {
  await addSmallService(trial);
  await trial.startController();
  trial.injectFaults();
  const sliceRef = trial.getSliceRef("web");
  const intervalMs = 1000;
  let editedAt = 0;
  trial.repeatAction(intervalMs, (iteration) => {
    editedAt = performance.now();
    return trial.admin.patch("EndpointSlice", sliceRef, buildLabelPatch(iteration));
  });
  // The latency depends on the time since the last edit, so the samples are spread evenly over the interval.
  const withdrawalsMs = await trial.measureWithdrawals(async (index) => {
    const offsetMs = (intervalMs * (index + 0.5)) / trial.sampleCount;
    await sleep((editedAt + offsetMs + 2 * intervalMs - performance.now()) % intervalMs);
  });
  return { withdrawalsMs };
}

async function runThrottledReads(trial: Trial): Promise<Measurement> {
  await addSmallService(trial);
  await trial.startWithFailover();
  const isRead = ({ verb, resource }: Request) => ["get", "list"].includes(verb) && resource !== "leases";
  trial.injectFaults([isRead, { status: 429, headers: { "retry-after": "1" } }]);
  return { withdrawalsMs: await trial.measureWithdrawals() };
}

async function runFirstWithdrawals(trial: Trial): Promise<Measurement> {
  for (let index = 0; index < trial.sampleCount; index++)
    await trial.addService(`app${index}`, trial.sampleCount + 3);
  await trial.startWithFailover();
  trial.injectFaults();
  return { withdrawalsMs: await trial.measureWithdrawals(async (index) => `app${index}`) };
}

async function runLaggingWatchCache(trial: Trial): Promise<Measurement> {
  await addSmallService(trial);
  await trial.startController();
  trial.injectFaults();
  const resumeWatches = trial.etcdProxy.stallWatches();
  const withdrawalsMs = await trial.measureWithdrawals(async (index) => {
    await (index % 2 === 0 ? annotateSlice : addForeignEndpoint)(trial.admin, trial.getSliceRef("web"));
  });
  resumeWatches();
  return { withdrawalsMs };
}

/**
 * A server keeps at least 75 s of watch history, so the proxy emulates both a history of 0.75 s and the
 * restart that discards it. Three pages of 0.5 s each outlast that history.
 */
async function runSlowRelist(trial: Trial): Promise<Measurement> {
  const [pageDelayMs, historyMs] = [500, 750];
  await addSmallService(trial);
  await trial.addService("other", 1010);
  await trial.startController();
  const changePod = async (iteration: number): Promise<number> => {
    const status = { message: `change ${iteration}` };
    const { metadata } = await trial.admin.patchStatus("Pod", trial.getRef("other-0"), status);
    return Number(metadata.resourceVersion);
  };
  let oldestVersion = 0;
  trial.injectFaults(
    [isPodListPage, { delayMs: pageDelayMs }],
    [(request) => isExpiredPodWatch(request, oldestVersion), { status: 410 }],
  );
  const resumeWatches = trial.proxy.stallWatches("pods");
  oldestVersion = await changePod(0);
  trial.proxy.resetWatches("pods");
  resumeWatches();
  trial.repeatAction(250, async (iteration) => {
    const version = await changePod(iteration + 1);
    setTimeout(() => (oldestVersion = version), historyMs);
  });
  return { withdrawalsMs: await trial.measureWithdrawals() };
}

async function runPortChange(trial: Trial): Promise<Measurement> {
  const [podCount, targetPort, ref] = [1000, 9090, trial.getRef("web")];
  await trial.addService("web", podCount);
  await trial.startController();
  trial.injectFaults();
  const changePort = async (): Promise<void> => {
    await trial.admin.patch("Service", ref, { spec: { ports: [{ name: "http", port: 80, targetPort }] } });
    trial.repeatAction(1000, (iteration) => trial.admin.patch("Service", ref, buildLabelPatch(iteration)));
  };
  const isPublished = (): boolean => {
    const slices = trial.getSlices("web");
    const endpointCount = slices.reduce((sum, { endpoints }) => sum + (endpoints?.length ?? 0), 0);
    return endpointCount === podCount && slices.every(({ ports }) => ports?.[0]?.port === targetPort);
  };
  return measureDuringChange(trial, trial.measureChange(changePort, isPublished));
}

async function runServiceCreations(trial: Trial): Promise<Measurement> {
  const { admin, namespace } = trial;
  await addSmallService(trial);
  await trial.addService("deleted", 1);
  await trial.startController();
  trial.injectFaults();
  const sliceRef = trial.getSliceRef("deleted");
  await admin.delete("Service", trial.getRef("deleted"));
  await admin.delete("EndpointSlice", sliceRef);
  const createServices = async (): Promise<number> => {
    let totalMs = 0;
    for (let index = 0; index < 12 && totalMs < Infinity; index++) {
      const name = `created${index}`;
      totalMs += await trial.measureChange(
        () => admin.create(service(name, { namespace, selector: { app: "deleted" } })),
        () => trial.getReadyNames(name).length === 1,
        trial.changeTimeoutMs - totalMs,
      );
    }
    return totalMs;
  };
  return measureDuringChange(trial, createServices());
}

async function runRefusedSelector(trial: Trial): Promise<Measurement> {
  await addSmallService(trial);
  await trial.addService("odd", 0, { selector: OVERSIZED_SELECTOR });
  await trial.startController();
  trial.injectFaults();
  const withdrawalsMs = await trial.measureWithdrawals(async (index) => {
    if (index > 0) return;
    await Promise.all(["odd", "web"].map((name) => addForeignEndpoint(trial.admin, trial.getSliceRef(name))));
  });
  return { withdrawalsMs };
}

async function runMassWithdrawal(trial: Trial): Promise<Measurement> {
  const pods = await trial.addService("web", 3000);
  await trial.startController();
  trial.injectFaults();
  const failing = pods.filter((_, index) => index % 10 >= 7 && index >= trial.sampleCount);
  const failingNames = new Set(failing.map(({ metadata }) => metadata.name));
  // The stall delivers all changes at once, and excludes the time that storing them takes.
  const resumeWatches = trial.proxy.stallWatches("pods");
  await mapConcurrently(failing, (pod) =>
    storePods(trial.etcdUrl, [{ ...pod, status: { ...pod.status, ...buildReadyStatus(false) } }]),
  );
  // A consistent LIST returns once the watch cache has processed the changes.
  await trial.admin.list("Pod", { namespace: trial.namespace, fieldSelector: "metadata.name=web-0" });
  const failPods = async () => resumeWatches();
  const isPublished = () => !trial.getReadyNames("web").some((name) => failingNames.has(name));
  return measureDuringChange(trial, trial.measureChange(failPods, isPublished));
}

export const SCENARIOS = {
  1: { title: "slice relabelled every second", run: runRelabelledSlice },
  2: { title: "reads get 429 after a failover", run: runThrottledReads },
  3: { title: "first withdrawals after a failover", run: runFirstWithdrawals },
  4: { title: "watch cache lags, slice edited", run: runLaggingWatchCache },
  5: { title: "list outlasts the watch history", run: runSlowRelist },
  6: { title: "port of 1,000 pods, Service relabelled", run: runPortChange },
  7: { title: "12 Services created after a deletion", run: runServiceCreations },
  8: { title: "another Service's selector is refused", run: runRefusedSelector },
  9: { title: "900 of 3,000 pods become unready", run: runMassWithdrawal },
} satisfies Record<number, Scenario>;
