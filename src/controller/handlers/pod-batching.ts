import type { Pod } from "../../api/pod.ts";
import { isTrafficNeutral, isWithdrawal } from "../../planner/desired/pod-rules.ts";
import type { ServiceEntry } from "../../reconcile/tracker/service-entry.ts";
import type { ChangeSet } from "../../workqueue/change-set.ts";
import { ADDITION } from "../../workqueue/priority.ts";

/**
 * How a pod change is scheduled. A "withdrawal" or "addition" is written immediately. A "minor" change does
 * not affect traffic and joins the next write. A "batchedAddition" is written with the rest of its burst.
 */
export type PodChangeType = "withdrawal" | "addition" | "minor" | "batchedAddition";

/** A Service counts as active for this long after a pod change. It is also the maximum delay of a minor change. */
const ACTIVE_WINDOW_MS = 1000;
/** Additions above this rate, with a burst of one second, are batched: kube-proxy syncs only once a second. */
const ADDITIONS_PER_SECOND = 25;
const ADDITION_BATCH_MS = 250;
/** The weight of an addition grows by 1 for every this many additional Services that select the pod. */
const SERVICES_PER_ADDITION = 20;

/** Classifies the change for `entry`, one of `serviceCount` selecting Services, and updates its addition rate. */
export function classifyPodChange(
  entry: ServiceEntry,
  before: Pod | undefined,
  after: Pod | undefined,
  serviceCount: number,
  now: number,
): PodChangeType {
  const idleMs = now - entry.podChangedAt;
  entry.podChangedAt = now;
  entry.recentAdditionCount = Math.max(0, entry.recentAdditionCount - (idleMs * ADDITIONS_PER_SECOND) / 1000);
  if (idleMs < ACTIVE_WINDOW_MS && entry.service && isTrafficNeutral(entry.service, before, after))
    return "minor";
  if (isWithdrawal(before, after)) return "withdrawal";
  // The cap ends batching at most one second after the burst ends.
  entry.recentAdditionCount = Math.min(
    2 * ADDITIONS_PER_SECOND,
    entry.recentAdditionCount + 1 + (serviceCount - 1) / SERVICES_PER_ADDITION,
  );
  return entry.recentAdditionCount > ADDITIONS_PER_SECOND &&
    idleMs < ACTIVE_WINDOW_MS &&
    !after?.hasReadinessGates
    ? "batchedAddition"
    : "addition";
}

/** Adds a pod change to `changes`. `batchMs` is the configured batch period. */
export function recordPodChange(
  changes: ChangeSet,
  type: PodChangeType,
  before: Pod | undefined,
  after: Pod | undefined,
  now: number,
  batchMs: number,
): void {
  const { name } = (after ?? before) as Pod;
  if (type === "minor") {
    changes.ensureBatched().addMinor(name, {
      changedAt: now,
      dueAt: now + Math.max(ACTIVE_WINDOW_MS, batchMs),
      address: getAddress(before),
    });
    return;
  }
  if (type === "batchedAddition")
    changes.ensureBatched().addAddition(name, now, now + Math.max(ADDITION_BATCH_MS, batchMs));
  else if (type === "withdrawal") changes.addWithdrawal(name, now, before?.uid);
  else changes.addKey(name, ADDITION, now);
  // If two endpoints share an address, kube-proxy may use the non-serving one, so write both together.
  const predecessor = changes.batched?.findMinorKey(getAddress(after));
  if (predecessor !== undefined) {
    if (type === "batchedAddition") changes.ensureBatched().addAddition(predecessor, now, now);
    else changes.addKey(predecessor, ADDITION, now);
  }
}

/** Returns true if a ready pod in `nodePods` has the address of `pod`. */
export function isAddressReused(pod: Pod, nodePods: Iterable<Pod>): boolean {
  const address = getAddress(pod);
  for (const other of nodePods) if (other.ready && getAddress(other) === address) return true;
  return false;
}

function getAddress(pod: Pod | undefined): string {
  return pod ? pod.IPv4 || pod.IPv6 : "";
}
