import type { Write } from "../planner/writes.ts";
import type { WorkBatch } from "../workqueue/change-set.ts";
import { MAX_PARALLEL_WRITES } from "./writer.ts";

export interface WriteOrder {
  readonly orderedWrites: readonly Write[];
  /** The number of leading writes that withdraw a key or add its replacement. */
  readonly urgentCount: number;
}

/**
 * Sorts the writes that withdraw keys of `batch` to the front, each behind enough additions to replace
 * those keys. A large round then neither delays its withdrawals nor reduces the Service's capacity.
 */
export function orderWrites(plannedWrites: readonly Write[], batch: WorkBatch): WriteOrder {
  const { withdrawnKeys, hasBatchedAdditions, objectNames } = batch;
  let writes = plannedWrites;
  if (objectNames.length > 1) {
    // Objects are written in queue order, so that an interrupted round continues where it stopped.
    const positions = new Map(objectNames.map((name, index) => [name, index]));
    writes = writes.toSorted((a, b) => (positions.get(a.name) ?? -1) - (positions.get(b.name) ?? -1));
  }
  if (writes.length === 1 || withdrawnKeys.size === 0) return { orderedWrites: writes, urgentCount: 0 };
  const countWithdrawn = ({ edit }: Write): number =>
    edit?.keys.filter((key) => withdrawnKeys.has(key)).length ?? 0;
  const getNetGain = (write: Write): number =>
    (write.edit?.keys.length ?? 0) - 2 * Math.max(countWithdrawn(write), write.edit?.removed ?? 0);
  const otherWrites = writes.filter((write) => countWithdrawn(write) === 0);
  // Additions that have waited go first, as far as they leave a withdrawal room among the parallel requests.
  const urgentWrites = new Set(otherWrites.slice(0, hasBatchedAdditions ? MAX_PARALLEL_WRITES - 1 : 0));
  const additions = otherWrites.filter((write) => getNetGain(write) > 0);
  let netGain = 0;
  const withdrawals = writes.filter((write) => countWithdrawn(write) > 0);
  for (const write of withdrawals.sort((a, b) => getNetGain(b) - getNetGain(a))) {
    netGain += getNetGain(write);
    while (netGain < 0 && additions.length > 0) {
      const addition = additions.shift() as Write;
      urgentWrites.add(addition);
      netGain += getNetGain(addition);
    }
    urgentWrites.add(write);
  }
  return { orderedWrites: [...new Set([...urgentWrites, ...otherWrites])], urgentCount: urgentWrites.size };
}
