import type { Backend } from "./api/backend.ts";
import { getObjectKey } from "./api/service.ts";
import type { ApiServer } from "./client/rest-client.ts";
import { BackendStore } from "./controller/backend-store.ts";
import { Manager } from "./controller/manager.ts";
import type { BackendChanges } from "./controller/options/backends.ts";
import { parseBackends, parseChanges, parseServiceName } from "./controller/options/backends.ts";
import { resolveOptions } from "./controller/options/flags.ts";
import type { Options } from "./controller/options/options.ts";
import type { Emit, SyncEvents } from "./controller/reporter.ts";
import { DryRun } from "./inspect/dry-run/dry-run.ts";
import type { Summary } from "./inspect/dry-run/summary.ts";
import type { HealthServer } from "./telemetry/health-server.ts";
import { createRegistry } from "./telemetry/metric-set.ts";
import { registerClientMetrics, registerProcessMetrics } from "./telemetry/process-metrics.ts";
import { systemClock } from "./util/clock.ts";
import { Emitter } from "./util/emitter.ts";
import { callGuarded } from "./util/guard.ts";
import { getShardIndex } from "./util/hash.ts";
import { getErrorMessage, guardLogger, silentLogger } from "./util/logger.ts";

export interface ControllerEvents extends SyncEvents {
  /** Emitted when a dry run stops. */
  summary: Summary;
}

/** The interface that `Manager` and `DryRun` share. */
type Runner = Pick<Manager, "start" | "stop" | "isLeader" | "readinessFailure" | "livenessFailure">;

/**
 * The controllers, embedded in your process. Nothing runs before `start`, and no resource remains after
 * `stop`.
 */
export interface Controller extends AsyncDisposable {
  /**
   * Resolves once the caches have synced, and retries while the API server is unavailable. If it rejects, the
   * controller has already stopped. A stopped controller cannot restart.
   */
  start(): Promise<void>;
  /** Waits up to 2 s for writes in flight, releases the Lease, and closes every socket, timer and thread. */
  stop(): Promise<void>;
  /** Adds a listener, and returns a function that removes it. */
  on<Type extends keyof ControllerEvents>(
    type: Type,
    listener: (event: ControllerEvents[Type]) => void,
  ): () => void;
  /**
   * Replaces all backends of the Service `NAMESPACE/NAME`, or applies `BackendChanges`. Requires the option
   * `managedBy`. Resolves once the change is published or superseded, and immediately on a standby. If the
   * Service does not exist, it waits for its creation. Rejects with a `TypeError`, and changes nothing, if a
   * backend is malformed.
   */
  publish(service: string, backends: readonly Backend[] | BackendChanges): Promise<void>;
  /**
   * Frees the memory of the backend list of `service`, once it is published. The slices remain; to empty
   * them, publish an empty list first.
   */
  forget(service: string): void;
  /** The registry's metrics, in Prometheus' text format. */
  metrics(): Promise<string>;
  /** The result of /readyz: the caches have synced and every watch is healthy. */
  readonly ready: boolean;
  /** Whether this replica may write. Without leader election, true while it runs. */
  readonly leader: boolean;
  /** The listening port, if the `port` option is set. */
  readonly port: number | undefined;
}

/** Throws a `TypeError` if an option is invalid. */
export function createController(options: Options = {}): Controller {
  const settings = resolveOptions(options);
  const { clock = systemClock, registry = createRegistry(), signal } = options;
  const logger = guardLogger(options.logger ?? silentLogger);
  const { on, emit } = new Emitter<ControllerEvents>(["write", "sync", "error", "summary"], logger);
  const backendStore = new BackendStore();
  const lifetime = new AbortController();
  let server: HealthServer | undefined;
  let runner: Runner | undefined;
  let starting: Promise<void> | undefined;
  let stopping: Promise<void> | undefined;

  const getReadinessFailure = (): string | undefined => (runner ? runner.readinessFailure : "starting");
  const throwIfStopped = (): void => {
    signal?.throwIfAborted();
    if (stopping) throw new Error("the controller was stopped");
  };

  const logStopError = (error: unknown): void =>
    logger.error({ error: getErrorMessage(error) }, "a cleanup step failed during stop");
  const cleanUpOnStop = (cleanUp: () => void): void =>
    lifetime.signal.addEventListener("abort", () => callGuarded(cleanUp, logStopError));

  async function start(): Promise<void> {
    throwIfStopped();
    signal?.addEventListener("abort", stop);
    const { kubeconfig, context, controllers, mode, dryRun } = settings;
    let apiServer: ApiServer | undefined;
    const { countRequest, unregister } = registerClientMetrics(registry, () => apiServer?.certificateExpiry);
    cleanUpOnStop(unregister);
    // A host that passes `registry` collects its own process metrics.
    if (!options.registry) cleanUpOnStop(registerProcessMetrics(registry));
    if (!options.cluster) {
      // Imported lazily: unbundled, client-node uses 60 MiB, and a caller that passes `cluster` does not need
      // it.
      const { connect } = await import("./client/rest-client.ts");
      const { signal } = lifetime;
      apiServer = await connect({ kubeconfig, context, logger, signal, onResult: countRequest });
    }
    if (settings.port !== undefined) await startHealthServer(settings.port);
    const dependencies = { cluster: options.cluster ?? (apiServer as ApiServer), clock, logger, registry };
    throwIfStopped();
    runner = dryRun
      ? new DryRun(settings, dependencies, (summary) => emit("summary", summary))
      : new Manager(settings, { ...dependencies, backendStore, emit: emit as Emit });
    await runner.start();
    logger.info({ controllers, mode, dryRun, leader: runner.isLeader }, "started");
  }

  async function startHealthServer(port: number): Promise<void> {
    const { bindAddress, profiling } = settings;
    const { startHealthServer: serve } = await import("./telemetry/health-server.ts");
    const profilers = profiling ? await import("./telemetry/profiler.ts") : undefined;
    throwIfStopped();
    server = await serve([...new Set(bindAddress.split(","))], port, {
      getReadinessFailure,
      getLivenessFailure: () => runner?.livenessFailure,
      collectMetrics: () => registry.metrics(),
      profiler: profilers?.startProfiler(lifetime.signal),
    });
    logger.info({ address: bindAddress, port: server.port }, "serving");
  }

  function publish(service: string, backends: readonly Backend[] | BackendChanges): Promise<void> {
    const { managedBy, namespace, shard } = settings;
    const ref = parseServiceName(service);
    if (!managedBy) throw new TypeError("publish needs the option managedBy");
    if (namespace && ref.namespace !== namespace)
      throw new TypeError(`${service} is outside the namespace ${namespace}`);
    throwIfStopped();
    // A host may publish every list to every shard, so lists of other shards are validated and ignored.
    const isOtherShard = shard !== undefined && getShardIndex(ref.namespace, shard.count) !== shard.index;
    if (Array.isArray(backends)) {
      const list = parseBackends(backends);
      return isOtherShard ? Promise.resolve() : backendStore.replace(service, list);
    }
    const { upserts, removedIds } = parseChanges(backends as BackendChanges);
    return isOtherShard ? Promise.resolve() : backendStore.update(service, upserts, removedIds);
  }

  function stop(): Promise<void> {
    stopping ??= (async () => {
      signal?.removeEventListener("abort", stop);
      await runner?.stop().catch(logStopError);
      backendStore.stop();
      // Aborts a `start` that is waiting for an exec plugin or a request.
      lifetime.abort();
      await starting?.catch(() => {});
      await server?.close();
    })();
    return stopping;
  }

  return {
    async start() {
      if (stopping) throwIfStopped();
      starting ??= start();
      try {
        await starting;
      } catch (error) {
        const wasStopped = stopping !== undefined;
        await stop();
        if (wasStopped) throwIfStopped();
        throw error;
      }
    },
    stop,
    [Symbol.asyncDispose]: stop,
    on,
    publish(service, backends) {
      // An async function would wrap the promise, and the wrapper's rejection would be unhandled.
      try {
        return publish(service, backends);
      } catch (error) {
        return Promise.reject(error);
      }
    },
    forget: (service) => backendStore.forget(getObjectKey(parseServiceName(service))),
    metrics: () => registry.metrics(),
    get ready() {
      return getReadinessFailure() === undefined;
    },
    get leader() {
      return !stopping && (runner?.isLeader ?? false);
    },
    get port() {
      return server?.port;
    },
  };
}
