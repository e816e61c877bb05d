import { getReadinessLevel, isSameEntry, type ObjectHeader } from "../../planner/decoded-object.ts";
import type { EntryPair, PartialWrite, RejectedChanges } from "../../planner/partial-write.ts";

interface BisectOptions {
  readonly partialWrite: PartialWrite;
  /** What admission rejected before. It is tried again only if `isRetry` is true. */
  readonly knownRejected: RejectedChanges;
  readonly isRetry: boolean;
  /** True if the write takes traffic off an endpoint, which alone justifies dropping routed entries. */
  readonly isWithdrawal: boolean;
  /** Sends `object` as a dry run. */
  readonly isAccepted: (object: Uint8Array) => Promise<boolean>;
  /** Returns true if a withdrawal is queued. */
  readonly shouldYield: () => boolean;
}

/** The limit for one bisection of the changed entries. A longer one continues in the next sync. */
const MAX_DRY_RUNS = 64;
/**
 * A bisection of the stored entries is abandoned once the rejected ones exceed the accepted ones by this
 * many.
 */
const MAX_REJECTED_EXCESS = 16;

type BisectProgress = Readonly<Record<"runCount" | "acceptedCount" | "rejectedCount", number>>;

/**
 * Returns the largest part of a rejected write that admission accepts, or undefined if no part is worth
 * writing.
 */
export async function findAcceptedPart(
  options: BisectOptions,
): Promise<{ object: Uint8Array; leftOut: RejectedChanges } | undefined> {
  const { partialWrite, knownRejected, isRetry, isWithdrawal, shouldYield } = options;
  const { desired, retainableEntries } = partialWrite;
  const start = await findAcceptedBase(options);
  if (!start) return undefined;
  const { header } = start;

  const changes = partialWrite.getChanges(header);
  const newChanges = changes.filter(([id]) => !knownRejected.entries.has(id));
  const changedIds = new Set(changes.map(([id]) => id));
  const retriedChanges = isRetry ? [...knownRejected.entries].filter(([id]) => changedIds.has(id)) : [];
  const groups = [newChanges, retriedChanges];
  const shouldStop = (progress: BisectProgress) => isOverRunLimit(progress) || shouldYield();
  const { accepted, rejected, untried } = await bisect(options, header, start.accepted, groups, shouldStop);

  const evicted = [...retainableEntries].filter(([id]) => !accepted.has(id));
  const droppedCount = evicted.filter(([, entry]) => getReadinessLevel(entry) > 0).length;
  const readyCount = [...accepted.values()].filter((entry) => getReadinessLevel(entry) === 2).length;
  // A frozen object still routes traffic. Its routed entries are dropped only for a withdrawal, and only if
  // half remain.
  if (droppedCount > 0 && (!isWithdrawal || droppedCount > readyCount)) return undefined;

  const entries = new Map(knownRejected.entries);
  for (const [id] of [...evicted, ...rejected]) {
    entries.delete(id);
    entries.set(id, desired.entries.get(id) ?? []);
  }
  for (const [id, entry] of entries) if (isSameEntry(entry, accepted.get(id))) entries.delete(id);
  const isComplete = untried.every(([id]) => entries.has(id));
  const leftOut = { entries, header: header === desired ? undefined : desired, isComplete };
  return { object: partialWrite.encode(header, accepted), leftOut };
}

/** Returns a header and a subset of the stored entries that admission accepts together. */
async function findAcceptedBase(
  options: BisectOptions,
): Promise<{ header: ObjectHeader; accepted: Iterable<EntryPair> } | undefined> {
  const { partialWrite, isAccepted } = options;
  const { desired, storedHeader, retainableEntries } = partialWrite;
  const headers = storedHeader ? [desired, storedHeader] : [desired];
  for (const header of headers)
    if (await isAccepted(partialWrite.encode(header, retainableEntries)))
      return { header, accepted: retainableEntries };

  // Without a withdrawal, every routed entry must stay, in its stored or its desired form. That takes no bisection.
  const routed = [...retainableEntries].filter(([, entry]) => getReadinessLevel(entry) > 0);
  if (!options.isWithdrawal && routed.length > 0) {
    const unrouted = [...retainableEntries].filter(([, entry]) => getReadinessLevel(entry) === 0);
    const updated = routed.map(([id, entry]): EntryPair => [id, desired.entries.get(id) ?? entry]);
    const isUpdated = updated.some(([id, entry]) => !isSameEntry(entry, retainableEntries.get(id)));
    const candidates = [...(unrouted.length > 0 ? [routed] : []), ...(isUpdated ? [updated] : [])];
    for (const header of headers) {
      for (const required of candidates) {
        if (!(await isAccepted(partialWrite.encode(header, required)))) continue;
        const { accepted } = await bisect(options, header, required, [unrouted], isOverRunLimit);
        return { header, accepted };
      }
    }
    return undefined;
  }

  // A policy can be newer than the stored object. Some policies also reject an empty object, and some every
  // object.
  const singles = [...desired.entries].map((entry) => [entry]);
  const firstAndLast = singles.filter((_, i) => i === 0 || i === singles.length - 1);
  const samples = retainableEntries.size > 0 ? [[], ...firstAndLast] : firstAndLast;
  for (const header of headers) {
    for (const sample of samples) {
      if (!(await isAccepted(partialWrite.encode(header, sample)))) continue;
      const groups = [[...retainableEntries]];
      const { accepted, untried } = await bisect(options, header, [], groups, isMostlyRejected);
      return untried.length === 0 ? { header, accepted } : undefined;
    }
  }
  return undefined;
}

function isOverRunLimit({ runCount }: BisectProgress): boolean {
  return runCount >= MAX_DRY_RUNS;
}

function isMostlyRejected({ acceptedCount, rejectedCount }: BisectProgress): boolean {
  return rejectedCount > acceptedCount + MAX_REJECTED_EXCESS;
}

/** Adds each of `groups` to `start` if admission accepts it, and otherwise tries its halves. */
async function bisect(
  { partialWrite, isAccepted }: BisectOptions,
  header: ObjectHeader,
  start: Iterable<EntryPair>,
  groups: readonly EntryPair[][],
  shouldStop: (progress: BisectProgress) => boolean,
) {
  const accepted = new Map(start);
  const rejected: EntryPair[] = [];
  const pendingGroups = groups.filter(({ length }) => length > 0);
  for (let runCount = 0; pendingGroups.length > 0; runCount++) {
    if (shouldStop({ runCount, acceptedCount: accepted.size, rejectedCount: rejected.length })) break;
    const group = pendingGroups.shift() as EntryPair[];
    if (await isAccepted(partialWrite.encode(header, [...accepted, ...group])))
      for (const [id, entry] of group) accepted.set(id, entry);
    else if (group.length === 1) rejected.push(...group);
    else pendingGroups.unshift(group.slice(0, group.length >> 1), group.slice(group.length >> 1));
  }
  return { accepted, rejected, untried: pendingGroups.flat() };
}
