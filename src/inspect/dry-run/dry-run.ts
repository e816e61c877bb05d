import { setMaxListeners } from "node:events";
import { getObjectKey } from "../../api/service.ts";
import type { ManagerOptions } from "../../controller/manager.ts";
import type { Settings } from "../../controller/settings.ts";
import { InformerFactory } from "../../informer/factory.ts";
import { resolvePacking } from "../../planner/packing.ts";
import { sleep } from "../../util/clock.ts";
import type { Finding } from "../check/check-snapshot.ts";
import { type InspectedKind, Snapshot, type Subject } from "../snapshot.ts";
import { DRIFT_THRESHOLD_MS, DriftDetector } from "./drift-detector.ts";
import { addEventHandlers } from "./event-handlers.ts";
import { LatencyTracker } from "./latency-tracker.ts";
import { createDryRunMetrics } from "./metrics.ts";
import { LatencyHistogram, type Summary, type Writes } from "./summary.ts";
import { planTakeover, type TakeoverConfig } from "./takeover.ts";

const CHECK_INTERVAL_MS = 1000;

/** Measures the writes of the cluster's active controllers instead of reconciling. It only lists and watches. */
export class DryRun {
  readonly isLeader = false;
  readonly livenessFailure = undefined;
  readonly #environment: Omit<ManagerOptions, "emit" | "backendStore">;
  readonly #onSummary: (summary: Summary) => void;
  readonly #config: TakeoverConfig;
  readonly #abortController = new AbortController();
  readonly #snapshot = new Snapshot();
  readonly #informers: InformerFactory;
  readonly #latencyTracker: LatencyTracker;
  readonly #driftDetector: DriftDetector;
  readonly #metrics: ReturnType<typeof createDryRunMetrics>;
  readonly #latencies = { traffic: new LatencyHistogram(), other: new LatencyHistogram() };
  readonly #counts = { write: 0, gap: 0, duplicate: 0, undone: 0, drift: 0 };
  #repairs = NO_WRITES;
  #missedEvents = false;
  #startedAt: number | undefined;

  constructor(
    settings: Settings,
    environment: Omit<ManagerOptions, "emit" | "backendStore">,
    onSummary: (summary: Summary) => void,
  ) {
    const { clock, logger, registry } = environment;
    const snapshot = this.#snapshot;
    setMaxListeners(0, this.#abortController.signal);
    this.#environment = environment;
    this.#onSummary = onSummary;
    const controllers =
      settings.mode === "alongside" ? ["endpointslice-controller" as const] : settings.controllers;
    this.#config = { ...settings, controllers, packing: resolvePacking(settings.maxEndpointsPerSlice) };
    this.#informers = new InformerFactory({ ...environment, signal: this.#abortController.signal }, settings);
    this.#metrics = createDryRunMetrics(registry, () => this.#driftDetector.driftedServiceCount);
    this.#latencyTracker = new LatencyTracker(snapshot, clock, {
      recordLatency: (ms, affectsTraffic) => {
        this.#latencies[affectsTraffic ? "traffic" : "other"].add(ms);
        this.#metrics.latency.observe(ms / 1000, String(affectsTraffic));
      },
      recordObservation: (observation) => {
        this.#counts[observation]++;
        this.#metrics.seen.add(observation);
      },
    });
    this.#driftDetector = new DriftDetector(snapshot, this.#config, clock, {
      onDrift: (inspected, findings) => this.#reportDrift(inspected, findings),
      onRecovery: (service) => logger.info({ service }, "a Service matches its desired state again"),
    });
    addEventHandlers({
      informers: this.#informers,
      snapshot,
      latencyTracker: this.#latencyTracker,
      driftDetector: this.#driftDetector,
      isTimed: (origin) => {
        if (origin === "read") this.#discardMeasurements();
        return (
          origin === "watch" && !this.readinessFailure && controllers.includes("endpointslice-controller")
        );
      },
    });
  }

  get readinessFailure(): string | undefined {
    if (this.#abortController.signal.aborted) return "stopping";
    const { lastError } = this.#informers;
    return lastError ?? (this.#startedAt === undefined ? "the caches have not synced yet" : undefined);
  }

  async start(): Promise<void> {
    const { controllers } = this.#config;
    const runsSliceController = controllers.includes("endpointslice-controller");
    const isNeeded: Record<InspectedKind, boolean> = {
      Service: true,
      Endpoints: true,
      Node: runsSliceController,
      Pod: runsSliceController || controllers.includes("endpoints-controller"),
      EndpointSlice: runsSliceController || controllers.includes("endpointslice-mirroring-controller"),
    };
    this.#metrics.register();
    const cacheSyncs = this.#informers.all.map((informer) => {
      const kind = informer.kind as InspectedKind;
      return isNeeded[kind]
        ? informer.waitForCacheSync()
        : this.#snapshot.unavailableKinds.set(kind, "it is not watched");
    });
    await Promise.all(cacheSyncs);
    this.#abortController.signal.throwIfAborted();
    this.#startedAt = this.#environment.clock.now();
    void this.#run();
  }

  async stop(): Promise<void> {
    this.#abortController.abort();
    await Promise.all(this.#informers.all.map((informer) => informer.waitUntilStopped()));
    this.#metrics.unregister();
    if (this.#startedAt !== undefined) this.#onSummary(this.#buildSummary(this.#startedAt));
  }

  async #run(): Promise<void> {
    const { clock } = this.#environment;
    const { signal } = this.#abortController;
    while (!signal.aborted) {
      if (this.readinessFailure) this.#discardMeasurements();
      else {
        if (this.#missedEvents) this.#driftDetector.resetTimers();
        this.#missedEvents = false;
        this.#latencyTracker.confirmGaps(clock.now() - DRIFT_THRESHOLD_MS);
        await this.#driftDetector.checkDirtyServices(signal);
      }
      await sleep(clock, CHECK_INTERVAL_MS, signal);
    }
  }

  /** After a watch failure, an apparent delay or difference may come from this process's stale cache. */
  #discardMeasurements(): void {
    this.#latencyTracker.forgetAll();
    this.#missedEvents = true;
  }

  #reportDrift(inspected: Subject, findings: readonly Finding[]): void {
    const { problem, pod, address, object, detail } = findings[0] as Finding;
    const verbs = planTakeover(this.#snapshot, inspected, this.#config);
    this.#counts.drift++;
    this.#repairs = addWrites(this.#repairs, verbs);
    this.#environment.logger.warn(
      {
        service: getObjectKey(inspected),
        differences: findings.length,
        first: { problem, pod, address, object, detail },
        wouldWrite: addWrites(NO_WRITES, verbs),
      },
      `a Service has differed from its desired state for ${DRIFT_THRESHOLD_MS / 1000} s`,
    );
  }

  #buildSummary(startedAt: number): Summary {
    const snapshot = this.#snapshot;
    const seconds = Math.round((this.#environment.clock.now() - startedAt) / 1000);
    const verbs = snapshot
      .listSubjects()
      .flatMap((inspected) => planTakeover(snapshot, inspected, this.#config));
    return {
      seconds,
      latency: this.#latencies.traffic.summarize(),
      otherLatency: this.#latencies.other.summarize(),
      undone: this.#counts.undone,
      unpublished: this.#latencyTracker.pendingChangeCount,
      gaps: this.#counts.gap,
      duplicates: this.#counts.duplicate,
      sliceWrites: this.#counts.write,
      stayedWrong: this.#counts.drift,
      repairs: this.#repairs,
      takeover: addWrites(NO_WRITES, verbs),
    };
  }
}

const NO_WRITES: Writes = { create: 0, update: 0, delete: 0 };

function addWrites(writes: Writes, verbs: readonly (keyof Writes)[]): Writes {
  const sum = { ...writes };
  for (const verb of verbs) sum[verb]++;
  return sum;
}
