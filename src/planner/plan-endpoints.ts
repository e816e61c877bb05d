import { getPortGroupKey } from "../api/port-group.ts";
import { codecs } from "../api/protobuf/codec.ts";
import type { Address, Subset } from "../api/protobuf/messages.ts";
import { compareText } from "../util/text.ts";
import { isSameAddress } from "./equality.ts";

export interface SubsetsJob {
  readonly kind: "subsets";
  /** The desired subsets, with addresses sorted by `compareAddresses`. */
  readonly subsets: readonly Subset[];
  /** The stored Endpoints to compare with, or null to force a write. */
  readonly existing: Uint8Array | null;
}

/** Returns the encoded `subsets`, or null if `existing` has the same content in any order. */
export function planSubsets({ subsets, existing }: SubsetsJob): Uint8Array | null {
  if (existing) {
    const published = codecs.subsets.decode(existing).subsets;
    const byPorts = new Map(published.map((subset) => [getPortGroupKey("", subset.ports), subset]));
    const isPublished = (subset: Subset): boolean => {
      const stored = byPorts.get(getPortGroupKey("", subset.ports));
      if (!stored || !isSameAddressList(subset.addresses, stored.addresses)) return false;
      return isSameAddressList(subset.notReadyAddresses, stored.notReadyAddresses);
    };
    if (published.length === subsets.length && subsets.every(isPublished)) return null;
  }
  return codecs.subsets.encode({ subsets });
}

export function compareAddresses(a: Address, b: Address): number {
  return compareText(a.ip, b.ip) || compareText(a.targetRef?.uid ?? "", b.targetRef?.uid ?? "");
}

function isSameAddressList(desired: readonly Address[], published: readonly Address[]): boolean {
  if (desired.length !== published.length) return false;
  const sorted = published.toSorted(compareAddresses);
  return sorted.every((address, i) => isSameAddress(address, desired[i] as Address));
}
