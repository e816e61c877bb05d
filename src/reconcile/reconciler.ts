import type { InputCache } from "../planner/desired/source.ts";
import type { WithdrawalRequest, WithdrawalWrite } from "../planner/plan-withdrawals.ts";
import type { Write } from "../planner/writes.ts";
import type { ChangeSet, WorkBatch, WorkSplitter } from "../workqueue/change-set.ts";
import type { WritePlan, WriteResult } from "./protocol.ts";
import type { ServiceEntry } from "./tracker/service-entry.ts";

export type ControllerName =
  "endpointslice-controller" | "endpointslice-mirroring-controller" | "endpoints-controller";

/** A controller's name, or `"host"` for the backends that a host publishes. */
export type PublisherName = ControllerName | "host";

/**
 * The part of a sync that is specific to one controller: which Services it manages, and which writes they
 * need.
 */
export interface Reconciler {
  readonly controller: PublisherName;
  readonly queueName: string;
  /** The kind that it writes. `manager` is the managed-by label of those objects. */
  readonly kind: Write["kind"];
  readonly manager: string;
  /** The caches that its plans usually depend on. The first holds the kind that it writes. */
  readonly inputs: readonly InputCache[];
  /** False if the controller is disabled and only cleans up after the built-in one. */
  readonly enabled: boolean;

  manages(entry: ServiceEntry): boolean;
  /** Returns true if it has objects to delete once another manager has replaced them. */
  needsCleanup(entry: ServiceEntry): boolean;
  getSplitter?(entry: ServiceEntry): WorkSplitter | undefined;
  /** Returns the number of rounds that a full sync takes. */
  countRounds?(entry: ServiceEntry): number;
  plan(sync: SyncRequest): Promise<WritePlan>;
  /** Plans writes that only take traffic from the keys of `uidsByKey`. Requires that `manages(entry)` is true. */
  planWithdrawals(entry: ServiceEntry, uidsByKey: WithdrawalRequest["uidsByKey"]): WithdrawalWrite[];
  /** Called after the writes of a round. */
  onWritten?(entry: ServiceEntry, results: readonly WriteResult[]): void;
  /** Called at the end of each sync, with the `remaining` work and the `results` of its `plan`. */
  onSynced?(
    entry: ServiceEntry,
    remaining: ChangeSet,
    plan: WritePlan | undefined,
    results: readonly WriteResult[],
  ): void;
}

export interface SyncRequest {
  readonly entry: ServiceEntry;
  readonly batch: WorkBatch;
  /** The work that remains queued after `batch`. */
  readonly changes: ChangeSet;
  /** Additions after this time are still left to a second writer. */
  readonly queuedBefore: number;
}

export const EMPTY_PLAN: WritePlan = { writes: [], inputs: [] };
