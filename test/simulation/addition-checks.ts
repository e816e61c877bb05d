/** Checks the no-duplicate and no-regression invariants on what a write adds to or changes in an endpoint. */
import type { Allowance } from "./allowances.ts";
import { type EndpointCopy, type EndpointFacts, includesFacts } from "./endpoint-facts.ts";
import type { EndpointTracker, WriterState } from "./endpoint-tracker.ts";

/** A write by slicekeeper, with the context that the checker needs. */
export interface WriteContext {
  readonly author: WriterState;
  /**
   * Set for a create: who deleted the previous object of this name, if any, and whether the create outlived
   * its Service.
   */
  readonly created?: { readonly previousDeleter: string | undefined; readonly isOrphan: boolean };
  /**
   * The resourceVersion at which the object was created. Earlier versions of its name belong to another
   * object.
   */
  readonly createdVersion: number;
  /** Returns true if admission has rejected an update of the stored version of `objectId`. */
  isFrozen(objectId: string): boolean;
  /** Counts a use of `allowance`, and returns no violation. */
  allow(allowance: Allowance): undefined;
}

/** Returns true if an earlier indeterminate write of this object also listed the address. */
const isRetried = ({ address }: EndpointCopy, { author }: WriteContext): boolean =>
  author.indeterminateAddresses.includes(address);

export function checkDuplicate(
  tracker: EndpointTracker,
  before: EndpointCopy | undefined,
  after: EndpointCopy,
  write: WriteContext,
): string | undefined {
  if (after.repeatCount > (before?.repeatCount ?? 0)) return "is repeated within one object";
  // An endpoint that becomes ready in a frozen slice moves to another slice, or it would get no traffic. Its
  // unready copy stays until the frozen slice can be written (docs/promises.md, "Limits").
  const isMovingFrom = ({ object, routes }: EndpointCopy): boolean =>
    routes.length === 0 && after.routes.length > 0 && write.isFrozen(object);
  const duplicates = [...tracker.copies.values()].filter(
    (copy) =>
      copy !== after &&
      copy.groupKey === after.groupKey &&
      copy.address === after.address &&
      !isMovingFrom(copy),
  );
  if (before || duplicates.length === 0) return undefined;
  const isMerging =
    after.endpointId.controllerKind === "mirrored" &&
    duplicates.every(({ object }) => object > after.object || isRetried(after, write));
  const allowance = isMerging ? "mirrorMerge" : findRaceAllowance(tracker, after, write);
  return allowance ? write.allow(allowance) : "is a duplicate";
}

export function checkNewFacts(
  tracker: EndpointTracker,
  before: EndpointCopy | undefined,
  after: EndpointCopy,
  write: WriteContext,
): string | undefined {
  const { states, ports } = getNewFacts(before, after);
  const matchesAll = (expected: EndpointFacts): boolean => includesFacts(expected, { states, ports });
  if (states.length + ports.length === 0 || tracker.advanceToMatch(matchesAll)) return undefined;

  const text = [...states, ...ports].join(" ");
  const matchesStates = (expected: EndpointFacts): boolean => includesFacts(expected, { states });
  const matchesPorts = (expected: EndpointFacts): boolean => includesFacts(expected, { ports });
  if (!tracker.hasHistoricalMatch(matchesStates) || !tracker.hasHistoricalMatch(matchesPorts))
    return `has a state that never existed: ${text}`;
  if (!before && isRetried(after, write) && tracker.advanceToMatch(matchesStates))
    return write.allow("pinnedPorts");

  tracker.resetMinVersions();
  tracker.advanceToMatch(matchesAll);
  const allowance = before
    ? findRecreationAllowance(tracker, after, write)
    : findRaceAllowance(tracker, after, write);
  return allowance ? write.allow(allowance) : `regressed to ${text}`;
}

export function getNewFacts(
  before: EndpointCopy | undefined,
  after: EndpointCopy,
): Pick<EndpointFacts, "states" | "ports"> {
  return {
    states: after.states.filter((state) => !before?.states.includes(state)),
    ports: after.ports.filter((port) => !before?.ports.includes(port)),
  };
}

/**
 * Returns the allowance if no precondition could have prevented the write that added `after`. The result must
 * still converge.
 */
function findRaceAllowance(
  tracker: EndpointTracker,
  after: EndpointCopy,
  write: WriteContext,
): Allowance | undefined {
  const { author, created } = write;
  if (hasConcurrentChange(tracker, after, write)) return "unobservedWriter";
  if (created?.isOrphan) return "lateCreate";
  if (!author.isAbandoned || created?.previousDeleter === undefined) return undefined;
  return created.previousDeleter !== author.name || after.endpointId.controllerKind === "endpoints"
    ? "lateCreate"
    : undefined;
}

/**
 * Returns an allowance if the writer created the object without having observed that another instance had
 * written an earlier object of the same name.
 */
function findRecreationAllowance(
  { changes }: EndpointTracker,
  after: EndpointCopy,
  { author, createdVersion }: WriteContext,
): Allowance | undefined {
  const observedVersion =
    author.observedVersions[after.endpointId.controllerKind === "endpoints" ? "Endpoints" : "EndpointSlice"];
  const isUnobserved = changes.some(
    ({ by, version, object }) =>
      by &&
      by !== author.name &&
      object === after.object &&
      observedVersion < version &&
      version < createdVersion,
  );
  return isUnobserved ? "unobservedWriter" : undefined;
}

/**
 * Returns true if another writer made an unobserved change to the endpoint that this write's precondition
 * does not cover.
 */
function hasConcurrentChange(
  { changes }: EndpointTracker,
  after: EndpointCopy,
  { author, created, createdVersion }: WriteContext,
): boolean {
  const observedVersion =
    author.observedVersions[after.endpointId.controllerKind === "endpoints" ? "Endpoints" : "EndpointSlice"];
  return changes.some(
    ({ by, version, object }) =>
      by !== author.name &&
      version > observedVersion &&
      (created || object !== after.object || version < createdVersion),
  );
}
