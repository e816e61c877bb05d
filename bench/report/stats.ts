export function getMedian(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const getValue = (index: number): number => sorted[index] ?? Number.NaN;
  return (getValue((sorted.length - 1) >> 1) + getValue(sorted.length >> 1)) / 2;
}

/** Groups in order of first appearance. Node 20 has no `Map.groupBy`. */
export function groupBy<T>(items: readonly T[], getKey: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) groups.set(getKey(item), [...(groups.get(getKey(item)) ?? []), item]);
  return groups;
}
