import { expect, test } from "vitest";
import { applyExternalEvent } from "../../../src/reconcile/external-events.ts";
import { computeTransition, mayWrite } from "../../../src/reconcile/state-machine.ts";
import { IDLE_STATE } from "../../../src/reconcile/tracker/sync-state.ts";

const INPUTS = ["slices", "services", "pods"];
const UPDATE = { kind: "EndpointSlice", verb: "update", name: "a", base: { resourceVersion: "1" } };
const CREATE = { kind: "EndpointSlice", verb: "create", name: "b" };
const buildExternalWrite = (change) => ({ type: "externalWrite", change, isBuiltIn: false });

/** Drives one Service's state machine with a constant cache. Each call completes an effect, and returns the next. */
function createMachine() {
  let [state, now] = [IDLE_STATE, 0];
  const getCachedVersion = (name) => (name === "a" ? "1" : "");
  function send(event) {
    const next = computeTransition(
      state,
      { cause: "none", ...event },
      {
        now,
        isLeader: true,
        isFresh: () => false,
        getCachedVersion,
        getRoundCount: () => 1,
        getBackoffMs: () => 0,
      },
    );
    state = next.state;
    return next.effect;
  }
  const plan = (round) => send({ type: "planned", plan: { writes: [UPDATE], inputs: INPUTS, ...round } });
  return {
    send,
    plan,
    notify: (event) => (state = applyExternalEvent(state, event, now)),
    advanceClock: (ms) => (now += ms),
    mayWrite: () => mayWrite(state),
    /** Runs a sync up to its writes, and returns the inputs that it read or confirmed. */
    runUntilWrite(round = {}) {
      const reads = [];
      for (let effect = send({ type: "started" }); effect.type !== "write"; ) {
        if (effect.type === "finish") throw new Error("the sync finished without a write");
        if (effect.type !== "plan") reads.push(effect.input ?? `${effect.names}`);
        effect =
          effect.type === "plan"
            ? plan(round)
            : send({ type: effect.type === "read" ? "read" : "confirmed" });
      }
      return reads;
    },
    finishWrite: (type, write = UPDATE, retryAfterMs = 0) =>
      send({
        type: "written",
        results: [{ type, write, ...(type !== "done" && { error: type, retryAfterMs }) }],
      }),
  };
}

test.for([
  [undefined, []],
  [buildExternalWrite("edited"), []],
  [buildExternalWrite("emptied"), ["services"]],
  [buildExternalWrite("rewrote"), INPUTS],
  [buildExternalWrite("deleted"), INPUTS],
  [{ type: "elected" }, INPUTS],
])("after %j a write waits for %j, and the next for nothing", ([event, reads]) => {
  const machine = createMachine();
  if (event) machine.notify(event);
  expect(machine.runUntilWrite()).toEqual(reads);
  machine.finishWrite("done");
  expect(machine.runUntilWrite()).toEqual([]);
});

test("a destructive round is confirmed even without an external write", () => {
  expect(createMachine().runUntilWrite({ isDestructive: true })).toEqual(INPUTS);
});

test("a confirmation counts only for the inputs and the selector that it read", () => {
  const machine = createMachine();
  machine.notify(buildExternalWrite("rewrote"));
  machine.runUntilWrite({ inputs: ["slices", "services"] });
  machine.finishWrite("done");
  expect(machine.runUntilWrite()).toEqual(["pods"]);
  machine.finishWrite("done");
  machine.notify({ type: "serviceChanged", change: "reselected" });
  expect(machine.runUntilWrite()).toEqual(["pods"]);
});

test("a read in flight during an external write confirms nothing", () => {
  const machine = createMachine();
  machine.notify(buildExternalWrite("emptied"));
  machine.send({ type: "started" });
  expect(machine.plan()).toMatchObject({ type: "confirm", input: "services" });
  machine.notify(buildExternalWrite("emptied"));
  expect(machine.send({ type: "confirmed" })).toMatchObject({ type: "finish", result: "stale" });
  expect(machine.runUntilWrite()).toEqual(["services"]);
});

test.for([
  buildExternalWrite("deleted"),
  { type: "serviceChanged", change: "edited" },
  { type: "successorChanged" },
])("%j stops the rest of a round", (event) => {
  const machine = createMachine();
  machine.runUntilWrite();
  expect(machine.mayWrite()).toBe(true);
  machine.notify(event);
  expect(machine.mayWrite()).toBe(false);
});

test.for([
  [UPDATE, "conflict", ["a"]],
  [UPDATE, "indeterminate", []],
  [CREATE, "indeterminate", ["b", ...INPUTS]],
])(
  "if the watch does not show the result of %j after %s, the next write waits for %j",
  ([write, outcome, reads]) => {
    const machine = createMachine();
    machine.runUntilWrite({ writes: [write] });
    machine.finishWrite(outcome, write);
    expect(machine.send({ type: "started" })).toMatchObject({ type: "finish", retryAfterMs: 100 });
    machine.advanceClock(100);
    expect(machine.runUntilWrite({ writes: [write] })).toEqual(reads);
  },
);

test("a Retry-After delays its own object and no other", () => {
  const machine = createMachine();
  machine.runUntilWrite();
  machine.finishWrite("failed", UPDATE, 3000);
  machine.send({ type: "started" });
  expect(machine.plan({ writes: [UPDATE, CREATE] })).toEqual({ type: "write", writes: [CREATE] });
  expect(machine.finishWrite("done", CREATE)).toMatchObject({ retryAfterMs: 0 });
  machine.send({ type: "started" });
  expect(machine.plan({ writes: [UPDATE] })).toMatchObject({ type: "finish", retryAfterMs: 3000 });
});
