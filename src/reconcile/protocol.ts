import type { InputCache } from "../planner/desired/source.ts";
import type { Write } from "../planner/writes.ts";
import type { RequeueResult } from "../workqueue/workqueue.ts";
import type { AdmissionResult } from "./tracker/sync-state.ts";

/** The writes of one round, and the work that follows them. */
export interface WritePlan {
  readonly writes: readonly Write[];
  /** The caches that the writes depend on. The first holds the published kind. */
  readonly inputs: readonly InputCache[];
  /** True if the writes can remove an endpoint's only copy. `inputs` are then confirmed even if they seem fresh. */
  readonly isDestructive?: boolean;
  /** Keys that need another round after these writes, to leave their old slice or to be assigned one. */
  readonly movingKeys?: readonly string[];
  /** Objects that need another round after these writes. */
  readonly recheckObjects?: readonly string[];
  /** If there are no writes: the delay after which the Service is synced again without an event. */
  readonly requeueAfterMs?: number;
}

export type WriteResult = { readonly write: Write; readonly isSlow?: boolean } & (
  | {
      readonly type: "done";
      /** The resourceVersion of the stored object. After a delete there is one only if a finalizer holds it. */
      readonly version: string | undefined;
      readonly admission?: AdmissionResult;
    }
  /** `namespaceGone`: a create failed because the namespace is terminating or absent. */
  | { readonly type: "unsent" | "namespaceGone" }
  | {
      /** A `failed` write definitely had no effect. An `indeterminate` one may have committed, or may still commit. */
      readonly type: "conflict" | "failed" | "indeterminate";
      readonly error: unknown;
      readonly retryAfterMs: number;
      /** Set if admission rejected every form of the write: the hash of what it would have routed. */
      readonly rejectedRoutesHash?: number;
    }
);

/** An informer or election event. It can occur during a sync, and starts none: the workqueue does that. */
export type ExternalEvent =
  /**
   * Another client changed an object's content (`rewrote`), its owner (`edited`) or only labels or annotations that
   * we manage (`relabelled`), or deleted it (`deleted`) as the only slice of its family (`emptied`).
   */
  | {
      readonly type: "externalWrite";
      readonly change: "rewrote" | "edited" | "relabelled" | "deleted" | "emptied";
      readonly name: string;
      readonly isBuiltIn: boolean;
    }
  | { readonly type: "serviceChanged"; readonly change: "edited" | "reselected" | "deleted" }
  /** Another client changed an object that a handover depends on. */
  | { readonly type: "successorChanged" }
  /** This replica became the leader after another one. */
  | { readonly type: "elected" };

/** What changed since the last write: nothing, the Service or Endpoints as a whole, or entries that the round writes. */
export type ChangeCause = "none" | "source" | "entries";

export interface PlannedResult {
  readonly type: "planned";
  readonly plan: WritePlan;
  /** True if work is queued beyond this plan. */
  readonly hasMore: boolean;
  readonly cause: ChangeCause;
  readonly sourceChangedAt: number;
}

/** The start of a sync, or the result of an effect. */
export type EffectResult =
  | { readonly type: "started" | "read" | "confirmed" }
  /** All queued work is still left to a second writer. `oldestAt` is the time of its oldest change. */
  | { readonly type: "postponed"; readonly oldestAt: number }
  | PlannedResult
  | { readonly type: "written"; readonly results: readonly WriteResult[] }
  | {
      readonly type: "failed";
      readonly error: unknown;
      readonly isCacheBusy: boolean;
      readonly retryAfterMs: number;
    };

export type Effect =
  /** Make the cache hold every change of the objects `names` up to `since`. */
  | { readonly type: "read"; readonly names: readonly string[]; readonly since: number }
  /** Plan the withdrawals, the other changes up to `queuedBefore`, and `recheckObjects`. */
  | { readonly type: "plan"; readonly queuedBefore: number; readonly recheckObjects: readonly string[] }
  /** Make the cache `input` hold every change up to `since` that concerns the Service. */
  | { readonly type: "confirm"; readonly input: InputCache; readonly since: number }
  | { readonly type: "write"; readonly writes: readonly Write[] }
  | FinishEffect;

/** End the sync. */
export interface FinishEffect extends RequeueResult {
  readonly type: "finish";
  /** Absent if there is nothing to report, as on a standby. */
  readonly result?: "success" | "stale" | "error";
  readonly error?: unknown;
}

/** What a transition may read besides its state. */
export interface TransitionInput {
  readonly now: number;
  readonly isLeader: boolean;
  /** True if an observed withdrawal is waiting to be written. */
  readonly hasWithdrawal: boolean;
  /** Returns true if the cache `input` is known to hold every change up to `since`. */
  isFresh(input: InputCache, since: number): boolean;
  /** Returns the cached resourceVersion of the published object `name`, or "" if it is absent. */
  getCachedVersion(name: string): string;
  /** Returns true if admission made the stored object `name` differ from our last write. */
  differsFromIntent(name: string): boolean;
  /** Takes a token from the retry budget that all Services share. Returns false if there is none. */
  takeRetryToken(admission: AdmissionResult): boolean;
  /** Returns the jittered delay after `failureCount` consecutive failed syncs. */
  getBackoffMs(failureCount: number): number;
  /** Returns the number of rounds that a full sync of the Service takes. */
  getRoundCount(): number;
}
