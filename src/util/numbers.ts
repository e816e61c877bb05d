export function sumBy<T>(items: Iterable<T>, getValue: (item: T) => number): number {
  let total = 0;
  for (const item of items) total += getValue(item);
  return total;
}

export function sum(numbers: Iterable<number>): number {
  return sumBy(numbers, Number);
}

/** Returns the nearest-rank percentile for `quantile` in [0, 1], or NaN if `values` is empty. */
export function getPercentile(values: readonly number[], quantile: number): number {
  return Float64Array.from(values).sort()[Math.max(0, Math.ceil(values.length * quantile) - 1)] ?? Number.NaN;
}
