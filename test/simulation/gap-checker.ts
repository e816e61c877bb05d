/**
 * Checks the no-gap invariant: compares what a write removes with what the Service's slices, of any manager,
 * still route.
 */

import type { Plain } from "../../src/api/protobuf/plain.ts";
import { parseAddress } from "../../src/testing/server/addresses.ts";
import { getPodController } from "../support/oracle/reference-model.ts";
import type { WriteContext } from "./addition-checks.ts";
import type { Allowance } from "./allowances.ts";
import {
  type EndpointCopy,
  type EndpointFacts,
  getEndpointFacts,
  getExpectedEndpointFacts,
  getSliceController,
} from "./endpoint-facts.ts";
import type { EndpointTracker, WriterState } from "./endpoint-tracker.ts";
import type { History, ObjectState } from "./history.ts";

const SELECTORLESS = { kind: "Service", metadata: { name: "" } } as const;

export class GapChecker {
  readonly #history: History;
  /** The copies in slices that another client has removed or broken. */
  readonly #invalidated: { copy: EndpointCopy; version: number }[] = [];
  /**
   * The copies that slicekeeper has removed. `by` is the instance, and `isLate` is true if the Service had
   * changed managers by then.
   */
  readonly #removed: { copy: EndpointCopy; version: number; by: string; isLate: boolean }[] = [];

  constructor(history: History) {
    this.#history = history;
  }

  recordInvalidation(copy: EndpointCopy, version: number): void {
    if (copy.endpointId.controllerKind !== "endpoints") this.#invalidated.push({ copy, version });
  }

  recordRemoval(copy: EndpointCopy, version: number, author: WriterState): void {
    if (copy.endpointId.controllerKind !== "endpoints")
      this.#removed.push({ copy, version, by: author.name, isLate: this.#hasChangedManager(copy, author) });
  }

  /** Returns true if the copy is mirrored and the user has removed it from the Endpoints. */
  isWithdrawnByUser({ endpointId }: EndpointCopy): boolean {
    if (endpointId.controllerKind !== "mirrored") return false;
    const [state] = this.#history.getStatesSince("Endpoints", endpointId.service, Infinity);
    return (
      Boolean(state?.isUserWritten) &&
      getExpectedEndpointFacts(endpointId, [SELECTORLESS, state?.object]).routes.length === 0
    );
  }

  /** Returns the violation, if any, for the copy `before`, which was removed or lost ports. */
  checkRemoval(
    tracker: EndpointTracker,
    before: EndpointCopy,
    { author, allow }: WriteContext,
  ): string | undefined {
    const { controllerKind } = before.endpointId;
    const remaining = [...tracker.copies.values()];
    const lost = before.routes.filter((route) => !remaining.some(({ routes }) => routes.includes(route)));
    if (remaining.length > 0 && lost.length === 0) return undefined;

    let isHandover = false;
    const isHarmless = (expected: EndpointFacts, [state, source]: readonly ObjectState[]): boolean => {
      const service = state?.object as Plain<"Service"> | undefined;
      const isRemovalExpected =
        remaining.length > 0
          ? !expected.routes.some((route) => lost.includes(route))
          : !expected.states.length;
      if (!state || !service) return true;
      const successor = getPodController(service);
      if (controllerKind === "mirrored") {
        const hasSuccessor = successor === "slices" || (successor && source?.object && !source.isUserWritten);
        if (!hasSuccessor) return isRemovalExpected;
      } else if (successor === (controllerKind === "endpoints" ? "slices" : controllerKind))
        return isRemovalExpected;
      isHandover = true;
      if (successor) return this.#isRoutedBySuccessor(before, service, state.version);
      return controllerKind !== "endpoints" && (lost.length === 0 || this.#getRoutes(before).length > 0);
    };

    const hasLostReplacement = this.#hasLostReplacement(before, author);
    const overrideAllowance =
      controllerKind === "slices" || controllerKind === "annotated"
        ? this.#findOverrideAllowance(before, author)
        : undefined;
    const isOverridden = ([state]: readonly ObjectState[]): boolean =>
      overrideAllowance !== undefined && state?.object?.kind === "Service" && !getPodController(state.object);
    // If an allowance may be the real cause, the write is no evidence of the versions that its writer had
    // observed.
    if (
      hasLostReplacement || overrideAllowance
        ? tracker.hasMatch(isHarmless)
        : tracker.advanceToMatch(isHarmless)
    ) {
      if (!hasLostReplacement && overrideAllowance)
        tracker.advanceToMatch((expected, states) => isOverridden(states) || isHarmless(expected, states));
      return undefined;
    }
    if (overrideAllowance && tracker.hasMatch((_, states) => isOverridden(states)))
      return allow(overrideAllowance);
    if (hasLostReplacement) return allow("lostReplacement");
    if (isHandover && this.#hasConcurrentHandover(before, author)) return allow("concurrentHandover");
    if (isHandover) return "has a gap in a handover";
    return remaining.length > 0 ? `has a gap: no copy that remains routes ${lost}` : "has a gap";
  }

  /**
   * Returns true if a copy in another slice could have replaced `before`, as far as the writer had observed.
   */
  #hasLostReplacement(before: EndpointCopy, { observedVersions }: WriterState): boolean {
    return this.#invalidated.some(
      ({ copy, version }) =>
        version > observedVersions.EndpointSlice &&
        copy.object !== before.object &&
        copy.endpointId.service === before.endpointId.service &&
        (copy.address === before.address || copy.endpointId.name === before.endpointId.name),
    );
  }

  /**
   * Returns true if the Service changed managers again, and a concurrent write removed the successor's copy
   * for that change.
   */
  #hasConcurrentHandover(before: EndpointCopy, author: WriterState): boolean {
    const { endpointId, address } = before;
    const { name, observedVersions } = author;
    const isUnmanaged = (state: ObjectState | undefined) => !state?.object || !getPodController(state.object);
    /** Returns true if no pod controller managed the Service at `version`, or if none does now. */
    const wasUnmanaged = (version: number): boolean => {
      const states = this.#history.getStatesSince("Service", endpointId.service, version);
      return isUnmanaged(states[0]) || isUnmanaged(states.at(-1));
    };
    return this.#removed.some(
      ({ copy, version, by, isLate }) =>
        version > observedVersions.EndpointSlice &&
        copy.address === address &&
        copy.endpointId.service === endpointId.service &&
        copy.endpointId.controllerKind !== endpointId.controllerKind &&
        // An instance knows its own deletes, but does not keep slices that the user's change has made
        // obsolete.
        (by !== name || wasUnmanaged(version)) &&
        (isLate || this.#hasChangedManager(before, author)),
    );
  }

  /** Returns true if the Service has changed managers since the writer last observed it. */
  #hasChangedManager({ endpointId }: EndpointCopy, { observedVersions }: WriterState): boolean {
    const managers = this.#history
      .getStatesSince("Service", endpointId.service, observedVersions.Service)
      .map(
        ({ object }) => object && `${getPodController(object as Plain<"Service">)} ${!object.spec?.selector}`,
      );
    return managers.some((manager) => manager !== managers[0]);
  }

  /**
   * Returns true if the remaining slices route what the Service's new manager should publish for this
   * address.
   */
  #isRoutedBySuccessor(before: EndpointCopy, service: Plain<"Service">, version: number): boolean {
    if (before.routes.length === 0) return true;
    const routed = this.#getRoutes(before);
    const successorId = {
      ...before.endpointId,
      controllerKind: getPodController(service) ?? "slices",
      family: parseAddress(before.address)?.family ?? "",
    };
    const isMissing = (route: string): boolean =>
      route.startsWith(`${before.address} `) &&
      !routed.includes(route) &&
      (routed.length === 0 || before.routes.includes(route));
    // A handover uses a consistent read, so its pods and Nodes are no older than the Service change at
    // `version`.
    const history = this.#history;
    return history
      .getPodKeysByAddress(before.address)
      .every((key) =>
        history
          .getStatesSince("Pod", key, version)
          .some(({ object: pod }) =>
            history
              .getStatesSince("Node", pod?.spec?.nodeName ?? "", version)
              .some(
                ({ object: node }) =>
                  !getExpectedEndpointFacts(successorId, [service, pod, node]).routes.some(isMissing),
              ),
          ),
      );
  }

  /**
   * Returns the routes of all slices to `address`. Mirrored slices are deleted with their Endpoints, so they
   * cannot replace it.
   */
  #getRoutes({ endpointId, address }: EndpointCopy): string[] {
    return this.#history
      .getServiceSlices(endpointId.service)
      .filter(
        (slice) => endpointId.controllerKind !== "endpoints" || getSliceController(slice) !== "mirrored",
      )
      .flatMap(({ endpoints = [], ports }) =>
        endpoints.flatMap((endpoint) =>
          endpoint.addresses[0] === address ? getEndpointFacts(endpoint, ports).routes : [],
        ),
      );
  }

  /**
   * Returns the allowance if the user's own slice or Endpoints overrides the copy, or did so when the writer
   * last observed it.
   */
  #findOverrideAllowance(
    { endpointId, address }: EndpointCopy,
    { observedVersions }: WriterState,
  ): Allowance | undefined {
    const { service, family } = endpointId;
    const slices = this.#history.getServiceSlices(service, observedVersions.EndpointSlice);
    const foreignSlices = slices.filter(
      (slice) => !getSliceController(slice) && slice.addressType === family,
    );
    if (
      foreignSlices.some(({ endpoints = [] }) =>
        endpoints.some((endpoint) => endpoint.conditions?.ready !== false),
      )
    )
      return "userSlice";
    const mirroredId = { ...endpointId, controllerKind: "mirrored", name: address } as const;
    // The slices of an ExternalName Service route nothing, and nothing is mirrored for it if it has a
    // selector.
    const { type, selector } = this.#history.getLatestObject("Service", service)?.spec ?? {};
    const omitsAddress = ({ object, isUserWritten }: ObjectState): boolean =>
      Boolean(object && isUserWritten) &&
      (Boolean(type === "ExternalName" && selector) ||
        getExpectedEndpointFacts(mirroredId, [SELECTORLESS, object]).routes.length === 0);
    return this.#history.getStatesSince("Endpoints", service, observedVersions.Endpoints).some(omitsAddress)
      ? "userEndpoints"
      : undefined;
  }
}
