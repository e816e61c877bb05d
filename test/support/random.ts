import { createSeededRandom } from "../../src/testing/virtual-clock.ts";

export type Random = ReturnType<typeof createRandom>;

export function createRandom(seed: number) {
  const nextFloat = createSeededRandom(seed);
  const nextInt = (limit: number): number => Math.floor(nextFloat() * limit);
  const nextBoolean = (probability: number): boolean => nextFloat() < probability;
  return {
    nextInt,
    nextBoolean,
    /** Returns a random element, or undefined if `items` is empty. */
    pick: <T>(items: readonly T[]): T => items[nextInt(items.length)] as T,
    pickSubset: <T>(items: readonly T[], probability = 0.5): T[] =>
      items.filter(() => nextBoolean(probability)),
    /** Returns a log-uniform duration between `minMs` and `maxMs`. */
    nextDurationMs: (minMs: number, maxMs: number): number =>
      Math.round(minMs * (maxMs / minMs) ** nextFloat()),
  };
}
