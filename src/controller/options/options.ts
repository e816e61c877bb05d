import type { Registry } from "prom-client";
import type { KubeConfigLike } from "../../client/auth/kubeconfig-like.ts";
import type { Cluster } from "../../client/cluster.ts";
import type { ControllerName } from "../../reconcile/reconciler.ts";
import type { Clock } from "../../util/clock.ts";
import type { Logger } from "../../util/logger.ts";

/** Milliseconds, or a Go duration string such as `"1.5s"`. */
export type Duration = number | string;

/** The options that have no command-line flag. */
export interface HostOptions {
  /** The managed-by label of the slices that `publish` writes, such as `"inventory.example.com"`. */
  readonly managedBy?: string;
  /** Use this cluster instead of a kubeconfig, such as the `MemoryCluster` of `slicekeeper/testing`. */
  readonly cluster?: Cluster;
  /** A pino-compatible logger. By default nothing is logged. */
  readonly logger?: Logger;
  /** A prom-client registry that holds the metrics from `start` to `stop`. By default a private one. */
  readonly registry?: Registry;
  /** Aborting it stops the controller. */
  readonly signal?: AbortSignal;
  /** For tests in virtual time, with the `VirtualClock` of `slicekeeper/testing`. */
  readonly clock?: Clock;
}

/** One option for each flag of `slicekeeper run`. */
export interface FlagOptions {
  /**
   * A path or a client-node `KubeConfig`. By default `KUBECONFIG`, `~/.kube/config`, then the pod's
   * ServiceAccount.
   */
  readonly kubeconfig?: string | KubeConfigLike;
  /** The kubeconfig context. By default its `current-context`. */
  readonly context?: string;
  /** By default all three. May be empty if `managedBy` is set. */
  readonly controllers?: readonly ControllerName[];
  /** `"alongside"` manages only Services with the `slicekeeper/selector` annotation. @default "replace" */
  readonly mode?: "replace" | "alongside";
  /** Write nothing and take no Lease, and measure the running controller. @default false */
  readonly dryRun?: boolean;
  /** Manage this namespace only. */
  readonly namespace?: string;
  /** Manage only the namespaces that hash to shard I of N, as in `"0/3"`. */
  readonly shard?: `${number}/${number}`;
  /** The CIDRs of secondary-network addresses that may be published. By default none. */
  readonly networkCidrs?: string | readonly string[];
  /** Write only while holding a Lease. @default true */
  readonly leaderElection?: boolean;
  /** How long standbys wait after the leader's last renewal. @default "6s" */
  readonly leaseDuration?: Duration;
  /**
   * How long the leader writes after its last renewal, unless a renewal is in flight or a read confirms that
   * it holds the Lease.
   * @default "4s"
   */
  readonly renewDeadline?: Duration;
  /** How often the Lease is renewed. @default "1s" */
  readonly retryPeriod?: Duration;
  /** By default `slicekeeper`, followed by the mode or controllers, namespace and shard. */
  readonly leaseName?: string;
  /** @default "kube-system" */
  readonly leaseNamespace?: string;
  /** Fill every slice to this size. By default large Services get smaller slices than small ones. */
  readonly maxEndpointsPerSlice?: number;
  /** @default 1000 */
  readonly mirroringMaxEndpointsPerSubset?: number;
  /** Maximum concurrent syncs of the EndpointSlice controller. @default 50 */
  readonly concurrentServiceEndpointSyncs?: number;
  /** Maximum concurrent syncs of the mirroring controller. @default 50 */
  readonly mirroringConcurrentServiceEndpointSyncs?: number;
  /** Maximum concurrent syncs of the Endpoints controller. @default 50 */
  readonly concurrentEndpointSyncs?: number;
  /** How long pod changes are batched before slices are written. @default 0 */
  readonly endpointsliceUpdatesBatchPeriod?: Duration;
  /** How long Endpoints changes are batched before they are mirrored. @default 0 */
  readonly mirroringEndpointsliceUpdatesBatchPeriod?: Duration;
  /** How long pod changes are batched before Endpoints are written. @default 0 */
  readonly endpointUpdatesBatchPeriod?: Duration;
  /** Resync every Service at intervals of 1 to 2 times this value; 0 disables resyncs. @default "12h" */
  readonly minResyncPeriod?: Duration;
  /** Maximum writes per second. By default there is no limit. */
  readonly kubeApiQps?: number;
  /** Writes allowed in a burst under `kubeApiQps`. @default 30 */
  readonly kubeApiBurst?: number;
  /**
   * Maximum concurrent write requests. Stalled requests count against a separate limit of 12 times this
   * value.
   * @default 64
   */
  readonly maxWritesInFlight?: number;
  /** Maximum slice bytes written per second, multiplied by the Node count; 0 is no limit. @default "1G" */
  readonly writeBudget?: number | string;
  /** Maximum worker threads; 0 plans on the main thread. By default the CPU count minus 1, from 1 to 4. */
  readonly workers?: number;
  /** Minimum endpoint count at which a job runs on a worker thread. @default 10000 */
  readonly poolThreshold?: number;
  /** Number of partitions of the workqueues and indexes. Unrelated to `shard`. @default 16 */
  readonly queueShards?: number;
  /** Serve /healthz, /readyz and /metrics on this port; 0 picks a free one. By default no server starts. */
  readonly port?: number;
  /** The listening addresses, comma-separated. @default "127.0.0.1" */
  readonly bindAddress?: string;
  /** Also serve /debug/cpu and /debug/heap, to loopback only. @default false */
  readonly profiling?: boolean;
}

/** Like `Partial`, but also accepts an explicit `undefined`, which counts as absent. */
export type Optional<T> = { readonly [Name in keyof T]?: T[Name] | undefined };

export interface Options extends Optional<FlagOptions>, Optional<HostOptions> {}
