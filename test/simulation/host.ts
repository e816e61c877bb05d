import { parseBackends } from "../../src/controller/options/backends.ts";
import type { Backend } from "../../src/index.ts";
import { collectGarbage, MemoryCluster, nodes, service, VirtualClock } from "../../src/testing/index.ts";
import { getErrorMessage } from "../../src/util/logger.ts";
import { createRandom } from "../support/random.ts";
import { Counts, type SimulationResult } from "./counts.ts";
import { ExternalTools } from "./external-tools.ts";
import {
  type Actions,
  createFaults,
  createLeaderFaults,
  MAX_ACTION_MS,
  MAX_DEFERRAL_MS,
  SETTLE_MS,
} from "./faults.ts";
import { HostInvariantChecker, MANAGER } from "./host-invariants.ts";
import { formatRequest, type Instance } from "./instance.ts";
import { pickSetup } from "./setup.ts";
import { REQUEST_FAULTS, Supervisor, WATCHED_KINDS } from "./supervisor.ts";
import { traceChanges } from "./trace.ts";

const STEP_COUNT = 50;
const [NAME, KEY] = ["db", "default/db"];
const ZONES = nodes(3).map(({ metadata }) => metadata.labels["topology.kubernetes.io/zone"]);
const BACKEND_COUNT = 12;
/** Without transient faults, each call of `publish` must settle within this time, whatever other tools do. */
const PUBLISH_TIMEOUT_MS = 30_000;
/** With rounds of one backend, each can be rejected twice, with a backoff of up to 4 s. */
const SMALL_ROUNDS_PUBLISH_TIMEOUT_MS = 2 * BACKEND_COUNT * 4000 + PUBLISH_TIMEOUT_MS;
/** The number of lists that are published after the transient faults have ended. */
const FINAL_LIST_COUNT = 4;

/** Returns the addresses that backend `index` can have. The first is repeated to make it the most likely. */
function getAddresses(index: number): string[] {
  return [`192.0.2.${index + 1}`, `192.0.2.${index + 1}`, `198.51.100.${index + 1}`, `fd00::${index + 1}`];
}

/**
 * Runs a seed with the usual faults, but with hosts that publish backend lists instead of pods, and whose
 * callbacks throw.
 */
export async function simulateHost(seed: number, print?: (line: string) => void): Promise<SimulationResult> {
  const rejections: string[] = [];
  const recordRejection = (error: unknown) =>
    rejections.push(`unhandled rejection: ${getErrorMessage(error)}`);
  process.on("unhandledRejection", recordRejection);
  try {
    const result = await runHostScenario(seed, print);
    return { ...result, violations: [...rejections, ...result.violations] };
  } finally {
    process.off("unhandledRejection", recordRejection);
  }
}

async function runHostScenario(seed: number, print?: (line: string) => void): Promise<SimulationResult> {
  const clock = new VirtualClock(3 * seed);
  const random = createRandom(3 * seed + 1);
  const { pick, nextBoolean, nextInt, nextDurationMs, pickSubset } = random;
  const cluster = new MemoryCluster({ clock, history: pick([5, 1000]) });
  const startedAt = clock.now();
  const trace =
    print &&
    ((text: string) => print(`${((clock.now() - startedAt) / 1000).toFixed(3).padStart(8)} ${text}`));
  if (trace) traceChanges(cluster, trace);
  const [violations, writes, eventCounts] = [[] as string[], [] as string[], new Counts()];
  const fail = (text: string): void => {
    violations.push(text);
    trace?.(`VIOLATION: ${text}`);
  };
  const indexes = [...Array(BACKEND_COUNT).keys()];
  const tools = new ExternalTools(cluster, random, trace, indexes.flatMap(getAddresses));
  const checker = new HostInvariantChecker(cluster, NAME, tools, fail);
  const hasExternalTools = nextBoolean(0.6);
  const callbackErrorRate = pick([0, 0.05, 1]);
  // A separate stream, so that a new log line does not change the scenario.
  const callbackRandom = createRandom(-seed);
  const stopCollector = collectGarbage(cluster, nextDurationMs(10, 30_000));
  const { options, sizes, replicas } = pickSetup(random);
  const initializedInstances = new Set<Instance>();
  const supervisor = new Supervisor(
    {
      cluster,
      options: { ...options, mode: "replace", controllers: [], managedBy: MANAGER },
      sizes,
      trace,
      onDefect: fail,
      onCallback(callback) {
        if (!callbackRandom.nextBoolean(callbackErrorRate)) return;
        eventCounts.add(`${callback}Throws`);
        throw new Error(`injected ${callback} error`);
      },
      onWrite({ name }, request) {
        writes.push(formatRequest(request));
        if (![...initializedInstances].some((instance) => instance.name === name))
          fail(`${name} wrote before its host had published a list`);
      },
    },
    createRandom(3 * seed + 2),
  );

  let list = new Map<string, Backend>();
  const pendingCalls = new Set<{ instance: Instance; listIndex: number }>();
  checker.lists.push(list);
  function publishToInstance(instance: Instance, upserted?: Backend[], removedIds: string[] = []): void {
    const isFirst = !initializedInstances.has(instance);
    initializedInstances.add(instance);
    const { lists } = instance;
    const call =
      upserted && !isFirst
        ? lists.update(KEY, parseBackends(upserted), removedIds)
        : lists.replace(KEY, parseBackends([...list.values()]));
    const pendingCall = { instance, listIndex: checker.lists.length - 1 };
    pendingCalls.add(pendingCall);
    call.then(
      () => pendingCalls.delete(pendingCall),
      (error) => {
        pendingCalls.delete(pendingCall);
        if (supervisor.running.includes(instance)) fail(`publish rejected: ${getErrorMessage(error)}`);
      },
    );
  }
  async function expectCallsToSettle(timeoutMs: number): Promise<void> {
    await clock.advance(timeoutMs);
    // As `Controller.stop` does.
    for (const instance of initializedInstances)
      if (!supervisor.running.includes(instance)) instance.lists.stop();
    await clock.advance(0);
    for (const { instance, listIndex } of pendingCalls)
      fail(`publish of list ${listIndex} on ${instance.name} has not settled within ${timeoutMs} ms`);
  }
  function publish(upserted: Backend[], removedIds: string[] = []): void {
    list = new Map([...list].filter(([id]) => !removedIds.includes(id)));
    for (const backend of upserted) list.set(backend.id, backend);
    checker.lists.push(list);
    trace?.(`list ${checker.lists.length - 1}: put ${JSON.stringify(upserted)}, removed ${removedIds}`);
    for (const instance of supervisor.running)
      if (initializedInstances.has(instance))
        publishToInstance(instance, nextBoolean(0.7) ? upserted : undefined, removedIds);
  }
  // A host that has just started publishes its first list after a delay.
  supervisor.onStart = (instance) =>
    clock.after(
      nextDurationMs(1, 20_000),
      () => supervisor.running.includes(instance) && publishToInstance(instance),
    );

  let portNames = ["pg"];
  const putService = (spec = {}) => {
    const ports = portNames.map((name, i) => ({ name, protocol: "TCP", port: 1 + i }));
    cluster.apply(service(NAME, { selector: null, ipFamilies: ["IPv4", "IPv6"], ports, ...spec }));
  };
  const pickBackend = (index = nextInt(BACKEND_COUNT)): Backend => ({
    id: `vm-${index}`,
    address: pick(getAddresses(index)),
    ports: pick([{ pg: 5432 }, { pg: 5432 }, { pg: 8081, admin: 22 }]),
    ready: nextBoolean(0.8),
    zone: pick(ZONES),
  });
  const editBackends = (change: (backend: Backend) => Partial<Backend>) =>
    publish(
      pickSubset([...list.values()], pick([0.1, 0.3, 1])).map((backend) => ({
        ...backend,
        ...change(backend),
      })),
    );
  const changes: Actions = {
    putBackend: () => publish([pickBackend()]),
    putBackends: () => publish(pickSubset(indexes).map(pickBackend)),
    removeBackends: () => publish([], pickSubset([...list.keys()], pick([0.1, 0.3, 1]))),
    flipBackends: () => editBackends(({ ready }) => ({ ready: !ready })),
    renumberBackends: () => editBackends(() => ({ ports: pickBackend().ports })),
  };
  const externalEdits: Actions = {
    changeHostedService() {
      portNames = pick([["pg"], ["pg", "admin"]]);
      putService(pick([{}, { annotations: { "service.kubernetes.io/topology-mode": "Auto" } }]));
    },
    recreateHostedService() {
      cluster.remove("Service", { namespace: "default", name: NAME });
      putService();
    },
    deleteHostedSlice() {
      const slice = pick(cluster.refs("EndpointSlice"));
      if (slice) cluster.remove("EndpointSlice", slice);
    },
  };
  const pickActions = (actions: Actions, probability: number): Actions =>
    Object.fromEntries(pickSubset(Object.entries(actions), probability));
  const actionGroups = [
    changes,
    changes,
    changes,
    pickActions(externalEdits, 0.4),
    pickActions(createFaults(supervisor, cluster, random, trace), 0.4),
  ];
  if (options.leaderElection) actionGroups.push(pickActions(createLeaderFaults(supervisor, random), 0.6));
  const { toggleWebhook, togglePolicy, toggleQuota, togglePruner } = tools.actions;
  if (hasExternalTools)
    actionGroups.push({ toggleWebhook, togglePolicy, ...pickActions({ toggleQuota, togglePruner }, 0.4) });
  const runRandomAction = (): void => {
    const [name, action] = pick(Object.entries(pick(actionGroups))) ?? [];
    if (name) trace?.(`== ${name}`);
    if (name) eventCounts.add(name);
    action?.();
  };

  for (const node of nodes(3)) cluster.apply(node);
  putService();
  let remainingRaceCount = STEP_COUNT / 2;
  supervisor.onRace = () =>
    void (remainingRaceCount-- > 0 && clock.after(nextDurationMs(1, 100), runRandomAction));
  supervisor.requestFaults = pickSubset(REQUEST_FAULTS, 0.5);
  supervisor.requestFaultRate = pick([0, 0.05, 0.2, 0.4]);
  for (let count = 0; count < replicas; count++) supervisor.start();
  for (let step = 0; step < STEP_COUNT && violations.length === 0; step++) {
    await clock.advance(nextBoolean(0.1) ? nextDurationMs(1000, 60_000) : nextDurationMs(2, 3000));
    runRandomAction();
  }

  remainingRaceCount = 0;
  await clock.advance(nextDurationMs(100, 60_000));
  trace?.("== faults end");
  supervisor.requestFaultRate = 0;
  supervisor.lag([...WATCHED_KINDS, "Lease"], 0);
  const publishTimeoutMs = sizes ? SMALL_ROUNDS_PUBLISH_TIMEOUT_MS : PUBLISH_TIMEOUT_MS;
  await expectCallsToSettle(MAX_ACTION_MS + publishTimeoutMs);
  for (let count = 0; count < FINAL_LIST_COUNT; count++) {
    pick(Object.values(changes))();
    await expectCallsToSettle(publishTimeoutMs);
  }
  trace?.("== external tools end");
  tools.stop();
  await clock.advance(hasExternalTools ? MAX_DEFERRAL_MS + MAX_ACTION_MS : SETTLE_MS);
  const [published, expected] = [checker.getPublishedBackends(), checker.getExpectedBackends(portNames)];
  if (`${published}` !== `${expected}`)
    fail(`not converged: published ${published.join("; ")}, expected ${expected.join("; ")}`);

  const settledWriteCount = writes.length;
  const stop = async (): Promise<void> => {
    await clock.until(supervisor.stop());
    for (const { lists } of initializedInstances) lists.stop();
  };
  await clock.advance(30_000);
  await stop();
  supervisor.start();
  await clock.advance(25_000 + Number(options.leaseDuration ?? 0));
  if (writes.length > settledWriteCount)
    fail(`unexpected write after convergence and a restart: ${writes[settledWriteCount]}`);
  await stop();
  stopCollector();
  await clock.advance(100);
  if (clock.timers > 0) fail(`${clock.timers} timers are still set after stop()`);
  return { violations, writes: writes.length, eventCounts, allowances: new Counts() };
}
