import { DEFAULT_SIZES } from "../../../src/controller/settings.ts";
import type { Random } from "../../support/random.ts";

export type LatencySetup = ReturnType<typeof pickLatencySetup>;

/** Returns the configuration and the faults of a seed. The faults last throughout the measurement. */
export function pickLatencySetup({ pick, nextBoolean, nextDurationMs }: Random) {
  const readFault = pick(["none", "relists", "relists", "slow", "listTimeouts", 429, 500] as const);
  const failoverCount = pick([0, 0, 1, 2]);
  const maxEndpointsPerSlice = pick([undefined, 1, 2, 3]);
  const lease = { retryPeriod: 2000, renewDeadline: 4000, leaseDuration: 6000 };
  return {
    options: {
      mode: "replace" as const,
      workers: 0,
      maxEndpointsPerSlice,
      leaderElection: failoverCount > 0,
      ...(failoverCount > 0 && lease),
    },
    sizes: nextBoolean(0.3) ? { ...DEFAULT_SIZES, roundSize: 5, minCachedAddresses: 3 } : undefined,
    limit: maxEndpointsPerSlice ?? 100,
    /** The number of pods that each selector of the larger Service matches. */
    podCount: pick([3, 6, 14]),
    roundTripMs: pick([0, 4, 40, 150, 300, 300]),
    readFault,
    /** The additional latency of each read if `readFault` is "slow", and of each page if it is "relists". */
    readDelayMs: readFault === "slow" || readFault === "relists" ? nextDurationMs(500, 2500) : 0,
    failoverCount,
    editsMetadata: nextBoolean(0.8),
    editsContent: nextBoolean(0.35),
    /** A lagging watch cache. No new leader could find the slices that it has not seen, since lists fail. */
    sliceLagMs: readFault === "listTimeouts" && failoverCount === 0 ? nextDurationMs(2000, 20_000) : 0,
  };
}

/** Returns true if a read that confirms a cache can succeed. */
export function canConfirm({ readFault }: LatencySetup): boolean {
  return readFault === "none" || readFault === "relists" || readFault === "slow";
}
