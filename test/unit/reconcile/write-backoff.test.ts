import { expect, test } from "vitest";
import { applyExternalEvent } from "../../../src/reconcile/external-events.ts";
import { computeTransition } from "../../../src/reconcile/state-machine.ts";
import { IDLE_STATE } from "../../../src/reconcile/tracker/sync-state.ts";

/** An update that affects no traffic. */
const UPDATE = { kind: "EndpointSlice", verb: "update", name: "a", base: { resourceVersion: "1" } };
const ROUNDS_PER_REPAIR = 4;

/** Drives the state machine of a Service whose full repair takes `ROUNDS_PER_REPAIR` rounds. */
function createStateMachine() {
  let [state, now] = [IDLE_STATE, 0];
  function sendEvent(event) {
    const next = computeTransition(state, event, {
      now,
      isLeader: true,
      isFresh: () => false,
      getCachedVersion: () => "1",
      getRoundCount: () => ROUNDS_PER_REPAIR,
      takeRetryToken: () => true,
      differsFromIntent: () => true,
    });
    state = next.state;
    return next.effect;
  }
  const sendPlan = (writes, hasMore = false) =>
    sendEvent({ type: "planned", plan: { writes, inputs: [] }, cause: "none", hasMore });

  /** Syncs until `UPDATE` is written, and returns the delay in milliseconds. */
  function writeUpdate(admission = undefined) {
    const startedAt = now;
    for (;;) {
      sendEvent({ type: "started" });
      const effect = sendPlan([UPDATE]);
      if (effect.type === "write") break;
      now += effect.retryAfterMs;
    }
    sendEvent({ type: "written", results: [{ type: "done", write: UPDATE, admission }] });
    return now - startedAt;
  }

  return {
    sendEvent,
    sendPlan,
    writeUpdate,
    advanceClock: (ms) => (now += ms),
    observeDeletion() {
      state = applyExternalEvent(
        state,
        { type: "externalWrite", change: "deleted", name: "a", isBuiltIn: false },
        now,
      );
    },
  };
}

test("after a write is reverted, loop backoff stays at its minimum for the rounds of one repair", () => {
  const { writeUpdate, observeDeletion } = createStateMachine();
  const writeUpdates = (count) => Array.from({ length: count }, () => writeUpdate());
  expect(writeUpdates(80).at(-1)).toBe(300_000);
  // The first deletion starts the write conflict, and the second reverts its repair.
  observeDeletion();
  writeUpdate();
  observeDeletion();
  expect(writeUpdates(ROUNDS_PER_REPAIR + 3)).toEqual([2500, 2500, 2500, 2500, 2500, 5000, 10_000]);
});

test("the retry of a partly rejected slice is queued once, even if it results in no write", () => {
  const { sendEvent, sendPlan, writeUpdate, advanceClock } = createStateMachine();
  writeUpdate({ type: "refused", affectsTraffic: true, leftOut: { entries: new Map(), isComplete: true } });
  advanceClock(3000);
  expect(sendEvent({ type: "started" })).toMatchObject({ type: "plan", recheckObjects: ["a"] });
  sendPlan([], true);
  expect(sendEvent({ type: "started" })).toMatchObject({ type: "plan", recheckObjects: [] });
});
