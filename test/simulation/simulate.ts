import type { Scope } from "../../src/client/cluster.ts";
import { collectGarbage, MemoryCluster, VirtualClock } from "../../src/testing/index.ts";
import { getObjectRef } from "../../src/testing/server/registry.ts";
import { type ClusterObjects, getClusterObjects, getObjectKey } from "../support/oracle/facts.ts";
import { findMismatches } from "../support/oracle/reference-model.ts";
import { createRandom, type Random } from "../support/random.ts";
import { runBuiltIn } from "./built-in.ts";
import { Counts, type SimulationResult } from "./counts.ts";
import { createExternalEdits } from "./external-edits.ts";
import { ExternalTools } from "./external-tools.ts";
import {
  type Actions,
  createFaults as createInstanceFaults,
  createLeaderFaults,
  MAX_ACTION_MS,
  MAX_DEFERRAL_MS,
  SETTLE_MS,
} from "./faults.ts";
import {
  checkFinalState,
  differsOnlyInHints,
  filterAffectingTraffic,
  findOrphanEndpoints,
  findStaleRoutes,
} from "./final-state.ts";
import { simulateHost } from "./host.ts";
import { formatRequest } from "./instance.ts";
import { InvariantChecker } from "./invariant-checker.ts";
import { simulateLatency } from "./latency/simulate-latency.ts";
import { NodeGraceModel } from "./node-grace-model.ts";
import { getFeatures, pickSetup, type Setup } from "./setup.ts";
import { REQUEST_FAULTS, Supervisor, WATCHED_KINDS } from "./supervisor.ts";
import { traceChanges } from "./trace.ts";
import { createWorkload } from "./workload.ts";

const STEP_COUNT = 50;
/** How long the controller keeps an Endpoints whose create outlived its Service without its knowledge. */
const ORPHAN_RETENTION_MS = 600_000;
/** How long most seeds check for unexpected writes. Longer idle periods cost run time. */
const IDLE_CHECK_MS = 30_000;
/**
 * Covers several rounds of undelayed requests. A change that does not affect traffic may take
 * `BATCH_DELAY_MS` more.
 */
const MAX_LATENCY_MS = 1000;
const BATCH_DELAY_MS = 1000;
/**
 * External tools keep running for `ms` after convergence. The counts limit one instance's requests for one
 * object in that time.
 */
const EXTERNAL_TOOL_LIMITS = { ms: 60_000, writes: 120, dryRuns: 400 };

export function getReplayCommand(seed: number): string {
  return `npm run simulate -- --seed ${seed} --trace`;
}

/** Runs the real controllers through the changes and faults of `seed`, then checks that they converge. */
export function simulate(seed: number, print?: (line: string) => void): Promise<SimulationResult> {
  if (seed % 10 === 5) return simulateLatency(seed, print);
  return seed % 10 === 0 ? simulateHost(seed, print) : new Simulation(seed, print).run();
}

class Simulation {
  readonly #clock: VirtualClock;
  readonly #cluster: MemoryCluster;
  readonly #random: Random;
  readonly #checker: InvariantChecker;
  readonly #supervisor: Supervisor;
  readonly #trace: ((text: string) => void) | undefined;
  readonly #setup: Setup;
  readonly #tools: ExternalTools;
  readonly #eventCounts = new Counts();
  readonly #faultsEnded = new AbortController();
  readonly #writes: string[] = [];
  #stopCollector: () => void;
  #stopBuiltIn: (() => void) | undefined;
  #restore: (() => void) | undefined;

  constructor(seed: number, print?: (line: string) => void) {
    // Separate random streams, so that a change to the controller barely changes a seed's scenario.
    const clock = new VirtualClock(3 * seed);
    const random = createRandom(3 * seed + 1);
    const cluster = new MemoryCluster({ clock, history: random.pick([5, 1000]) });
    const startedAt = clock.now();
    const trace =
      print &&
      ((text: string) => print(`${((clock.now() - startedAt) / 1000).toFixed(3).padStart(8)} ${text}`));
    if (trace) traceChanges(cluster, trace);
    this.#clock = clock;
    this.#random = random;
    this.#cluster = cluster;
    this.#trace = trace;
    this.#setup = pickSetup(random);
    const { options, sizes } = this.#setup;
    this.#tools = new ExternalTools(cluster, random, trace);
    this.#checker = new InvariantChecker(cluster, { mode: options.mode, trace, tools: this.#tools });
    this.#stopCollector = collectGarbage(cluster, random.nextDurationMs(10, 30_000));
    // Up to Kubernetes 1.36 the API server deletes an Endpoints with its Service. Every fourth seed models 1.37.
    if (seed % 4 !== 0)
      cluster.subscribe("Service", (type, service) => {
        if (type === "DELETED" && cluster.find("Endpoints", getObjectRef(service)))
          cluster.remove("Endpoints", getObjectRef(service), { manager: "kube-apiserver" });
      });
    for (const feature of getFeatures(this.#setup)) this.#eventCounts.add(feature);
    trace?.(`setup ${JSON.stringify(this.#setup)}`);
    this.#supervisor = new Supervisor(
      {
        cluster,
        options,
        sizes,
        trace,
        onDefect: (text) => this.#checker.fail(text),
        onWrite: (author, request) => {
          this.#checker.author = author;
          this.#writes.push(formatRequest(request));
        },
      },
      createRandom(3 * seed + 2),
    );
  }

  async run(): Promise<SimulationResult> {
    await (this.#setup.isLagOnly ? this.#runLagOnlyScenario() : this.#runFaultScenario());
    await this.#checkConvergence();
    const { violations, allowances } = this.#checker;
    return { violations, writes: this.#writes.length, eventCounts: this.#eventCounts, allowances };
  }

  /**
   * Lags only the EndpointSlice and Endpoints watches, and checks that every change is still published
   * immediately.
   */
  async #runLagOnlyScenario(): Promise<void> {
    const { commonActions, rareActions } = this.#createWorkload();
    const { changePod, addPod, deletePod } = commonActions;
    const { changePorts, changeSelector, changeHints, changeNode, deleteNode, relabelPod, movePod } =
      rareActions;
    const actions = {
      changePod,
      addPod,
      deletePod,
      changePorts,
      changeSelector,
      changeHints,
      changeNode,
      deleteNode,
      relabelPod,
      movePod,
    };
    const nodeGrace = new NodeGraceModel(this.#cluster, this.#clock, () =>
      this.#supervisor.running.some(({ listedKinds }) => listedKinds.has("Node")),
    );
    this.#supervisor.start();
    this.#supervisor.lag(["EndpointSlice", "Endpoints"], this.#random.nextDurationMs(2000, 180_000));
    for (let step = 0; step < STEP_COUNT / 3 && this.#checker.violations.length === 0; step++) {
      for (let count = this.#random.pick([1, 1, 2, 4]); count > 0; count--) {
        this.#runRandomAction(actions);
        await this.#clock.advance(this.#random.nextDurationMs(1, 300));
      }
      await this.#clock.advance(MAX_LATENCY_MS - 400);
      const findCurrentMismatches = () =>
        nodeGrace.findPersistentMismatches((objects) =>
          findMismatches(objects, { only: ["slices", "annotated", "endpoints"] }),
        );
      for (const violation of filterAffectingTraffic(findCurrentMismatches()))
        this.#checker.fail(`not published within MAX_LATENCY_MS: ${violation}`);
      await this.#clock.advance(BATCH_DELAY_MS);
      for (const violation of findCurrentMismatches())
        this.#checker.fail(`not published after BATCH_DELAY_MS: ${violation}`);
    }
  }

  /**
   * Each seed uses a random subset of the changes and faults, which finds more bugs than always mixing all of
   * them.
   */
  async #runFaultScenario(): Promise<void> {
    const { pick, pickSubset, nextBoolean, nextDurationMs } = this.#random;
    const { commonActions, rareActions, annotationActions } = this.#createWorkload();
    const { options, replicas, usesAnnotation, hasSecondWriter, hasExternalTools } = this.#setup;
    const pickActions = (actions: Actions, probability: number): Actions =>
      Object.fromEntries(pickSubset(Object.entries(actions), probability));
    let targetScope: Scope = {};
    const externalEdits = pickActions(
      createExternalEdits(this.#cluster, this.#random, () => targetScope),
      pick([0, 0.3]),
    );
    const faults = pickActions(
      createInstanceFaults(this.#supervisor, this.#cluster, this.#random, this.#trace),
      0.4,
    );
    const actionGroups = [
      commonActions,
      commonActions,
      pickActions(rareActions, 0.3),
      pickActions(rareActions, 0.3),
      externalEdits,
      faults,
      faults,
      ...(usesAnnotation ? [annotationActions] : []),
      ...(options.leaderElection
        ? [pickActions(createLeaderFaults(this.#supervisor, this.#random), 0.6)]
        : []),
      ...(hasSecondWriter ? [{ toggleSecondWriter: () => this.#toggleBuiltIn() }] : []),
      ...(hasExternalTools ? [pickActions(this.#tools.actions, 0.5)] : []),
    ];

    // Races rarely occur by chance, so an action also runs right after a faulty write or a consistent read.
    let remainingRaceCount = STEP_COUNT / 2;
    this.#supervisor.onRace = ({ ref }) => {
      if (remainingRaceCount-- <= 0) return;
      this.#clock.after(nextDurationMs(1, 100), () => {
        targetScope = ref;
        this.#runRandomAction(
          pick([
            commonActions,
            usesAnnotation ? annotationActions : commonActions,
            externalEdits,
            pick(actionGroups),
          ]),
        );
        targetScope = {};
      });
    };
    this.#supervisor.requestFaults = pickSubset(REQUEST_FAULTS, 0.5);
    this.#supervisor.requestFaultRate = pick([0, 0.05, 0.2, 0.4]);
    if (options.mode === "alongside" || (hasSecondWriter && nextBoolean(0.5))) this.#toggleBuiltIn();
    for (let count = 0; count < replicas; count++) this.#supervisor.start();
    const restoreStep = nextBoolean(0.05) ? this.#random.nextInt(STEP_COUNT) : -1;
    for (let step = 0; step < STEP_COUNT && this.#checker.violations.length === 0; step++) {
      await this.#clock.advance(nextBoolean(0.1) ? nextDurationMs(1000, 60_000) : nextDurationMs(2, 3000));
      this.#runRandomAction(pick(actionGroups));
      if (step === restoreStep >> 1) this.#restore = this.#cluster.backUp();
      if (step === restoreStep) this.#runRandomAction({ restoreEtcd: () => this.#restoreEtcd() });
    }
    await this.#clock.advance(nextDurationMs(100, 60_000));
  }

  #createWorkload() {
    return createWorkload(this.#cluster, this.#random, this.#faultsEnded.signal, this.#setup.usesAnnotation);
  }

  #toggleBuiltIn(): void {
    const stop = this.#stopBuiltIn;
    stop?.();
    this.#stopBuiltIn = stop
      ? undefined
      : runBuiltIn(this.#cluster, this.#random.nextDurationMs(20, 3000), this.#setup.limit);
  }

  /** A restore reverts state by design, so only the final state is checked from here on. */
  #restoreEtcd(): void {
    this.#checker.stop();
    this.#checker.allow("restoredEtcd");
    this.#supervisor.takeServerDown(this.#random.nextDurationMs(3000, 30_000));
    this.#restore?.();
    this.#stopCollector();
    this.#stopCollector = collectGarbage(this.#cluster);
    // A restore sends no watch events, so the built-in controllers must restart to observe it.
    this.#toggleBuiltIn();
    this.#toggleBuiltIn();
  }

  #runRandomAction(actions: Actions): void {
    const [name, action] = this.#random.pick(Object.entries(actions)) ?? [];
    if (this.#faultsEnded.signal.aborted) return;
    if (name) this.#trace?.(`== ${name}`);
    if (name) this.#eventCounts.add(name);
    action?.();
  }

  async #checkConvergence(): Promise<void> {
    const [clock, supervisor, checker] = [this.#clock, this.#supervisor, this.#checker];
    this.#trace?.("== faults end");
    this.#faultsEnded.abort();
    supervisor.requestFaultRate = 0;
    supervisor.lag([...WATCHED_KINDS, "Lease"], 0);
    if (this.#setup.hasSecondWriter) this.#stopBuiltIn?.();
    await clock.advance(MAX_ACTION_MS + SETTLE_MS);
    if (this.#setup.hasExternalTools) await this.#checkWithExternalTools();

    const objects = getClusterObjects(this.#cluster);
    const { violations, rehintableSlices } = checkFinalState(objects, this.#setup, (name) =>
      checker.allow(name),
    );
    const allowedWrites = rehintableSlices.map((slice) => `update EndpointSlice ${getObjectKey(slice)}`);
    for (const violation of violations)
      if (this.#hasOutlivedNamespace(violation, objects)) {
        checker.allow("recreatedNamespace");
        allowedWrites.push(`create Endpoints ${violation.split(" ")[2]}`);
      } else checker.fail(`not converged: ${violation}`);
    // In alongside mode, the built-in controller deletes orphaned Endpoints.
    const orphans = this.#setup.options.mode === "alongside" ? [] : findOrphanEndpoints(objects);
    const expectedDeletes = orphans.map((key) => `delete Endpoints ${key}`);
    if (expectedDeletes.length > 0) checker.allow("orphanEndpoints");
    const waitsLong = expectedDeletes.length > 0 || this.#random.nextBoolean(0.1);
    await this.#expectNoWrites(
      "after convergence",
      waitsLong ? ORPHAN_RETENTION_MS : IDLE_CHECK_MS,
      expectedDeletes,
    );
    for (const key of expectedDeletes.length > 0 ? findOrphanEndpoints(getClusterObjects(this.#cluster)) : [])
      checker.fail(`not converged: the Endpoints ${key} has no Service`);
    if (!supervisor.leader) checker.fail("not converged: no instance is the leader");
    const [lease] = this.#cluster.objects("Lease");
    if (lease?.spec?.leaseTransitions) this.#eventCounts.add("leaseTransitions", lease.spec.leaseTransitions);

    await clock.until(supervisor.stop());
    supervisor.start();
    await this.#expectNoWrites(
      "on taking over a correct cluster",
      5000 + Number(this.#setup.options.leaseDuration ?? 0),
      allowedWrites,
    );
    for (const slice of rehintableSlices)
      if (!differsOnlyInHints(slice, this.#cluster.find("EndpointSlice", getObjectRef(slice))))
        checker.fail(`a new leader changed more than the hints of ${getObjectKey(slice)}`);

    await clock.until(supervisor.stop());
    this.#stopCollector();
    this.#stopBuiltIn?.();
    await clock.advance(100);
    if (clock.timers > 0) checker.fail(`${clock.timers} timers are still set after stop()`);
  }

  #hasOutlivedNamespace(violation: string, { services, endpoints }: ClusterObjects): boolean {
    const [, key] = /^endpoints of (blog\/\S+) lack /.exec(violation) ?? [];
    const isTerminating = services.some(
      (service) => getObjectKey(service) === key && service.metadata.deletionTimestamp,
    );
    return (
      isTerminating &&
      !endpoints.some((object) => getObjectKey(object) === key) &&
      `${this.#eventCounts}`.includes("recreateNamespace")
    );
  }

  /**
   * Checks that requests are bounded and withdrawals are published while only the external tools are active,
   * then stops the tools.
   */
  async #checkWithExternalTools(): Promise<void> {
    const [tools, checker] = [this.#tools, this.#checker];
    tools.requests.clear();
    await this.#clock.advance(EXTERNAL_TOOL_LIMITS.ms);
    for (const [object, counts] of tools.requests)
      for (const requestType of ["writes", "dryRuns"])
        if (counts[requestType] > EXTERNAL_TOOL_LIMITS[requestType] * this.#supervisor.running.length)
          checker.fail(`${counts[requestType]} ${requestType} for ${object}`);
    if (tools.allowsWithdrawals)
      for (const violation of findStaleRoutes(getClusterObjects(this.#cluster), this.#setup))
        checker.fail(violation);
    this.#trace?.("== external tools end");
    tools.stop();
    await this.#clock.advance(MAX_DEFERRAL_MS + MAX_ACTION_MS);
  }

  async #expectNoWrites(phase: string, ms: number, expected: string[] = []): Promise<void> {
    const before = this.#writes.length;
    await this.#clock.advance(ms);
    const write = this.#writes.slice(before).find((request) => !expected.includes(request));
    if (write) this.#checker.fail(`unexpected write ${phase}: ${write}`);
  }
}
