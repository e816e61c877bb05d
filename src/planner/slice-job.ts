import type { PortGroupKey } from "../api/port-group.ts";
import type { Endpoint } from "../api/protobuf/messages.ts";
import type { IndeterminateKeys } from "../api/published.ts";

/** The input of one round of planning, as plain data that can be sent to a worker thread. */
export interface SliceJob {
  readonly kind: "slices";
  /** The keys that this round plans. Other entries stay unchanged. */
  readonly keys: readonly string[];
  readonly desired: readonly DesiredGroup[];
  /** Every slice that lists one of `keys`, and candidates for new endpoints. Sorted by `compareSlices`. */
  readonly slices: readonly ExistingSlice[];
  /** The number of endpoints up to which a slice is filled. */
  readonly fill: number;
  /** The address families that need a placeholder slice unless one of `slices` remains. */
  readonly placeholderFamilies: readonly string[];
  readonly mayCreate: boolean;
  /** If true, every slice is filled before one is created, even if that takes more writes. */
  readonly minimizeSliceCount: boolean;
  /** If true, each port group has a single slice of unlimited size, as in mirroring. */
  readonly onePerGroup: boolean;
}

export interface DesiredGroup {
  readonly family: string;
  readonly group: PortGroupKey;
  /** The key of each endpoint, in order. */
  readonly keys: readonly string[];
  readonly endpoints: readonly Endpoint[];
}

export interface ExistingSlice {
  readonly name: string;
  readonly family: string;
  readonly group: PortGroupKey;
  readonly bytes: Uint8Array;
  /** The key of each entry, in order. */
  readonly keys: readonly string[];
  /** If true, the slice receives no endpoints and its endpoints move to other slices. */
  readonly draining: boolean;
  /** Admission rejects every update that keeps its routed endpoints, so additions go to other slices. */
  readonly frozen: boolean;
  /**
   * Set after an indeterminate write. The stored slice may differ from `bytes`, so it must be written again.
   */
  readonly indeterminate: IndeterminateKeys | null;
  /** The keys whose stored entries differ from `bytes`, because admission rejected them. */
  readonly rejectedKeys: readonly string[];
  /** If true, the slice must be written, because its metadata is outdated or a retry is due. */
  readonly outdated: boolean;
  /** If true, the slice is emptied instead of deleted. */
  readonly undeletable: boolean;
}

export interface SliceEdit {
  /** Null for a new slice. */
  readonly name: string | null;
  readonly family: string;
  /** The encoded slice without its metadata. Null deletes the slice. */
  readonly content: Uint8Array | null;
  /** The keys whose entries the edit adds, updates or removes. */
  readonly keys: readonly string[];
  /** The addresses that the edit removes only because another slice routes them. */
  readonly relocatedAddresses: readonly string[];
  readonly added: number;
  readonly updated: number;
  readonly removed: number;
}

/** The edits are independent: each is safe whichever of the others succeed. */
export interface SlicePlan {
  readonly edits: readonly SliceEdit[];
  /**
   * The keys that need another round after these edits, to leave their old slice or to be assigned to one.
   */
  readonly requeueKeys: readonly string[];
  /** The names of the slices that can be deleted after these edits. */
  readonly deferredDeletes: readonly string[];
}
