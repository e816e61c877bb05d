import type { ChangeOrigin } from "../informer/cache.ts";
import type { InformerContext } from "../informer/context.ts";
import type { InformerFactory } from "../informer/factory.ts";
import type { PlannerPool } from "../planner/pool/pool.ts";
import type { QuotaTracker } from "../reconcile/quota-tracker.ts";
import type { Reconciler } from "../reconcile/reconciler.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import type { Tracker } from "../reconcile/tracker/tracker.ts";
import type { EventInput } from "../telemetry/event-recorder.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { WorkQueue } from "../workqueue/workqueue.ts";
import type { FormerSelectors } from "./former-selectors.ts";
import type { Reporter } from "./reporter.ts";
import type { Settings } from "./settings.ts";

/** A reconciler and its workqueue. */
export interface ControllerInstance {
  readonly reconciler: Reconciler;
  readonly queue: WorkQueue;
  /** How long changes of its source are batched before a sync. */
  readonly batchMs: number;
}

/** The dependencies and state that the controllers and event handlers of one manager share. */
export interface ControllerContext extends InformerContext {
  readonly settings: Settings;
  readonly informers: InformerFactory;
  readonly tracker: Tracker;
  readonly pool: PlannerPool;
  readonly quotas: QuotaTracker;
  readonly metrics: Metrics;
  readonly reporter: Reporter;
  readonly controllers: ControllerInstance[];
  /** The controllers whose caches have synced. The others get no events: they resync when they start. */
  readonly startedControllers: ControllerInstance[];
  /** The Services with topology mode Auto. */
  readonly autoHintsEntries: Set<ServiceEntry>;
  readonly formerSelectors: FormerSelectors;
  /** When this replica last began a leadership term, or -Infinity. */
  electedAt: number;
  readonly isLeader: () => boolean;
  /** Records an Event. Does nothing on a standby. */
  readonly recordEvent: (event: EventInput) => void;
}

/** Handles one change of a cache. `before` is undefined for a creation, and `after` for a deletion. */
export type EventHandler<T> = (
  context: ControllerContext,
  before: T | undefined,
  after: T | undefined,
  origin: ChangeOrigin,
) => void;
