import type { Write } from "../../src/planner/writes.ts";
import { applyExternalEvent } from "../../src/reconcile/external-events.ts";
import type {
  Effect,
  EffectResult,
  ExternalEvent,
  WritePlan,
  WriteResult,
} from "../../src/reconcile/protocol.ts";
import { computeTransition } from "../../src/reconcile/state-machine.ts";
import { IDLE_STATE, type SyncState } from "../../src/reconcile/tracker/sync-state.ts";
import { endWithdrawals, startWithdrawals } from "../../src/reconcile/withdrawals.ts";
import type { ObjectStore } from "./object-store.ts";
import type { Request, Server } from "./server.ts";

/** A replica that acts as the leader: the real `SyncState`, and a model of its caches, queue and requests. */
export interface Instance {
  readonly id: number;
  readonly state: SyncState;
  /** The positions of its pod watch in the scenario, and of its slice watch in the server's log. */
  readonly podIndex: number;
  readonly watchIndex: number;
  /** For each slice, the log length at its latest write response or read. */
  readonly readLengths: Readonly<Record<string, number>>;
  /** The log length that its cache must have reached before its next write. */
  readonly knownLength: number;
  readonly hasWork: boolean;
  readonly effect?: Effect;
  readonly plan?: WritePlan;
  readonly results: readonly WriteResult[];
  readonly inFlight: readonly Request[];
  /** The writes of the withdrawal-only round that runs while `effect` is a read. */
  readonly withdrawals?: readonly Write[];
  /** The `podIndex` of the last such round. One round for each pod change keeps the model finite. */
  readonly withdrawnIndex?: number;
}

/** Encodes the server's position as a time, in so small a unit that no timeout expires. */
const getTime = ({ log, podIndex }: Server) => (log.length * 8 + podIndex) / 1024;
export const decodeTime = (time: number) => ({ length: Math.floor(time * 128), podIndex: (time * 1024) % 8 });

export function createInstance(id: number, podIndex: number, watchIndex: number): Instance {
  return {
    id,
    state: IDLE_STATE,
    podIndex,
    watchIndex,
    readLengths: {},
    knownLength: watchIndex,
    hasWork: true,
    results: [],
    inFlight: [],
  };
}

export function getCachedSlice({ watchIndex, readLengths }: Instance, server: Server, name: string) {
  for (let index = Math.max(watchIndex, readLengths[name] ?? 0) - 1; index >= 0; index--)
    if (server.log[index].name === name) return server.log[index].slice;
  return undefined;
}

export function listSliceNames({ log }: Server): string[] {
  return [...new Set(log.map(({ name }) => name))].sort();
}

/** Backoff only delays writes, and the search covers every delay. */
function dropBackoff(state: SyncState): SyncState {
  return { ...state, dispute: undefined, loop: undefined, failureCount: Math.min(state.failureCount, 2) };
}

export function notifyInstance(instance: Instance, event: ExternalEvent, server: Server): Instance {
  // A write during the read of the slices is equivalent to a write just after it.
  const isRead = event.change !== "emptied" && instance.state.phase.input !== "slices";
  const knownLength = isRead ? server.log.length : Math.max(instance.knownLength, instance.watchIndex);
  return {
    ...instance,
    state: dropBackoff(applyExternalEvent(instance.state, event, getTime(server))),
    knownLength,
    hasWork: true,
  };
}

/** Advances the cache to the watch or read positions in `to`, and reports each external write. */
export function advanceCache(instance: Instance, server: Server, to: Partial<Instance>): Instance {
  let next = { ...instance, ...to };
  for (const name of listSliceNames(server)) {
    const after = getCachedSlice(next, server, name);
    if (after === getCachedSlice(instance, server, name)) continue;
    const wasOnlySlice =
      to.watchIndex !== undefined &&
      listSliceNames(server).every((otherName) => !getCachedSlice(next, server, otherName)) &&
      server.log.slice(0, to.watchIndex - 1).every(({ slice }) => slice) &&
      listSliceNames(server).every((otherName) => otherName === name || !(otherName in next.readLengths));
    next = notifyInstance(
      next,
      {
        type: "externalWrite",
        change: after ? "rewrote" : wasOnlySlice ? "emptied" : "deleted",
        isBuiltIn: false,
      },
      server,
    );
  }
  return next;
}

function listCachedSlices(instance: Instance, server: Server) {
  return listSliceNames(server).flatMap((name) => getCachedSlice(instance, server, name) ?? []);
}

function buildInput(instance: Instance, server: Server, delayMs = 0) {
  return {
    now: getTime(server) + delayMs,
    isLeader: true,
    isFresh: () => false,
    getCachedVersion: (name: string) => getCachedSlice(instance, server, name)?.resourceVersion ?? "",
    getRoundCount: () => 1,
    getBackoffMs: () => 0,
  };
}

/** Returns `instance` in a withdrawal-only round, or undefined if it has nothing to withdraw. */
export function beginWithdrawals(
  instance: Instance,
  server: Server,
  store: ObjectStore,
): Instance | undefined {
  if (instance.withdrawnIndex === instance.podIndex) return undefined;
  const plannedWrites = store.planWithdrawals(instance.podIndex, listCachedSlices(instance, server));
  if (plannedWrites.length === 0) return undefined;
  const { state, writes } = startWithdrawals(instance.state, plannedWrites, buildInput(instance, server));
  return writes.length > 0
    ? { ...instance, state, withdrawals: writes, withdrawnIndex: instance.podIndex }
    : undefined;
}

export function finishWithdrawals(instance: Instance, server: Server): Instance {
  const state = endWithdrawals(instance.state, instance.results, getTime(server));
  return { ...instance, state, withdrawals: undefined, results: [], hasWork: true };
}

/** Runs one real transition, and the synchronous part of its effect. */
export async function runTransition(
  instance: Instance,
  event: EffectResult,
  server: Server,
  store: ObjectStore,
): Promise<Instance> {
  // A sync starts after every delay except the retention of a slice.
  const input = buildInput(instance, server, event.type === "started" ? 1000 : 0);
  const { state, effect } = computeTransition(instance.state, event, input);
  const next = { ...instance, state: dropBackoff(state), effect };
  if (effect.type === "plan") {
    return {
      ...next,
      hasWork: false,
      plan: await store.plan(next.podIndex, listCachedSlices(next, server), next.state),
    };
  }
  if (effect.type === "write") return next;
  const { writes = [], movingKeys = [], recheckObjects = [] } = instance.plan ?? {};
  const isDone =
    movingKeys.length + recheckObjects.length === 0 &&
    writes.length === instance.results.filter(({ type }) => type === "done").length;
  const hasWork = next.hasWork || !isDone;
  // The Service never changes here.
  if (effect.input === "services")
    return runTransition({ ...next, hasWork, plan: undefined }, { type: "confirmed" }, server, store);
  return {
    ...next,
    hasWork,
    effect: effect.type === "finish" ? undefined : effect,
    plan: undefined,
    results: [],
  };
}

export function serializeInstance(instance: Instance, store: ObjectStore): string {
  const { state, readLengths, watchIndex, effect, plan, results, inFlight } = instance;
  const { phase, freshness, expectations, failureCount } = state;
  return [
    [instance.id, instance.podIndex, watchIndex, instance.knownLength, instance.hasWork],
    [
      instance.withdrawnIndex === instance.podIndex,
      instance.withdrawals?.map((write) => store.intern(write)),
    ],
    Object.entries(readLengths)
      .filter(([, index]) => index > watchIndex)
      .sort(),
    [
      phase.type,
      phase.confirmed,
      phase.input,
      freshness.unconfirmedInputs?.includes("pods") && [freshness.since, freshness.unconfirmedInputs],
      failureCount,
    ],
    [...expectations]
      .map(([name, { baseVersion, failedAt, waitsFor, indeterminateWrite, retainUntil }]) => [
        name,
        (waitsFor || indeterminateWrite) && [
          baseVersion,
          failedAt,
          waitsFor,
          store.intern(indeterminateWrite),
        ],
        Math.sign(retainUntil ?? 0),
      ])
      .sort(),
    [effect?.type, effect?.since, effect?.names, store.intern(plan)],
    results.map(({ type, write }) => `${type}${store.intern(write)}`).sort(),
    inFlight.map(({ write, knownLength }) => `${store.intern(write)}@${knownLength}`).sort(),
  ].join(";");
}
