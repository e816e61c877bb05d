import type { Published } from "../api/published.ts";
import type { Cluster } from "../client/cluster.ts";
import {
  ApiError,
  getRetryAfterMs,
  hasCode,
  isAdmissionDenied,
  isDefiniteFailure,
} from "../client/errors.ts";
import type { Cache } from "../informer/cache.ts";
import type { InformerFactory } from "../informer/factory.ts";
import type { Write } from "../planner/writes.ts";
import type { Clock } from "../util/clock.ts";
import { decodeWriteResponse } from "./admission/response.ts";
import { type ReducedWrite, sendAdmitted } from "./admission/send-admitted.ts";
import type { ApiErrorTracker } from "./api-error-tracker.ts";
import type { WriteResult } from "./protocol.ts";
import type { ServiceEntry } from "./tracker/service-entry.ts";
import type { SyncState } from "./tracker/sync-state.ts";
import { type Permit, type PermitRequest, SLOW_WRITE_MS, type WriteLimiter } from "./write-limiter.ts";

export interface WriteOptions extends Omit<PermitRequest, "fanOutBytes"> {
  readonly entry: ServiceEntry;
  /** The state at the start of the round. */
  readonly state: SyncState;
  /** Called just before each write. */
  readonly mayWrite: () => boolean;
  /** This many writes, from the first, are sent even if `shouldYield` returns true. */
  readonly urgentCount: number;
  /** Returns true if a withdrawal is waiting for the round to end. */
  readonly shouldYield: () => boolean;
}

type OutputCache = Pick<
  Cache<Published>,
  "get" | "listCount" | "beginWrite" | "endWrite" | "applyWrite" | "applyDelete"
>;

interface WriterOptions {
  readonly cluster: Cluster;
  readonly clock: Clock;
  readonly informers: InformerFactory;
  readonly limiter: WriteLimiter;
  readonly apiErrors: ApiErrorTracker;
}

/** The limit for one Service, so that a large one leaves capacity for the others. */
export const MAX_PARALLEL_WRITES = 12;
/** The limit while a Service sends withdrawals, since each further round trip routes traffic to dead pods. */
const MAX_PARALLEL_WITHDRAWALS = 48;
/** After this many failures of a verb, the round's other writes of that verb are left for the retry. */
const MAX_FAILURES_PER_VERB = 4;

/** Sends the writes of a round, stores each response in its cache, and classifies each result. */
export class Writer {
  readonly #options: WriterOptions;

  constructor(options: WriterOptions) {
    this.#options = options;
  }

  /**
   * Writes start in order, run concurrently and fail independently. Deletes start after all other writes have
   * ended.
   */
  async sendWrites(writes: readonly Write[], options: WriteOptions): Promise<WriteResult[]> {
    const [onlyWrite] = writes;
    if (onlyWrite && writes.length === 1) return [await this.#write(onlyWrite, options)];

    const results: WriteResult[] = [];
    const failureCounts = { create: 0, update: 0, delete: 0 };
    const urgentWrites = new Set(writes.slice(0, options.urgentCount));
    const urgentLimit = options.isRetry ? 0 : Math.min(urgentWrites.size, MAX_PARALLEL_WITHDRAWALS);
    const workerCount = Math.max(MAX_PARALLEL_WRITES, urgentLimit);
    const runWorker = async (pendingWrites: Iterable<Write>, workerIndex: number): Promise<void> => {
      for (const write of pendingWrites) {
        const mayYield = results.length >= MAX_PARALLEL_WRITES && !urgentWrites.has(write);
        const isSkipped =
          failureCounts[write.verb] >= MAX_FAILURES_PER_VERB || (mayYield && options.shouldYield());
        const result: WriteResult = isSkipped ? { write, type: "unsent" } : await this.#write(write, options);
        if ("error" in result) failureCounts[write.verb]++;
        results.push(result);
        if (workerIndex >= MAX_PARALLEL_WRITES && !urgentWrites.has(write)) return;
      }
    };
    for (const isDeletePass of [false, true]) {
      const pendingWrites = writes.filter(({ verb }) => (verb === "delete") === isDeletePass).values();
      await Promise.all(Array.from({ length: workerCount }, (_, index) => runWorker(pendingWrites, index)));
    }
    return results;
  }

  #write(write: Write, options: WriteOptions): Promise<WriteResult> {
    return sendAdmitted(write, options.state, {
      cached: this.#getCache(write).get(options.entry.namespace, write.name),
      send: (attempt, reduced) => this.#send(attempt, reduced, options),
      dryRun: (object) => this.#sendDryRun(write, object, options),
      shouldYield: options.shouldYield,
    });
  }

  async #send(write: Write, reduced: ReducedWrite | undefined, options: WriteOptions): Promise<WriteResult> {
    const { cluster, clock, informers, limiter, apiErrors } = this.#options;
    const { entry, mayWrite } = options;
    // kube-proxy on every Node watches slices, but not Endpoints.
    const watcherCount = write.kind === "EndpointSlice" ? informers.nodes.cache.records.size : 0;
    const permit = await this.#acquire((write.object ?? write.base.bytes).length * watcherCount, options);
    if (permit === undefined) return { write, type: "unsent" };

    const cache = this.#getCache(write);
    const ref = { namespace: entry.namespace, name: write.name };
    const { listCount } = cache;
    const isSlow = (): boolean => clock.now() - permit.sentAt >= SLOW_WRITE_MS;
    let origin: "read" | "possiblyOwnWrite" = "possiblyOwnWrite";
    cache.beginWrite(ref);
    try {
      if (!mayWrite()) return { write, type: "unsent" };
      const response = await (write.verb === "delete"
        ? cluster.delete(write.kind, ref, {
            uid: write.base.uid,
            resourceVersion: write.base.resourceVersion,
          })
        : cluster[write.verb](write.kind, ref, reduced?.object ?? write.object));
      apiErrors.recordSuccess(write);
      // The relist may follow an etcd restore that lost this write, so the object must be read again.
      if (cache.listCount !== listCount)
        return classifyError(write, new ApiError(409, "Conflict", "a relist started during the write"));
      const { record, admission } = response ? decodeWriteResponse(write, reduced, response) : {};
      if (record) cache.applyWrite(record);
      else if (write.base) cache.applyDelete(write.base);
      return { write, type: "done", version: record?.resourceVersion, admission, isSlow: isSlow() };
    } catch (error) {
      apiErrors.recordError(entry.key, write, error);
      if (isDefiniteFailure(error)) origin = "read";
      return { ...classifyError(write, error), isSlow: isSlow() };
    } finally {
      cache.endWrite(ref, origin);
      limiter.release(permit);
    }
  }

  async #sendDryRun({ verb, kind, name }: Write, object: Uint8Array, options: WriteOptions): Promise<void> {
    const { cluster, limiter } = this.#options;
    const permit = cluster.dryRun && (await this.#acquire(0, options));
    if (!permit) throw new Error("no dry run was sent");
    const ref = { namespace: options.entry.namespace, name };
    const dryRunVerb = verb === "create" ? verb : "update";
    await cluster.dryRun?.(dryRunVerb, kind, ref, object).finally(() => limiter.release(permit));
  }

  #acquire(fanOutBytes: number, options: WriteOptions): Promise<Permit | undefined> | Permit | undefined {
    const { mayWrite, getPriority, isSlow, isRetry, onSlow } = options;
    if (!mayWrite()) return undefined;
    return this.#options.limiter.acquire({ fanOutBytes, getPriority, isSlow, isRetry, onSlow });
  }

  #getCache({ kind }: Write): OutputCache {
    return this.#options.informers.getOutputInformer(kind).cache;
  }
}

function classifyError(write: Write, error: unknown): WriteResult {
  if (isAdmissionDenied(error)) return { write, type: "failed", error, retryAfterMs: getRetryAfterMs(error) };
  const isMissing = hasCode(error, 404) && error.reason === "NotFound";
  const isTerminating =
    hasCode(error, 403) && error.causes.some(({ reason }) => reason === "NamespaceTerminating");
  if (write.verb === "create" && (isMissing || isTerminating)) return { write, type: "namespaceGone" };
  // The 409 for a create has a Retry-After header too, which is meant for clients that generate random names.
  if (isMissing || (hasCode(error, 409) && error.reason !== ""))
    return { write, type: "conflict", error, retryAfterMs: 0 };
  const type = isDefiniteFailure(error) ? "failed" : "indeterminate";
  return { write, type, error, retryAfterMs: getRetryAfterMs(error) };
}
