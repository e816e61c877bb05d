import { type EndpointCopy, type EndpointFacts, includesFacts } from "./endpoint-facts.ts";
import type { EndpointTracker } from "./endpoint-tracker.ts";

/**
 * Returns true for the one exception to "no going back": the instance `by` takes traffic from a copy because of a
 * change that its source really had, although another writer has published a later state of it.
 */
export function isStaleWithdrawal(
  tracker: EndpointTracker,
  before: EndpointCopy | undefined,
  after: EndpointCopy | undefined,
  by: string,
): boolean {
  const isLowered =
    before && (after ? after.routes.length < before.routes.length : tracker.copies.size === 0);
  if (!isLowered || tracker.changes.every((change) => change.by === by)) return false;
  const explains = (expected: EndpointFacts): boolean =>
    after ? includesFacts(expected, { states: after.states }) : expected.states.length === 0;
  return !tracker.hasMatch(explains) && tracker.hasHistoricalWithdrawal(explains);
}
