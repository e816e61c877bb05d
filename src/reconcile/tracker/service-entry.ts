import { type Endpoints, isGenerated, type Slice } from "../../api/published.ts";
import type { Service } from "../../api/service.ts";
import type { PodSubset, PodSubsets } from "../../planner/desired/pod-subsets.ts";
import { SliceIndex } from "../../planner/slice-index.ts";
import type { AutoHints } from "../../planner/topology/auto-hints.ts";
import type { Safeguard } from "../../planner/topology/zone-shares.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import type { EffectResult } from "../protocol.ts";
import { Mutex } from "./mutex.ts";
import type { SyncState } from "./sync-state.ts";

/** Values computed for one version of a Service. Most Services need none of them. */
export interface DerivedState {
  /** The Auto hints, keyed by manager. */
  hints?: ReadonlyMap<string, AutoHints>;
  /** The pods of a large Endpoints. `publishedIn` is the object that is known to contain `subsets`. */
  addresses?: {
    readonly pods: PodSubsets;
    subsets: readonly PodSubset[];
    publishedIn: Endpoints | undefined;
  };
  /** By manager, the keys that wait for free capacity because a terminating Service gets no new slice. */
  unassignedKeys?: ReadonlyMap<string, readonly string[]>;
  /**
   * By address family: the addresses that were ready when the handover began, and the keys that the successor
   * still lacked.
   */
  handover?: Map<string, { readonly initiallyReady: ReadonlySet<string>; uncoveredKeys: string[] }>;
  /** The Endpoints for which a LeftoverEndpointsKept Event was recorded. */
  reportedEndpoints?: Endpoints;
}

/**
 * One manager's state for a Service, and the mutex that a sync holds. Informer events never take the mutex.
 */
export interface LockedState {
  readonly mutex: Mutex;
  state: SyncState;
  /** Set while the sync waits for a read. `takeResult` is set once that has ended. */
  suspension?: { readonly takeResult?: () => EffectResult } | undefined;
  /** The objects that are being read because their withdrawal conflicted. */
  readingNames?: Set<string>;
  /** The number of consecutive failures of withdrawal-only rounds and their reads. */
  withdrawalFailureCount: number;
}

const NO_SLICES = new SliceIndex(0);

/** The objects and the state for one Service key, whether or not the Service exists. */
export class ServiceEntry {
  readonly key: string;
  readonly namespace: string;
  readonly name: string;
  service: Service | undefined;
  endpoints: Endpoints | undefined;
  /** The cached slices, by managed-by label. */
  readonly slices = new Map<string, SliceIndex>();
  /** By manager. */
  readonly states = new Map<string, LockedState>();
  /** The state of a manager that has not synced this key yet. */
  initialState: SyncState;
  derived: DerivedState | undefined;
  podChangedAt = -Infinity;
  /** The decaying count of additions, as of `podChangedAt`. */
  recentAdditionCount = 0;
  /** By manager and family, the state of Auto hints that the last Event reported. */
  reportedHints: Map<string, Safeguard | "on"> | undefined;
  /** By manager and reason, the message and the time of the last Event for a condition. */
  reportedConditions: Map<string, { readonly message: string; readonly at: number }> | undefined;
  /** The address families in which a slice was deleted. */
  deletedFamilies: readonly string[] | undefined;
  /** The uid of the Endpoints that we last reconciled. It is deleted at once if the Service is deleted. */
  managedEndpointsUid: string | undefined;
  /** An Endpoints without a Service, and when that was first observed. */
  orphan: { readonly uid: string; readonly since: number } | undefined;

  constructor(key: string, initialState: SyncState) {
    this.key = key;
    this.initialState = initialState;
    [this.namespace = "", this.name = ""] = key.split("/");
  }

  getSlices(manager: string): SliceIndex {
    return this.slices.get(manager) ?? NO_SLICES;
  }

  /** Yields the slices that `manager` may delete once it no longer manages the Service. */
  *iterateGeneratedSlices(manager: string): Generator<Slice> {
    for (const slice of this.getSlices(manager).listAll()) if (isGenerated(slice)) yield slice;
  }

  *iterateSlices(): Generator<Slice> {
    for (const index of this.slices.values()) yield* index.listAll();
  }

  getState(manager: string): SyncState {
    return this.states.get(manager)?.state ?? this.initialState;
  }

  getLockedState(manager: string): LockedState {
    return getOrCreate(this.states, manager, () => ({
      mutex: new Mutex(),
      state: this.initialState,
      withdrawalFailureCount: 0,
    }));
  }

  ensureDerived(): DerivedState {
    this.derived ??= {};
    return this.derived;
  }
}
