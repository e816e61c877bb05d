import type { Clock } from "../util/clock.ts";

/** Idle time per unit of collection time, which limits collections to a tenth of the thread. */
const IDLE_RATIO = 9;
/** Half of Prometheus' default scrape timeout. */
const MAX_IDLE_MS = 5000;

/** Shares one call of `collect` among concurrent callers, and rate-limits calls by their duration. */
export class SharedCollector<Result> {
  readonly #collect: () => Promise<Result>;
  readonly #clock: Clock;
  #pending: Promise<Result> | undefined;
  #nextStartMs = 0;
  #cancelTimer: (() => void) | undefined;

  constructor(collect: () => Promise<Result>, clock: Clock) {
    this.#collect = collect;
    this.#clock = clock;
  }

  getResult(): Promise<Result> {
    this.#pending ??= this.#runCollection();
    return this.#pending;
  }

  /** Cancels a collection that has not started. Its callers get no result. */
  close(): void {
    this.#cancelTimer?.();
  }

  async #runCollection(): Promise<Result> {
    const clock = this.#clock;
    const delayMs = Math.min(MAX_IDLE_MS, Math.max(0, this.#nextStartMs - clock.now()));
    await new Promise<void>((resolve) => {
      this.#cancelTimer = clock.after(delayMs, resolve);
    });
    const startMs = clock.now();
    try {
      return await this.#collect();
    } finally {
      this.#nextStartMs = clock.now() + Math.min(MAX_IDLE_MS, (clock.now() - startMs) * IDLE_RATIO);
      this.#pending = undefined;
    }
  }
}
