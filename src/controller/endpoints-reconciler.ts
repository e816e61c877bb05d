import { codecs } from "../api/protobuf/codec.ts";
import type { Endpoint } from "../api/protobuf/messages.ts";
import { decodeMetadata, type Endpoints } from "../api/published.ts";
import type { Service } from "../api/service.ts";
import { ANNOTATION_MANAGER, ENDPOINTS_MANAGER } from "../api/well-known.ts";
import { hasPodEndpoints } from "../planner/desired/ownership.ts";
import { belongsInEndpoints, buildTargetRef, isReady } from "../planner/desired/pod-rules.ts";
import { isSamePodSubsets, PodSubsets } from "../planner/desired/pod-subsets.ts";
import { PodDesiredState } from "../planner/desired/pods.ts";
import type { InputCache } from "../planner/desired/source.ts";
import { buildEndpointsMetadata, isMetadataOutdated } from "../planner/metadata.ts";
import {
  planEndpointsWithdrawal,
  type WithdrawalRequest,
  type WithdrawalWrite,
} from "../planner/plan-withdrawals.ts";
import { buildEndpointsWrite } from "../planner/writes.ts";
import { isRetryDue } from "../reconcile/backoff/admission-retry.ts";
import { findIndeterminateWrite } from "../reconcile/expectations.ts";
import type { WritePlan, WriteResult } from "../reconcile/protocol.ts";
import { EMPTY_PLAN, type Reconciler, type SyncRequest } from "../reconcile/reconciler.ts";
import type { DerivedState, ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import { sleep } from "../util/clock.ts";
import type { ControllerContext } from "./context.ts";
import { HANDOVER_POLL_MS, type Handover } from "./handover.ts";
import { buildWarningEvent, recordWarnings } from "./warning-events.ts";

type AddressState = NonNullable<DerivedState["addresses"]>;

interface Options {
  readonly enabled: boolean;
  readonly handover: Handover;
  readonly minCachedAddresses: number;
}

/** The number of pods that are processed before the event loop handles I/O. */
const CHUNK_SIZE = 2000;
/** A backup tool can restore an Endpoints, including its managedFields, long before its Service. */
const ORPHAN_GRACE_MS = 600_000;

/** Reconciles the Endpoints of each Service that has a selector. */
export class EndpointsReconciler implements Reconciler {
  readonly controller = "endpoints-controller";
  readonly queueName = "endpoint";
  readonly kind = "Endpoints";
  readonly manager = ENDPOINTS_MANAGER;
  readonly inputs: readonly InputCache[] = ["endpoints", "services", "pods"];
  readonly enabled: boolean;
  readonly #context: ControllerContext;
  readonly #options: Options;

  constructor(context: ControllerContext, options: Options) {
    this.enabled = options.enabled;
    this.#context = context;
    this.#options = options;
  }

  manages(entry: ServiceEntry): boolean {
    return this.enabled && hasPodEndpoints(entry);
  }

  needsCleanup({ service, endpoints }: ServiceEntry): boolean {
    if (service) {
      const mayExist = endpoints ? !endpoints.deleting : !this.#context.informers.endpoints.hasSynced;
      return mayExist && this.#options.handover.managesPodSlices && service.manager === ANNOTATION_MANAGER;
    }
    return this.enabled && endpoints?.generated === true && !endpoints.isLeaderLock && !endpoints.deleting;
  }

  async plan(sync: SyncRequest): Promise<WritePlan> {
    const { entry } = sync;
    if (entry.service && this.manages(entry)) return this.#planUpdate(sync, entry.service);
    if (this.needsCleanup(entry)) await this.#context.informers.endpoints.waitForCacheSync();
    const { service, endpoints } = entry;
    if (!endpoints || !this.needsCleanup(entry)) return EMPTY_PLAN;
    if (service) return this.#planHandover(entry, service, endpoints);
    return this.#planOrphanDeletion(entry, endpoints);
  }

  planWithdrawals(
    { service, endpoints }: ServiceEntry,
    uidsByKey: WithdrawalRequest["uidsByKey"],
  ): WithdrawalWrite[] {
    if (!service || !endpoints) return [];
    const podLister = this.#context.informers.getPodLister(service);
    const getDesired = (key: string): Endpoint[] => {
      const pod = podLister.getPod(key);
      const family = service.families[0];
      if (!pod || !family || !belongsInEndpoints(service, pod, family)) return [];
      return [
        {
          addresses: [pod[family]],
          conditions: { ready: isReady(service, pod) },
          targetRef: buildTargetRef(pod),
        },
      ];
    };
    return planEndpointsWithdrawal(endpoints, { uidsByKey, getDesired });
  }

  onWritten(entry: ServiceEntry, [result]: readonly WriteResult[]): void {
    const { endpoints, derived } = entry;
    if (result?.type !== "done" || !endpoints || endpoints.resourceVersion !== result.version) return;
    entry.managedEndpointsUid = endpoints.uid;
    if (derived?.addresses) derived.addresses.publishedIn = endpoints;
  }

  async #planUpdate(sync: SyncRequest, service: Service): Promise<WritePlan> {
    const { entry, batch } = sync;
    const addresses = await this.#updatePods(sync, service);
    const { pods, publishedIn, subsets: publishedSubsets } = addresses;
    const { endpoints } = entry;
    const { subsets, truncated } = pods.list(() =>
      publishedIn ? publishedSubsets : decodeSubsets(endpoints),
    );
    const metadata = buildEndpointsMetadata(service, batch.triggerTime, truncated);
    const state = entry.getState(this.manager);
    const isIndeterminate =
      endpoints !== undefined &&
      findIndeterminateWrite(state, entry.name, endpoints.resourceVersion) !== undefined;
    const mustWrite = isIndeterminate || isRetryDue(state, entry.name);
    const isComparable = endpoints && !mustWrite && !isMetadataOutdated(decodeMetadata(endpoints), metadata);
    if (isComparable && endpoints === publishedIn && isSamePodSubsets(publishedSubsets, subsets))
      return EMPTY_PLAN;

    Object.assign(addresses, { subsets, publishedIn: undefined });
    const existing = isComparable ? endpoints.bytes : null;
    const job = {
      kind: "subsets",
      subsets: subsets.map((subset) => pods.toSubset(subset)),
      existing,
    } as const;
    const content = await this.#context.pool.run(job, batch.isFullSync ? pods.size : batch.keys.length);
    if (content) {
      const write = buildEndpointsWrite(service, endpoints, metadata, content, isIndeterminate);
      return { writes: [write], inputs: this.inputs };
    }
    addresses.publishedIn = endpoints;
    entry.managedEndpointsUid = endpoints?.uid;
    return EMPTY_PLAN;
  }

  async #updatePods({ entry, batch, changes }: SyncRequest, service: Service): Promise<AddressState> {
    const { informers, clock } = this.#context;
    // An update replaces all subsets, so it must include the queued keys. Otherwise it would revert a second
    // writer's changes to those keys.
    const queuedKeys = changes.getQueuedKeys();
    changes.batched?.clear();
    const cached = batch.isFullSync || !queuedKeys ? undefined : entry.derived?.addresses;
    const addresses = cached ?? { pods: new PodSubsets(service), subsets: [], publishedIn: undefined };
    const selection = informers.getPodLister(service);
    const names = cached && queuedKeys ? batch.keys.concat(queuedKeys) : [...selection.listPodNames()];
    for (let i = 0; i < names.length; i += CHUNK_SIZE) {
      if (i > 0) await sleep(clock, 0);
      for (const name of names.slice(i, i + CHUNK_SIZE)) addresses.pods.set(name, selection.getPod(name));
    }
    // If the EndpointSlice controller runs too, it records the same warnings.
    if (!this.#options.handover.managesPodSlices) {
      const keys = batch.isFullSync ? names : batch.keys;
      const warnings = new PodDesiredState(service, selection).getWarnings(keys);
      recordWarnings(this.#context, this.controller, entry, warnings);
    }
    if (entry.service === service && addresses.pods.size >= this.#options.minCachedAddresses)
      entry.ensureDerived().addresses = addresses;
    else if (entry.derived) entry.derived.addresses = undefined;
    return addresses;
  }

  #planHandover(entry: ServiceEntry, service: Service, endpoints: Endpoints): WritePlan {
    if (!endpoints.generated) {
      const message =
        "Kept this Endpoints, which is still mirrored: it was not provably written by the Endpoints controller";
      if (entry.derived?.reportedEndpoints !== endpoints)
        this.#context.recordEvent(
          buildWarningEvent(this.controller, "Service", service, "LeftoverEndpointsKept", message),
        );
      entry.ensureDerived().reportedEndpoints = endpoints;
      return EMPTY_PLAN;
    }
    const getRoutedAddresses = () =>
      new Set(decodeSubsets(endpoints).flatMap(({ addresses }) => addresses.map(({ ip }) => ip)));
    if (this.#options.handover.hasSuccessor(entry, service, "", getRoutedAddresses))
      return buildDeletionPlan(endpoints, ["endpoints", "slices", "services", "pods", "nodes"]);
    return { ...EMPTY_PLAN, requeueAfterMs: service.selector && HANDOVER_POLL_MS };
  }

  #planOrphanDeletion(entry: ServiceEntry, endpoints: Endpoints): WritePlan {
    const now = this.#context.clock.now();
    if (entry.orphan?.uid !== endpoints.uid) entry.orphan = { uid: endpoints.uid, since: now };
    const requeueAfterMs =
      endpoints.uid === entry.managedEndpointsUid ? 0 : entry.orphan.since + ORPHAN_GRACE_MS - now;
    if (requeueAfterMs > 0) return { ...EMPTY_PLAN, requeueAfterMs };
    return buildDeletionPlan(endpoints, ["endpoints", "services"]);
  }
}

function decodeSubsets(endpoints: Endpoints | undefined) {
  return endpoints ? codecs.subsets.decode(endpoints.bytes).subsets : [];
}

function buildDeletionPlan(base: Endpoints, inputs: readonly InputCache[]): WritePlan {
  const write = { kind: "Endpoints", verb: "delete", name: base.name, base } as const;
  return { writes: [write], inputs, isDestructive: true };
}
