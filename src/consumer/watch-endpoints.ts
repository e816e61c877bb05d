import type { FullBackend } from "../api/backend.ts";
import { parseServiceName } from "../controller/options/backends.ts";
import { systemClock } from "../util/clock.ts";
import { Emitter } from "../util/emitter.ts";
import { guardLogger, silentLogger } from "../util/logger.ts";
import { BackendSet, type EndpointsChange } from "./backend-set.ts";
import { acquireClient, type WatchOptions } from "./clients.ts";
import type { SliceSubscriber } from "./slice-watch.ts";
import type { Subscription } from "./watch-pool.ts";

export interface WatchEvents {
  change: EndpointsChange;
  /** The watch failed or stalled. `backends` keeps its last value, and the watch is retried indefinitely. */
  lost: { readonly error: Error };
  /** The watch recovered after `lost`. */
  restored: Record<string, never>;
}

/** The backends of one Service, kept up to date. */
export interface EndpointsWatch extends AsyncDisposable {
  /** All backends, ready or not, without duplicates. A change replaces the array and never mutates it. */
  readonly backends: readonly FullBackend[];
  /** False from `lost` until `restored`, and after `close`. */
  readonly live: boolean;
  /** Adds a listener, and returns a function that removes it. */
  on<Type extends keyof WatchEvents>(type: Type, listener: (event: WatchEvents[Type]) => void): () => void;
  close(): Promise<void>;
}

/**
 * How long backends are retained after the last slice reuse. The built-in controller writes the next slice
 * within this time, even when it is rate-limited.
 */
const RETENTION_MS = 2000;
const OPTION_NAMES: readonly string[] = ["kubeconfig", "context", "cluster", "logger", "signal", "clock"];

/**
 * Watches the EndpointSlices of `service` (`NAMESPACE/NAME`), from any controller, with read-only access.
 * Resolves after the initial list. Retries while the API server is unavailable, and rejects if it refuses the
 * request.
 */
export async function watchEndpoints(service: string, options: WatchOptions = {}): Promise<EndpointsWatch> {
  const ref = parseServiceName(service);
  const { clock = systemClock, signal } = options;
  const logger = guardLogger(options.logger ?? silentLogger);
  for (const name of Object.keys(options))
    if (!OPTION_NAMES.includes(name)) throw new TypeError(`unknown option ${name}`);
  signal?.throwIfAborted();

  const { on, emit } = new Emitter<WatchEvents>(["change", "lost", "restored"], logger);
  const backendSet = new BackendSet();
  const initialSync = createDeferred();
  let state: "live" | "lost" | "closed" = "live";
  let cancelRetention = (): void => {};
  let subscription: Subscription | undefined;
  const subscriber: SliceSubscriber = {
    setSlice(name, slice) {
      if (!backendSet.setSlice(name, slice)) return;
      cancelRetention();
      cancelRetention = clock.after(RETENTION_MS, () => {
        backendSet.releaseRetained();
        subscription?.scheduleFlush();
      });
    },
    flush() {
      const change = backendSet.flush();
      initialSync.resolve();
      if (change) emit("change", change);
    },
    onHealthChange(problem) {
      if (state !== (problem ? "live" : "lost")) return;
      state = problem ? "lost" : "live";
      if (problem) emit("lost", { error: new Error(problem) });
      else emit("restored", {});
    },
  };

  const client = acquireClient({ ...options, logger });
  async function close(): Promise<void> {
    if (state === "closed") return;
    state = "closed";
    signal?.removeEventListener("abort", close);
    initialSync.reject(signal?.reason);
    cancelRetention();
    await subscription?.unsubscribe();
    client.release();
  }
  signal?.addEventListener("abort", close);
  client.watchPool
    .then((watchPool) => {
      if (state === "closed") return;
      subscription = watchPool.subscribe(ref, subscriber);
      return subscription.ready;
    })
    .catch(initialSync.reject);
  try {
    await initialSync.promise;
  } catch (error) {
    await close();
    throw error;
  }
  return {
    get backends() {
      return backendSet.backends;
    },
    get live() {
      return state === "live";
    },
    on,
    close,
    [Symbol.asyncDispose]: close,
  };
}

/** Equivalent to `Promise.withResolvers`, which Node 20 lacks. */
function createDeferred() {
  let [resolve, reject] = [(): void => {}, (_error: unknown): void => {}];
  const promise = new Promise<void>((...resolvers) => {
    [resolve, reject] = resolvers;
  });
  return { promise, resolve, reject };
}
