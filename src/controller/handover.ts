import { canonicalizeIp, type Family } from "../api/address.ts";
import { getPortGroupKey } from "../api/port-group.ts";
import { codecs } from "../api/protobuf/codec.ts";
import { getStoredBytes, type Slice } from "../api/published.ts";
import type { Service } from "../api/service.ts";
import { ANNOTATION_MANAGER, MIRROR_MANAGER, SLICE_MANAGERS } from "../api/well-known.ts";
import { isMirrored } from "../planner/desired/ownership.ts";
import { resolvePodPorts } from "../planner/desired/pod-rules.ts";
import { PodDesiredState } from "../planner/desired/pods.ts";
import type { InputCache } from "../planner/desired/source.ts";
import { getCondition } from "../planner/equality.ts";
import { findIndeterminateWrite } from "../reconcile/expectations.ts";
import type { Reconciler } from "../reconcile/reconciler.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import { MAX_REQUEST_LIFETIME_MS } from "../reconcile/tracker/sync-state.ts";
import { getOrCreate } from "../util/multi-map.ts";
import { sumBy } from "../util/numbers.ts";
import type { ControllerContext } from "./context.ts";

const FAMILIES = ["IPv4", "IPv6", "FQDN"];
const INPUTS_WITHOUT_PODS: readonly InputCache[] = ["slices", "endpoints", "services"];
const INPUTS_WITH_PODS: readonly InputCache[] = [...INPUTS_WITHOUT_PODS, "pods", "nodes"];
/** The successor's indeterminate write can expire without an event, so a waiting handover polls. */
export const HANDOVER_POLL_MS = 5000;
const FAST_POLL_MS = 250;
/**
 * Under an exhausted quota, the successor fails this often before the old slices are deleted, so that other
 * Services can compact first.
 */
const MAX_QUOTA_FAILURES = 5;

type AddressGetter = () => ReadonlySet<string>;

interface CleanupDecision {
  /** The address families whose slices may be deleted. */
  readonly families: readonly string[];
  readonly inputs: readonly InputCache[];
  readonly requeueAfterMs?: number;
}

/** Decides when one manager's objects may be deleted because another manager's objects route the traffic. */
export class Handover {
  /** True if the EndpointSlice controller runs in this process, so that a selector will get its slices. */
  readonly managesPodSlices: boolean;
  readonly #context: ControllerContext;
  #endpointsSync: Promise<void> | undefined;
  #endpointsSyncError: unknown;

  constructor(context: ControllerContext, managesPodSlices: boolean) {
    this.#context = context;
    this.managesPodSlices = managesPodSlices;
  }

  /**
   * Returns true if the reconciler deletes its own slices. Those of a deleted Service are left to the garbage
   * collector.
   */
  ownsCleanup({ service }: ServiceEntry, { manager, enabled }: Reconciler): boolean {
    if (manager === MIRROR_MANAGER) return true;
    return service !== undefined && (enabled || service.manager === ANNOTATION_MANAGER);
  }

  /**
   * Starts the Endpoints informer if this handover is the first to need it, and rejects if its last start was refused.
   * It does not wait for the list, which would occupy a worker that other Services need.
   */
  async waitForEndpointsSync({ service }: ServiceEntry): Promise<void> {
    const { endpoints } = this.#context.informers;
    if (service?.manager !== "" || endpoints.hasSynced) return;
    this.#endpointsSync ??= endpoints.waitForCacheSync().catch((error: unknown) => {
      this.#endpointsSyncError = error;
      this.#endpointsSync = undefined;
    });
    if (this.#endpointsSyncError) throw this.#endpointsSyncError;
  }

  /**
   * Returns what `manager`, which no longer manages the Service, may delete. Only cached slices count as
   * successors.
   */
  decideCleanup(entry: ServiceEntry, manager: string, assumed: readonly Slice[]): CleanupDecision {
    const { informers, clock, quotas } = this.#context;
    const { service, endpoints } = entry;
    const slices = entry.getSlices(manager);
    const assumedFamilies = assumed.map(({ family }) => family);
    const allFamilies = FAMILIES.filter((name) => slices.hasFamily(name) || assumedFamilies.includes(name));
    const toStored = (slice: Slice): Slice => ({ ...slice, bytes: getStoredBytes(slice) });
    const getRouted = (family: string): Set<string> =>
      getReadyAddresses([...entry.iterateGeneratedSlices(manager)].map(toStored), family);
    const expectsSuccessor =
      service?.manager === ANNOTATION_MANAGER ? endpoints?.generated : service?.selector;
    if (!service || (manager === MIRROR_MANAGER && !(this.managesPodSlices && expectsSuccessor)))
      return { families: allFamilies, inputs: INPUTS_WITHOUT_PODS };
    if (service.manager === "") {
      const inputs = INPUTS_WITHOUT_PODS;
      const { hasSynced, lastError } = informers.endpoints;
      if (!hasSynced)
        return { families: [], inputs, requeueAfterMs: lastError ? HANDOVER_POLL_MS : FAST_POLL_MS };
      const isReplaced = (family: string) =>
        isReplacedByUser(entry, manager, family, getRouted(family), clock.now());
      const families = allFamilies.filter(isReplaced);
      // No watch event signals that the mirroring controller's writes have ended, so poll.
      return { families, inputs, requeueAfterMs: isMirrorWriting(entry) ? FAST_POLL_MS : undefined };
    }
    // The built-in mirroring controller deletes its slices immediately. If they stayed under an exhausted
    // quota, the successor could never create its slices.
    const isBlockingQuota =
      manager === MIRROR_MANAGER &&
      service.manager !== ANNOTATION_MANAGER &&
      quotas.getState(entry.namespace) === "exhausted";
    if (isBlockingQuota && entry.getState(service.manager).failureCount >= MAX_QUOTA_FAILURES)
      return { families: allFamilies, inputs: INPUTS_WITHOUT_PODS };
    const isCovered = (family: string) => this.hasSuccessor(entry, service, family, () => getRouted(family));
    const families = allFamilies.filter(isCovered);
    const isWaiting = service.selector !== undefined && families.length < allFamilies.length;
    const pollMs = isBlockingQuota ? FAST_POLL_MS : HANDOVER_POLL_MS;
    return { families, inputs: INPUTS_WITH_PODS, requeueAfterMs: isWaiting ? pollMs : undefined };
  }

  /**
   * Returns true if the Service's current manager publishes the selected pods. `getRouted` returns the old
   * manager's ready addresses.
   */
  hasSuccessor(entry: ServiceEntry, service: Service, family: string, getRouted: AddressGetter): boolean {
    // In a cache that has not synced, a missing pod or Node would count as covered.
    const { slices, pods, nodes } = this.#context.informers;
    if (!slices.hasSynced || !pods.hasSynced || !nodes.hasSynced) return false;
    // A family that the Service does not have gets no successor, so it is deleted once the other families are
    // covered.
    const matchingFamilies = service.families.filter((candidate) => candidate === family);
    const families = matchingFamilies.length > 0 ? matchingFamilies : service.families;
    if (service.selector === undefined) return false;
    return families.every((candidate) => this.#isCovered(entry, service, candidate, getRouted));
  }

  /**
   * Scans all pods only after the keys that were uncovered last time are covered, so that an event costs
   * little during the wait.
   */
  #isCovered(entry: ServiceEntry, service: Service, family: Family, getRouted: AddressGetter): boolean {
    const { informers, clock } = this.#context;
    const lister = informers.getPodLister(service);
    const { getReadyZone } = new PodDesiredState(service, lister);
    const successors = entry.getSlices(service.manager);
    const getReadyIp = (key: string): string | undefined =>
      getReadyZone(key, family) === undefined ? undefined : lister.getPod(key)?.[family];
    const readyAddressesBySlice = new Map<Slice, Set<string>>();
    const isUncovered = (key: string): boolean => {
      const [ip, pod] = [getReadyIp(key), lister.getPod(key)];
      if (ip === undefined || !pod) return false;
      const group = getPortGroupKey(family, resolvePodPorts(service, pod));
      const covers = (slice: Slice): boolean =>
        slice.group === group &&
        isStable(entry, slice, clock.now()) &&
        getOrCreate(readyAddressesBySlice, slice, () => getReadyAddresses([slice], family)).has(ip);
      return ![...successors.listByKey(key)].some(covers);
    };

    const derived = entry.ensureDerived();
    derived.handover ??= new Map();
    // Pods that become ready later are not waited for: during a rollout that might never end.
    const progress = getOrCreate(derived.handover, family, () => ({
      initiallyReady: new Set([...lister.listPodNames()].flatMap((key) => getReadyIp(key) ?? [])),
      uncoveredKeys: [],
    }));
    while (progress.uncoveredKeys.length > 0 && !isUncovered(progress.uncoveredKeys.at(-1) as string))
      progress.uncoveredKeys.pop();
    if (progress.uncoveredKeys.length > 0) return false;
    const routedAddresses = getRouted();
    const isRequired = (ip = ""): boolean => progress.initiallyReady.has(ip) || routedAddresses.has(ip);
    const podNames = [...lister.listPodNames()];
    progress.uncoveredKeys = podNames.filter((key) => isRequired(getReadyIp(key)) && isUncovered(key));
    if (progress.uncoveredKeys.length > 0) return false;
    // Pods that admission rejects do not block the handover, unless they are the majority.
    const familySlices = [...successors.listByFamily(family)];
    const stableSlices = familySlices.filter((slice) => isStable(entry, slice, clock.now()));
    const withheldCount = sumBy(stableSlices, (slice) => slice.withheld?.keys.length ?? 0);
    return stableSlices.length > 0 && 2 * withheldCount <= sumBy(stableSlices, ({ keys }) => keys.length);
  }
}

/**
 * For a Service without a selector: returns true if other slices cover `ownAddresses`, or the user has
 * published replacements.
 */
function isReplacedByUser(
  entry: ServiceEntry,
  manager: string,
  family: string,
  ownAddresses: ReadonlySet<string>,
  now: number,
): boolean {
  const otherSlices = [...entry.iterateSlices()]
    .filter((slice) => slice.manager !== manager && isStable(entry, slice, now))
    .filter((slice) => slice.manager !== MIRROR_MANAGER || !isMirrorWriting(entry));
  const userSlices = otherSlices.filter((slice) => !SLICE_MANAGERS.includes(slice.manager));
  if (getReadyAddresses(userSlices, family).size > 0) return true;

  // Slices that are waiting for their own cleanup do not count as replacements.
  const mirrorSlices = otherSlices.filter((slice) => slice.manager === MIRROR_MANAGER);
  const covered = getReadyAddresses(isMirrored(entry) ? mirrorSlices : [], family);
  if ([...ownAddresses].every((ip) => covered.has(ip))) return true;
  const { endpoints } = entry;
  if (!endpoints?.userManaged) return false;
  if (!isMirrored(entry)) return true;

  // Wait for the mirror to publish the Endpoints, or the Service would briefly have no endpoints.
  const { subsets } = codecs.subsets.decode(getStoredBytes(endpoints));
  const userAddresses = subsets.flatMap(({ addresses }) => addresses.map(({ ip }) => canonicalizeIp(ip)));
  const mirrored = new Set(["IPv4", "IPv6"].flatMap((other) => [...getReadyAddresses(otherSlices, other)]));
  if (userAddresses.some((ip) => ownAddresses.has(ip) && !covered.has(ip))) return false;
  return userAddresses.length === 0 || userAddresses.some((ip) => mirrored.has(ip));
}

/** The mirror's writes in flight may remove an address again. */
function isMirrorWriting(entry: ServiceEntry): boolean {
  const { phase, isWithdrawing } = entry.getState(MIRROR_MANAGER);
  return isWithdrawing || phase.type === "writing" || phase.type === "aborted";
}

/** Returns true if no pending write, deletion or bisection can change what the cached `slice` routes. */
function isStable(entry: ServiceEntry, slice: Slice, now: number): boolean {
  const { manager, name, resourceVersion, deleting, withheld } = slice;
  if (withheld?.isRefused === false) return false;
  const state = entry.getState(manager);
  // If the Service has just changed back to this manager, deletes from the previous handover may still be in
  // flight.
  if (deleting || state.phase.type === "aborted") return false;
  // An indeterminate write to a built-in controller's slice is never retried, so it expires after
  // `MAX_REQUEST_LIFETIME_MS`. The consistent read before a deletion shows whether it committed.
  return !findIndeterminateWrite(state, name, resourceVersion, now - MAX_REQUEST_LIFETIME_MS);
}

function getReadyAddresses(slices: readonly Slice[], family: string): Set<string> {
  const ready = new Set<string>();
  for (const slice of slices) {
    if (slice.family !== family) continue;
    for (const endpoint of codecs.sliceContent.decode(slice.bytes).endpoints) {
      if (getCondition(endpoint, "ready") !== false) ready.add(endpoint.addresses[0] ?? "");
    }
  }
  return ready;
}
