import type { Cluster, Kind, WatchEventType, WatchRequest } from "../client/cluster.ts";
import { ConnectionError } from "../client/errors.ts";
import { REQUEST_TIMEOUT_SECONDS } from "../client/limits.ts";
import type { Clock } from "../util/clock.ts";

/** The server admitted a short watch, but neither an event nor the end of the stream arrived. */
export class SilentWatchError extends Error {}

/** A long watch is replaced after five to ten minutes, one minute before its server-side timeout. */
const LONG_WATCH = { minSeconds: 300, jitterSeconds: 300, overlapSeconds: 60 };
/** A short watch must be ended by the server, which proves that watch streams reach this client. */
const SHORT_WATCH = { seconds: 3, overdueMs: 18_000 };
/**
 * Most servers send a bookmark every minute. Not all do, so a longer silence triggers a short watch, not an
 * error.
 */
const MAX_SILENCE_MS = 65_000;
/** A watch that ends sooner counts as a failure, so that reconnects back off. */
const MIN_LIFETIME_MS = 500;
/** Longer than API Priority and Fairness keeps a request queued. */
const ADMISSION_OVERDUE_MS = 20_000;

/** Why a watch must be replaced. Unless it has ended, it stays open until its replacement is admitted. */
export type WatchEndReason = "ended" | "expiring" | "silent";

export interface WatchOptions {
  readonly kind: Kind;
  readonly request: Pick<WatchRequest, "namespace" | "name" | "labelSelector" | "resourceVersion">;
  readonly length: "long" | "short";
  readonly onAdmitted?: (watch: Watch) => void;
  /** Called if the server has not admitted the watch after `ADMISSION_OVERDUE_MS`. */
  readonly onOverdue?: () => void;
  readonly onEvent: (type: WatchEventType, bytes: Uint8Array) => void;
}

/** One watch request, and the timers that decide when to replace it. */
export class Watch {
  /**
   * Resolves when the watch must be replaced, and rejects if it fails first. A disconnect after
   * `MIN_LIFETIME_MS` is not a failure, because load balancers close long connections.
   */
  readonly endReason: Promise<WatchEndReason>;
  /** Resolves once the request has finished. */
  readonly done: Promise<void>;
  state: "queued" | "open" | "closed" = "queued";
  hasDelivered = false;
  readonly #clock: Clock;
  readonly #options: WatchOptions;
  readonly #abort = new AbortController();
  readonly #timers = new Set<() => void>();
  #admittedAt = Infinity;
  #lastActivityAt: number;
  #resolve: (reason: WatchEndReason) => void = () => {};
  #reject: (error: unknown) => void = () => {};

  constructor(
    { cluster, clock }: { readonly cluster: Cluster; readonly clock: Clock },
    options: WatchOptions,
  ) {
    this.#clock = clock;
    this.#options = options;
    const sentAt = clock.now();
    const hasLasted = (since: number): boolean => clock.now() - since >= MIN_LIFETIME_MS;
    this.#lastActivityAt = sentAt;
    this.endReason = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.#setTimer(ADMISSION_OVERDUE_MS, () => this.state === "queued" && options.onOverdue?.());
    const request = {
      ...options.request,
      timeoutSeconds: options.length === "long" ? this.#scheduleLongWatch() : this.#scheduleShortWatch(),
      onAdmitted: this.#onAdmitted,
      onDraining: () =>
        this.#setTimer(MIN_LIFETIME_MS, () => options.length === "long" && this.#resolve("expiring")),
    };
    this.done = cluster.watch(options.kind, request, this.#onEvent, this.#abort.signal).then(
      () => this.#close(hasLasted(sentAt) ? undefined : new ConnectionError("the watch ended immediately")),
      (error: unknown) =>
        this.#close(error instanceof ConnectionError && hasLasted(this.#admittedAt) ? undefined : error),
    );
  }

  /** True if the watch is open and was admitted or delivered an event within `MAX_SILENCE_MS`. */
  get isLive(): boolean {
    return this.state === "open" && this.#clock.now() - this.#lastActivityAt < MAX_SILENCE_MS - 1;
  }

  stop(): void {
    this.#close(undefined);
  }

  /** Starts the timers of a long watch, and returns its `timeoutSeconds`. */
  #scheduleLongWatch(): number {
    const seconds = LONG_WATCH.minSeconds + Math.floor(this.#clock.random() * LONG_WATCH.jitterSeconds);
    const checkSilence = (): void => {
      const remainingMs = this.#lastActivityAt + MAX_SILENCE_MS - this.#clock.now();
      if (remainingMs >= 1) this.#setTimer(remainingMs, checkSilence);
      else this.#resolve("silent");
    };
    checkSilence();
    this.#setTimer(seconds * 1000, () => this.#resolve("expiring"));
    return seconds + LONG_WATCH.overlapSeconds;
  }

  /** Starts the admission timeout of a short watch, and returns its `timeoutSeconds`. */
  #scheduleShortWatch(): number {
    const message = `a watch was not admitted within ${REQUEST_TIMEOUT_SECONDS} s`;
    this.#setTimer(
      REQUEST_TIMEOUT_SECONDS * 1000,
      () => this.state === "queued" && this.#close(new ConnectionError(message)),
    );
    return SHORT_WATCH.seconds;
  }

  readonly #onAdmitted = (): void => {
    if (this.state !== "queued") return;
    this.state = "open";
    this.#admittedAt = this.#lastActivityAt = this.#clock.now();
    if (this.#options.length === "short") {
      const message = "the watch delivered no event and did not end at its timeout";
      const onOverdue = (): void =>
        this.#close(this.hasDelivered ? undefined : new SilentWatchError(message));
      this.#setTimer(SHORT_WATCH.overdueMs, onOverdue);
    }
    this.#options.onAdmitted?.(this);
  };

  readonly #onEvent = (type: WatchEventType, bytes: Uint8Array): void => {
    this.#onAdmitted();
    if (this.state === "closed") return;
    this.#lastActivityAt = this.#clock.now();
    this.hasDelivered = true;
    this.#options.onEvent(type, bytes);
  };

  #setTimer(delayMs: number, callback: () => void): void {
    if (this.state === "closed") return;
    const cancel = this.#clock.after(delayMs, () => {
      this.#timers.delete(cancel);
      callback();
    });
    this.#timers.add(cancel);
  }

  #close(error: unknown): void {
    this.state = "closed";
    for (const cancel of this.#timers) cancel();
    this.#abort.abort();
    if (error === undefined) this.#resolve("ended");
    else this.#reject(error);
  }
}
