import type { Slice } from "../../src/api/published.ts";
import type { Write } from "../../src/planner/writes.ts";
import type { ObjectStore } from "./object-store.ts";
import type { Scenario } from "./scenarios.ts";

export class InvariantViolation extends Error {}

export interface Change {
  readonly name: string;
  readonly slice: Slice | undefined;
  /** An instance id, -1 for a user, or -2 for a late create, which has no precondition. */
  readonly writerId: number;
}

/** A write in flight, with its sender's `knownLength` at the time of sending. */
export interface Request {
  readonly write: Write;
  readonly writerId: number;
  readonly knownLength: number;
  /** Its sender has timed out or crashed. */
  readonly isLate?: boolean;
}

/** A change's resourceVersion is its one-based index in `log`. */
export interface Server {
  readonly podIndex: number;
  readonly log: readonly Change[];
  /** For each pod, the lowest index in `Scenario.pods` that matches its published history. */
  readonly minPodIndexes: Readonly<Record<string, number>>;
}

/** Two pods never need this many writes, so an interleaving that reaches it does not terminate. */
const MAX_WRITES = 24;

export function getSlices({ log }: Server, length = log.length): Map<string, Slice> {
  const slices = new Map<string, Slice>();
  for (const { name, slice } of log.slice(0, length)) slice ? slices.set(name, slice) : slices.delete(name);
  return slices;
}

/** Applies a write if its preconditions hold, and throws if that violates an invariant. */
export function commit(
  server: Server,
  request: Request,
  scenario: Scenario,
  store: ObjectStore,
): Server | "conflict" {
  const { write, writerId, knownLength, isLate } = request;
  const { name } = write;
  const slices = getSlices(server);
  const old = slices.get(name);
  if ((old?.resourceVersion ?? "") !== (write.base?.resourceVersion ?? "")) return "conflict";
  const slice = write.object && store.storeWrite(write, old, server.log.length + 1);
  if (slice === old) return server;
  if (server.log.length === MAX_WRITES) throw new InvariantViolation("writes never stop");

  // No precondition detects an unobserved concurrent write to another slice.
  const isRace = server.log
    .slice(knownLength)
    .some((change) => change.writerId !== writerId && (change.name !== name || !old));
  const [before, after] = [store.getPodStates(old), store.getPodStates(slice)];
  const minPodIndexes = { ...server.minPodIndexes };
  // A retry removes no more than its first attempt, which may commit at any time.
  const getRemovalIndex = (pod: string) =>
    write.base?.indeterminate?.dropped.includes(pod) ? 0 : knownLength;
  for (const pod of Object.keys({ ...before, ...after })) {
    const copies = [...slices.values()].flatMap(
      (other) => (other !== old && store.getPodStates(other)[pod]) || [],
    );
    const isDuplicate = !before[pod] && copies.some(({ port }) => port === after[pod].port);
    if (isDuplicate && !isRace) throw new InvariantViolation(`${pod} is listed twice`);
    const isWithdrawal = "keys" in write;
    if (isWithdrawal && after[pod] && (!before[pod] || after[pod].ready > before[pod].ready))
      throw new InvariantViolation(`a withdrawal added traffic to ${pod}`);
    if (before[pod]?.ready === after[pod]?.ready || (!after[pod] && copies.length > 0)) continue;
    const from = scenario.pods.findIndex(
      (pods, index) =>
        index >= (minPodIndexes[pod] ?? 0) &&
        index <= server.podIndex &&
        pods[pod]?.ready === after[pod]?.ready,
    );
    if (from >= 0) minPodIndexes[pod] = from;
    // The exception to "no going back": an unconfirmed loss of readiness, which the pod really had.
    else if (isWithdrawal && after[pod] && scenario.pods.some((pods) => pods[pod]?.ready === false)) continue;
    // A user can delete the copy that a removal relied on. A controller leaves no gap even in a race.
    else if (!after[pod] && !server.log.slice(getRemovalIndex(pod)).some((change) => change.writerId === -1))
      throw new InvariantViolation(`${pod} has a gap`);
    // While a pod moves, a late write to one of its slices can commit after a newer one to the other.
    else if (after[pod] && !isRace && !(isLate && copies.length > 0))
      throw new InvariantViolation(`${pod} regressed`);
    else minPodIndexes[pod] = 0;
  }
  // A late create succeeds after another writer has deleted that name, so it counts as an external write.
  const deleterId = old ? undefined : server.log.findLast((change) => change.name === name)?.writerId;
  const author = isLate && deleterId !== undefined && deleterId !== writerId ? -2 : writerId;
  return { ...server, minPodIndexes, log: [...server.log, { name, slice, writerId: author }] };
}

/** Throws unless the slices match the scenario's final state. */
export function checkSettled(server: Server, scenario: Scenario, store: ObjectStore): void {
  const listings = [...getSlices(server).values()].map((slice) => Object.entries(store.getPodStates(slice)));
  const serialize = (entries: [string, object][]) =>
    entries
      .map((entry) => JSON.stringify(entry))
      .sort()
      .join();
  const [listed, expected] = [serialize(listings.flat()), serialize(Object.entries(scenario.pods.at(-1)))];
  if (listed !== expected) throw new InvariantViolation(`settled with ${listed || "nothing"}`);
  if (listings.some(({ length }) => length === 0))
    throw new InvariantViolation("settled with an empty slice");
}
