import type { Cluster, Kind } from "../../../src/client/cluster.ts";
import { type Clock, sleep } from "../../../src/util/clock.ts";

/**
 * Measures the controller's time only: it is paused while the cluster or the benchmark runs on the thread.
 */
export class Stopwatch {
  #excludedMs = 0;
  #stoppedAt: number | undefined;

  /** Returns the current time in milliseconds, minus all excluded time. */
  now(): number {
    return (this.#stoppedAt ?? performance.now()) - this.#excludedMs;
  }

  exclude<T>(action: () => T): T {
    return this.#runInState(false, action);
  }

  include<T>(action: () => T): T {
    return this.#runInState(true, action);
  }

  /** Wraps `clock` so that the time of its timer callbacks is excluded. */
  wrapClock(clock: Clock): Clock {
    return {
      now: () => clock.now(),
      random: () => clock.random(),
      after: (ms, callback) => clock.after(ms, () => this.exclude(callback)),
    };
  }

  #runInState<T>(running: boolean, action: () => T): T {
    const wasRunning = this.#stoppedAt === undefined;
    this.#setRunning(running);
    try {
      return action();
    } finally {
      this.#setRunning(wasRunning);
    }
  }

  #setRunning(running: boolean): void {
    const now = performance.now();
    this.#excludedMs += now - (this.#stoppedAt ?? now);
    this.#stoppedAt = running ? undefined : now;
  }
}

/**
 * Wraps `cluster` so that its time is excluded from `stopwatch`, and so that it responds in a later event
 * loop iteration, as a socket does.
 */
export function excludeClusterTime(
  cluster: Cluster,
  stopwatch: Stopwatch,
  clock: Clock,
  onWatch: (kind: Kind) => void,
): Cluster {
  const send = <T>(request: () => Promise<T>): Promise<T> =>
    stopwatch.exclude(request).finally(() => sleep(clock, 0));
  return {
    async list(kind, page, visit, signal) {
      const objects: Uint8Array[] = [];
      const collectObject = (object: Uint8Array) =>
        stopwatch.exclude(() => objects.push(Buffer.from(object)));
      const end = await send(() => cluster.list(kind, page, collectObject, signal));
      for (const object of objects) visit(object);
      return end;
    },
    watch(kind, request, onEvent, signal) {
      onWatch(kind);
      return cluster.watch(
        kind,
        request,
        (type, object) => stopwatch.include(() => onEvent(type, object)),
        signal,
      );
    },
    create: (kind, ref, object) => send(() => cluster.create(kind, ref, object)),
    update: (kind, ref, object) => send(() => cluster.update(kind, ref, object)),
    delete: (kind, ref, preconditions) => send(() => cluster.delete(kind, ref, preconditions)),
  };
}
