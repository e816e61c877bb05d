import { getOrCreate, MultiMap } from "../../util/multi-map.ts";
import { isUneven, type Safeguard, type ZoneQuota, type ZoneShares } from "./zone-shares.ts";

interface ZoneAssignment {
  readonly ownZone: string;
  readonly hint: string;
}

/**
 * Assigns each ready endpoint of one address family the zone that it serves under topology mode Auto. The
 * cost of a change depends on the number of zones, not of endpoints, and a hint changes only when necessary.
 */
export class ZoneHints {
  /** The reason why there are no hints, as of the last `rebalance`. */
  safeguard: Safeguard | undefined;
  readonly #assignments = new Map<string, ZoneAssignment>();
  /** Keys by hinted zone, and then by the endpoint's own zone. */
  readonly #keysByHint = new Map<string, MultiMap<string, string>>();
  readonly #countsByHint = new Map<string, number>();
  /**
   * The keys added since the last `rebalance`. They are written anyway, so changing their hint costs no
   * write.
   */
  readonly #addedKeys = new Set<string>();

  getHint(key: string): string | undefined {
    return this.safeguard ? undefined : this.#assignments.get(key)?.hint;
  }

  /** Adds or updates a ready endpoint. Its hint is `publishedHint` if given, and otherwise `ownZone`. */
  setEndpoint(key: string, ownZone: string, publishedHint?: string): void {
    const assignment = this.#assignments.get(key);
    if (assignment?.ownZone === ownZone && (!publishedHint || publishedHint === assignment.hint)) return;
    this.#setAssignment(key, { ownZone, hint: (ownZone && publishedHint) || ownZone });
    if (!publishedHint) this.#addedKeys.add(key);
  }

  deleteEndpoint(key: string): void {
    this.#setAssignment(key, undefined);
    this.#addedKeys.delete(key);
  }

  /** Applies the safeguards and rebalances the zones. Returns the keys whose hint changed. */
  rebalance(shares: ZoneShares): string[] {
    const wasDisabled = this.safeguard !== undefined;
    const quotas = shares.computeQuotas(this.#assignments.size);
    this.safeguard =
      typeof quotas === "string" ? quotas : this.#getCount("") > 0 ? "endpoint-without-zone" : undefined;
    const moved: string[] = [];
    if (typeof quotas !== "string" && !this.safeguard) {
      this.#resetHints((hint) => wasDisabled || !quotas.some(({ zone }) => zone === hint), moved);
      this.#redistribute(quotas, wasDisabled || quotas.some(this.#isBelowMin), moved);
    }
    this.#addedKeys.clear();
    return moved;
  }

  /**
   * Moves hints from zones above their target to zones below it. Unless `force` is set, a zone gives up no
   * more endpoints than were just added to it.
   */
  #redistribute(quotas: readonly ZoneQuota[], force: boolean, moved: string[]): void {
    const addedKeysByZone = new Map<string, string[]>();
    for (const key of this.#addedKeys)
      getOrCreate(addedKeysByZone, this.#assignments.get(key)?.ownZone ?? "", () => []).push(key);
    const getSurplus = ({ zone, target }: ZoneQuota): number => this.#getCount(zone) - target;
    for (;;) {
      const bySurplus = quotas.toSorted((a, b) => getSurplus(a) - getSurplus(b));
      const [donor] = quotas
        .filter(({ zone, min }) => this.#getCount(zone) > min)
        .sort((a, b) => getSurplus(b) - getSurplus(a));
      // Rounding can leave a zone below its minimum in a distribution that counts as even.
      const recipient = isUneven(quotas.map(getSurplus)) ? bySurplus[0] : bySurplus.find(this.#isBelowMin);
      if (!donor || !recipient) return;
      const addedKey = addedKeysByZone.get(donor.zone)?.pop();
      if (addedKey === undefined && !force) return;
      this.#transfer(donor.zone, recipient.zone, addedKey, moved);
    }
  }

  /** Moves one hint from the zone `from` to the zone `to`, minimizing the number of cross-zone hints. */
  #transfer(from: string, to: string, addedKey: string | undefined, moved: string[]): void {
    for (const [zone, keysByOwnZone] of this.#keysByHint) {
      const [crossZoneKey] = zone === to ? [] : keysByOwnZone.get(to);
      if (crossZoneKey === undefined) continue;
      this.#setHint(crossZoneKey, to, moved);
      if (zone !== from) this.#transfer(from, zone, addedKey, moved);
      return;
    }
    const keysByOwnZone = this.#keysByHint.get(from) ?? new MultiMap<string, string>();
    const otherZone = [...keysByOwnZone.keys()].find((ownZone) => ownZone !== from);
    const [firstKey] = keysByOwnZone.get(otherZone ?? from);
    const canUseAddedKey =
      otherZone === undefined && addedKey !== undefined && this.#assignments.get(addedKey)?.hint === from;
    const key = canUseAddedKey ? addedKey : firstKey;
    if (key !== undefined) this.#setHint(key, to, moved);
  }

  /** Resets each cross-zone hint for which `shouldReset` is true to the endpoint's own zone. */
  #resetHints(shouldReset: (hint: string) => boolean, moved: string[]): void {
    for (const [hint, keysByOwnZone] of [...this.#keysByHint]) {
      if (!shouldReset(hint)) continue;
      for (const ownZone of [...keysByOwnZone.keys()]) {
        if (ownZone !== hint)
          for (const key of [...keysByOwnZone.get(ownZone)]) this.#setHint(key, ownZone, moved);
      }
    }
  }

  #setHint(key: string, hint: string, moved: string[]): void {
    this.#setAssignment(key, { ownZone: this.#assignments.get(key)?.ownZone ?? "", hint });
    moved.push(key);
  }

  #setAssignment(key: string, to: ZoneAssignment | undefined): void {
    const from = this.#assignments.get(key);
    if (from) {
      this.#keysByHint.get(from.hint)?.delete(from.ownZone, key);
      this.#countsByHint.set(from.hint, this.#getCount(from.hint) - 1);
    }
    if (!to) {
      this.#assignments.delete(key);
      return;
    }
    this.#assignments.set(key, to);
    getOrCreate(this.#keysByHint, to.hint, () => new MultiMap()).add(to.ownZone, key);
    this.#countsByHint.set(to.hint, this.#getCount(to.hint) + 1);
  }

  readonly #isBelowMin = ({ zone, min }: ZoneQuota): boolean => this.#getCount(zone) < min;

  #getCount(zone: string): number {
    return this.#countsByHint.get(zone) ?? 0;
  }
}
