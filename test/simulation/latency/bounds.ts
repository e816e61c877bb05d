/** The latency bounds. They are the contract, so they import none of the controller's constants. */
import { PAGE_COUNT } from "./observed-instance.ts";
import type { LatencySetup } from "./setup.ts";

/** The number of concurrent writes of one Service. */
const PARALLEL_WRITES = 12;
/** A write, a GET after its conflict, and a second write. */
const ROUND_TRIPS_PER_WRITE = 3;
/** Covers the timers that only yield to the event loop or collect a burst of events. */
const SCHEDULING_MS = 25;
/** The documented delays of an addition in a storm, and of a disputed repair. */
const ADDITION_DELAY_MS = 250;
const REPAIR_DELAY_MS = 2500;
/** The sequential reads of one confirmation: the published objects, the Service, its pods and their Nodes. */
const READS_PER_CONFIRMATION = 4;

/** The maximum time from an event until a leader can see it, which includes a relist. */
export const MAX_DELIVERY_MS = 20_000;

/** Returns the bound for a withdrawal from a Service with `objectCount` objects of the output kind. */
export function getWithdrawalBoundMs({ roundTripMs, sliceLagMs }: LatencySetup, objectCount: number): number {
  // The round in flight writes each object at most once, and then deletes the emptied ones.
  const roundTripsInFlight = objectCount <= 1 ? 1 : Math.ceil(objectCount / PARALLEL_WRITES) + 1;
  // With a lagging watch, an old edit causes the first conflict, and one between the GET and the retry a second.
  const secondConflictRoundTrips = sliceLagMs > 0 ? 2 : 0;
  return (
    (ROUND_TRIPS_PER_WRITE + roundTripsInFlight + secondConflictRoundTrips) * roundTripMs + SCHEDULING_MS
  );
}

/**
 * Returns the bound for a change of all `endpointCount` endpoints in `objectCount` objects: that of a
 * withdrawal, one round trip per object as with the built-in controller, and one conflict per round.
 */
export function getBulkBoundMs(setup: LatencySetup, objectCount: number, endpointCount: number): number {
  // An endpoint that moves is added in one round, and removed in the next.
  const roundCount = 2 * Math.ceil(endpointCount / (setup.sizes?.roundSize ?? endpointCount));
  const roundTrips = objectCount + ROUND_TRIPS_PER_WRITE * roundCount;
  return getWithdrawalBoundMs(setup, objectCount) + roundTrips * setup.roundTripMs + ADDITION_DELAY_MS;
}

/** Returns the time that a content edit, a failover or a relist may add to a bulk change. */
export function getConfirmationBoundMs({ roundTripMs, readDelayMs, readFault }: LatencySetup): number {
  const pageCount = readFault === "relists" ? PAGE_COUNT : 1;
  return REPAIR_DELAY_MS + (READS_PER_CONFIRMATION + pageCount) * (roundTripMs + readDelayMs);
}
