/** Counts by name. */
export class Counts {
  readonly counts: Map<string, number>;

  /** `names` are printed even if they stay at zero. */
  constructor(names: readonly string[] = []) {
    this.counts = new Map(names.map((name) => [name, 0]));
  }

  add(name: string, count = 1): void {
    this.counts.set(name, (this.counts.get(name) ?? 0) + count);
  }

  merge(other: Counts): void {
    for (const [name, count] of other.counts) this.add(name, count);
  }

  toString(): string {
    return Array.from(this.counts, ([name, count]) => `${name} ${count}`)
      .sort()
      .join(", ");
  }
}

export interface SimulationResult {
  /** Empty if every invariant held. */
  readonly violations: readonly string[];
  readonly writes: number;
  /** How often each setup feature and action occurred. */
  readonly eventCounts: Counts;
  readonly allowances: Counts;
}
