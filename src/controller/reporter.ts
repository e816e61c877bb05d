import { isDefiniteFailure, isOverQuota } from "../client/errors.ts";
import { TRAFFIC_DISTRIBUTIONS } from "../planner/desired/pod-rules.ts";
import type { Write } from "../planner/writes.ts";
import type { PublisherName, Reconciler } from "../reconcile/reconciler.ts";
import type { SyncReport } from "../reconcile/sync-context.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import { getErrorMessage } from "../util/logger.ts";
import { sumBy } from "../util/numbers.ts";
import { CONDITION_REASONS, getConditions } from "./conditions.ts";
import type { ControllerContext } from "./context.ts";
import { buildWarningEvent } from "./warning-events.ts";

interface ServiceEvent {
  readonly controller: PublisherName;
  readonly namespace: string;
  /** The name of the Service. */
  readonly service: string;
}

/** A write that the API server accepted. */
export interface WriteEvent extends ServiceEvent {
  readonly verb: "create" | "update" | "delete";
  readonly kind: "EndpointSlice" | "Endpoints";
  readonly name: string;
}

/** One sync of one Service by one controller. It is retried after `stale` or `error`. */
export interface SyncEvent extends ServiceEvent {
  readonly result: "success" | "stale" | "error";
  readonly writes: number;
  readonly durationMs: number;
}

/** The error of a failed sync. The sync is retried. */
export interface ErrorEvent extends ServiceEvent {
  readonly error: Error;
}

export interface SyncEvents {
  write: WriteEvent;
  sync: SyncEvent;
  error: ErrorEvent;
}

export type Emit = <Type extends keyof SyncEvents>(type: Type, event: SyncEvents[Type]) => void;

/** Within this interval, a second-writer warning is not repeated, and a changed condition is logged at debug level. */
const MIN_WARNING_INTERVAL_MS = 60_000;
/** The API server deletes an Event after an hour, so the Event of a lasting condition is repeated sooner. */
const EVENT_REPEAT_MS = 45 * 60_000;

/** Reports syncs and conditions to the metrics, the log, Kubernetes Events and the host's listeners. */
export class Reporter {
  readonly #context: Omit<ControllerContext, "reporter">;
  readonly #emit: Emit;
  readonly #warnedAt = new Map<PublisherName, number>();

  constructor(context: Omit<ControllerContext, "reporter">, emit: Emit) {
    this.#context = context;
    this.#emit = emit;
  }

  readonly reportSync = (report: SyncReport): void => {
    const { clock, logger } = this.#context;
    const { reconciler, entry, result, results, error } = report;
    const { controller } = reconciler;
    const { namespace, name: service } = entry;
    const written = results.filter(({ type }) => type === "done").map(({ write }) => write);
    const now = clock.now();
    this.#recordMetrics(report, written, now);
    for (const { verb, kind, name } of written) {
      const event = { controller, namespace, service, verb, kind, name };
      logger.debug(event, "wrote");
      this.#emit("write", event);
    }
    if (result === "error") {
      this.#reportFailure(report);
      const cause = error instanceof Error ? error : new Error(String(error));
      this.#emit("error", { controller, namespace, service, error: cause });
    }
    const durationMs = now - report.startedAt;
    this.#emit("sync", { controller, namespace, service, result, writes: written.length, durationMs });
  };

  readonly reportSecondWriter = ({ controller }: Reconciler, { key, service }: ServiceEntry): void => {
    const { clock, logger, metrics, recordEvent } = this.#context;
    metrics.secondWriterWrites.add();
    if (clock.now() - (this.#warnedAt.get(controller) ?? -Infinity) < MIN_WARNING_INTERVAL_MS) return;
    this.#warnedAt.set(controller, clock.now());
    const message = `Another controller writes endpoints too, so slicekeeper delays its own writes; append ,-${controller} to kube-controller-manager's --controllers, which is * if absent`;
    logger.warn({ controller, service: key }, message);
    if (service) recordEvent(buildWarningEvent(controller, "Service", service, "SecondWriter", message));
  };

  /** Logs and records each condition that blocks `reconciler` on `entry`, unless it was reported recently. */
  readonly reportConditions = (reconciler: Reconciler, entry: ServiceEntry): void => {
    const { clock, logger, recordEvent, isLeader } = this.#context;
    const { controller, manager } = reconciler;
    const now = clock.now();
    if (!entry.service || !isLeader()) return;
    for (const { cause, message } of getConditions(reconciler, entry, now)) {
      const last = entry.reportedConditions?.get(`${manager} ${cause}`);
      if (last?.message === message && now - last.at < EVENT_REPEAT_MS) continue;
      entry.reportedConditions ??= new Map();
      entry.reportedConditions.set(`${manager} ${cause}`, { message, at: now });
      const level = last && now - last.at < MIN_WARNING_INTERVAL_MS ? "debug" : "warn";
      logger[level]({ controller, service: entry.key }, message);
      recordEvent(buildWarningEvent(controller, "Service", entry.service, CONDITION_REASONS[cause], message));
    }
  };

  #recordMetrics(report: SyncReport, written: readonly Write[], now: number): void {
    const { reconciler, entry, result, startedAt, changedAt } = report;
    const { slices, mirror, queue, latency } = this.#context.metrics;
    const { controller } = reconciler;
    if (result !== "success") queue.retries.add(reconciler.queueName);
    if (written.length > 0) latency.observe((now - changedAt) / 1000, controller);
    if (controller === "endpoints-controller") return;

    const isMirror = controller === "endpointslice-mirroring-controller";
    const metrics = isMirror ? mirror : slices;
    const sumEdits = (field: "added" | "updated" | "removed"): number =>
      sumBy(written, ({ edit }) => edit?.[field] ?? 0);
    for (const { verb } of written) for (const counter of metrics.changes) counter.add(verb);
    if (isMirror) mirror.duration.observe((now - startedAt) / 1000);
    else slices.syncs.add(result);
    if (result === "stale") return;

    metrics.added.observe(sumEdits("added"));
    metrics.removed.observe(sumEdits("removed"));
    if (isMirror) {
      mirror.updated.observe(sumEdits("updated"));
      return;
    }
    const { autoHints = false, trafficDistribution = "" } = entry.service ?? {};
    const distribution = TRAFFIC_DISTRIBUTIONS.includes(trafficDistribution) ? trafficDistribution : "";
    slices.changed.observe(written.length, autoHints ? "Auto," : `Disabled,${distribution}`);
  }

  #reportFailure({ reconciler: { controller }, entry, results, error, failureCount }: SyncReport): void {
    const { logger, recordEvent } = this.#context;
    const cause = getErrorMessage(error);
    const severity = isDefiniteFailure(error) ? "error" : "warn";
    const level = Number.isInteger(Math.log2(failureCount)) ? severity : "debug";
    const fields = { controller, service: entry.key, error: cause, failures: failureCount };
    logger[level](fields, "cannot sync; retrying");
    // A single failure is routine, as when an API server restarts. An exceeded quota needs the user's action.
    if (failureCount < 2 && !isOverQuota(error)) return;
    if ((controller === "endpointslice-controller" || controller === "host") && entry.service) {
      const reason = "FailedToUpdateEndpointSlices";
      recordEvent(buildWarningEvent(controller, "Service", entry.service, reason, cause));
    } else if (controller === "endpoints-controller") {
      const reason =
        results[0]?.write.verb === "create" ? "FailedToCreateEndpoint" : "FailedToUpdateEndpoint";
      recordEvent(buildWarningEvent(controller, "Endpoints", entry.endpoints ?? entry, reason, cause));
    }
  }
}
