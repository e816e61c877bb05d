import { mapExpectations } from "../../src/reconcile/expectations.ts";
import type { WriteResult } from "../../src/reconcile/protocol.ts";
import { mayWrite } from "../../src/reconcile/state-machine.ts";
import {
  advanceCache,
  beginWithdrawals,
  createInstance,
  decodeTime,
  finishWithdrawals,
  type Instance,
  listSliceNames,
  notifyInstance,
  runTransition,
} from "./instance.ts";
import type { ObjectStore } from "./object-store.ts";
import type { Scenario } from "./scenarios.ts";
import { commit, getSlices, type Request, type Server } from "./server.ts";

export interface ModelState {
  readonly server: Server;
  readonly instances: readonly Instance[];
  /** Writes that timed out or whose sender crashed, and that may still commit. */
  readonly lateRequests: readonly Request[];
  readonly remainingFaultCount: number;
}

/** A possible next event, and the state after it. */
export type Move = readonly [description: string, next: () => ModelState | Promise<ModelState>];

export interface ModelContext {
  readonly scenario: Scenario;
  readonly store: ObjectStore;
}

const buildRange = (from: number, to: number) => Array.from({ length: to - from + 1 }, (_, i) => from + i);

/** Yields the events that must eventually occur. */
export function* listNormalMoves(model: ModelState, context: ModelContext): Generator<Move> {
  const { server, lateRequests } = model;
  const { scenario, store } = context;
  if (server.podIndex < scenario.pods.length - 1)
    yield ["a pod changes", () => ({ ...model, server: { ...server, podIndex: server.podIndex + 1 } })];
  for (const request of lateRequests) {
    const rest = { ...model, lateRequests: lateRequests.filter((other) => other !== request) };
    yield [`a late ${request.write.verb} is dropped`, () => rest];
    yield [
      `a late ${request.write.verb} arrives`,
      () => {
        const after = commit(server, { ...request, isLate: true }, scenario, store);
        return after === "conflict" ? rest : { ...rest, server: after };
      },
    ];
  }
  for (const instance of model.instances)
    for (const [description, next] of listInstanceMoves(instance, model, context))
      yield [`${instance.id} ${description}`, next];
}

function* listInstanceMoves(instance: Instance, model: ModelState, context: ModelContext): Generator<Move> {
  const { server } = model;
  const { effect, state, inFlight, results, watchIndex, podIndex } = instance;
  const updateInstance = async (next: Instance | Promise<Instance>) => replaceInstance(model, await next);
  const sendEvent = (event, from = instance) =>
    updateInstance(runTransition(from, { cause: "entries", ...event }, server, context.store));
  const isWriting = (name: string) => inFlight.some(({ write }) => write.name === name);

  if (podIndex < server.podIndex)
    yield ["sees a pod change", () => updateInstance({ ...instance, podIndex: podIndex + 1, hasWork: true })];
  // A watch event that arrives before the write's response is buffered.
  if (watchIndex < server.log.length && !isWriting(server.log[watchIndex].name))
    yield [
      "sees a slice change",
      () => updateInstance(advanceCache(instance, server, { watchIndex: watchIndex + 1 })),
    ];
  const isRetaining = [...state.expectations.values()].some(({ retainUntil }) => retainUntil > 0);
  if (model.lateRequests.length === 0 && !effect && isRetaining) {
    const expectations = mapExpectations(state.expectations, (expectation) => ({
      ...expectation,
      retainUntil: expectation.retainUntil && -1,
    }));
    yield [
      "waits two minutes",
      () => updateInstance({ ...instance, state: { ...state, expectations }, hasWork: true }),
    ];
  }

  if (!effect && instance.hasWork) yield ["begins a sync", () => sendEvent({ type: "started" })];
  if (effect?.type === "plan")
    yield ["has planned", () => sendEvent({ type: "planned", plan: instance.plan, hasMore: false })];
  // A read returns the oldest state that it may. The watch may deliver newer ones.
  const read = (names: readonly string[]) => {
    const readLengths = names.map((name) => [
      name,
      Math.max(instance.readLengths[name] ?? 0, decodeTime(effect.since).length),
    ]);
    return advanceCache(instance, server, {
      readLengths: { ...instance.readLengths, ...Object.fromEntries(readLengths) },
    });
  };
  const isSuspended = (effect?.type === "read" || effect?.type === "confirm") && !instance.withdrawals;
  const withdrawing = isSuspended && beginWithdrawals(instance, server, context.store);
  if (withdrawing) yield ["starts a withdrawal-only round", () => updateInstance(withdrawing)];
  if (isSuspended && effect.type === "read")
    yield [`reads ${effect.names}`, () => sendEvent({ type: "read" }, read(effect.names))];
  if (isSuspended && effect.type === "confirm") {
    const fresh = {
      slices: () => read(listSliceNames(server)),
      pods: () => ({ ...instance, podIndex: Math.max(podIndex, decodeTime(effect.since).podIndex) }),
    }[effect.input];
    yield [`confirms ${effect.input}`, () => sendEvent({ type: "confirmed" }, fresh?.() ?? instance)];
  }
  const writes = instance.withdrawals ?? effect?.writes;
  if (!writes) return;

  if (results.length === writes.length && instance.withdrawals)
    yield ["has withdrawn", () => updateInstance(finishWithdrawals(instance, server))];
  else if (results.length === writes.length)
    yield ["has written", () => sendEvent({ type: "written", results })];
  for (const write of writes) {
    if (isWriting(write.name) || results.some((result) => result.write === write)) continue;
    const sent = {
      ...instance,
      inFlight: [...inFlight, { write, writerId: instance.id, knownLength: instance.knownLength }],
    };
    const unsent = { ...instance, results: [...results, { write, type: "unsent" }] };
    yield [
      `sends the ${write.verb} of ${write.name}`,
      () => updateInstance(instance.withdrawals || mayWrite(state) ? sent : unsent),
    ];
  }
  for (const request of inFlight)
    yield [
      `gets the response for ${request.write.name}`,
      () => applyResponse(model, instance, request, context),
    ];
}

function applyResponse(
  model: ModelState,
  instance: Instance,
  request: Request,
  { scenario, store }: ModelContext,
): ModelState {
  const server = commit(model.server, request, scenario, store);
  if (server === "conflict") return replaceInstance(model, recordResult(instance, request, "conflict"));
  const readLengths = { ...instance.readLengths, [request.write.name]: server.log.length };
  return replaceInstance({ ...model, server }, { ...recordResult(instance, request, "done"), readLengths });
}

function recordResult(instance: Instance, request: Request, type: WriteResult["type"]): Instance {
  const result = { write: request.write, type, ...(type !== "done" && { error: type, retryAfterMs: 0 }) };
  const inFlight = instance.inFlight.filter((other) => other !== request);
  return { ...instance, inFlight, results: [...instance.results, result] };
}

function replaceInstance(model: ModelState, instance: Instance): ModelState {
  return {
    ...model,
    instances: model.instances.map((other) => (other.id === instance.id ? instance : other)),
  };
}

/** Yields the faults that may occur. */
export function* listFaultMoves(before: ModelState, { scenario }: ModelContext): Generator<Move> {
  if (before.remainingFaultCount === 0) return;
  const model = { ...before, remainingFaultCount: before.remainingFaultCount - 1 };
  const { server, instances, lateRequests } = model;
  for (const instance of instances) {
    for (const request of instance.inFlight) {
      const label = `${instance.id}'s ${request.write.verb} of ${request.write.name}`;
      // The request may commit immediately (a lost response), later or never.
      const lost = { ...model, lateRequests: [...lateRequests, request] };
      yield [
        `${label} gets no response`,
        () => replaceInstance(lost, recordResult(instance, request, "indeterminate")),
      ];
      yield [`${label} is rejected`, () => replaceInstance(model, recordResult(instance, request, "failed"))];
      yield [
        `${label} gets a false 409`,
        () => replaceInstance(model, recordResult(instance, request, "conflict")),
      ];
    }
  }
  for (const name of getSlices(server).keys()) {
    const log = [...server.log, { name, slice: undefined, writerId: -1 }];
    yield [`a user deletes ${name}`, () => ({ ...model, server: { ...server, log } })];
  }

  const [leader] = instances;
  if (instances.length > 1 || leader.id > 0) return;
  for (const podIndex of buildRange(0, server.podIndex)) {
    for (const watchIndex of buildRange(1, server.log.length)) {
      const standby = notifyInstance(createInstance(1, podIndex, watchIndex), { type: "elected" }, server);
      const description = `1 takes over, having seen ${podIndex} pod and ${watchIndex} slice changes`;
      yield [
        `0 crashes, and ${description}`,
        () => ({ ...model, instances: [standby], lateRequests: [...lateRequests, ...leader.inFlight] }),
      ];
      if (!scenario.hasOneLeader)
        yield [`${description}, and 0 continues`, () => ({ ...model, instances: [leader, standby] })];
    }
  }
}
