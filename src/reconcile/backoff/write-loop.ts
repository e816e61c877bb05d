import type { WriteLoopState } from "../tracker/sync-state.ts";
import { type Backoff, getNotBefore } from "./policy.ts";
import { ACTIVE_MS } from "./write-conflict.ts";

/** A tool that reacts to our writes more slowly than this causes too few writes to need a backoff. */
const MAX_REACTION_MS = 1000;

/** Returns the `roundCount` at which the loop backoff starts. */
function getRoundLimit({ fullSyncRoundCount }: WriteLoopState): number {
  return 30 + 10 * fullSyncRoundCount;
}

function isActive(loop: WriteLoopState, now: number): boolean {
  return now < Math.max(getNotBefore(getLoopBackoff(loop)), loop.lastRoundAt) + ACTIVE_MS;
}

export function getLoopBackoff(loop: WriteLoopState | undefined): Backoff | undefined {
  if (!loop || loop.roundCount < getRoundLimit(loop)) return undefined;
  const exponent = Math.max(0, loop.roundCount - getRoundLimit(loop) - loop.repairRoundCount);
  return { reason: "loop", startedAt: loop.lastRoundAt, multiplier: 2 ** exponent };
}

/** Returns true if a change of the source at `changedAt` can be another tool's reaction to the last round of `loop`. */
export function mayBeReaction(loop: WriteLoopState | undefined, changedAt: number): boolean {
  return loop !== undefined && changedAt - loop.lastRoundAt <= MAX_REACTION_MS;
}

export function recordRound(
  previous: WriteLoopState | undefined,
  fullSyncRoundCount: number,
  now: number,
): WriteLoopState {
  const loop = previous && isActive(previous, now) ? previous : undefined;
  return {
    roundCount: (loop?.roundCount ?? 0) + 1,
    fullSyncRoundCount: Math.max(fullSyncRoundCount, loop?.fullSyncRoundCount ?? 0),
    repairRoundCount: loop?.repairRoundCount ?? 0,
    lastRoundAt: now,
  };
}

/** Resets the loop backoff to its minimum after a revert, so that it does not outlast the write conflict. */
export function recordRevert(loop: WriteLoopState): WriteLoopState {
  const roundCount = Math.min(loop.roundCount, getRoundLimit(loop));
  return { ...loop, roundCount, repairRoundCount: loop.fullSyncRoundCount };
}

export function isLooping(loop: WriteLoopState | undefined, now: number): boolean {
  return loop !== undefined && loop.roundCount > getRoundLimit(loop) && isActive(loop, now);
}
