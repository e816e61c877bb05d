import type { Cluster } from "../../src/client/cluster.ts";
import type { Clock } from "../../src/util/clock.ts";

/**
 * Suspends a process, as SIGSTOP would: its timers, responses and events are queued while the clock advances.
 */
export class Freezer {
  /** The clock that the process must use. */
  readonly clock: Clock;
  readonly #baseClock: Clock;
  /** The queued callbacks, or undefined unless frozen. */
  #queue: (() => void)[] | undefined;

  constructor(baseClock: Clock) {
    this.#baseClock = baseClock;
    this.clock = {
      now: () => baseClock.now(),
      random: () => baseClock.random(),
      after: (ms, callback) => {
        let isActive = true;
        const cancel = baseClock.after(ms, () => this.#runOrQueue(() => isActive && callback()));
        return () => {
          isActive = false;
          cancel();
        };
      },
    };
  }

  freeze(ms: number): void {
    if (this.#queue) return;
    const queue: (() => void)[] = [];
    this.#queue = queue;
    // Runs one callback per tick, so that the promises of each settle before the next.
    const thaw = (): void => {
      queue.shift()?.();
      if (queue.length > 0) this.#baseClock.after(0, thaw);
      else this.#queue = undefined;
    };
    this.#baseClock.after(ms, thaw);
  }

  /** Returns the wrapper of `cluster` that the process must use. */
  wrapCluster(cluster: Cluster): Cluster {
    const deferReply = <T>(reply: Promise<T>): Promise<T> =>
      reply.finally(() => this.#queue && new Promise<void>((resolve) => this.#runOrQueue(resolve)));
    return {
      list: (...request) => deferReply(cluster.list(...request)),
      get: (...request) => deferReply(cluster.get(...request)),
      create: (...request) => deferReply(cluster.create(...request)),
      update: (...request) => deferReply(cluster.update(...request)),
      delete: (...request) => deferReply(cluster.delete(...request)),
      dryRun: (...request) => deferReply(cluster.dryRun(...request)),
      watch: (kind, request, onEvent, signal) => {
        const deliver: typeof onEvent = (type, bytes) => {
          if (!this.#queue) return onEvent(type, bytes);
          const copy = Buffer.from(bytes);
          this.#queue.push(() => signal.aborted || onEvent(type, copy));
        };
        return deferReply(cluster.watch(kind, request, deliver, signal));
      },
    };
  }

  #runOrQueue(callback: () => void): void {
    if (this.#queue) this.#queue.push(callback);
    else callback();
  }
}
