import { decodeIdentity } from "../api/protobuf/identity.ts";
import { type Kind, RESOURCES, type Ref, type Scope, type WatchEventType } from "../client/cluster.ts";
import { ConnectionError, hasCode } from "../client/errors.ts";
import { sleep } from "../util/clock.ts";
import { getErrorMessage } from "../util/logger.ts";
import { Cache, type Decoder } from "./cache.ts";
import { CacheBusyError, ConsistentReader } from "./consistent-read.ts";
import type { InformerContext } from "./context.ts";
import { FreshnessTracker } from "./freshness.ts";
import { listAll } from "./list.ts";
import { isNewerVersion } from "./resource-version.ts";
import { retryUntilAvailable, sleepBeforeRetry } from "./retry.ts";
import { SilentWatchError, Watch, type WatchEndReason, type WatchOptions } from "./watch.ts";

/** Which objects an informer caches. */
export interface InformerFilter {
  readonly scope?: Scope;
  /**
   * A client-side filter, for conditions that the server cannot evaluate. Objects that fail it are not
   * cached.
   */
  readonly filter?: (ref: Ref) => boolean;
}

export interface InformerOptions<T> extends InformerFilter {
  readonly kind: Kind;
  readonly decode: Decoder<T>;
}

/** Consecutive failures while no watch was open. */
interface Outage {
  readonly since: number;
  readonly failureCount: number;
}

/**
 * The scan for deleted objects yields to the event loop after this much work. An object costs 1, or 10 if
 * deleted.
 */
const MAX_SCAN_COST = 10_000;
/**
 * A shorter outage cannot hide an etcd restore, an API server restart and as many new changes as were lost.
 */
const MIN_RELIST_OUTAGE_MS = 15_000;

/** Keeps a cache in sync with the server: lists, watches, and resumes or relists when the watch ends. */
export class Informer<T extends Ref> {
  readonly kind: Kind;
  readonly cache: Cache<T>;
  readonly reader: ConsistentReader<T>;
  readonly freshness: FreshnessTracker<T>;
  /** Called when `lastError` changes. */
  onErrorChange: () => void = () => {};
  hasSynced = false;

  readonly #context: InformerContext;
  readonly #scope: Scope;
  readonly #filter: (ref: Ref) => boolean;
  #starting: Promise<void> | undefined;
  #lastError: string | undefined;
  #needsRelist = true;
  /**
   * Several watches are open during a renewal or a bookmark request. They deliver the same events, and
   * duplicates are ignored.
   */
  readonly #watches = new Set<Watch>();
  #running: Promise<void> | undefined;
  /** The watch loop that the latest list started. */
  #watchLoop: Promise<void> | undefined;
  #nextWatchLength: WatchOptions["length"] = "long";
  /** The failures of lists and watches since a watch last ended normally. */
  #failureCount = 0;

  constructor(
    context: InformerContext,
    { kind, decode, scope = {}, filter = () => true }: InformerOptions<T>,
  ) {
    this.kind = kind;
    this.cache = new Cache(decode, context.clock, (error) =>
      context.logger.error({ kind, error: getErrorMessage(error) }, "a cache listener threw"),
    );
    this.#context = context;
    this.#scope = scope;
    this.#filter = filter;
    this.reader = new ConsistentReader(context, {
      kind,
      cache: this.cache,
      scope,
      filter,
      onRestored: this.#relist,
    });
    this.freshness = new FreshnessTracker(context, this.cache, this.reader, () => this.#requestBookmark());
  }

  /** The latest list or watch error. It is cleared when the list has ended and a watch is open. */
  get lastError(): string | undefined {
    return this.#lastError;
  }

  private set lastError(lastError: string | undefined) {
    if (lastError === this.#lastError) return;
    this.#lastError = lastError;
    this.onErrorChange();
  }

  /**
   * Starts the informer if necessary, and resolves after the initial list. Retries while the server is
   * unavailable, and rejects on a persistent error such as a missing RBAC permission.
   */
  waitForCacheSync(): Promise<void> {
    this.#starting ??= this.#start();
    return this.#starting;
  }

  async #start(): Promise<void> {
    this.#context.signal.addEventListener("abort", this.#relist, { once: true });
    try {
      await retryUntilAvailable(
        this.#context,
        () => this.#list(),
        (error, failureCount) => this.#reportFailure("list", error, failureCount),
      );
    } catch (error) {
      this.#stopWatches();
      this.#starting = undefined;
      this.#context.signal.throwIfAborted();
      throw new Error(`cannot list ${RESOURCES[this.kind].plural}: ${getErrorMessage(error)}`, {
        cause: error,
      });
    }
    this.lastError = undefined;
    this.hasSynced = true;
    this.#running = this.#run();
  }

  /** Resolves once the informer has stopped after the context's `signal` aborts. */
  async waitUntilStopped(): Promise<void> {
    await this.#running;
  }

  /** Ends the watch loop. A list follows unless the informer has stopped. */
  readonly #relist = (): void => {
    this.#needsRelist = true;
    this.#stopWatches();
  };

  async #run(): Promise<void> {
    const { signal } = this.#context;
    await this.#watchLoop;
    while (!signal.aborted) {
      try {
        await this.#list();
        await this.#watchLoop;
      } catch (error) {
        if (signal.aborted) break;
        this.#reportFailure("list", error, ++this.#failureCount);
        await sleepBeforeRetry(this.#context, error, this.#failureCount);
      }
    }
    await Promise.all([...this.#watches].map(({ done }) => done));
  }

  /** Keeps a watch open until a relist is required or has started. Never rejects. */
  async #runWatchLoop(): Promise<void> {
    const { clock, signal } = this.#context;
    const { listCount } = this.cache;
    const isCurrent = (): boolean => !signal.aborted && this.cache.listCount === listCount;
    let outage: Outage | undefined;
    for (let isResuming = false; isCurrent() && !this.#needsRelist; isResuming = true) {
      try {
        const reason = await this.#runWatch(this.#nextWatchLength, isResuming);
        if (!isCurrent()) return;
        this.#nextWatchLength = reason === "silent" ? "short" : "long";
        [this.#failureCount, outage] = [0, undefined];
      } catch (error) {
        if (!isCurrent()) return;
        this.#failureCount++;
        if (error instanceof SilentWatchError) this.#nextWatchLength = "short";
        if (error instanceof SilentWatchError || hasCode(error, 410)) this.#relist();
        // While the previous watch is still open, the failure of its replacement loses no events.
        if (!this.#hasLiveWatch()) {
          this.#reportFailure("watch", error, this.#failureCount);
          if (!hasCode(error, 401, 429)) {
            outage = { since: outage?.since ?? clock.now(), failureCount: (outage?.failureCount ?? 0) + 1 };
            if (needsRelist(outage, error, clock.now())) this.#relist();
          }
        }
        await sleepBeforeRetry(this.#context, error, this.#failureCount);
      }
    }
  }

  /**
   * Lists all objects, and starts the watch loop at the first page. Changes are thus applied while the other
   * pages load, and the list's resourceVersion cannot expire from the server's watch history meanwhile.
   */
  async #list(): Promise<void> {
    const { cluster, clock, logger, signal } = this.#context;
    const { cache } = this;
    this.#stopWatches();
    this.#needsRelist = false;
    cache.beginList();
    const startedAt = clock.now();
    const visit = (bytes: Uint8Array): void => {
      const id = decodeIdentity(bytes);
      if (!this.#filter(id)) return;
      try {
        cache.applyListItem(id, bytes);
      } catch (error) {
        const object = `${id.namespace}/${id.name}`;
        logger.error(
          { kind: this.kind, object, error: getErrorMessage(error) },
          "skipped an unreadable object",
        );
      }
    };
    const afterPage = (version: string): "continue" => {
      if (cache.lastSyncResourceVersion === "") {
        cache.lastSyncResourceVersion = version;
        this.#watchLoop = this.#runWatchLoop();
      }
      return "continue";
    };
    try {
      const version = await listAll(cluster, this.kind, this.#scope, visit, signal, afterPage, clock);
      let scanCost = 0;
      for (const isUnlisted of cache.deleteUnlisted(version)) {
        scanCost += isUnlisted ? 10 : 1;
        if (scanCost < MAX_SCAN_COST) continue;
        scanCost = 0;
        await sleep(clock, 0);
      }
      cache.endList(version);
    } catch (error) {
      this.#needsRelist = true;
      throw error;
    }
    this.freshness.onListEnd(startedAt);
    if (this.#nextWatchLength === "long" && this.#hasLiveWatch()) this.lastError = undefined;
  }

  /** Opens a watch, and resolves when it must be replaced. */
  async #runWatch(length: WatchOptions["length"], isResuming: boolean): Promise<WatchEndReason> {
    const { cache } = this;
    const startVersion = cache.lastSyncResourceVersion;
    const onAdmitted = (watch: Watch): void => {
      if (isResuming) void this.#detectEtcdRestore(watch);
      if (length === "short") return;
      if (!cache.isListing) this.lastError = undefined;
      this.#stopWatches((other) => other !== watch);
    };
    const onOverdue = (): void => {
      if (!this.#hasLiveWatch())
        this.#reportFailure("watch", new Error("the server has not admitted the watch"), 1);
    };
    this.#stopWatches(({ state }) => state === "queued");
    const watch = this.#openWatch({ length, onAdmitted, onOverdue });
    try {
      const reason = await watch.endReason;
      if (!this.#needsRelist && !cache.isListing && reason === "ended") this.lastError = undefined;
      return reason;
    } catch (error) {
      // `startVersion` expired while this watch was queued, and the previous watch has delivered a newer
      // version.
      if (hasCode(error, 410) && !watch.hasDelivered && cache.lastSyncResourceVersion !== startVersion)
        return "ended";
      throw error;
    } finally {
      cache.prunePending();
    }
  }

  /** The server sends a bookmark shortly before a watch times out, so a short watch obtains one sooner. */
  async #requestBookmark(): Promise<void> {
    if (this.#context.signal.aborted || !this.#hasLiveWatch()) return;
    await this.#openWatch({ length: "short" }).endReason;
  }

  #openWatch(options: Pick<WatchOptions, "length" | "onAdmitted" | "onOverdue">): Watch {
    const request = { ...this.#scope, resourceVersion: this.cache.lastSyncResourceVersion };
    const watch = new Watch(this.#context, { ...options, kind: this.kind, request, onEvent: this.#onEvent });
    this.#watches.add(watch);
    void watch.done.then(() => this.#watches.delete(watch));
    return watch;
  }

  readonly #onEvent = (type: WatchEventType, bytes: Uint8Array): void => {
    const { cache } = this;
    try {
      const id = decodeIdentity(bytes);
      // Skips duplicates from another open watch, and bookmarks from a lagging server.
      if (!isNewerVersion(id.resourceVersion, cache.lastSyncResourceVersion)) return;
      if (type !== "BOOKMARK" && this.#filter(id))
        cache.applyEvent(id, type === "DELETED" ? undefined : bytes);
      cache.lastSyncResourceVersion = id.resourceVersion;
    } catch (error) {
      this.#needsRelist = true;
      throw error;
    }
    if (type === "BOOKMARK") cache.prunePending();
    this.freshness.onVersionAdvanced();
  };

  /**
   * Detects an etcd restore, which lowers resourceVersions so that a resumed watch delivers nothing. The read
   * runs beside the watch and delays no event.
   */
  async #detectEtcdRestore(watch: Watch): Promise<void> {
    for (let failureCount = 1; !this.#context.signal.aborted; failureCount++) {
      try {
        await this.reader.fetchResourceVersion();
        return;
      } catch (error) {
        if (error instanceof CacheBusyError) return;
        await sleepBeforeRetry(this.#context, error, failureCount);
        if (watch.state === "closed") return;
      }
    }
  }

  #hasLiveWatch(): boolean {
    return [...this.#watches].some(({ isLive }) => isLive);
  }

  #stopWatches(shouldStop = (_watch: Watch): boolean => true): void {
    for (const watch of this.#watches) if (shouldStop(watch)) watch.stop();
  }

  #reportFailure(verb: "list" | "watch", error: unknown, failureCount: number): void {
    const fields = {
      resource: RESOURCES[this.kind].plural,
      error: getErrorMessage(error),
      failures: failureCount,
    };
    const isRoutine = hasCode(error, 410) || !Number.isInteger(Math.log2(failureCount));
    this.lastError = `cannot ${verb} ${fields.resource}: ${fields.error}`;
    this.#context.logger[isRoutine ? "debug" : "warn"](fields, "cannot list or watch; retrying");
  }
}

/**
 * Returns true if `outage` requires a relist, because etcd may have been restored and have passed the cached
 * resourceVersion again. Brief connection errors, as when a load balancer restarts, do not: a relist costs far
 * more than resuming the watch.
 */
function needsRelist({ since, failureCount }: Outage, error: unknown, now: number): boolean {
  return error instanceof ConnectionError ? now - since >= MIN_RELIST_OUTAGE_MS : failureCount >= 2;
}
