import type { Settings } from "../settings.ts";

/** The number of round trips kept. Each renewal records two: its watch event and its reply. */
const ROUND_TRIP_WINDOW = 20;
const MAX_ROUND_TRIP_MS = 30_000;
/** Allows for clock drift between replicas. */
const DRIFT_MARGIN_MS = 100;
/** In retry periods: how long a read that confirms ownership extends leadership. */
export const CHECK_PERIODS = 2;

/** Computes when leadership ends, and which Lease duration to request, from the round trips of renewals. */
export class LeaseClock {
  readonly #settings: Settings;
  #roundTrips: number[] = [];
  /** The earliest time at which a standby may acquire the Lease. */
  #expiresAt = -Infinity;
  /** The send time of the latest read that confirmed ownership. */
  #checkedAt = -Infinity;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** The slowest recent round trip, or 0 if none exceeded `retryPeriod`. */
  get slowRoundTripMs(): number {
    const slowest = Math.max(0, ...this.#roundTrips);
    return slowest > this.#settings.retryPeriod ? Math.min(slowest, MAX_ROUND_TRIP_MS) : 0;
  }

  /**
   * Returns when leadership ends: at the Lease's expiry if `isRenewing`, and otherwise at the renew deadline.
   * A recent read that confirmed ownership extends it: a fault that blocks renewals usually blocks standbys
   * too.
   */
  getLeadershipEnd(isRenewing: boolean): number {
    const { leaseDuration, renewDeadline, retryPeriod } = this.#settings;
    const marginMs = leaseDuration - renewDeadline;
    const renewedUntil = this.#expiresAt - (isRenewing ? Math.min(DRIFT_MARGIN_MS, marginMs) : marginMs);
    return Math.max(renewedUntil, this.#checkedAt + CHECK_PERIODS * retryPeriod);
  }

  /** Returns the Lease duration for a renewal sent at `sentAt`. It covers this round trip and the next. */
  beginRenewal(sentAt: number): number {
    const durationMs = this.#settings.leaseDuration + 2 * this.slowRoundTripMs;
    // A shorter duration can be stored although its reply is lost, so it takes effect immediately.
    this.#expiresAt = Math.min(this.#expiresAt, sentAt + durationMs);
    return durationMs;
  }

  recordRoundTrip(roundTripMs: number): void {
    this.#roundTrips = [...this.#roundTrips.slice(1 - ROUND_TRIP_WINDOW), roundTripMs];
  }

  recordRenewal(sentAt: number, durationMs: number, now: number): void {
    const roundTripMs = now - sentAt;
    // When the server slows down, `durationMs` is too short for the next renewal to arrive. This renewal was
    // most likely delayed before it was stored, so count from the reply, as client-go always does.
    const nextReplyAt = roundTripMs < durationMs ? now + roundTripMs + this.#settings.retryPeriod : -Infinity;
    this.#expiresAt = Math.max(sentAt + durationMs, nextReplyAt);
  }

  recordCheck(sentAt: number): void {
    this.#checkedAt = Math.max(this.#checkedAt, sentAt);
  }

  expire(): void {
    this.#expiresAt = this.#checkedAt = -Infinity;
  }
}
