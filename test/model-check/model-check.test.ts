import { afterEach, expect, test, vi } from "vitest";
import { explore } from "./explore.ts";
import { SCENARIOS } from "./scenarios.ts";

/** Changes the events that the state machine receives, to disable one safeguard. */
const mutation = vi.hoisted(() => ({ ignoredType: undefined, mapResult: undefined }));
vi.mock("../../src/reconcile/state-machine.ts", async (importOriginal) => {
  const original = await importOriginal();
  return {
    ...original,
    computeTransition: (state, event, input) =>
      original.computeTransition(state, mutation.mapResult?.(event) ?? event, input),
  };
});
vi.mock("../../src/reconcile/external-events.ts", async (importOriginal) => {
  const original = await importOriginal();
  return {
    ...original,
    applyExternalEvent: (state, event, now) =>
      event.type === mutation.ignoredType ? state : original.applyExternalEvent(state, event, now),
  };
});
afterEach(() => Object.assign(mutation, { ignoredType: undefined, mapResult: undefined }));

const [FLAPS, COMES_AND_GOES] = SCENARIOS;

test.for([FLAPS, COMES_AND_GOES])(
  "no interleaving with one fault violates an invariant when $name",
  async (scenario) => {
    const { stateCount, violation } = await explore(scenario, 1);
    expect(violation).toBeUndefined();
    expect(stateCount).toBeGreaterThan(10_000);
  },
);

test.for(["elected", "externalWrite"])("ignoring the event %s violates an invariant", async (type) => {
  mutation.ignoredType = type;
  expect((await explore(FLAPS, 1)).violation).toBeDefined();
});

test("treating an indeterminate write as a definite failure violates an invariant", async () => {
  const toFailure = (result) => (result.type === "indeterminate" ? { ...result, type: "failed" } : result);
  mutation.mapResult = (event) => event.results && { ...event, results: event.results.map(toFailure) };
  expect((await explore(COMES_AND_GOES, 1)).violation).toBeDefined();
});
