import type { FlagOptions, HostOptions, Optional } from "../controller/options/options.ts";
import { systemClock } from "../util/clock.ts";
import { silentLogger } from "../util/logger.ts";
import { WatchPool } from "./watch-pool.ts";

export interface WatchOptions
  extends Optional<Pick<FlagOptions, "kubeconfig" | "context">>,
    Optional<Pick<HostOptions, "cluster" | "logger" | "signal" | "clock">> {}

interface SharedClient {
  /** The `cluster` or `kubeconfig` option. With `context`, it identifies the client. */
  readonly source: unknown;
  readonly context: string | undefined;
  readonly watchPool: Promise<WatchPool>;
  readonly abortController: AbortController;
  refCount: number;
}

const clients = new Set<SharedClient>();

/** Returns a reference-counted client, which calls with the same cluster or kubeconfig and context share. */
export function acquireClient(options: WatchOptions): { watchPool: Promise<WatchPool>; release(): void } {
  const { cluster, kubeconfig, context } = options;
  const source = cluster ?? kubeconfig;
  const client =
    [...clients].find((candidate) => candidate.source === source && candidate.context === context) ??
    createClient(source, options);
  clients.add(client);
  client.refCount++;
  return {
    watchPool: client.watchPool,
    release() {
      if (--client.refCount > 0) return;
      clients.delete(client);
      client.abortController.abort();
    },
  };
}

function createClient(source: unknown, options: WatchOptions): SharedClient {
  const { kubeconfig, context, logger = silentLogger, clock = systemClock } = options;
  const abortController = new AbortController();
  const connect = async () =>
    options.cluster ??
    (await import("../client/rest-client.ts")).connect({
      kubeconfig,
      context,
      logger,
      signal: abortController.signal,
    });
  const watchPool = connect().then((cluster) => new WatchPool({ cluster, clock, logger }));
  return { source, context, watchPool, abortController, refCount: 0 };
}
