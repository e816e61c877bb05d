/** How many endpoints are packed into each slice. */
export interface Packing {
  /** A Service with up to this many endpoints uses `smallFill`, and a larger one `largeFill`. */
  readonly maxSmallServiceSize: number;
  readonly smallFill: number;
  readonly largeFill: number;
}

/**
 * A small Service has one slice for each port group. A larger one uses smaller slices, because every change
 * resends a whole slice to every Node.
 */
export const DEFAULT_PACKING: Packing = { maxSmallServiceSize: 100, smallFill: 100, largeFill: 17 };

/** An explicit `fill` (the option `maxEndpointsPerSlice`) applies to Services of every size. */
export function resolvePacking(fill: number | undefined, defaults = DEFAULT_PACKING): Packing {
  return fill ? { ...defaults, smallFill: fill, largeFill: fill } : defaults;
}

/**
 * Returns the number of endpoints up to which the slices of a Service with `endpointCount` endpoints are
 * filled.
 */
export function getFillSize(endpointCount: number, packing: Packing): number {
  return endpointCount <= packing.maxSmallServiceSize ? packing.smallFill : packing.largeFill;
}
