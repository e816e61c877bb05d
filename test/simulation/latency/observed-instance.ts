import { decodeIdentity } from "../../../src/api/protobuf/identity.ts";
import type { Kind, PageEnd, PageRequest, Ref, WatchRequest } from "../../../src/client/cluster.ts";
import { hasCode } from "../../../src/client/errors.ts";
import type { OnEvent } from "../../../src/testing/server/watch.ts";
import type { Clock } from "../../../src/util/clock.ts";
import { Instance, type InstanceContext } from "../instance.ts";
import { WATCHED_KINDS } from "../supervisor.ts";

/** The number of pages into which the server splits a paginated list. */
export const PAGE_COUNT = 4;

/** A write of a pod, a Service or a hand-written Endpoints. */
export interface SourceEvent {
  readonly kind: Kind;
  readonly version: number;
  readonly at: number;
}

/** A list of all objects of `kind`, from the arrival of its first page. */
interface FullList {
  readonly kind: Kind;
  readonly version: number;
  readonly firstPageAt: number;
  lastPageAt: number;
  /** When a watch that was opened on the first page ended, or would have, through no fault of the client. */
  expiredAt: number;
}

/** An instance that records when it leads, and when each event could reach it. */
export class ObservedInstance extends Instance {
  electedAt = Infinity;
  terminatedAt = Infinity;
  /** If true, the server returns fewer objects per page than requested, as the API permits. */
  hasSmallPages = false;
  readonly #context: InstanceContext;
  readonly #clock: Clock;
  readonly #roundTripMs: number;
  readonly #deliveredAtByVersion = new Map<number, number>();
  readonly #fullLists: FullList[] = [];

  constructor(name: string, context: InstanceContext, roundTripMs: number) {
    super(name, context);
    this.#context = context;
    this.#clock = context.cluster.clock;
    this.#roundTripMs = roundTripMs;
    for (const kind of WATCHED_KINDS) this.setLag(kind, roundTripMs / 2);
  }

  /**
   * Returns the earliest time at which `event` could be delivered. An event that precedes a list's snapshot
   * arrives with the last page at the latest. A later one needs only a watch from the first page.
   */
  getDeliverableAt({ kind, version, at }: SourceEvent): number {
    const listTimes = this.#fullLists.flatMap((list) => {
      if (list.kind !== kind) return [];
      if (version <= list.version) return list.lastPageAt;
      const watchedAt = Math.max(at + this.#roundTripMs / 2, list.firstPageAt + this.#roundTripMs);
      return watchedAt < list.expiredAt ? watchedAt : [];
    });
    return Math.min(this.#deliveredAtByVersion.get(version) ?? Infinity, ...listTimes);
  }

  override expireWatches(kind: Kind): void {
    for (const list of this.#fullLists)
      if (list.kind === kind) list.expiredAt = Math.min(list.expiredAt, this.#clock.now());
    super.expireWatches(kind);
  }

  override async list(
    kind: Kind,
    page: PageRequest,
    visit: (object: Uint8Array) => void,
    signal?: AbortSignal,
  ): Promise<PageEnd> {
    const isFullList = page.limit > 1 && !page.name && !page.namespace && !page.labelSelector;
    if (!isFullList) return super.list(kind, page, visit, signal);
    const limit = this.hasSmallPages
      ? Math.ceil(this.#context.cluster.refs(kind).length / PAGE_COUNT)
      : page.limit;
    const end = await super.list(kind, { ...page, limit }, visit, signal);
    const [version, now] = [Number(end.resourceVersion), this.#clock.now()];
    if (!page.continue)
      this.#fullLists.push({ kind, version, firstPageAt: now, lastPageAt: Infinity, expiredAt: Infinity });
    const list = this.#fullLists.findLast((other) => other.kind === kind && other.version === version);
    if (list && !end.continue) list.lastPageAt = now;
    return end;
  }

  override async watch(kind: Kind, request: WatchRequest, onEvent: OnEvent, signal: AbortSignal) {
    const sentAt = this.#clock.now();
    const recordDelivery: OnEvent = (type, bytes) => {
      const version = Number(decodeIdentity(bytes).resourceVersion);
      if (type !== "BOOKMARK" && !this.#deliveredAtByVersion.has(version))
        this.#deliveredAtByVersion.set(version, this.#clock.now());
      onEvent(type, bytes);
    };
    try {
      await super.watch(kind, request, recordDelivery, signal);
    } catch (error) {
      const list = this.#fullLists.findLast((other) => other.kind === kind && other.firstPageAt === sentAt);
      if (list && hasCode(error, 410)) list.expiredAt = Math.min(list.expiredAt, this.#clock.now());
      throw error;
    }
  }

  override async update(kind: Kind, ref: Ref, object: Uint8Array): Promise<Uint8Array> {
    const response = await super.update(kind, ref, object);
    if (kind === "Lease") this.#clock.after(0, () => this.recordElection());
    return response;
  }

  recordElection(): void {
    if (this.controller.isLeader) this.electedAt = Math.min(this.electedAt, this.#clock.now());
  }
}
