import type { Slice } from "../../api/published.ts";
import { isMisnamed } from "../../api/slice-name.ts";
import type { DesiredMetadata } from "../metadata.ts";
import type { DesiredGroup } from "../slice-job.ts";
import type { ReadyZoneLookup } from "../topology/auto-hints.ts";
import type { ServiceObjects } from "./ownership.ts";

/** The caches that a write can depend on. */
export const INPUT_CACHES = ["slices", "endpoints", "services", "pods", "nodes"] as const;
export type InputCache = (typeof INPUT_CACHES)[number];

/**
 * Computes the desired endpoints of a Service for one manager's slices, independently of the stored slices.
 */
export interface EndpointSource {
  /** The value of the slices' managed-by label. */
  readonly manager: string;
  /** The caches that the endpoints are computed from, besides the Service. */
  readonly inputs: readonly InputCache[];
  manages(objects: ServiceObjects): boolean;
  /** Requires that `manages(objects)` is true. */
  getDesiredState(objects: ServiceObjects): DesiredState | UnknownState;
}

/** The desired state cannot be computed. Unlike an empty state, this leaves the stored slices unchanged. */
interface UnknownState {
  readonly type: "unknown";
  readonly reason: string;
}

export interface EndpointWarning {
  readonly involvedKind: "Service" | "Endpoints";
  readonly reason: string;
  readonly message: string;
  /** The number of addresses that the warning concerns. */
  readonly addressCount: number;
}

/** Returns the zone hint of an endpoint under topology mode Auto. */
export type AutoZoneLookup = (key: string, family: string) => string | undefined;

/**
 * The desired endpoints of one Service. Each has a key, which occurs at most once in each port group. The
 * same keys are derived from the entries of a stored slice, so no state has to survive a restart.
 */
export interface DesiredState {
  readonly type: "known";
  /** The address families that get a placeholder slice if they have no endpoints. */
  readonly placeholderFamilies: readonly string[];
  readonly mayCreate: boolean;
  /** Present if the endpoints can have Auto hints. */
  readonly getReadyZone?: ReadyZoneLookup;
  listKeys(): Iterable<string>;
  buildGroups(keys: ReadonlySet<string>, getAutoZone?: AutoZoneLookup): readonly DesiredGroup[];
  /** Returns warnings about the addresses of `keys` that are skipped. */
  getWarnings(keys: Iterable<string>): EndpointWarning[];
  buildMetadata(triggerTime: number): DesiredMetadata;
  /**
   * Returns true if `slice` has the right owner and is not being deleted, so that it may hold these
   * endpoints.
   */
  canUseSlice(slice: Slice): boolean;
}

/** Returns true if `slice` may keep and receive endpoints. A misnamed one may only while `canCreate` is false. */
export function isTargetSlice(state: DesiredState, slice: Slice, canCreate = state.mayCreate): boolean {
  return state.canUseSlice(slice) && !(canCreate && isMisnamed(slice));
}
