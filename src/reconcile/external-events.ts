import { INPUT_CACHES, type InputCache } from "../planner/desired/source.ts";
import { recordExternalWrite } from "./backoff/write-conflict.ts";
import { recordRevert } from "./backoff/write-loop.ts";
import { mapExpectations } from "./expectations.ts";
import type { ExternalEvent } from "./protocol.ts";
import { type CacheFreshness, internState, type SyncState } from "./tracker/sync-state.ts";

/** These caches are confirmed for one selector only. */
const SELECTED_INPUTS: readonly InputCache[] = ["pods", "nodes"];
const ABORTED = { type: "aborted" } as const;

/** Applies an informer or election `event` to `state`. Aborts a running sync if its inputs changed. */
export function applyExternalEvent(state: SyncState, event: ExternalEvent, now: number): SyncState {
  switch (event.type) {
    case "elected":
      // A read in progress may predate the previous leader's last write.
      if (state.phase.type === "confirming")
        return markStale({ ...state, phase: ABORTED }, INPUT_CACHES, now);
      return markStale(state, INPUT_CACHES, now);
    case "externalWrite": {
      // Labels and annotations do not show what their writer knew of the pods.
      if (event.change === "relabelled")
        return { ...state, metadataConflict: recordExternalWrite(state.metadataConflict, event, now) };
      const dispute = recordExternalWrite(state.dispute, event, now);
      const isRevert = dispute.revertCount > (state.dispute?.revertCount ?? 0);
      const loop = isRevert && state.loop ? recordRevert(state.loop) : state.loop;
      const next = { ...state, dispute, loop };
      // A controller deletes a family's last slice only because of the Service, never because of its pods.
      if (event.change === "emptied") return markStale(next, ["services"], now);
      return event.change === "edited" ? next : markStale(next, INPUT_CACHES, now);
    }
    case "successorChanged":
      return isPlanningOrWriting(state) ? { ...state, phase: ABORTED } : state;
    case "serviceChanged":
      return internState(applyServiceChange(state, event.change));
  }
}

function isPlanningOrWriting({ phase }: SyncState): boolean {
  return phase.type === "planning" || phase.type === "writing";
}

function markStale(state: SyncState, inputs: readonly InputCache[], since: number): SyncState {
  const { phase, freshness } = state;
  // Reading the published kind is how external writes are found. A read of any other kind may predate this write.
  const isAborted = phase.type === "confirming" && phase.input !== phase.inputs[0];
  return {
    ...state,
    freshness: { type: "possiblyStale", since, unconfirmedInputs: addUnconfirmed(freshness, inputs) },
    phase: isAborted ? ABORTED : phase,
  };
}

function applyServiceChange(state: SyncState, change: "edited" | "reselected" | "deleted"): SyncState {
  const { phase, freshness } = state;
  const invalidInputs = change === "edited" ? [] : SELECTED_INPUTS;
  const isAborted =
    phase.type === "confirming" ? invalidInputs.includes(phase.input) : isPlanningOrWriting(state);
  const unconfirmedInputs = addUnconfirmed(freshness, invalidInputs);
  return {
    ...state,
    phase: isAborted ? ABORTED : phase,
    freshness: freshness.type === "fresh" ? freshness : { ...freshness, unconfirmedInputs },
    // Without a Service no create is repeated. If the first attempt commits, the watch shows it.
    expectations: mapExpectations(state.expectations, (expectation) =>
      change === "deleted" && expectation.baseVersion === ""
        ? { ...expectation, indeterminateWrite: undefined }
        : expectation,
    ),
  };
}

function addUnconfirmed(freshness: CacheFreshness, inputs: readonly InputCache[]): readonly InputCache[] {
  if (freshness.type === "fresh" || inputs === INPUT_CACHES) return inputs;
  const { unconfirmedInputs } = freshness;
  return INPUT_CACHES.filter((input) => unconfirmedInputs.includes(input) || inputs.includes(input));
}
