import { type Clock, sleep, systemClock } from "../util/clock.ts";
import type { PodState } from "./builders.ts";

export interface RollingUpdate {
  /** The number of pods to replace. */
  replacements: number;
  /** The number of replacements started per second. They run concurrently. */
  perSecond: number;
  /** The delay between the steps of one replacement. @default 200 */
  stepMs?: number;
  clock?: Clock;
  /** Aborting it prevents further steps. */
  signal?: AbortSignal;
  /** Moves the new or the old pod of replacement `index` to `state`. The next step awaits the result. */
  change(index: number, generation: "new" | "old", state: PodState | "gone"): unknown;
}

const STEPS = [
  ["new", "unready"],
  ["new", "ready"],
  ["old", "terminating"],
  ["old", "stopped"],
  ["old", "gone"],
] as const;

/**
 * Schedules a rolling update on any cluster: a new pod gets an IP and becomes ready, then an old one
 * terminates.
 */
export async function rollingUpdate(update: RollingUpdate): Promise<void> {
  const { replacements, perSecond, stepMs = 200, clock = systemClock, signal } = update;
  const start = clock.now();
  const replacementTasks: Promise<void>[] = [];
  let failed = false;

  async function replacePod(index: number): Promise<void> {
    for (const [generation, state] of STEPS) {
      if (failed || signal?.aborted) return;
      await update.change(index, generation, state);
      if (state !== "gone") await sleep(clock, stepMs);
    }
  }

  for (let index = 0; index < replacements && !failed && !signal?.aborted; index++) {
    const delayMs = start + (index * 1000) / perSecond - clock.now();
    if (delayMs > 0) await sleep(clock, delayMs, signal);
    const replacement = replacePod(index);
    replacement.catch(() => {
      failed = true;
    });
    replacementTasks.push(replacement);
  }
  await Promise.all(replacementTasks);
}
