import { Session } from "node:inspector/promises";
import { setTimeout } from "node:timers/promises";

/**
 * Profiles the main thread, in Chrome DevTools' JSON format. Profiles contain call stacks and no object data.
 */
export interface Profiler {
  profileCpu(seconds: number): Promise<string>;
  /** Returns the allocation sites of the live objects. */
  profileHeap(): Promise<string>;
}

/** Starts sampling allocations until `signal` aborts. */
export function startProfiler(signal: AbortSignal): Profiler {
  const session = new Session();
  session.connect();
  signal.addEventListener("abort", () => session.disconnect(), { once: true });
  // If the runtime does not support sampling, `profileHeap` reports the error.
  const sampling = session.post("HeapProfiler.startSampling");
  sampling.catch(() => {});
  let isBusy = false;
  return {
    async profileCpu(seconds) {
      if (isBusy) throw new Error("another CPU profile is being taken");
      isBusy = true;
      try {
        await session.post("Profiler.enable");
        await session.post("Profiler.start");
        await setTimeout(seconds * 1000, undefined, { signal });
        return JSON.stringify((await session.post("Profiler.stop")).profile);
      } finally {
        isBusy = false;
      }
    },
    async profileHeap() {
      await sampling;
      return JSON.stringify((await session.post("HeapProfiler.getSamplingProfile")).profile);
    },
  };
}
