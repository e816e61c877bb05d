import type { Clock } from "../util/clock.ts";
import { TokenBucket } from "../util/token-bucket.ts";
import { BULK, getConcurrencyLimit, getPriorityOrder, type Priority } from "../workqueue/priority.ts";

export interface WriteLimits {
  readonly maxInFlight: number;
  /** The bytes per second that slice writes may send, summed over all Nodes. Zero for no limit. */
  readonly fanOutBytesPerSecond: number;
  /**
   * The number of shards that divide `fanOutBytesPerSecond` equally. Each keeps the full minimum write rate,
   * since all load may be on one.
   */
  readonly shardCount: number;
  /** Zero for no limit. */
  readonly qps: number;
  readonly burst: number;
}

export interface PermitRequest {
  readonly fanOutBytes: number;
  readonly getPriority: () => Priority;
  /** True if the Service's last write was slow, so this one probably is too. */
  readonly isSlow: boolean;
  readonly isRetry: boolean;
  /** Called if the write is slow or is expected to be. The caller should release what other Services need. */
  readonly onSlow: () => void;
}

/** The permission for one write in flight. */
export interface Permit {
  readonly request: PermitRequest;
  readonly priority: Priority;
  readonly sentAt: number;
}

/**
 * A write is slow after this long, or after `STALLED_MS` if the server has answered no write in that time.
 */
export const SLOW_WRITE_MS = 1000;
const STALLED_MS = 100;
/**
 * Slow writes have their own slots: `maxInFlight` times these factors. Bulk work gets fewer, since it may be
 * the cause.
 */
const SLOW_SLOT_FACTORS = { bulk: 2, all: 12 };
/**
 * For `durationMs` after a pod's change, bulk writes are limited so that they do not fill the API server's queues
 * ahead of withdrawals. A write on the network is in no queue, so a longer round trip allows more.
 */
const BULK_LIMIT_DURING_CHURN = { slots: 6, roundTripMsPerSlot: 2, durationMs: 1000 };
/**
 * While the server is overloaded, first attempts and retries each keep to the built-in default of 20 per
 * second.
 */
const OVERLOAD_INTERVAL_MS = 50;
/**
 * The default budget replaces the built-in rate limit, so a budget of that size or more always allows this
 * rate.
 */
const BUILT_IN_LIMIT = { minBudget: 1e9, qps: 20, burst: 30 };

/**
 * Limits the concurrency, rate and fan-out of writes. Waiting writes are admitted by priority, then in order.
 */
export class WriteLimiter {
  readonly #clock: Clock;
  readonly #maxInFlight: number;
  readonly #fanOutBucket: TokenBucket;
  readonly #minRateBucket: TokenBucket | undefined;
  readonly #qpsBucket: TokenBucket;
  readonly #isOverloaded: () => boolean;
  readonly #waiters = new Map<PermitRequest, (permit: Permit | undefined) => void>();
  /** Oldest first. */
  readonly #inFlight = new Set<Permit>();
  readonly #slowInFlight = new Set<Permit>();
  #bulkInFlightCount = 0;
  #churnUntil = 0;
  #bulkSentAt = 0;
  /** Separate times, so that the retries of failing Services do not use up the rate of the others. */
  readonly #sentAt = { first: 0, retry: 0 };
  #lastResponseAt = 0;
  /** Approximately the minimum over the last few hundred writes. */
  #roundTripMs = Infinity;
  #admittedCount = 0;
  #isClosed = false;
  #cancelDrain: (() => void) | undefined;
  #cancelSweep: (() => void) | undefined;

  constructor(clock: Clock, limits: WriteLimits, isOverloaded: () => boolean) {
    const { maxInFlight, fanOutBytesPerSecond, shardCount, qps, burst } = limits;
    this.#clock = clock;
    this.#maxInFlight = maxInFlight;
    const shardBudget = fanOutBytesPerSecond / shardCount;
    this.#fanOutBucket = new TokenBucket(shardBudget, shardBudget);
    if (fanOutBytesPerSecond >= BUILT_IN_LIMIT.minBudget)
      this.#minRateBucket = new TokenBucket(BUILT_IN_LIMIT.qps, BUILT_IN_LIMIT.burst);
    this.#qpsBucket = new TokenBucket(qps, burst);
    this.#isOverloaded = isOverloaded;
  }

  /**
   * Returns a permit once the write may be sent, which must be passed to `release`. Returns undefined after
   * `close`.
   */
  acquire(request: PermitRequest): Permit | undefined | Promise<Permit | undefined> {
    if (this.#isClosed) return undefined;
    if (request.isSlow || (request.isRetry && this.#isOverloaded())) request.onSlow();
    if (this.#waiters.size === 0 && this.#getWaitMs(request, this.#clock.now()) === 0)
      return this.#admit(request);
    return new Promise((resolve) => {
      this.#waiters.set(request, resolve);
      this.#drain();
    });
  }

  release(permit: Permit): void {
    if (!this.#slowInFlight.delete(permit)) this.#freeSlot(permit);
    this.#lastResponseAt = this.#clock.now();
    this.#roundTripMs = Math.min(this.#lastResponseAt - permit.sentAt, this.#roundTripMs * 1.01 + 0.01);
    if (this.#waiters.size > 0) this.#drain();
  }

  /** When the latest write in flight was sent, not counting those that were expected to be slow. */
  get lastSentAt(): number {
    const permits = [...this.#inFlight, ...this.#slowInFlight].filter(({ request }) => !request.isSlow);
    return Math.max(...permits.map(({ sentAt }) => sentAt));
  }

  /** When a write last ended, or the current time while a configured limit delays writes. */
  get lastProgressAt(): number {
    const now = this.#clock.now();
    const isThrottled = this.#qpsBucket.getDelayMs(now) > 0 || this.#fanOutBucket.getDelayMs(now) > 0;
    return isThrottled ? now : this.#lastResponseAt;
  }

  close(): void {
    this.#isClosed = true;
    this.#cancelDrain?.();
    this.#cancelSweep?.();
    for (const resolve of this.#waiters.values()) resolve(undefined);
    this.#waiters.clear();
  }

  #drain(): void {
    this.#cancelDrain?.();
    for (let next = this.#findNextWaiter(); next; next = this.#findNextWaiter()) {
      this.#admittedCount++;
      this.#waiters.get(next)?.(this.#admit(next));
      this.#waiters.delete(next);
    }
    const now = this.#clock.now();
    let waitMs = Infinity;
    for (const request of this.#waiters.keys()) waitMs = Math.min(waitMs, this.#getWaitMs(request, now));
    // If no slot is free, the next release or sweep drains again.
    if (waitMs < Infinity) this.#cancelDrain = this.#clock.after(waitMs, () => this.#drain());
  }

  #findNextWaiter(): PermitRequest | undefined {
    // The clock is read once: otherwise a later waiter could pass an earlier one.
    const now = this.#clock.now();
    for (const priority of getPriorityOrder(this.#admittedCount)) {
      for (const request of this.#waiters.keys()) {
        if (request.getPriority() === priority && this.#getWaitMs(request, now) === 0) return request;
      }
    }
    return undefined;
  }

  /** Returns the time until the write may be sent, or Infinity if it needs a free slot. */
  #getWaitMs({ fanOutBytes, isSlow, isRetry, getPriority }: PermitRequest, now: number): number {
    const priority = getPriority();
    const hasSlot = isSlow
      ? this.#hasSlowSlot(priority)
      : this.#inFlight.size < getConcurrencyLimit(priority, this.#maxInFlight);
    if (!hasSlot) return Infinity;
    const { slots, roundTripMsPerSlot } = BULK_LIMIT_DURING_CHURN;
    const isBulkLimited =
      priority === BULK &&
      now < this.#churnUntil &&
      this.#bulkInFlightCount >= slots + this.#roundTripMs / roundTripMsPerSlot;
    return Math.max(
      isBulkLimited ? this.#bulkSentAt + STALLED_MS - now : 0,
      this.#isOverloaded() ? this.#sentAt[isRetry ? "retry" : "first"] + OVERLOAD_INTERVAL_MS - now : 0,
      this.#qpsBucket.getDelayMs(now),
      fanOutBytes > 0
        ? Math.min(this.#fanOutBucket.getDelayMs(now), this.#minRateBucket?.getDelayMs(now) ?? Infinity)
        : 0,
    );
  }

  #hasSlowSlot(priority: Priority): boolean {
    const factor = SLOW_SLOT_FACTORS[priority === BULK ? "bulk" : "all"];
    return this.#slowInFlight.size < this.#maxInFlight * factor;
  }

  #admit(request: PermitRequest): Permit {
    const permit = { request, priority: request.getPriority(), sentAt: this.#clock.now() };
    this.#sentAt[request.isRetry ? "retry" : "first"] = permit.sentAt;
    this.#qpsBucket.take(1);
    if (request.fanOutBytes > 0) {
      if (this.#fanOutBucket.getDelayMs(permit.sentAt) === 0) this.#fanOutBucket.take(request.fanOutBytes);
      if (this.#minRateBucket?.getDelayMs(permit.sentAt) === 0) this.#minRateBucket.take(1);
    }
    if (request.isSlow) {
      this.#slowInFlight.add(permit);
      return permit;
    }
    this.#inFlight.add(permit);
    this.#cancelSweep ??= this.#clock.after(STALLED_MS, this.#sweep);
    if (permit.priority === BULK) {
      this.#bulkInFlightCount++;
      this.#bulkSentAt = permit.sentAt;
    } else {
      this.#churnUntil = permit.sentAt + BULK_LIMIT_DURING_CHURN.durationMs;
    }
    return permit;
  }

  #freeSlot(permit: Permit): void {
    this.#inFlight.delete(permit);
    if (permit.priority === BULK) this.#bulkInFlightCount--;
  }

  /** Moves slow writes to their own slots. */
  readonly #sweep = (): void => {
    const now = this.#clock.now();
    const timeoutMs = now - this.#lastResponseAt >= STALLED_MS ? STALLED_MS : SLOW_WRITE_MS;
    for (const permit of this.#inFlight) {
      if (now - permit.sentAt < timeoutMs) break;
      if (!this.#hasSlowSlot(permit.priority)) continue;
      this.#freeSlot(permit);
      this.#slowInFlight.add(permit);
      permit.request.onSlow();
    }
    this.#cancelSweep = this.#inFlight.size > 0 ? this.#clock.after(STALLED_MS, this.#sweep) : undefined;
    if (this.#waiters.size > 0) this.#drain();
  };
}
