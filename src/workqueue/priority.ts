/** Lower values go first: traffic to a dead pod does more harm than a ready pod that gets none yet. */
export const WITHDRAWAL = 0;
export const ADDITION = 1;
export const BULK = 2;
export type Priority = typeof WITHDRAWAL | typeof ADDITION | typeof BULK;

const DEFAULT_ORDER: readonly Priority[] = [WITHDRAWAL, ADDITION, BULK];
const ORDER_BY_TURN: Readonly<Record<number, readonly Priority[]>> = {
  7: [ADDITION, BULK, WITHDRAWAL],
  15: [BULK, ADDITION, WITHDRAWAL],
};

/**
 * Returns the priority order for the dequeue number `dequeueCount`. One in eight prefers a lower priority, so
 * none starves.
 */
export function getPriorityOrder(dequeueCount: number): readonly Priority[] {
  return ORDER_BY_TURN[dequeueCount % 16] ?? DEFAULT_ORDER;
}

/**
 * Returns how many of `slotCount` slots work of `priority` may use. The rest are reserved for higher
 * priorities.
 */
export function getConcurrencyLimit(priority: Priority, slotCount: number): number {
  return Math.ceil(slotCount * (1 - priority / 4));
}

export function getHigherPriority(a: Priority, b: Priority = BULK): Priority {
  return a < b ? a : b;
}
