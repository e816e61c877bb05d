import { setMaxListeners } from "node:events";
import type { Registry } from "prom-client";
import type { InformerContext } from "../informer/context.ts";
import { InformerFactory } from "../informer/factory.ts";
import { resolvePacking } from "../planner/packing.ts";
import { PlannerPool } from "../planner/pool/pool.ts";
import type { WorkerThreads } from "../planner/pool/threads.ts";
import { ApiErrorTracker } from "../reconcile/api-error-tracker.ts";
import { RetryBudget } from "../reconcile/backoff/admission-retry.ts";
import { QuotaTracker } from "../reconcile/quota-tracker.ts";
import type { Reconciler } from "../reconcile/reconciler.ts";
import type { SyncContext, SyncReport } from "../reconcile/sync-context.ts";
import { SyncRunner } from "../reconcile/sync-runner.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import { Tracker } from "../reconcile/tracker/tracker.ts";
import { WriteLimiter, type WriteLimits } from "../reconcile/write-limiter.ts";
import { Writer } from "../reconcile/writer.ts";
import { EventRecorder } from "../telemetry/event-recorder.ts";
import { createMetrics, type Metrics } from "../telemetry/metrics.ts";
import { sleep, waitWithTimeout } from "../util/clock.ts";
import { BULK } from "../workqueue/priority.ts";
import { checkPermissions } from "./access-review.ts";
import type { BackendStore } from "./backend-store.ts";
import { CacheSync } from "./cache-sync.ts";
import type { ControllerContext, ControllerInstance } from "./context.ts";
import { warnAboutEndpointSelectors } from "./endpoint-selectors.ts";
import { FormerSelectors } from "./former-selectors.ts";
import { createGaugeReaders } from "./gauges.ts";
import { enqueueFullSync } from "./handlers/enqueue.ts";
import { handleHostEvent } from "./handlers/host.ts";
import { handleNewTerm } from "./handlers/leadership.ts";
import { registerHandlers } from "./handlers/register.ts";
import { createControllers } from "./instances.ts";
import { LeaderElector } from "./leader-election/leader-elector.ts";
import { LivenessChecker } from "./liveness-checker.ts";
import { type Emit, Reporter } from "./reporter.ts";
import { Resyncer, runPeriodicResync } from "./resync.ts";
import type { Settings } from "./settings.ts";

export interface ManagerOptions extends Omit<InformerContext, "signal"> {
  readonly registry: Registry;
  readonly emit: Emit;
  readonly backendStore: BackendStore;
  /** Replaces the pool's worker threads in tests. */
  readonly threads?: WorkerThreads;
}

/** How long `stop` waits for writes in flight, and again for the Lease release. The next leader repeats the rest. */
const STOP_GRACE_MS = 2000;
/** `stop` does not wait for a write that has been in flight for this long. */
const STALLED_WRITE_MS = 3000;

/** Creates the informers, the controllers and the leader elector, and starts and stops them in order. */
export class Manager {
  readonly #context: ControllerContext;
  readonly #syncContext: SyncContext;
  readonly #informerAbort = new AbortController();
  readonly #electionAbort = new AbortController();
  readonly #writeLimiter: WriteLimiter;
  readonly #recorder: EventRecorder;
  readonly #livenessChecker: LivenessChecker;
  readonly #backendStore: BackendStore;
  readonly #elector: LeaderElector | undefined;
  #phase: "new" | "syncing" | "running" | "stopping" | "stopped" = "new";

  constructor(settings: Settings, options: ManagerOptions) {
    const { cluster, clock, logger, registry, emit, backendStore, threads } = options;
    const { maxEndpointsPerSlice, workers, poolThreshold: threshold } = settings;
    const informerContext = { cluster, clock, logger, signal: this.#informerAbort.signal };
    setMaxListeners(0, informerContext.signal);
    const informers = new InformerFactory(informerContext, settings);
    const { largeFill } = resolvePacking(maxEndpointsPerSlice, settings.sizes.packing);
    const onJob = (executor: "pool" | "inline"): void => metrics.jobs.add(executor);
    const base: Omit<ControllerContext, "metrics" | "reporter"> = {
      ...informerContext,
      settings,
      informers,
      tracker: new Tracker(settings.queueShards, largeFill, (since) => {
        for (const { hasSynced, freshness } of informers.all) if (hasSynced) void freshness.confirmAll(since);
      }),
      pool: new PlannerPool({ workers, threshold, logger, threads, onJob }),
      quotas: new QuotaTracker(clock),
      controllers: [],
      startedControllers: [],
      autoHintsEntries: new Set(),
      formerSelectors: new FormerSelectors((key) =>
        this.#context.controllers.some(({ queue }) => queue.has(key)),
      ),
      electedAt: -Infinity,
      isLeader: () => this.isLeader,
      recordEvent: (event) => {
        if (this.isLeader) this.#recorder.record(event);
      },
    };
    const metrics: Metrics = createMetrics(registry, createGaugeReaders(base));
    const context = { ...base, metrics, reporter: new Reporter({ ...base, metrics }, emit) };
    context.controllers.push(...createControllers(context, backendStore));
    registerHandlers(context);

    const apiErrors = new ApiErrorTracker(clock);
    const writeLimiter = new WriteLimiter(clock, getWriteLimits(settings), () => apiErrors.isOverloaded);
    this.#context = context;
    this.#syncContext = {
      ...base,
      writer: new Writer({ cluster, clock, informers, limiter: writeLimiter, apiErrors }),
      retries: new RetryBudget(),
      reporter: {
        reportConfirmation: () => metrics.confirmations.add(),
        reportSync: (report) => this.#handleSyncReport(report),
        reportConditions: context.reporter.reportConditions,
      },
    };
    this.#writeLimiter = writeLimiter;
    this.#recorder = new EventRecorder(cluster, clock, logger);
    this.#livenessChecker = new LivenessChecker(context, writeLimiter);
    this.#backendStore = backendStore;
    if (!settings.leaderElection) return;
    const electionContext = { ...informerContext, signal: this.#electionAbort.signal };
    this.#elector = new LeaderElector(electionContext, settings, {
      recorder: this.#recorder,
      getHealthFailure: () => this.readinessFailure ?? apiErrors.accessDenial,
      shouldRepeatOffer: () => (this.#getLeadershipFailure() ?? apiErrors.accessDenial) !== undefined,
      onStoppedLeading: () => backendStore.resolveAll(),
      onStartedLeading: (isNewTerm) => {
        // Caches that are listed after the election already contain the previous leader's writes.
        if (isNewTerm && this.#phase !== "new") handleNewTerm(context);
        for (const { queue } of context.controllers) queue.wake();
      },
    });
  }

  get isLeader(): boolean {
    return this.#elector?.isLeader ?? true;
  }

  /** The reason why /readyz fails, or undefined. */
  get readinessFailure(): string | undefined {
    if (this.#phase === "stopping" || this.#phase === "stopped") return "stopping";
    const { lastError } = this.#context.informers;
    if (this.#phase === "running") return lastError ?? this.#elector?.authorizationFailure;
    return lastError ?? this.#elector?.watchFailure ?? "the caches have not synced yet";
  }

  /** The reason why /healthz fails, or undefined. */
  get livenessFailure(): string | undefined {
    return this.#phase === "syncing" || this.#phase === "running" ? this.#livenessChecker.check() : undefined;
  }

  /** Starts each controller when its own inputs have synced, and resolves when all have started. */
  async start(): Promise<void> {
    const context = this.#context;
    const { clock, signal, informers, tracker, controllers } = context;
    context.metrics.register();
    await this.#elector?.start();
    signal.throwIfAborted();
    this.#phase = "syncing";
    this.#backendStore.connect({
      isLeader: context.isLeader,
      getServiceUid: (key) =>
        informers.services.hasSynced ? (tracker.find(key)?.service?.uid ?? "") : undefined,
      enqueue: (key, change) => handleHostEvent(context, key, change),
    });
    if (!this.isLeader) this.#backendStore.resolveAll();
    const caches = new CacheSync(context);
    const synced = new Set<ControllerInstance>();
    const starts = controllers.map(async (controller) => {
      await caches.waitForInputs(controller.reconciler);
      synced.add(controller);
      // Controllers whose inputs sync in the same turn of the event loop share one resync.
      await sleep(clock, 0);
      await this.#startControllers(controllers.filter((other) => synced.has(other)));
    });
    // Readiness waits for this, so that a rollout stops at a pod that will exit for a missing RBAC permission.
    const accessReview = caches.firstSynced.then(() => {
      void warnAboutEndpointSelectors(context);
      return checkPermissions(context);
    });
    void runPeriodicResync(context);
    await Promise.all([caches.allSynced, accessReview, ...starts]);
    signal.throwIfAborted();
    this.#phase = "running";
  }

  /** Starts the controllers in `synced` that have not started, with a resync of every Service. */
  async #startControllers(synced: readonly ControllerInstance[]): Promise<void> {
    const context = this.#context;
    context.signal.throwIfAborted();
    const starting = synced.filter((controller) => !context.startedControllers.includes(controller));
    if (starting.length === 0) return;
    context.startedControllers.push(...starting);
    const isStarting = (candidate: Reconciler) => starting.some(({ reconciler }) => reconciler === candidate);
    const enqueue = (entry: ServiceEntry): void =>
      enqueueFullSync(context, entry, entry.service?.createdAt, BULK, isStarting);
    await new Resyncer(context, starting).run(enqueue, () => {
      for (const { reconciler, queue } of starting)
        queue.start(new SyncRunner(reconciler, this.#syncContext, (key) => queue.wake(key)).sync);
    });
  }

  /** Reports a sync, and enqueues its namespace if its Services must free slices for a quota. */
  #handleSyncReport(report: SyncReport): void {
    const { signal, reporter, quotas, tracker } = this.#context;
    const { result, results, failureCount } = report;
    const { namespace } = report.entry;
    // A read that `stop` aborted is not a sync failure.
    if ((signal.aborted && result === "error" && results.length === 0) || this.#phase === "stopped") return;
    reporter.reportSync(report);
    if (!quotas.recordResults(namespace, results, failureCount)) return;
    for (const entry of tracker.entries())
      if (entry.namespace === namespace) enqueueFullSync(this.#context, entry);
  }

  /**
   * Returns the reason to offer the Lease again, or undefined. A pending or failing list of Endpoints does not count while
   * a controller works without them: if no standby took the first offer, all replicas share the cause.
   */
  #getLeadershipFailure(): string | undefined {
    const { informers, controllers, startedControllers } = this.#context;
    const { all, endpoints } = informers;
    const independent = controllers.filter(
      ({ reconciler }) => reconciler.enabled && !reconciler.inputs.includes("endpoints"),
    );
    const areStarted = independent.every((controller) => startedControllers.includes(controller));
    if (!endpoints.cache.isListing || independent.length === 0 || !areStarted) return this.readinessFailure;
    const failing = all.find((informer) => informer !== endpoints && informer.lastError);
    return failing?.lastError ?? this.#elector?.authorizationFailure;
  }

  /** Waits for the writes in flight, unless they have stalled, and then releases the Lease. */
  async stop(): Promise<void> {
    const { clock, controllers, informers, pool, metrics } = this.#context;
    this.#phase = "stopping";
    const drained = Promise.all(controllers.map(({ queue }) => queue.shutDown()));
    this.#writeLimiter.close();
    this.#informerAbort.abort();
    const untilStalledMs = this.#writeLimiter.lastSentAt + STALLED_WRITE_MS - clock.now();
    await waitWithTimeout(clock, Math.min(STOP_GRACE_MS, untilStalledMs), drained);
    this.#phase = "stopped";
    this.#electionAbort.abort();
    const watches = informers.all.map((informer) => informer.waitUntilStopped());
    const requests = Promise.all([this.#elector?.release(), this.#recorder.close(), ...watches]);
    // On a slow server, allow the release its two round trips, or a standby must wait for a long Lease to expire.
    const graceMs = STOP_GRACE_MS + 2 * (this.#elector?.slowRoundTripMs ?? 0);
    await Promise.all([waitWithTimeout(clock, graceMs, requests), pool.close()]);
    metrics.unregister();
  }
}

export function getWriteLimits(settings: Settings): WriteLimits {
  const { maxWritesInFlight, writeBudget, shard, kubeApiQps, kubeApiBurst } = settings;
  return {
    maxInFlight: maxWritesInFlight,
    fanOutBytesPerSecond: writeBudget,
    shardCount: shard?.count ?? 1,
    // If only one of `kubeApiQps` and `kubeApiBurst` is set, the other has kube-controller-manager's default.
    qps: kubeApiQps ?? (kubeApiBurst ? 20 : 0),
    burst: kubeApiBurst ?? 30,
  };
}
