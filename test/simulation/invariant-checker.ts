import type { MemoryCluster, Plain } from "../../src/testing/index.ts";
import { SUBSTITUTE_ADDRESSES } from "../support/faults/admission.ts";
import { getObjectKey, getServiceKey } from "../support/oracle/facts.ts";
import { getPodController, selectsPods } from "../support/oracle/reference-model.ts";
import { checkDuplicate, checkNewFacts, getNewFacts, type WriteContext } from "./addition-checks.ts";
import type { Allowance } from "./allowances.ts";
import { BUILT_IN } from "./built-in.ts";
import { Counts } from "./counts.ts";
import {
  type EndpointCopy,
  getCopies,
  getObjectId,
  getSliceController,
  includesFacts,
  type PublishedObject,
  type Slice,
} from "./endpoint-facts.ts";
import { EndpointTracker, type WriterState } from "./endpoint-tracker.ts";
import { FOREIGN_ANNOTATION } from "./external-edits.ts";
import type { ExternalTools } from "./external-tools.ts";
import { GapChecker } from "./gap-checker.ts";
import { History, type ObjectState } from "./history.ts";
import { isStaleWithdrawal } from "./stale-withdrawal.ts";

const KINDS = ["Service", "Pod", "Node", "Endpoints", "EndpointSlice"] as const;
const CONTROLLER_MANAGER = "slicekeeper";
const WEBHOOK_MANAGER = "webhook";

interface Options {
  readonly mode?: "replace" | "alongside";
  readonly trace?: (text: string) => void;
  readonly tools?: ExternalTools;
}

/**
 * Checks the invariants after every write. The main rule covers both gaps and regressions: each new fact
 * about an endpoint, including its absence, must follow by the reference model from states that its Service,
 * pod and Node really had, none older than the states behind earlier writes. Each of the three may lag
 * independently, by any duration.
 */
export class InvariantChecker {
  readonly violations: string[] = [];
  readonly allowances = new Counts();
  /** Set just before each write of a controller reaches the cluster. */
  author: WriterState = {
    name: "",
    observedVersions: { EndpointSlice: 0, Endpoints: 0 },
    isAbandoned: false,
    indeterminateAddresses: [],
  };
  readonly #options: Options;
  readonly #history = new History();
  readonly #gapChecker = new GapChecker(this.#history);
  readonly #trackers = new Map<string, EndpointTracker>();
  readonly #copies = new Map<string, Map<string, EndpointCopy>>();
  /** For each object that a webhook mutated, the copies as they were sent. */
  readonly #sentCopies = new Map<string, Map<string, EndpointCopy>>();
  readonly #createdVersions = new Map<string, number>();
  /** Who last deleted an object of each name. */
  readonly #deletedBy = new Map<string, string>();
  readonly #subscriptions: (() => void)[];

  constructor(cluster: MemoryCluster, options: Options = {}) {
    this.#options = options;
    this.#subscriptions = KINDS.map((kind) =>
      cluster.subscribe(kind, (type, object, manager) => {
        const sent = manager === CONTROLLER_MANAGER && type !== "DELETED" && options.tools?.sent;
        if (!sent || getObjectId(sent) !== getObjectId(object as PublishedObject))
          return this.#observe(object, type === "DELETED", manager);
        // The check applies to what the controller sent. A webhook's mutation counts as a separate edit by
        // the webhook.
        this.#observe(
          { ...sent, metadata: { ...object.metadata, labels: sent.metadata.labels } },
          false,
          CONTROLLER_MANAGER,
        );
        this.#observe(object, false, WEBHOOK_MANAGER);
      }),
    );
  }

  fail(text: string): void {
    this.violations.push(text);
    this.#options.trace?.(`VIOLATION: ${text}`);
  }

  allow(allowance: Allowance): undefined {
    this.allowances.add(allowance);
    this.#options.trace?.(`allowed: ${allowance}`);
  }

  stop(): void {
    for (const unsubscribe of this.#subscriptions) unsubscribe();
  }

  #observe(object: Plain, isDeleted: boolean, manager: string): void {
    const [old] = this.#history.getStatesSince(object.kind, getObjectKey(object), Infinity);
    this.#history.record(
      object,
      isDeleted,
      ![CONTROLLER_MANAGER, WEBHOOK_MANAGER, BUILT_IN.manager].includes(manager),
    );
    if (object.kind === "Endpoints" || object.kind === "EndpointSlice")
      this.#checkWrite(old as ObjectState, object, isDeleted, manager);
  }

  #checkWrite(old: ObjectState, object: PublishedObject, isDeleted: boolean, manager: string): void {
    const objectId = getObjectId(object);
    const version = Number(object.metadata.resourceVersion);
    const by = manager === CONTROLLER_MANAGER ? this.author.name : "";
    const fail = (text: string) => this.fail(`${text} (${by} wrote ${objectId} at version ${version})`);
    const created = old.object
      ? undefined
      : {
          previousDeleter: this.#deletedBy.get(objectId),
          isOrphan: by !== "" && this.#hasOutlivedService(object),
        };
    // The sender learns of such a create only from the watch, like another client's write.
    const isLateCreate =
      created?.isOrphan ||
      (this.author?.isAbandoned && created?.previousDeleter !== undefined && created.previousDeleter !== by);
    if (created) this.#createdVersions.set(objectId, version);
    const createdVersion = this.#createdVersions.get(objectId) ?? 0;
    const write: WriteContext = {
      author: this.author,
      created,
      createdVersion,
      isFrozen: (id) => this.#isFrozen(id),
      allow: (allowance) => this.allow(allowance),
    };
    if (by) for (const violation of this.#checkOwnership(old, object, isDeleted)) fail(violation);

    const before = this.#copies.get(objectId) ?? new Map<string, EndpointCopy>();
    const after = isDeleted ? new Map<string, EndpointCopy>() : getCopies(object);
    this.#copies.set(objectId, after);
    const onlyWithdraws =
      !isDeleted &&
      [...after].every(
        ([id, { routes }]) =>
          before.has(id) && routes.every((route) => before.get(id).routes.includes(route)),
      );
    for (const [id, { endpointId }] of new Map([...before, ...after])) {
      const [oldCopy, newCopy] = [before.get(id), after.get(id)];
      const tracker = this.#trackers.get(id) ?? new EndpointTracker(endpointId, this.#history);
      this.#trackers.set(id, tracker);
      if (newCopy) tracker.copies.set(objectId, newCopy);
      else tracker.copies.delete(objectId);
      if (
        oldCopy &&
        newCopy &&
        oldCopy.groupKey === newCopy.groupKey &&
        `${oldCopy.states} ${oldCopy.ports}` === `${newCopy.states} ${newCopy.ports}`
      )
        continue;

      const isStale = by !== "" && onlyWithdraws && isStaleWithdrawal(tracker, oldCopy, newCopy, by);
      if (isStale) this.allow("staleWithdrawal");
      const violation =
        by &&
        !isStale &&
        this.#checkCopy(tracker, oldCopy, newCopy, write, this.#sentCopies.get(objectId)?.get(id));
      const allowance =
        violation && this.#findToolAllowance(violation, id, (oldCopy ?? newCopy) as EndpointCopy, write);
      if (allowance) this.allow(allowance);
      else if (violation) fail(`${id} ${violation}`);
      // A state that a webhook kept from being stored was never published, so no write can regress from it.
      if (manager === WEBHOOK_MANAGER && `${oldCopy?.states}` !== `${newCopy?.states}`)
        tracker.resetMinVersions();
      // An entry that admission rejects is removed regardless of the pod state that the writer has observed.
      if (
        by &&
        oldCopy &&
        !newCopy &&
        this.#findToolAllowance("has a gap", id, oldCopy, write) === "rejectedEntry"
      )
        tracker.resetMinVersions();
      // The pods of a deleted Node are retained if they are published, whoever published them. So a copy that
      // another client restores is retained again, and may move to another slice.
      if (!by && !oldCopy) tracker.resetDeletedNodeVersions();
      const isInvalidated =
        oldCopy && (!newCopy || oldCopy.routes.some((route) => !newCopy.routes.includes(route)));
      if (isInvalidated && (!by || this.#gapChecker.isWithdrawnByUser(oldCopy)))
        this.#gapChecker.recordInvalidation(oldCopy, version);
      if (by && oldCopy && !newCopy) this.#gapChecker.recordRemoval(oldCopy, version, this.author);
      // A write from an older cache must not revert what the built-in controllers have published either.
      if (newCopy && manager === BUILT_IN.manager)
        tracker.advanceToMatch((expected) => includesFacts(expected, getNewFacts(oldCopy, newCopy)));
      tracker.changes.push({ by: isLateCreate ? "" : by, version, object: objectId });
    }
    if (manager === WEBHOOK_MANAGER) this.#sentCopies.set(objectId, before);
    else if (by || isDeleted) this.#sentCopies.delete(objectId);
    if (isDeleted) this.#deletedBy.set(objectId, by);
  }

  #findToolAllowance(
    violation: string,
    id: string,
    copy: EndpointCopy,
    { author, created }: WriteContext,
  ): Allowance | undefined {
    const { tools } = this.#options;
    if (!tools) return undefined;
    const isOverQuota = tools.overQuotaNamespaces.has(copy.endpointId.service.split("/")[0] ?? "");
    if (violation === "is a duplicate") return isOverQuota ? "repacking" : undefined;
    if (violation.startsWith("regressed") && created && author.isAbandoned && isOverQuota)
      return "lateCreate";
    if (!violation.startsWith("has a gap")) return undefined;
    if (violation.endsWith("handover") && copy.endpointId.controllerKind === "mirrored" && isOverQuota)
      return "quotaHandover";
    const rejectedObject = tools.rejectedWrites.get(copy.object);
    const rejectedCopy = rejectedObject && getCopies(rejectedObject).get(id);
    const isReplaced =
      rejectedCopy && `${rejectedCopy.states} ${rejectedCopy.ports}` !== `${copy.states} ${copy.ports}`;
    if (isReplaced || tools.rejectedAddresses.has(copy.address)) return "rejectedEntry";
    if (SUBSTITUTE_ADDRESSES.includes(copy.address)) return "substitutedAddress";
    const isMutated = [...this.#sentCopies].some(
      ([objectId, copies]) =>
        objectId !== copy.object &&
        [...copies].some(
          ([id, sentCopy]) =>
            sentCopy.address === copy.address &&
            sentCopy.endpointId.service === copy.endpointId.service &&
            `${sentCopy.routes}` !== `${this.#copies.get(objectId)?.get(id)?.routes}`,
        ),
    );
    return isMutated ? "mutatedReplacement" : undefined;
  }

  #isFrozen(objectId: string): boolean {
    const rejected = this.#options.tools?.rejectedWrites.get(objectId);
    if (!rejected) return false;
    const stored = this.#history.getLatestObject(rejected.kind, getObjectKey(rejected));
    return stored?.metadata.resourceVersion === rejected.metadata.resourceVersion;
  }

  #hasOutlivedService(object: PublishedObject): boolean {
    const { isAbandoned, observedVersions } = this.author;
    if (!isAbandoned || object.kind !== "EndpointSlice") return false;
    const states = this.#history.getStatesSince("Service", getServiceKey(object), observedVersions.Service);
    return states.slice(1).some((state) => !state.object);
  }

  #checkCopy(
    tracker: EndpointTracker,
    oldCopy: EndpointCopy | undefined,
    newCopy: EndpointCopy | undefined,
    write: WriteContext,
    sent?: EndpointCopy,
  ): string | undefined {
    const isRemoval = oldCopy && (!newCopy || oldCopy.ports.some((port) => !newCopy.ports.includes(port)));
    // Facts that were sent before are not new, even if a webhook kept them from being stored.
    const previous =
      sent && oldCopy
        ? {
            ...oldCopy,
            states: [...oldCopy.states, ...sent.states],
            ports: [...oldCopy.ports, ...sent.ports],
          }
        : (sent ?? oldCopy);
    // A withdrawal keeps the repeated entries that another client has stored.
    const repeatCount = Math.max(sent?.repeatCount ?? 0, oldCopy?.repeatCount ?? 0);
    return (
      (isRemoval ? this.#gapChecker.checkRemoval(tracker, oldCopy, write) : undefined) ??
      (newCopy &&
        (checkDuplicate(tracker, sent ? { ...sent, repeatCount } : oldCopy, newCopy, write) ??
          checkNewFacts(tracker, previous, newCopy, write)))
    );
  }

  /** Checks that the write changes nothing that belongs to another controller or to the user. */
  #checkOwnership(old: ObjectState, object: PublishedObject, isDeleted: boolean): string[] {
    const isSlice = object.kind === "EndpointSlice";
    const getServicesSince = (version: number) =>
      this.#history
        .getStatesSince("Service", isSlice ? getServiceKey(object) : getObjectKey(object), version)
        .map((state) => state.object);
    const violations: string[] = [];
    if (this.#options.mode === "alongside" && !(isSlice && getSliceController(object) === "annotated")) {
      const hasMoved = getServicesSince(0).some(
        (service) => service && getPodController(service) === "annotated",
      );
      const isClearing =
        isDeleted ||
        object.metadata.deletionTimestamp ||
        !(isSlice ? object.endpoints : object.subsets)?.length;
      if (!hasMoved || !isClearing)
        violations.push("an object of the built-in controllers was written in alongside mode");
    }
    if (isSlice && old.object)
      violations.push(...checkSliceOwnership(old.object as Slice, object, isDeleted));
    if (!isSlice && old.object && old.isUserWritten) {
      // The controller must have observed a Service state that is no older than the user's write.
      const justifiesWrite = (service?: Plain<"Service">) =>
        isDeleted ? !service : service && selectsPods(service);
      if (!getServicesSince(old.version).some(justifiesWrite))
        violations.push(`a user-written Endpoints was ${isDeleted ? "deleted" : "overwritten"}`);
    }
    return violations;
  }
}

function checkSliceOwnership(old: Slice, { metadata }: Slice, isDeleted: boolean): string[] {
  const hasLostAnnotation =
    old.metadata.annotations?.[FOREIGN_ANNOTATION] !== metadata.annotations?.[FOREIGN_ANNOTATION];
  return [
    !getSliceController(old) && "another manager's slice was modified",
    String(old.metadata.finalizers) !== String(metadata.finalizers) && "a finalizer was changed",
    hasLostAnnotation &&
      !isDeleted &&
      getSliceController(old) !== "mirrored" &&
      "a foreign annotation was lost",
  ].filter((violation) => violation !== false);
}
