import type { Random } from "../support/random.ts";
import type { InstanceContext, Sizes } from "./instance.ts";

/** The configuration that stays fixed throughout a seed. */
export interface Setup {
  readonly options: InstanceContext["options"];
  /** Thresholds so small that a few pods make a large Service. */
  readonly sizes: Sizes | undefined;
  /** The maximum number of endpoints in a slice. */
  readonly limit: number;
  readonly replicas: number;
  /** The only fault is lag in the EndpointSlice and Endpoints watches. */
  readonly isLagOnly: boolean;
  /** Services move to the selector annotation and back. */
  readonly usesAnnotation: boolean;
  /** The built-in controllers run intermittently, although the mode is `replace`. */
  readonly hasSecondWriter: boolean;
  /** Webhooks, policies, quotas, pruners and backup tools start and stop. */
  readonly hasExternalTools: boolean;
}

export function pickSetup({ nextBoolean, pick }: Random): Setup {
  const isLagOnly = nextBoolean(0.1);
  const mode = !isLagOnly && nextBoolean(0.12) ? "alongside" : "replace";
  const leaderElection = !isLagOnly && nextBoolean(0.25);
  // Longer than the defaults, since one renewal a second would dominate the run time.
  const retryPeriod = pick([4000, 10_000, 10_000]);
  const lease = { retryPeriod, renewDeadline: 2 * retryPeriod, leaseDuration: 3 * retryPeriod };
  const pool = nextBoolean(0.15) ? { workers: 1, poolThreshold: 0 } : { workers: 0 };

  const maxSmallServiceSize = pick([3, 4, 6]);
  const packing = { maxSmallServiceSize, smallFill: maxSmallServiceSize, largeFill: pick([1, 2, 3]) };
  const sizes = nextBoolean(0.4)
    ? { packing, roundSize: pick([1, 2, 3, 5]), minCachedAddresses: pick([0, 3]) }
    : undefined;
  const maxEndpointsPerSlice = nextBoolean(sizes ? 0.6 : 0.15) ? undefined : pick([1, 2, 3, 3, 5, 100]);
  return {
    options: { mode, maxEndpointsPerSlice, leaderElection, ...(leaderElection && lease), ...pool },
    sizes,
    limit: maxEndpointsPerSlice ?? 100,
    replicas: leaderElection ? pick([1, 2, 2, 3]) : pick([1, 1, 1, 1, 2]),
    isLagOnly,
    usesAnnotation: mode === "alongside" || nextBoolean(0.3),
    hasSecondWriter: !isLagOnly && mode === "replace" && nextBoolean(0.15),
    hasExternalTools: !isLagOnly && nextBoolean(0.35),
  };
}

export function getFeatures({
  options,
  sizes,
  replicas,
  isLagOnly,
  usesAnnotation,
  hasSecondWriter,
  hasExternalTools,
}: Setup): string[] {
  const features = {
    [`${options.mode}Mode`]: true,
    [`electionOf${replicas}`]: options.leaderElection,
    largeServices: sizes,
    defaultPacking: !options.maxEndpointsPerSlice,
    isLagOnly,
    usesAnnotation,
    hasSecondWriter,
    hasExternalTools,
  };
  return Object.keys(features).filter((name) => features[name]);
}
