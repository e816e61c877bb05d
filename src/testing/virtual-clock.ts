import type { Clock } from "../util/clock.ts";

interface Timer {
  readonly dueAt: number;
  readonly callback: () => void;
}

const START_MS = Date.UTC(2026, 0, 1);

/**
 * Returns a deterministic generator of numbers in [0, 1): a Weyl sequence through MurmurHash3's finalizer.
 */
export function createSeededRandom(seed: number): () => number {
  let state = Math.imul(seed, 0x2c1b3c6d);
  return () => {
    state = (state + 0x9e3779b9) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

/**
 * A clock that moves only in `advance` and `until`, so that delays take no real time and a seed is
 * reproducible.
 */
export class VirtualClock implements Clock {
  readonly random: () => number;
  #now = START_MS;
  /**
   * Sorted latest first, so that the next timer is popped. Timers with equal deadlines run in creation order.
   */
  readonly #timers: Timer[] = [];

  constructor(seed = 1) {
    this.random = createSeededRandom(seed);
  }

  now(): number {
    return this.#now;
  }

  /** The number of pending timers. */
  get timers(): number {
    return this.#timers.length;
  }

  after(ms: number, callback: () => void): () => void {
    const timer: Timer = { dueAt: this.#now + Math.max(0, ms), callback };
    this.#timers.splice(this.#findFirstDueIndex(timer.dueAt), 0, timer);
    return () => {
      const index = this.#timers.indexOf(timer, this.#findFirstDueIndex(timer.dueAt));
      if (index >= 0) this.#timers.splice(index, 1);
    };
  }

  /** Runs the timers that are due within `ms`, draining microtasks after each. */
  async advance(ms: number): Promise<void> {
    const end = this.#now + ms;
    do await drainMicrotasks();
    while (this.#runNextTimer(end));
    this.#now = Math.max(this.#now, end);
  }

  /** Runs timers until `promise` settles. Rejects if that takes more than `limitMs` of virtual time. */
  async until<T>(promise: Promise<T>, limitMs = 3_600_000): Promise<T> {
    const end = this.#now + limitMs;
    let settled = false;
    const markSettled = (): void => {
      settled = true;
    };
    promise.then(markSettled, markSettled);
    do await drainMicrotasks();
    while (!settled && this.#runNextTimer(end));
    if (!settled) throw new Error(`still waiting after ${limitMs} ms of virtual time`);
    return promise;
  }

  #runNextTimer(end: number): boolean {
    const timer = this.#timers.at(-1);
    if (!timer || timer.dueAt > end) return false;
    this.#timers.pop();
    this.#now = timer.dueAt;
    timer.callback();
    return true;
  }

  #findFirstDueIndex(deadline: number): number {
    let low = 0;
    let high = this.#timers.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.#timers[middle] as Timer).dueAt > deadline) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

function drainMicrotasks(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve));
}
