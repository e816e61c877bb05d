import type { MemoryCluster } from "../../src/testing/index.ts";
import type { Random } from "../support/random.ts";
import { type Supervisor, WATCHED_KINDS } from "./supervisor.ts";

export type Actions = Record<string, () => void>;

/**
 * Covers the longest action. After it, `SETTLE_MS` covers a write that commits a minute late and a slice that
 * is then retained for two minutes.
 */
export const MAX_ACTION_MS = 60_000;
export const SETTLE_MS = 240_000;
/** The maximum delay of a write that does not affect traffic. */
export const MAX_DEFERRAL_MS = 300_000;

export function createLeaderFaults(supervisor: Supervisor, { nextDurationMs, pick }: Random): Actions {
  return {
    crashLeader: () => supervisor.leader && supervisor.replace(supervisor.leader, "crash"),
    stopLeader: () => supervisor.leader && supervisor.replace(supervisor.leader, "stop"),
    freezeLeader: () => supervisor.leader?.freezer.freeze(nextDurationMs(2000, MAX_ACTION_MS)),
    failLeaseRequests: () => supervisor.failLeaseRequests(nextDurationMs(2000, MAX_ACTION_MS)),
    lagLease: () => pick(supervisor.running)?.setLag("Lease", nextDurationMs(50, MAX_ACTION_MS)),
  };
}

export function createFaults(
  supervisor: Supervisor,
  cluster: MemoryCluster,
  random: Random,
  trace?: (text: string) => void,
): Actions {
  const { pick, nextDurationMs, nextBoolean } = random;
  const lag = (kind = pick(WATCHED_KINDS)): void => {
    const [instance, ms] = [pick(supervisor.running), nextBoolean(0.2) ? 0 : nextDurationMs(50, 180_000)];
    trace?.(`the ${kind} watch of ${instance?.name} lags ${ms} ms`);
    instance?.setLag(kind, ms);
  };
  const replace = (mode: "crash" | "stop"): void => {
    if (supervisor.running.length > 0) supervisor.replace(pick(supervisor.running), mode);
  };
  return {
    lagWatch: () => lag(),
    lagSlices: () => lag("EndpointSlice"),
    lagEveryWatch: () => WATCHED_KINDS.forEach((kind) => void lag(kind)),
    resetWatch: () => pick(supervisor.running)?.cutWatches(pick(WATCHED_KINDS)),
    expireWatch: () => pick(supervisor.running)?.expireWatches(pick(WATCHED_KINDS)),
    stallWatch: () => pick(supervisor.running)?.silenceWatches(pick(WATCHED_KINDS)),
    compact: () => cluster.compact(),
    takeServerDown: () => supervisor.takeServerDown(nextDurationMs(100, 30_000)),
    lagWatchCache: () => supervisor.lagWatchCache(nextDurationMs(100, 30_000)),
    slowServerDown: () => supervisor.slowServerDown(nextDurationMs(3000, MAX_ACTION_MS)),
    crash: () => replace("crash"),
    restart: () => replace("stop"),
    addInstance: () => void (supervisor.running.length === 1 && supervisor.start()),
  };
}
