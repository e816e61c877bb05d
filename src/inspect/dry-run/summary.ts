import { sum } from "../../util/numbers.ts";
import { formatCount } from "../text-format.ts";
import { DRIFT_THRESHOLD_MS } from "./drift-detector.ts";

/** Latencies in milliseconds, rounded to two significant digits. They are 0 if `changes` is 0. */
export interface Latency {
  readonly changes: number;
  readonly p50: number;
  readonly p99: number;
  readonly max: number;
}

export type Writes = Readonly<Record<"create" | "update" | "delete", number>>;

/** A dry run's measurements of the running controller. */
export interface Summary {
  readonly seconds: number;
  /**
   * The time from a change of a pod that is or becomes serving until its Service's slices reflect it.
   */
  readonly latency: Latency;
  /** The same for changes that do not affect traffic. */
  readonly otherLatency: Latency;
  /** The number of pod changes reverted before they were published. Both latencies exclude them. */
  readonly undone: number;
  /** The number of changes still unpublished at the end. */
  readonly unpublished: number;
  /** How often a desired, previously published pod was in no slice. */
  readonly gaps: number;
  /** How often a pod became listed twice. */
  readonly duplicates: number;
  /** The number of creates, updates and deletes of slices of pods. */
  readonly sliceWrites: number;
  /** How often a Service differed from its desired state for 10 s. */
  readonly stayedWrong: number;
  /** The writes that slicekeeper would have made to repair those Services. */
  readonly repairs: Writes;
  /** The writes that slicekeeper would make on takeover at the end of the dry run. */
  readonly takeover: Writes;
}

/** Computes percentiles in bounded memory. */
export class LatencyHistogram {
  readonly #counts = new Map<number, number>();

  add(ms: number): void {
    const rounded = Number(Math.round(ms).toPrecision(2));
    this.#counts.set(rounded, (this.#counts.get(rounded) ?? 0) + 1);
  }

  summarize(): Latency {
    const sorted = [...this.#counts].sort(([a], [b]) => a - b);
    const changes = sum(this.#counts.values());
    const getQuantile = (quantile: number): number => {
      let rank = Math.ceil(changes * quantile);
      for (const [ms, sampleCount] of sorted) {
        rank -= sampleCount;
        if (rank <= 0) return ms;
      }
      return 0;
    };
    return { changes, p50: getQuantile(0.5), p99: getQuantile(0.99), max: getQuantile(1) };
  }
}

export function formatSummary(summary: Summary): string {
  const formatLatency = ({ changes, p50, p99, max }: Latency): string =>
    changes === 0 ? "none" : `${changes}, published after ${p50} ms at p50, ${p99} at p99, ${max} at most`;
  const formatWrites = (counts: Writes): string =>
    Object.entries(counts)
      .flatMap(([verb, writeCount]) => (writeCount > 0 ? formatCount(writeCount, verb) : []))
      .join(", ") || "nothing";
  return `In ${summary.seconds} s, the running controller made ${formatCount(summary.sliceWrites, "write")} to slices of pods.
  Changes that affect traffic:  ${formatLatency(summary.latency)}
  Other changes:                ${formatLatency(summary.otherLatency)}
  Reverted before published:    ${summary.undone}
  Not yet published:            ${summary.unpublished}
  Gaps:                         ${summary.gaps}
  Duplicates:                   ${summary.duplicates}
  Services wrong for ${DRIFT_THRESHOLD_MS / 1000} s:      ${summary.stayedWrong}
slicekeeper would have written
  to repair those Services:     ${formatWrites(summary.repairs)}
  to take over now:             ${formatWrites(summary.takeover)}`;
}
