import type { createMemoryEnv } from "../env/memory-env.ts";
import { getListedAddresses } from "../faults/admission.ts";

/** Returns a live array with the time of each later slice write after which no slice lists `ip`. */
export function recordGaps(
  { cluster, clock, getSlices }: ReturnType<typeof createMemoryEnv>,
  ip: string,
): number[] {
  const gaps: number[] = [];
  cluster.subscribe("EndpointSlice", () => {
    if (!getSlices().flatMap(getListedAddresses).includes(ip)) gaps.push(clock.now());
  });
  return gaps;
}
