import { IDLE_STATE } from "../../src/reconcile/tracker/sync-state.ts";
import { getOrCreate } from "../../src/util/multi-map.ts";
import { createInstance, type Instance, serializeInstance } from "./instance.ts";
import { listFaultMoves, listNormalMoves, type ModelState } from "./moves.ts";
import { ObjectStore } from "./object-store.ts";
import type { Scenario } from "./scenarios.ts";
import { checkSettled, commit, InvariantViolation } from "./server.ts";

export interface ExploreResult {
  readonly stateCount: number;
  /** The violated invariant, and the events that led to it. */
  readonly violation?: string;
}

/** The visited states are sharded, since a Set holds at most 2^24 members. */
const VISITED_SET_COUNT = 16;

/** Explores every interleaving with at most `faults` faults. Each must terminate with the desired slices. */
export async function explore(scenario: Scenario, faults: number): Promise<ExploreResult> {
  const store = new ObjectStore(scenario);
  const context = { scenario, store };
  const visitedSets = Array.from({ length: VISITED_SET_COUNT }, () => new Set<string>());
  const [path, open] = [[] as string[], new Set<string>()];
  const instanceIds = new WeakMap<Instance, number>();
  let stateCount = 0;

  /** Returns the interned components of a state, which repeat far more often than whole states. */
  function getStateKey({
    server: { podIndex, log, minPodIndexes },
    instances,
    lateRequests,
    remainingFaultCount,
  }: ModelState): number[] {
    const changes = log.map(
      ({ name, slice, writerId }) => `${slice ? store.intern(slice) : name}/${writerId}`,
    );
    const requests = lateRequests.map(
      ({ write, writerId, knownLength }) => `${store.intern(write)}/${writerId}/${knownLength}`,
    );
    const texts = [
      `${podIndex} ${changes} ${minPodIndexes.a} ${minPodIndexes.b}`,
      `${requests} ${remainingFaultCount}`,
    ];
    const getInstanceId = (instance: Instance) =>
      getOrCreate(instanceIds, instance, () => store.intern(serializeInstance(instance, store)));
    return [...texts.map((text) => store.intern(text)), ...instances.map(getInstanceId)];
  }

  async function visit(model: ModelState): Promise<void> {
    const parts = getStateKey(model);
    const [key, visited] = [parts.join(), visitedSets[parts[0] % VISITED_SET_COUNT]];
    if (open.has(key)) throw new InvariantViolation("the state graph has a cycle");
    if (visited.has(key)) return;
    visited.add(key);
    open.add(key);
    stateCount++;
    const normalMoves = [...listNormalMoves(model, context)];
    if (normalMoves.length === 0) checkSettled(model.server, scenario, store);
    for (const [description, next] of [...normalMoves, ...listFaultMoves(model, context)]) {
      path.push(description);
      await visit(await next());
      path.pop();
    }
    open.delete(key);
  }

  let server = { podIndex: 0, log: [], minPodIndexes: {} };
  for (const write of (await store.plan(0, [], IDLE_STATE)).writes)
    server = commit(server, { write, writerId: 0, knownLength: 0 }, scenario, store);
  const leader = { ...createInstance(0, 0, server.log.length), hasWork: false };
  try {
    await visit({ server, instances: [leader], lateRequests: [], remainingFaultCount: faults });
    return { stateCount };
  } catch (error) {
    if (!(error instanceof InvariantViolation)) throw error;
    return { stateCount, violation: [`${error.message}, after:`, ...path].join("\n  ") };
  }
}
