import type { Ref } from "../client/cluster.ts";
import type { InformerScope } from "../informer/factory.ts";
import { DEFAULT_PACKING, type Packing } from "../planner/packing.ts";
import type { ControllerName } from "../reconcile/reconciler.ts";

/** The thresholds for large Services. No option sets them; the simulation lowers them. */
export interface Sizes {
  readonly packing: Packing;
  /** The maximum number of keys of each priority in one round. */
  readonly roundSize: number;
  /**
   * The minimum address count at which an Endpoints' sorted addresses are cached. Fewer are cheaper to
   * rebuild.
   */
  readonly minCachedAddresses: number;
}

export const DEFAULT_SIZES: Sizes = { packing: DEFAULT_PACKING, roundSize: 2000, minCachedAddresses: 50 };

/** The validated options, with defaults applied. Durations are in milliseconds. */
export interface Settings extends InformerScope {
  readonly controllers: readonly ControllerName[];
  readonly mode: "replace" | "alongside";
  readonly dryRun: boolean;
  readonly managedBy: string | undefined;
  readonly leaderElection: boolean;
  readonly leaseDuration: number;
  readonly renewDeadline: number;
  readonly retryPeriod: number;
  readonly leaseName: string | undefined;
  readonly leaseNamespace: string;
  readonly maxEndpointsPerSlice: number | undefined;
  readonly mirroringMaxEndpointsPerSubset: number;
  readonly concurrentServiceEndpointSyncs: number;
  readonly mirroringConcurrentServiceEndpointSyncs: number;
  readonly concurrentEndpointSyncs: number;
  readonly endpointsliceUpdatesBatchPeriod: number;
  readonly mirroringEndpointsliceUpdatesBatchPeriod: number;
  readonly endpointUpdatesBatchPeriod: number;
  readonly minResyncPeriod: number;
  readonly kubeApiQps: number | undefined;
  readonly kubeApiBurst: number | undefined;
  readonly maxWritesInFlight: number;
  readonly writeBudget: number;
  readonly workers: number;
  readonly poolThreshold: number;
  readonly queueShards: number;
  readonly sizes: Sizes;
}

const SHORT_NAMES: Readonly<Record<ControllerName, string>> = {
  "endpointslice-controller": "slices",
  "endpointslice-mirroring-controller": "mirroring",
  "endpoints-controller": "endpoints",
};

export function getLeaseRef(settings: Settings): Ref {
  return { namespace: settings.leaseNamespace, name: getLeaseName(settings) };
}

/**
 * Returns a Lease name that is unique to the scope of the settings. Namespaces have no dots, so names cannot
 * collide.
 */
export function getLeaseName(settings: Settings): string {
  const { leaseName, mode, controllers, managedBy, namespace, shard } = settings;
  const hasAllControllers = !managedBy && controllers.length === Object.keys(SHORT_NAMES).length;
  const controllerNames = !hasAllControllers && controllers.map((name) => SHORT_NAMES[name]).join("-");
  const parts = [
    // Alongside mode runs one controller, regardless of `controllers`.
    mode === "alongside" ? mode : controllerNames,
    namespace && `namespace-${namespace}`,
    managedBy && `host.${managedBy}`,
    shard && `shard-${shard.index}-of-${shard.count}`,
  ];
  // An explicit `leaseName` still gets the shard suffix.
  return [leaseName ?? "slicekeeper", ...(leaseName ? parts.slice(-1) : parts)].filter(Boolean).join(".");
}
