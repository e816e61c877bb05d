import { type Fault, MemoryCluster, type Request, VirtualClock } from "../../../src/testing/index.ts";
import { getClusterObjects } from "../../support/oracle/facts.ts";
import { createRandom } from "../../support/random.ts";
import { Counts, type SimulationResult } from "../counts.ts";
import { MAX_DEFERRAL_MS } from "../faults.ts";
import { checkFinalState } from "../final-state.ts";
import type { InstanceContext } from "../instance.ts";
import { InvariantChecker } from "../invariant-checker.ts";
import { traceChanges } from "../trace.ts";
import { MAX_DELIVERY_MS } from "./bounds.ts";
import { startEditors } from "./editors.ts";
import { LatencyChecker } from "./latency-checker.ts";
import { ObservedInstance } from "./observed-instance.ts";
import { type LatencySetup, pickLatencySetup } from "./setup.ts";
import { getTrafficLevel, type ServiceModel, Workload } from "./workload.ts";

const STEP_COUNT = 36;
const WARM_UP_MS = 10_000;
const CONVERGENCE_POLL_MS = 20_000;
/** The watch history of a seed with relists. It outlasts a round trip, but not a list. */
const SHORT_HISTORY = 3;

/** Runs the controller under faults that last while it checks the latency of each change. */
export async function simulateLatency(
  seed: number,
  print?: (line: string) => void,
): Promise<SimulationResult> {
  const clock = new VirtualClock(3 * seed);
  const random = createRandom(3 * seed + 1);
  const { pick, nextBoolean, nextInt, nextDurationMs } = random;
  const setup = pickLatencySetup(random);
  const hasRelists = setup.readFault === "relists";
  const cluster = new MemoryCluster({ clock, history: hasRelists ? SHORT_HISTORY : 1000 });
  const startedAt = clock.now();
  const trace =
    print &&
    ((text: string) => print(`${((clock.now() - startedAt) / 1000).toFixed(3).padStart(8)} ${text}`));
  if (trace) traceChanges(cluster, trace);
  trace?.(`setup ${JSON.stringify(setup)}`);

  const eventCounts = new Counts();
  const checker = new InvariantChecker(cluster, { mode: "replace", trace });
  const fail = (text: string) => checker.fail(text);
  const faultsEnded = new AbortController();
  let [writeCount, areReadsFaulty] = [0, false];
  const context: InstanceContext = {
    cluster,
    options: setup.options,
    sizes: setup.sizes,
    trace,
    pickFault: (request) => getFault(request, setup, areReadsFaulty),
    onDefect: fail,
    onWrite(author) {
      checker.author = author;
      writeCount++;
    },
  };
  // All standbys start first, since none could fill its caches while reads fail.
  const instances = Array.from(
    { length: setup.failoverCount + 1 },
    (_, index) => new ObservedInstance(`instance-${index + 1}`, context, setup.roundTripMs),
  );
  const latency = new LatencyChecker({ cluster, setup, instances, eventCounts, fail });
  const workload = new Workload(cluster, random, setup.podCount);
  const stopping: Promise<void>[] = [];
  const getLeader = () =>
    instances.find(({ electedAt, terminatedAt }) => electedAt < Infinity && terminatedAt === Infinity);

  function recordAction(name: string): void {
    trace?.(`== ${name}`);
    eventCounts.add(name);
  }

  function changeBackend(service: ServiceModel): void {
    const selected = service.backends.filter(({ track }) => track === service.track);
    const backend = pick(nextBoolean(0.8) ? selected : service.backends);
    const previousLevel = getTrafficLevel(backend);
    workload.setState(service, backend, workload.pickNextState(service, backend));
    latency.recordBackendChange(service, backend, previousLevel);
    if (backend.state === "deleted") workload.addBackend(service, backend.track);
  }

  function changeInBulk(service: ServiceModel, action: "changePort" | "swapSelector"): void {
    if (latency.hasPendingBulkChange(service)) return;
    recordAction(action);
    workload[action](service);
    latency.recordBulkChange(service, action);
  }

  function terminateLeader(leader: ObservedInstance, mode: "crashLeader" | "stopLeader"): void {
    recordAction(mode);
    leader.terminatedAt = clock.now();
    if (mode === "crashLeader") leader.crash();
    stopping.push(leader.controller.stop());
  }

  for (const instance of instances) await clock.until(instance.controller.start());
  await clock.advance(WARM_UP_MS);
  for (const instance of instances) {
    instance.recordElection();
    instance.hasSmallPages = hasRelists;
    if (setup.sliceLagMs > 0) instance.setLag("EndpointSlice", setup.sliceLagMs);
  }
  // A read cannot tell several edits of a slice's labels from a reverted edit of its content.
  if (setup.sliceLagMs > 0 && setup.editsMetadata) latency.recordInvalidation();
  recordAction(`lastingReadFault:${setup.readFault}`);
  areReadsFaulty = true;
  startEditors(cluster, createRandom(3 * seed + 2), setup, faultsEnded.signal, (serviceName) => {
    recordAction("editSliceContent");
    latency.recordInvalidation(serviceName);
  });

  const failoverSteps = Array.from({ length: setup.failoverCount }, () => nextInt(STEP_COUNT));
  const relistStep = hasRelists ? nextInt(STEP_COUNT / 2) : -1;
  for (let step = 0; step < STEP_COUNT && checker.violations.length === 0; step++) {
    await clock.advance(nextDurationMs(hasRelists ? setup.roundTripMs + 50 : 20, 2500));
    const leader = getLeader();
    if (leader && failoverSteps.includes(step))
      terminateLeader(leader, nextBoolean(0.3) ? "crashLeader" : "stopLeader");
    else if (leader && step === relistStep) {
      const kind = pick(["Pod", "Pod", "Endpoints", "EndpointSlice"] as const);
      recordAction(`relist${kind}`);
      leader.expireWatches(kind);
      latency.recordInvalidation();
    }
    const service = pick([workload.services[0], ...workload.services]);
    if (nextBoolean(0.88)) changeBackend(service);
    else changeInBulk(service, service.isMirrored || nextBoolean(0.5) ? "changePort" : "swapSelector");
    latency.checkPending();
  }
  // The faults last until each bounded change has been published or has exceeded its bound.
  const timeoutAt = clock.now() + MAX_DEFERRAL_MS + MAX_DELIVERY_MS;
  while (checker.violations.length === 0 && (latency.checkPending() || !getLeader())) {
    if (clock.now() > timeoutAt) fail("no instance is the leader");
    await clock.advance(500);
  }

  trace?.("== faults end");
  latency.stop();
  faultsEnded.abort();
  areReadsFaulty = false;
  const findViolations = () =>
    checkFinalState(getClusterObjects(cluster), setup, (name) => checker.allow(name)).violations;
  const convergenceDeadline = clock.now() + MAX_DEFERRAL_MS + CONVERGENCE_POLL_MS;
  do await clock.advance(CONVERGENCE_POLL_MS);
  while (checker.violations.length === 0 && clock.now() < convergenceDeadline && findViolations().length > 0);
  for (const violation of findViolations()) fail(`not converged: ${violation}`);

  await clock.until(Promise.all([...stopping, ...instances.map(({ controller }) => controller.stop())]));
  return { violations: checker.violations, writes: writeCount, eventCounts, allowances: checker.allowances };
}

/** Writes, watches and Lease requests always take exactly one round trip. */
function getFault({ verb, kind, ref }: Request, setup: LatencySetup, areReadsFaulty: boolean): Fault {
  const { roundTripMs, readFault, readDelayMs } = setup;
  const latency = { delayMs: roundTripMs / 2, replyMs: roundTripMs / 2 };
  if (!areReadsFaulty || kind === "Lease" || !["list", "get"].includes(verb)) return latency;
  const delayed = { ...latency, delayMs: latency.delayMs + readDelayMs };
  switch (readFault) {
    case "none":
      return latency;
    case "slow":
      return delayed;
    case "relists":
      return verb === "list" && !ref.name ? delayed : latency;
    case "listTimeouts":
      return verb === "list" ? { ...latency, replyMs: 3000, refuse: 504 } : latency;
    default:
      return { ...latency, refuse: readFault };
  }
}
