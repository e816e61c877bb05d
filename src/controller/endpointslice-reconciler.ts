import { codecs } from "../api/protobuf/codec.ts";
import type { Endpoint } from "../api/protobuf/messages.ts";
import { getStoredBytes, type Slice } from "../api/published.ts";
import { includeAlteredDuplicates, reliesOnAlteredSlice } from "../planner/altered-duplicates.ts";
import { buildAssumedSlice } from "../planner/assume.ts";
import {
  type DesiredState,
  type EndpointSource,
  type InputCache,
  isTargetSlice,
} from "../planner/desired/source.ts";
import type { DesiredMetadata } from "../planner/metadata.ts";
import type { Packing } from "../planner/packing.ts";
import {
  buildFullRequest,
  buildIncrementalRequest,
  findSurplusSlices,
  findUnassignedKeys,
  type PlanRequest,
} from "../planner/plan-request.ts";
import {
  planSliceWithdrawals,
  type WithdrawalRequest,
  type WithdrawalWrite,
} from "../planner/plan-withdrawals.ts";
import type { SliceIndex } from "../planner/slice-index.ts";
import { buildSliceWrites } from "../planner/writes.ts";
import { isRetryDue } from "../reconcile/backoff/admission-retry.ts";
import { findIndeterminateWrite } from "../reconcile/expectations.ts";
import type { WritePlan, WriteResult } from "../reconcile/protocol.ts";
import { QUOTA_STATE_TTL_MS } from "../reconcile/quota-tracker.ts";
import {
  EMPTY_PLAN,
  type PublisherName,
  type Reconciler,
  type SyncRequest,
} from "../reconcile/reconciler.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import { MultiMap } from "../util/multi-map.ts";
import type { ChangeSet, WorkSplitter } from "../workqueue/change-set.ts";
import { addReplacementKeys, getPostponedAdditions, takeMinorChanges } from "./coalesce.ts";
import type { ControllerContext } from "./context.ts";
import type { Handover } from "./handover.ts";
import { assignHints, prepareHints } from "./hints.ts";
import { getUnpublishedKeys, type SyncObserver } from "./key-results.ts";
import type { LastEndpoints } from "./last-endpoints.ts";
import { buildWarningEvent, recordWarnings } from "./warning-events.ts";

export interface EndpointSliceReconcilerOptions {
  readonly controller: PublisherName;
  readonly queueName: string;
  readonly source: EndpointSource;
  readonly enabled: boolean;
  /** If absent, the slices stay unchanged when the reconciler no longer manages their Service. */
  readonly handover?: Handover;
  /** If absent, every round is a full sync with one slice for each port group. */
  readonly large?: { readonly packing: Packing; readonly roundSize: number };
  /** Absent if the source does not list pods. */
  readonly lastEndpoints?: LastEndpoints;
  readonly onSkipped?: (addressCount: number) => void;
  readonly observer?: SyncObserver;
}

/** Reconciles one manager's EndpointSlices with the endpoints that its `EndpointSource` desires. */
export class EndpointSliceReconciler implements Reconciler {
  readonly kind = "EndpointSlice";
  readonly controller: PublisherName;
  readonly queueName: string;
  readonly manager: string;
  readonly inputs: readonly InputCache[];
  readonly enabled: boolean;
  readonly #context: ControllerContext;
  readonly #options: EndpointSliceReconcilerOptions;

  constructor(context: ControllerContext, options: EndpointSliceReconcilerOptions) {
    this.controller = options.controller;
    this.queueName = options.queueName;
    this.manager = options.source.manager;
    this.inputs = ["slices", "services", ...options.source.inputs];
    this.enabled = options.enabled;
    this.#context = context;
    this.#options = options;
  }

  manages(entry: ServiceEntry): boolean {
    return this.enabled && this.#options.source.manages(entry);
  }

  needsCleanup(entry: ServiceEntry): boolean {
    const hasSlices = entry.slices.has(this.manager) || entry.getState(this.manager).expectations.size > 0;
    const { source, handover } = this.#options;
    if (!hasSlices || source.manages(entry) || !handover?.ownsCleanup(entry, this)) return false;
    const hasGeneratedSlices = !entry.iterateGeneratedSlices(this.manager).next().done;
    return hasGeneratedSlices || this.#getAssumedSlices(entry).length > 0;
  }

  getSplitter(entry: ServiceEntry): WorkSplitter | undefined {
    const { source, large } = this.#options;
    if (!large || !this.manages(entry)) return undefined;
    const slices = entry.getSlices(this.manager);
    const listAll = () => {
      const desiredState = source.getDesiredState(entry);
      const objects = Array.from(slices.listAll(), ({ name }) => name);
      const desiredKeys = desiredState.type === "known" ? [...desiredState.listKeys()] : [];
      return { objects, unpublishedKeys: desiredKeys.filter((key) => !slices.hasKey(key)) };
    };
    return { listAll, roundSize: large.roundSize, countKeys: (name) => slices.get(name)?.keys.length ?? 0 };
  }

  countRounds(entry: ServiceEntry): number {
    return Math.ceil(entry.getSlices(this.manager).keyCount / (this.#options.large?.roundSize ?? Infinity));
  }

  async plan(sync: SyncRequest): Promise<WritePlan> {
    const { entry } = sync;
    const { service } = entry;
    const { handover, observer } = this.#options;
    observer?.onPlan(entry.key, undefined);
    if (!service || !this.manages(entry))
      return handover && this.needsCleanup(entry) ? this.#planCleanup(entry, handover) : EMPTY_PLAN;
    const desiredState = this.#options.source.getDesiredState(entry);
    if (desiredState.type === "unknown") {
      const message = `The slices are left as they are, because ${desiredState.reason}`;
      this.#context.recordEvent(
        buildWarningEvent(this.controller, "Service", service, "FailedToUpdateEndpointSlices", message),
      );
      return EMPTY_PLAN;
    }
    if (service.autoHints && desiredState.getReadyZone && !entry.derived?.hints?.has(this.manager)) {
      await prepareHints(this.#context, entry, this.manager, desiredState);
      // A change of the Service during `prepareHints` has queued a full sync.
      if (entry.service !== service || !this.manages(entry)) return EMPTY_PLAN;
    }
    const slices = entry.getSlices(this.manager);
    const [misnamed, nextMisnamed] = desiredState.mayCreate ? slices.listMisnamed() : [];
    if (!misnamed) return this.#planUpdate(sync, desiredState);
    // While creates are refused, misnamed slices stay in use. No event says when a quota has room again.
    const canCreate = this.#context.quotas.getState(entry.namespace) === "ample";
    const plan = await this.#planUpdate(sync, desiredState, canCreate ? [misnamed] : []);
    if (plan.writes.length === 0) return { ...plan, requeueAfterMs: QUOTA_STATE_TTL_MS };
    return { ...plan, recheckObjects: (plan.recheckObjects ?? []).concat((nextMisnamed ?? misnamed).name) };
  }

  planWithdrawals(entry: ServiceEntry, uidsByKey: WithdrawalRequest["uidsByKey"]): WithdrawalWrite[] {
    const desiredState = this.#options.source.getDesiredState(entry);
    if (desiredState.type === "unknown") return [];
    const desired = new MultiMap<string, Endpoint>();
    for (const { keys, endpoints } of desiredState.buildGroups(new Set(uidsByKey.keys())))
      for (const [index, key] of keys.entries()) desired.add(key, endpoints[index] as Endpoint);
    return planSliceWithdrawals(entry.getSlices(this.manager), {
      uidsByKey,
      getDesired: (key) => [...desired.get(key)],
    });
  }

  onSynced(
    entry: ServiceEntry,
    remaining: ChangeSet,
    plan: WritePlan | undefined,
    results: readonly WriteResult[],
  ): void {
    const { observer } = this.#options;
    if (!observer) return;
    const slices = entry.getSlices(this.manager);
    const state = entry.getState(this.manager);
    const nowMs = this.#context.clock.now();
    observer.onSyncEnd(entry.key, {
      unpublishedKeys: plan && getUnpublishedKeys(plan, results, { slices, state, nowMs }),
      getListedKeys: () => [...slices.listAll()].flatMap(({ keys }) => keys),
      isQueued: (key) =>
        remaining.hasKey(key) || [...slices.listByKey(key)].some(({ name }) => remaining.hasObject(name)),
    });
  }

  #planUpdate(
    sync: SyncRequest,
    desiredState: DesiredState,
    misnamed: readonly Slice[] = [],
  ): Promise<WritePlan> {
    const { entry, batch, changes, queuedBefore } = sync;
    const { large, onSkipped, observer } = this.#options;
    const slices = entry.getSlices(this.manager);
    const assumed = this.#getAssumedSlices(entry);
    const keys = new Set(large ? batch.keys : desiredState.listKeys());
    for (const key of takeMinorChanges(sync, slices, large?.packing, this.#context.clock)) keys.add(key);
    if (large) for (const key of getPostponedAdditions(sync, slices, large.packing)) keys.add(key);
    const quotaState = this.#context.quotas.getState(entry.namespace);
    const slicesToCheck = [...batch.objectNames.flatMap((name) => slices.get(name) ?? []), ...misnamed];
    // A slice's ports can change in place only if all its keys are planned. Otherwise the withdrawn pod would move to a new slice.
    for (const key of queuedBefore === Infinity ? batch.withdrawnKeys : [])
      for (const slice of slices.listByKey(key)) if (changes.hasObject(slice.name)) slicesToCheck.push(slice);
    const getPlannedKeys = () => new Set([...keys, ...slicesToCheck.flatMap((slice) => slice.keys)]);
    const surplus =
      large && quotaState === "exhausted"
        ? findSlicesToCompact(slices, desiredState, getPlannedKeys(), large.packing.smallFill)
        : [];
    slicesToCheck.push(...surplus);
    for (const slice of new Set(slicesToCheck))
      for (const key of slice.keys) if (!changes.isAddedAfter(key, queuedBefore)) keys.add(key);
    if (slicesToCheck.length > 0 && queuedBefore === Infinity) addReplacementKeys(keys, sync, slices);
    const state = entry.getState(this.manager);
    if (state.admissionRetries.size > 0) includeAlteredDuplicates(slices, keys, slicesToCheck);
    // A slice with an indeterminate write is always written again, so all its entries must be current.
    for (const slice of assumed)
      for (const key of [...slice.keys, ...(slice.indeterminate?.dropped ?? [])]) keys.add(key);
    for (const key of entry.derived?.unassignedKeys?.get(this.manager) ?? []) keys.add(key);
    this.#options.lastEndpoints?.startRound(entry, keys);
    const autoZones =
      desiredState.getReadyZone &&
      assignHints(this.#context, sync, this.manager, desiredState, slicesToCheck, keys);
    const warnings = desiredState.getWarnings(keys);
    const skippedCount = recordWarnings(this.#context, this.controller, entry, warnings);
    onSkipped?.(skippedCount);

    observer?.onPlan(entry.key, keys);
    const desired = desiredState.buildGroups(keys, autoZones);
    const metadata = desiredState.buildMetadata(batch.triggerTime);
    const { mayCreate, placeholderFamilies } = desiredState;
    const options = {
      assumed,
      desired,
      metadata,
      mayCreate,
      isTarget: (slice: Slice) =>
        isTargetSlice(desiredState, slice, mayCreate && quotaState === "ample") &&
        !surplus.some(({ name }) => name === slice.name),
      mustKeep: (name: string) => this.#isRetained(entry, name),
      isFrozen: (name: string) =>
        state.objectBackoffs.some((backoff) => backoff.name === name && backoff.updateError),
      mustWrite: (name: string) => isRetryDue(state, name),
    };
    if (!large)
      return this.#buildPlan(entry, buildFullRequest(slices.listAll(), options), metadata, keys.size);

    if (!mayCreate) {
      const derived = entry.ensureDerived();
      const unassignedKeys = findUnassignedKeys(slices, desired);
      derived.unassignedKeys = new Map(derived.unassignedKeys).set(this.manager, unassignedKeys);
    }
    const { packing, roundSize } = large;
    const isFull = keys.size >= roundSize;
    const request = buildIncrementalRequest({
      ...options,
      slices,
      keys,
      slicesToCheck,
      placeholderFamilies,
      packing,
      hasBacklog: isFull && changes.bulkKeyCount > 0,
      minimizeSliceCount: quotaState !== "ample",
    });
    // A full round is one of many, and their total size decides whether a pool worker is worth starting.
    const countUnpublished = (): number => batch.keys.filter((key) => !slices.hasKey(key)).length;
    const workload = isFull ? slices.keyCount + changes.bulkKeyCount + countUnpublished() : keys.size;
    return this.#buildPlan(entry, request, metadata, workload);
  }

  /** Deletes the slices that another manager has replaced, or empties those that cannot be deleted. */
  async #planCleanup(entry: ServiceEntry, handover: Handover): Promise<WritePlan> {
    await handover.waitForEndpointsSync(entry);
    if (!this.needsCleanup(entry)) return EMPTY_PLAN;
    const assumed = this.#getAssumedSlices(entry);
    const { families, inputs, requeueAfterMs } = handover.decideCleanup(entry, this.manager, assumed);
    // Without a successor the slices may stay indefinitely, but empty ones are deleted.
    const isFrozen = entry.service?.manager === "";
    if (families.length === 0 && !isFrozen) return { ...EMPTY_PLAN, requeueAfterMs };
    const isReplaced = ({ family }: Slice): boolean => families.includes(family);
    const obsoleteSlices = [...entry.iterateGeneratedSlices(this.manager)].filter(
      (slice) => isReplaced(slice) || (isFrozen && isEmpty(slice)),
    );
    const request = buildFullRequest(obsoleteSlices, {
      assumed: assumed.filter(isReplaced),
      desired: [],
      metadata: undefined,
      mayCreate: false,
      isTarget: ({ deleting }) => !deleting,
      mustKeep: (name: string) => this.#isRetained(entry, name),
    });
    const plan = await this.#buildPlan(entry, request, undefined, 0);
    return { ...plan, inputs, isDestructive: true, requeueAfterMs };
  }

  async #buildPlan(
    entry: ServiceEntry,
    request: PlanRequest,
    metadata: DesiredMetadata | undefined,
    workload: number,
  ): Promise<WritePlan> {
    const { pool, informers } = this.#context;
    const { namespace, name, service } = entry;
    const { job, bases } = request;
    const { edits, requeueKeys, deferredDeletes } = await pool.run(job, workload);
    if (edits.length === 0) return EMPTY_PLAN;
    const writes = buildSliceWrites(edits, {
      service: { namespace, name, uid: service?.uid ?? "" },
      manager: this.manager,
      request,
      metadata,
      clearsManagedFields: true,
      isNameTaken: (sliceName) =>
        bases.has(sliceName) || informers.slices.cache.get(namespace, sliceName) !== undefined,
    });
    // A create that is repeated only to block its first attempt leaves an empty slice.
    const repeatedCreates = writes.flatMap(({ verb, base, name }) => (verb === "create" && base ? name : []));
    const isDestructive = edits.some((edit) => reliesOnAlteredSlice(edit, bases));
    // These writes may publish the endpoints that replace the retained ones.
    const retained = this.#options.lastEndpoints?.getRetainedKeys(entry);
    const movingKeys = retained ? [...requeueKeys, ...retained] : requeueKeys;
    const recheckObjects = deferredDeletes.concat(repeatedCreates);
    return { writes, movingKeys, recheckObjects, inputs: this.inputs, isDestructive };
  }

  /** Returns the slices as our indeterminate writes would have left them. */
  #getAssumedSlices(entry: ServiceEntry): Slice[] {
    const { cache } = this.#context.informers.slices;
    const state = entry.getState(this.manager);
    return [...state.expectations.keys()].flatMap((name) => {
      const cachedVersion = cache.get(entry.namespace, name)?.resourceVersion ?? "";
      const write = findIndeterminateWrite(state, name, cachedVersion);
      return write ? buildAssumedSlice(write) : [];
    });
  }

  #isRetained(entry: ServiceEntry, name: string): boolean {
    return entry.getState(this.manager).expectations.get(name)?.retainUntil !== undefined;
  }
}

/** Returns the slices that compaction can delete to free the namespace's quota. */
function findSlicesToCompact(slices: SliceIndex, desired: DesiredState, keys: Set<string>, fill: number) {
  if (slices.size <= Math.ceil(slices.keyCount / fill)) return [];
  const targetSlices = [...slices.listAll()].filter((slice) => desired.canUseSlice(slice) && !slice.withheld);
  return findSurplusSlices(targetSlices, desired.buildGroups(keys), fill);
}

function isEmpty(slice: Slice): boolean {
  const endpoints = slice.stored ? codecs.sliceContent.decode(getStoredBytes(slice)).endpoints : slice.keys;
  return endpoints.length === 0;
}
