/** A token bucket whose balance may be negative, so that a cost above `burst` is eventually admitted. */
export class TokenBucket {
  readonly #tokensPerMs: number;
  readonly #burst: number;
  #tokens: number;
  #refilledAt = -Infinity;

  constructor(tokensPerSecond: number, burst: number) {
    this.#tokensPerMs = tokensPerSecond / 1000;
    this.#burst = this.#tokens = burst;
  }

  /**
   * Refills the bucket up to `now`, and returns the delay until it holds one token. A rate of 0 is unlimited.
   */
  getDelayMs(now: number): number {
    if (this.#tokensPerMs === 0) return 0;
    this.#tokens = Math.min(this.#burst, this.#tokens + (now - this.#refilledAt) * this.#tokensPerMs);
    this.#refilledAt = now;
    return Math.ceil(Math.max(0, 1 - this.#tokens) / this.#tokensPerMs);
  }

  take(tokens: number): void {
    this.#tokens -= tokens;
  }
}
