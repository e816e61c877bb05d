import { INPUT_CACHES, type InputCache } from "../../planner/desired/source.ts";
import type { RejectedChanges } from "../../planner/partial-write.ts";
import type { Write } from "../../planner/writes.ts";
import type { Backoff } from "../backoff/policy.ts";

/** Whether another writer may have published from newer objects than our caches hold. */
export type CacheFreshness =
  | { readonly type: "fresh" }
  /** No write may depend on one of `unconfirmedInputs` until that cache is shown to hold every change up to `since`. */
  | {
      readonly type: "possiblyStale";
      readonly since: number;
      readonly unconfirmedInputs: readonly InputCache[];
    };

/** The pending outcome of a write to one object that got a conflict or no response. */
export interface Expectation {
  /** The write's resourceVersion precondition, or "" for a create. */
  readonly baseVersion: string;
  readonly failedAt: number;
  /** How the outcome is awaited. Cleared when the cache shows it, the read returns or `WATCH_WAIT_MS` elapses. */
  readonly waitsFor: "read" | "watch" | undefined;
  /** A write that can still commit for as long as the object is at `baseVersion`. */
  readonly indeterminateWrite: Write | undefined;
  /** Until this time the slice is kept, empty if necessary, so that a late create conflicts with it. */
  readonly retainUntil: number | undefined;
}

/** How the stored object differs from the write that was planned. */
export type AdmissionResult = { readonly affectsTraffic: boolean } & (
  | { readonly type: "altered"; readonly parts: readonly string[] }
  | { readonly type: "refused"; readonly leftOut: RejectedChanges; readonly cause: string }
);

/** The periodic retry of an altered or rejected write. No watch event signals that admission would accept it. */
export type AdmissionRetry = AdmissionResult & { readonly backoff: Backoff; readonly isDue: boolean };

/** The backoff of one object after a Retry-After header, or after admission rejected every form of a write. */
export interface ObjectBackoff extends Backoff {
  readonly name: string;
  /** The hash of a rejected write's routes. Such a write is not bisected again during the backoff. */
  readonly routesHash?: number;
  /** The server's message for a rejected update. During the backoff the planner adds no endpoint to the object. */
  readonly updateError?: string;
}

/** The progress of a sync. `inputs` are the caches that its plan depends on, the published kind first. */
export type Phase =
  | { readonly type: "idle" | "reading" }
  | { readonly type: "planning"; readonly confirmed: Confirmation }
  | {
      readonly type: "confirming";
      readonly confirmed: Confirmation;
      readonly inputs: readonly InputCache[];
      readonly input: InputCache;
    }
  | {
      readonly type: "writing";
      readonly inputs: readonly InputCache[];
      /** Restored if no write of the round is stored. */
      readonly previousLoop: WriteLoopState | undefined;
      /** The writes that a change of the source caused. `loop` is reset if one of them is stored. */
      readonly explainedWrites: ReadonlySet<Write>;
    }
  /** An input of the running sync changed. */
  | { readonly type: "aborted" };

/** Up to which time a sync has confirmed its caches: not at all, the last external write, or its own start. */
export type Confirmation = "none" | "externalWrite" | "syncStart";

/** The writes of another client to a Service's objects. */
export interface WriteConflictState {
  readonly wroteAt: number;
  readonly isBuiltIn: boolean;
  /** Our latest round since `wroteAt`, and whether the other client then changed one of its objects. */
  readonly repair?: { readonly at: number; readonly names: readonly string[]; readonly isReverted: boolean };
  /** The number of consecutive repairs that were reverted. */
  readonly revertCount: number;
  readonly lastRevert?: { readonly name: string; readonly isDeletion: boolean };
}

/** Consecutive rounds of writes that no endpoint change caused. */
export interface WriteLoopState {
  readonly roundCount: number;
  /** The number of rounds that writing the whole Service takes. */
  readonly fullSyncRoundCount: number;
  /** The number of extra rounds that the repair of a reverted write may take. */
  readonly repairRoundCount: number;
  readonly lastRoundAt: number;
}

/** The immutable state of one controller for one Service. It holds no observed object. */
export interface SyncState {
  readonly phase: Phase;
  readonly freshness: CacheFreshness;
  /** This map and `admissionRetries` are keyed by object name. */
  readonly expectations: ReadonlyMap<string, Expectation>;
  readonly admissionRetries: ReadonlyMap<string, AdmissionRetry>;
  readonly objectBackoffs: readonly ObjectBackoff[];
  readonly dispute: WriteConflictState | undefined;
  /** Edits of labels and annotations. They are counted apart, since they delay no traffic and cause no Event. */
  readonly metadataConflict: WriteConflictState | undefined;
  readonly loop: WriteLoopState | undefined;
  /** True while a withdrawal-only round is being written, whatever the phase. */
  readonly isWithdrawing: boolean;
  /** The number of consecutive failed syncs. */
  readonly failureCount: number;
  /** True if a write of the last round took `SLOW_WRITE_MS` or more. */
  readonly isSlow: boolean;
}

/** Longer than any request can stay alive in the API server. */
export const MAX_REQUEST_LIFETIME_MS = 120_000;

/** Shared by all idle Services, to save memory. */
export const IDLE_STATE: SyncState = {
  phase: { type: "idle" },
  freshness: { type: "fresh" },
  expectations: new Map(),
  admissionRetries: new Map(),
  objectBackoffs: [],
  dispute: undefined,
  metadataConflict: undefined,
  loop: undefined,
  isWithdrawing: false,
  failureCount: 0,
  isSlow: false,
};

/** Returns `IDLE_STATE` if `state` equals it, and otherwise `state`. */
export function internState(state: SyncState): SyncState {
  const count = state.expectations.size + state.admissionRetries.size + state.objectBackoffs.length;
  const isIdle = state.phase.type === "idle" && state.freshness.type === "fresh" && !state.isSlow;
  const hasHistory = state.dispute || state.metadataConflict || state.loop || state.isWithdrawing;
  return isIdle && count + state.failureCount === 0 && !hasHistory ? IDLE_STATE : state;
}

export function buildStaleFreshness(since: number): CacheFreshness {
  return { type: "possiblyStale", since, unconfirmedInputs: INPUT_CACHES };
}
