import type { Cluster } from "../../client/cluster.ts";
import { type Clock, sleep } from "../../util/clock.ts";
import { readCluster } from "../read-cluster.ts";
import type { ServiceFilter } from "../service-filter.ts";
import { Snapshot } from "../snapshot.ts";
import { checkSnapshot, type Report } from "./check-snapshot.ts";
import type { ControllerConfig } from "./differences.ts";
import { groupFindings } from "./group-findings.ts";

export interface LiveCheckOptions extends ControllerConfig, ServiceFilter {
  /** How long a difference must persist to be reported. With 0, the first snapshot is reported. */
  readonly waitMs: number;
  readonly networkCidrs?: readonly string[];
  readonly clock: Clock;
  /** Called if the first snapshot has differences. */
  readonly onWait?: (differenceCount: number) => void;
}

const INITIAL_POLL_INTERVAL_MS = 250;
/** While differences keep changing, the total wait extends to at most this multiple of `waitMs`. */
const MAX_WAIT_FACTOR = 6;
/** Above this number of namespaces, one cluster-wide list is cheaper than a list per namespace. */
const MAX_NAMESPACED_LISTS = 10;

/**
 * Checks a live cluster. Polls the differences of the first snapshot until they are resolved or none has
 * changed for `waitMs`, so that a controller that is processing a backlog is not reported.
 */
export async function checkCluster(cluster: Cluster, options: LiveCheckOptions): Promise<Report> {
  const { namespace = "", waitMs, clock } = options;
  const readSnapshot = (namespaces: string[]) =>
    readCluster(cluster, namespaces, new Snapshot(options.networkCidrs));
  const firstSnapshot = await readSnapshot([namespace]);
  const report = checkSnapshot(firstSnapshot, options);
  if (report.differences.length === 0 || waitMs === 0) return report;
  options.onWait?.(report.differences.length);

  const start = clock.now();
  let unresolved = groupFindings(firstSnapshot, report.differences);
  const changedAt = new Map<string, number>();
  let [polledAt, lastChangeAt, intervalMs] = [start, start, INITIAL_POLL_INTERVAL_MS];
  while (unresolved.size > 0) {
    const deadline = Math.min(lastChangeAt + waitMs, start + MAX_WAIT_FACTOR * waitMs);
    if (polledAt >= deadline) break;
    await sleep(clock, Math.min(intervalMs, Math.ceil(deadline - clock.now())));
    intervalMs = Math.min(2 * intervalMs, waitMs / 4);
    polledAt = clock.now();

    const namespaces = new Set([...unresolved.values()].map(({ findings }) => findings[0]?.namespace ?? ""));
    const snapshot = await readSnapshot(namespaces.size > MAX_NAMESPACED_LISTS ? [""] : [...namespaces]);
    const current = groupFindings(snapshot, checkSnapshot(snapshot, options).differences);
    for (const [key, { signature }] of unresolved) {
      if (current.get(key)?.signature === signature) continue;
      lastChangeAt = clock.now();
      changedAt.set(key, lastChangeAt);
    }
    unresolved = new Map([...current].filter(([key]) => unresolved.has(key)));
  }

  const persistent = [...unresolved].filter(([key]) => polledAt >= (changedAt.get(key) ?? start) + waitMs);
  const changingCount = unresolved.size - persistent.length;
  return {
    ...report,
    differences: persistent.flatMap(([, { findings }]) => findings),
    unchecked: report.unchecked.concat(
      changingCount > 0 ? `endpoints that kept changing: ${changingCount}` : [],
    ),
  };
}
