import type { Endpoint } from "../../api/protobuf/messages.ts";
import type { Service } from "../../api/service.ts";
import type { AutoZoneLookup } from "../../planner/desired/source.ts";
import { getCondition } from "../../planner/equality.ts";
import { isUneven, type ZoneShares } from "../../planner/topology/zone-shares.ts";
import { sumBy } from "../../util/numbers.ts";
import type { EndpointEntry } from "../endpoint-entry.ts";
import type { Snapshot } from "../snapshot.ts";
import { type CompareOptions, type Difference, getPodKey } from "./compare.ts";

/**
 * The inputs for comparing the zones and hints of one Service's slices, and the result of the distribution
 * check.
 */
export interface HintCheck extends Pick<CompareOptions, "adoptFields"> {
  readonly autoZone?: AutoZoneLookup;
  /** Differences in the overall distribution of hints. */
  readonly differences: readonly Difference[];
}

export function checkHints(
  snapshot: Snapshot,
  service: Service,
  published: readonly EndpointEntry[],
): HintCheck {
  if (!snapshot.hasKinds("Node")) {
    return {
      adoptFields: ({ endpoint }, actual) => ({ ...copyZoneHints(endpoint, actual), zone: actual.zone }),
      differences: [],
    };
  }
  if (!service.autoHints) return { differences: [] };

  const hints = snapshot.computeAutoHints(service);
  const families = new Map<string, HintDistribution & { enablementDiffers: boolean }>();
  for (const family of service.families) {
    const readyEntries = published.filter(
      (entry) => entry.family === family && getCondition(entry.endpoint, "ready"),
    );
    const distribution = checkDistribution(family, readyEntries, snapshot.zoneShares);
    // A single endpoint can toggle all hints. In that case, only that endpoint is reported.
    families.set(family, {
      ...distribution,
      enablementDiffers: distribution.enabled !== !hints.getSafeguard(family),
    });
  }
  return {
    autoZone: hints.getHint,
    adoptFields({ family, endpoint }, actual) {
      const { enablementDiffers, zones = [] } = families.get(family) ?? {};
      const [hint, ...otherHints] = actual.hints?.forZones ?? [];
      const isValid =
        endpoint.hints && hint && otherHints.length === 0 && [endpoint.zone, ...zones].includes(hint.name);
      return enablementDiffers || isValid ? copyZoneHints(endpoint, actual) : endpoint;
    },
    differences: [...families.values()].flatMap((result) =>
      result.enablementDiffers ? [] : result.differences,
    ),
  };
}

interface HintDistribution {
  readonly enabled: boolean;
  readonly zones: readonly string[];
  readonly differences: readonly Difference[];
}

/**
 * Reports a distribution only if no controller would keep it. The built-in controller lets one zone have all
 * endpoints beyond the other zones' minimums.
 */
function checkDistribution(
  family: string,
  entries: readonly EndpointEntry[],
  shares: ZoneShares,
): HintDistribution {
  const ready = [...new Map(entries.map((entry) => [getPodKey(entry), entry.endpoint])).values()];
  const quotas = shares.computeQuotas(ready.length);
  if (typeof quotas === "string" || ready.some(({ zone }) => !zone))
    return { enabled: false, zones: [], differences: [] };

  const countHinted = (zone: string): number =>
    ready.filter(({ hints }) => hints?.forZones?.[0]?.name === zone).length;
  const wouldRebalance = isUneven(quotas.map(({ zone, target }) => countHinted(zone) - target));
  const surplusCount = ready.length - sumBy(quotas, ({ min }) => min);
  const differences = quotas.flatMap(({ zone, min }): Difference[] => {
    const hintedCount = countHinted(zone);
    if (!wouldRebalance || hintedCount <= min + surplusCount) return [];
    const detail = `hints: ${hintedCount} endpoints serve ${zone}, should be at most ${min + surplusCount}`;
    return [{ problem: "stale", object: "", family, address: "", pod: "", detail }];
  });
  return { enabled: true, zones: quotas.map(({ zone }) => zone), differences };
}

function copyZoneHints(desired: Endpoint, published: Endpoint): Endpoint {
  return { ...desired, hints: { forNodes: desired.hints?.forNodes, forZones: published.hints?.forZones } };
}
