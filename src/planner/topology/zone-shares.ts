import type { Node } from "../../api/node.ts";
import { sumBy } from "../../util/numbers.ts";
import { compareText } from "../../util/text.ts";

/** The reason why topology mode Auto assigns no hints. */
export type Safeguard =
  "node-incomplete" | "one-zone" | "too-few-endpoints" | "overload" | "endpoint-without-zone";

export const SAFEGUARD_MESSAGES: Readonly<Record<Safeguard, string>> = {
  "node-incomplete": "a ready Node has no zone label or no allocatable CPU",
  "one-zone": "the ready Nodes are in fewer than two zones",
  "too-few-endpoints": "there are fewer ready endpoints than zones",
  overload: "too few endpoints are ready to give each zone its minimum",
  "endpoint-without-zone": "a ready endpoint has no zone",
};

export interface ZoneQuota {
  readonly zone: string;
  readonly min: number;
  readonly target: number;
}

/**
 * An endpoint may receive up to this multiple of an even share of the traffic, as in the built-in controller.
 */
const MAX_OVERLOAD_RATIO = 1.2;

/**
 * Returns true if the built-in controller would move a hint. `surpluses` has each zone's count minus its
 * target.
 */
export function isUneven(surpluses: readonly number[]): boolean {
  const [over, under] = [Math.max(...surpluses), -Math.min(...surpluses)];
  return Math.min(over, under) >= 0.5 && Math.max(over, under) >= 1;
}

/** Each zone's share of the allocatable CPU, updated incrementally on Node changes. */
export class ZoneShares {
  readonly #milliCpu = new Map<string, number>();
  #incompleteNodeCount = 0;

  /** Returns true if the shares may have changed. */
  replaceNode(before: Node | undefined, after: Node | undefined): boolean {
    if (before?.countsForHints) this.#addCapacity(before, -1);
    if (after?.countsForHints) this.#addCapacity(after, 1);
    return before?.countsForHints === true || after?.countsForHints === true;
  }

  /**
   * Divides `endpointCount` ready endpoints among the zones, or returns the safeguard that disables hints.
   */
  computeQuotas(endpointCount: number): ZoneQuota[] | Safeguard {
    if (this.#incompleteNodeCount > 0) return "node-incomplete";
    const zones = [...this.#milliCpu].sort(([a], [b]) => compareText(a, b));
    if (zones.length < 2) return "one-zone";
    if (endpointCount < zones.length) return "too-few-endpoints";
    const total = sumBy(zones, ([, milliCpu]) => milliCpu);
    const quotas = zones.map(([zone, milliCpu]) => {
      const share = (milliCpu / total) * endpointCount;
      const min = Math.ceil(share * (1 / MAX_OVERLOAD_RATIO));
      return { zone, min, target: Math.max(share, min) };
    });
    return sumBy(quotas, ({ min }) => min) > endpointCount ? "overload" : quotas;
  }

  #addCapacity({ zone, milliCpu }: Node, sign: 1 | -1): void {
    if (zone === "" || milliCpu === 0) {
      this.#incompleteNodeCount += sign;
      return;
    }
    const sum = (this.#milliCpu.get(zone) ?? 0) + sign * milliCpu;
    if (sum > 0) this.#milliCpu.set(zone, sum);
    else this.#milliCpu.delete(zone);
  }
}
