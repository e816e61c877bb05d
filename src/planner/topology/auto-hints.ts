import { codecs } from "../../api/protobuf/codec.ts";
import type { Slice } from "../../api/published.ts";
import { ZoneHints } from "./zone-hints.ts";
import type { Safeguard, ZoneShares } from "./zone-shares.ts";

/**
 * Returns the zone of a ready endpoint, which may be "", or undefined if `key` has no ready endpoint in
 * `family`.
 */
export type ReadyZoneLookup = (key: string, family: string) => string | undefined;

/**
 * The hints of one Service under topology mode Auto, by address family. They start from the published hints.
 */
export class AutoHints {
  readonly #families: ReadonlyMap<string, ZoneHints>;
  readonly #getReadyZone: ReadyZoneLookup;
  /** The families whose slices have hints, or are about to get them. */
  readonly #hintedFamilies = new Set<string>();

  constructor(families: readonly string[], getReadyZone: ReadyZoneLookup) {
    this.#families = new Map(families.map((family) => [family, new ZoneHints()]));
    this.#getReadyZone = getReadyZone;
  }

  readonly getHint = (key: string, family: string): string | undefined =>
    this.#families.get(family)?.getHint(key);

  /** Returns the reason why `family` has no hints, as of the last `rebalance`. */
  getSafeguard(family: string): Safeguard | undefined {
    return this.#families.get(family)?.safeguard;
  }

  /**
   * Adopts the hints of a stored slice. Call it for every slice before the first `update`, and after another
   * writer's edit.
   */
  adoptHints({ family, bytes, keys }: Slice): void {
    for (const [i, endpoint] of codecs.sliceContent.decode(bytes).endpoints.entries()) {
      const hint = endpoint.hints?.forZones?.[0]?.name;
      if (!hint) continue;
      // If a safeguard has disabled hints, the removal of the published ones is already planned.
      if (!this.getSafeguard(family)) this.#hintedFamilies.add(family);
      const key = keys[i] ?? "";
      const zone = this.#families.has(family) ? this.#getReadyZone(key, family) : undefined;
      // A hint is ignored if the endpoint's zone has changed since it was published.
      if (zone !== undefined && zone === endpoint.zone)
        this.#families.get(family)?.setEndpoint(key, zone, hint);
    }
  }

  update(key: string): void {
    for (const [family, hints] of this.#families) {
      const zone = this.#getReadyZone(key, family);
      if (zone === undefined) hints.deleteEndpoint(key);
      else hints.setEndpoint(key, zone);
    }
  }

  /** Returns the keys whose hint changed, and whether hints were enabled or disabled for a whole family. */
  rebalance(shares: ZoneShares): { moved: string[]; switched: boolean } {
    let moved: string[] = [];
    let switched = false;
    for (const [family, hints] of this.#families) {
      moved = moved.concat(hints.rebalance(shares));
      const isEnabled = hints.safeguard === undefined;
      switched ||= isEnabled !== this.#hintedFamilies.has(family);
      if (isEnabled) this.#hintedFamilies.add(family);
      else this.#hintedFamilies.delete(family);
    }
    return { moved, switched };
  }
}
