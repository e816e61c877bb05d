import type { MemoryCluster } from "../../../src/testing/index.ts";
import { LABELS } from "../../support/oracle/facts.ts";
import { OUTPUT_KINDS, type OutputKind, PublishedRoutes } from "../../support/oracle/published-routes.ts";
import type { Counts } from "../counts.ts";
import { getBulkBoundMs, getConfirmationBoundMs, getWithdrawalBoundMs, MAX_DELIVERY_MS } from "./bounds.ts";
import type { ObservedInstance, SourceEvent } from "./observed-instance.ts";
import { canConfirm, type LatencySetup } from "./setup.ts";
import { type Backend, getTrafficLevel, type ServiceModel, TRAFFIC_LEVELS } from "./workload.ts";

interface Change {
  readonly description: string;
  readonly kind: OutputKind;
  readonly service: ServiceModel;
  readonly event: SourceEvent;
  /** The highest number of objects that the Service has had while the change was pending. */
  objectCount: number;
}

/** Applies until the backend's level rises, since an earlier addition can still be in flight. */
interface Withdrawal extends Change {
  readonly address: string;
  readonly level: number;
  isPending: boolean;
}

interface BulkChange extends Change {
  readonly endpointCount: number;
  /** The backends that have neither been published correctly nor changed since the event. */
  readonly pendingBackends: Set<Backend>;
}

interface Options {
  readonly cluster: MemoryCluster;
  readonly setup: LatencySetup;
  readonly instances: readonly ObservedInstance[];
  readonly eventCounts: Counts;
  readonly fail: (text: string) => void;
}

/** Checks the time that each withdrawal and each bulk change takes under each leader. */
export class LatencyChecker {
  readonly #options: Options;
  readonly #routes: PublishedRoutes;
  readonly #withdrawals = new Set<Withdrawal>();
  readonly #bulkChanges = new Set<BulkChange>();
  /** The events after which a change may need a read. Without `serviceName`, they affect all Services. */
  readonly #invalidations: { readonly at: number; readonly serviceName?: string }[] = [];
  #lastEvent: SourceEvent;

  constructor(options: Options) {
    const { cluster } = options;
    this.#options = options;
    this.#routes = new PublishedRoutes(cluster);
    this.#routes.onChange = (kind, serviceName) =>
      this.#update((change) => change.kind === kind && change.service.name === serviceName);
    for (const kind of ["Pod", "Service", "Endpoints"] as const)
      cluster.subscribe(kind, (_, { metadata }) => {
        this.#lastEvent = { kind, version: Number(metadata.resourceVersion), at: cluster.clock.now() };
      });
  }

  /** Call after the write that changed `backend` from `previousLevel`. */
  recordBackendChange(service: ServiceModel, backend: Backend, previousLevel: number): void {
    const { address, state, track } = backend;
    const level = getTrafficLevel(backend);
    for (const { pendingBackends } of this.#bulkChanges) pendingBackends.delete(backend);
    this.#update((change) => change.service === service);
    for (const withdrawal of this.#withdrawals)
      if (withdrawal.address === address && withdrawal.level < level) this.#withdrawals.delete(withdrawal);
    // The labels of a pod that the Service no longer selects are irrelevant: its removal is a bulk change.
    if (level >= previousLevel || (state === "relabelled" && track !== service.track)) return;
    for (const change of this.#createChanges(service, `the withdrawal of ${address} (${state})`)) {
      const isPending = this.#getPublishedLevel(change, address) > level;
      if (isPending) this.#options.eventCounts.add("boundedWithdrawals");
      this.#withdrawals.add({ ...change, address, level, isPending });
    }
  }

  /** Call after the write that changed the port or the selector of `service`. */
  recordBulkChange(service: ServiceModel, description: string): void {
    const { backends } = service;
    for (const change of this.#createChanges(service, description))
      this.#bulkChanges.add({
        ...change,
        endpointCount: backends.length,
        pendingBackends: new Set(backends),
      });
    this.#update((change) => change.service === service);
  }

  recordInvalidation(serviceName?: string): void {
    this.#invalidations.push({ at: this.#options.cluster.clock.now(), serviceName });
  }

  hasPendingBulkChange(service: ServiceModel): boolean {
    return [...this.#bulkChanges].some((change) => change.service === service);
  }

  /** Checks the changes that are still pending. Returns true if any of them has a bound. */
  checkPending(): boolean {
    this.#update(() => true);
    return (
      [...this.#withdrawals].some(({ isPending }) => isPending) ||
      [...this.#bulkChanges].some((change) => this.#getBulkBoundMs(change) < Infinity)
    );
  }

  stop(): void {
    this.#withdrawals.clear();
    this.#bulkChanges.clear();
  }

  #createChanges(service: ServiceModel, description: string): Change[] {
    const kinds = service.isMirrored ? (["EndpointSlice"] as const) : OUTPUT_KINDS;
    return kinds.map((kind) => ({
      description,
      kind,
      service,
      event: this.#lastEvent,
      objectCount: this.#countObjects({ kind, service }),
    }));
  }

  #update(isAffected: (change: Change) => boolean): void {
    const { setup, eventCounts } = this.#options;
    for (const withdrawal of [...this.#withdrawals].filter(isAffected)) {
      const wasPending = withdrawal.isPending;
      withdrawal.isPending = this.#getPublishedLevel(withdrawal, withdrawal.address) > withdrawal.level;
      if (wasPending) this.#checkBound(withdrawal, getWithdrawalBoundMs(setup, withdrawal.objectCount));
    }
    for (const change of [...this.#bulkChanges].filter(isAffected)) {
      const boundMs = this.#getBulkBoundMs(change);
      this.#checkBound(change, boundMs);
      for (const backend of change.pendingBackends)
        if (this.#isPublished(change, backend)) change.pendingBackends.delete(backend);
      if (change.pendingBackends.size > 0) continue;
      this.#bulkChanges.delete(change);
      if (boundMs < Infinity) eventCounts.add("boundedBulkChanges");
    }
  }

  /** Fails if `change`, which was pending until now, was pending for over `boundMs` under any one leader. */
  #checkBound(change: Change, boundMs: number): void {
    const { cluster, instances, fail } = this.#options;
    const { description, kind, service, event } = change;
    change.objectCount = Math.max(change.objectCount, this.#countObjects(change));
    for (const instance of instances) {
      const deliverableAt = Math.min(instance.getDeliverableAt(event), event.at + MAX_DELIVERY_MS);
      const startedAt = Math.max(deliverableAt, instance.electedAt);
      const elapsedMs = Math.min(cluster.clock.now(), instance.terminatedAt) - startedAt;
      if (elapsedMs <= boundMs) continue;
      fail(
        `${description} at version ${event.version} was still pending in the ${kind} of ${service.name} after ${Math.round(elapsedMs)} ms under ${instance.name}; the bound is ${boundMs} ms`,
      );
    }
  }

  /** Returns Infinity if `change` may need a read, and reads fail. */
  #getBulkBoundMs({ service, event, objectCount, endpointCount }: BulkChange): number {
    const { setup, instances } = this.#options;
    const boundMs = getBulkBoundMs(setup, objectCount, Math.max(1, endpointCount));
    const invalidationTimes = [
      ...this.#invalidations.flatMap(({ at, serviceName = service.name }) =>
        serviceName === service.name ? at : [],
      ),
      ...instances
        .map(({ electedAt }) => electedAt)
        .filter(Number.isFinite)
        .sort((a, b) => a - b)
        .slice(1),
    ];
    if (!canConfirm(setup)) return invalidationTimes.length > 0 ? Infinity : boundMs;
    const confirmationMs = getConfirmationBoundMs(setup);
    const confirmationCount = invalidationTimes.filter((at) => at + confirmationMs > event.at).length;
    // The cap keeps a stream of edits from extending the bound indefinitely.
    return boundMs + Math.min(confirmationCount, 2) * confirmationMs;
  }

  #countObjects({ kind, service }: Pick<Change, "kind" | "service">): number {
    if (kind === "Endpoints") return 1;
    return this.#options.cluster.refs(kind, { labelSelector: `${LABELS.service}=${service.name}` }).length;
  }

  #getRoutes({ kind, service }: Change, address: string) {
    return this.#routes.get(kind, service.name).filter((route) => route.address === address);
  }

  #getPublishedLevel(change: Change, address: string): number {
    const levels = this.#getRoutes(change, address).map(({ isReady }) =>
      isReady ? TRAFFIC_LEVELS.ready : TRAFFIC_LEVELS.serving,
    );
    return Math.max(TRAFFIC_LEVELS.none, ...levels);
  }

  #isPublished(change: Change, backend: Backend): boolean {
    const { track, port } = change.service;
    const routes = this.#getRoutes(change, backend.address);
    if (backend.track !== track) return routes.length === 0;
    return routes.every((route) => route.port === port) && (backend.state !== "ready" || routes.length > 0);
  }
}
