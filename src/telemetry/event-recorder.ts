import { codecs } from "../api/protobuf/codec.ts";
import { type Cluster, RESOURCES } from "../client/cluster.ts";
import { hasCode } from "../client/errors.ts";
import type { Clock } from "../util/clock.ts";
import { getErrorMessage, type Logger } from "../util/logger.ts";

export interface EventInput {
  readonly involvedObject: {
    readonly kind: "Service" | "Endpoints" | "Lease";
    readonly namespace: string;
    readonly name: string;
    readonly uid: string;
  };
  readonly component: string;
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly message: string;
}

/** One Event object and the repeated occurrences that are aggregated into it. */
interface EventSeries {
  readonly name: string;
  readonly firstAt: number;
  input: EventInput;
  lastAt: number;
  count: number;
  /** The `count` that needs no further write. */
  sentCount: number;
  isCreated: boolean;
  /** Consecutive failed writes. */
  failureCount: number;
  cancel?: () => void;
}

/** The minimum interval between two writes of one Event. */
const AGGREGATION_MS = 60_000;
/** With exponential backoff from `AGGREGATION_MS`, the attempts span 31 minutes. */
const MAX_ATTEMPTS = 6;
/** The pause after each write, which limits Events to 50 requests per second. */
const WRITE_INTERVAL_MS = 20;
const MAX_SERIES = 2000;
const MAX_MESSAGE_LENGTH = 1000;

/**
 * Writes Kubernetes Events, one at a time and best-effort. Inputs with the same object and reason are
 * aggregated into one Event, which is updated at most once a minute. A failed write is retried with backoff.
 */
export class EventRecorder {
  readonly #cluster: Cluster;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #series = new Map<string, EventSeries>();
  readonly #sendQueue: [key: string, series: EventSeries][] = [];
  #sending: Promise<void> | undefined;
  #cancelPause: (() => void) | undefined;
  #closed = false;

  constructor(cluster: Cluster, clock: Clock, logger: Logger) {
    this.#cluster = cluster;
    this.#clock = clock;
    this.#logger = logger;
  }

  record(input: EventInput): void {
    const { kind, namespace, name, uid } = input.involvedObject;
    const key = `${kind} ${namespace} ${name} ${uid} ${input.reason}`;
    const now = this.#clock.now();
    const existing = this.#series.get(key);
    if (existing) {
      Object.assign(existing, { input, lastAt: now, count: existing.count + 1 });
    } else if (this.#series.size < MAX_SERIES) {
      const suffix = Math.floor(now).toString(16) + Math.floor(this.#clock.random() * 2 ** 24).toString(16);
      const series = {
        name: `${name.slice(0, 200)}.${suffix}`,
        input,
        firstAt: now,
        lastAt: now,
        count: 1,
        sentCount: 0,
        isCreated: false,
        failureCount: 0,
      };
      this.#series.set(key, series);
      this.#sendQueue.push([key, series]);
      this.#sendNext();
    }
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#cancelPause?.();
    for (const { cancel } of this.#series.values()) cancel?.();
    await this.#sending;
  }

  #sendNext(): void {
    if (this.#sending || this.#closed) return;
    const [key, series] = this.#sendQueue.shift() ?? [];
    if (key === undefined || !series) return;
    this.#sending = this.#send(series).then(() => {
      if (this.#closed) return;
      series.cancel = this.#clock.after(AGGREGATION_MS * 2 ** Math.max(0, series.failureCount - 1), () => {
        if (series.count === series.sentCount) this.#series.delete(key);
        else this.#sendQueue.push([key, series]);
        this.#sendNext();
      });
      this.#cancelPause = this.#clock.after(WRITE_INTERVAL_MS, () => {
        this.#sending = undefined;
        this.#sendNext();
      });
    });
  }

  async #send(series: EventSeries): Promise<void> {
    const { involvedObject, component, type, reason, message } = series.input;
    const ref = { namespace: involvedObject.namespace, name: series.name };
    const { count } = series;
    const event = codecs.event.encode({
      metadata: ref,
      involvedObject: { ...involvedObject, apiVersion: RESOURCES[involvedObject.kind].apiVersion },
      reason,
      message: message.slice(0, MAX_MESSAGE_LENGTH),
      source: { component },
      reportingComponent: component,
      firstTimestamp: { seconds: Math.floor(series.firstAt / 1000) },
      lastTimestamp: { seconds: Math.floor(series.lastAt / 1000) },
      count,
      type,
    });
    try {
      await this.#cluster[series.isCreated ? "update" : "create"]("Event", ref, event);
      series.isCreated = true;
    } catch (error) {
      // AlreadyExists: an earlier create succeeded, and its response was lost.
      if (hasCode(error, 409)) series.isCreated = true;
      const isNamespaceGone = hasCode(error, 404) || (hasCode(error, 403) && error.causes.length > 0);
      const level = isNamespaceGone ? "debug" : "warn";
      this.#logger[level]({ reason, error: getErrorMessage(error) }, "cannot write an Event");
      if (!isNamespaceGone && ++series.failureCount < MAX_ATTEMPTS) return;
    }
    series.sentCount = count;
    series.failureCount = 0;
  }
}
