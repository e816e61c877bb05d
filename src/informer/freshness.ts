import type { Ref } from "../client/cluster.ts";
import { hasCode } from "../client/errors.ts";
import { sleep, waitWithTimeout } from "../util/clock.ts";
import { TokenBucket } from "../util/token-bucket.ts";
import type { Cache } from "./cache.ts";
import { CacheBusyError, type ConsistentReader, type ReadScope } from "./consistent-read.ts";
import type { InformerContext } from "./context.ts";
import { getPageSize } from "./list.ts";
import { sleepBeforeRetry } from "./retry.ts";

/** The server reported `version` in reply to a request sent at `requestedAt`. */
interface VersionSample {
  readonly version: string;
  readonly requestedAt: number;
  readonly onReached?: () => void;
}

/** The distinct scopes that are read together, each with the time up to which it must be fresh. */
type ReadBatch<T> = Map<string, { readonly scope: ReadScope<T>; readonly since: number }>;

/** Returns the result of the read for one scope of a batch. */
type BatchResults = (key: string) => Promise<void> | undefined;

/** Reads by name are sent without delay while fewer than this many are in flight, and batched otherwise. */
const MAX_IMMEDIATE_READS = 8;
/**
 * Requests are batched for at least this long, and longer once `BATCH_RATE` is exceeded, so that they share
 * reads.
 */
const BATCH_WINDOW_MS = 10;
const BATCH_RATE = { perSecond: 2, burst: 4 };
/**
 * How long the watch may take to reach a sample: about half the duration of the read that this would avoid.
 */
const CATCH_UP_TIMEOUT = { minMs: 50, msPerObject: 0.02 };
/** Reading up to this many pages is faster than waiting for the watch. */
const MAX_DIRECT_READ_PAGES = 4;
/** After this long, a pending read is raced against the watch, which may catch up first. */
const SLOW_READ_MS = 500;
const MAX_SAMPLES = 16;
const MAX_CONFIRM_ALL_ATTEMPTS = 6;
/** Proxies commonly limit a request line to 8 kB, and HTTP/2 resets a stream whose headers exceed 64 kB. */
const MAX_SELECTOR_LENGTH = 8192;

/**
 * Confirms that a cache is fresh, with reads that all Services share. A consistent read returns the server's
 * current resourceVersion, and once the watch reaches that version the cache has every earlier change. An
 * idle watch only advances by a bookmark, which takes seconds, so the requested scopes are usually read
 * directly: one by one, or in a single LIST if that takes fewer requests.
 */
export class FreshnessTracker<T extends Ref> {
  readonly #context: InformerContext;
  readonly #cache: Cache<T>;
  readonly #reader: ConsistentReader<T>;
  /** Opens a short watch to obtain a bookmark, and resolves when that watch ends. */
  readonly #requestBookmark: () => Promise<void>;
  readonly #batchLimiter = new TokenBucket(BATCH_RATE.perSecond, BATCH_RATE.burst);
  /** By namespace ("" for all), the time before which the cache has every change. */
  readonly #freshAt = new Map<string, number>();
  /** The samples that the watch has not reached yet, oldest first. */
  #samples: VersionSample[] = [];
  #nextBatch: { readonly batch: ReadBatch<T>; readonly results: Promise<BatchResults> } | undefined;
  readonly #immediateReads = new Set<{
    readonly key: string;
    readonly requestedAt: number;
    readonly done: Promise<void>;
  }>();
  #fullRead: Promise<void> | undefined;

  constructor(
    context: InformerContext,
    cache: Cache<T>,
    reader: ConsistentReader<T>,
    requestBookmark: () => Promise<void>,
  ) {
    this.#requestBookmark = requestBookmark;
    this.#context = context;
    this.#cache = cache;
    this.#reader = reader;
  }

  /** The number of retained samples and namespaces. */
  get size(): number {
    return this.#samples.length + this.#freshAt.size;
  }

  /** Returns true if the cache has every change in `namespace` up to `time`. */
  isFreshAt(namespace: string, time: number): boolean {
    return [namespace, ""].some((key) => (this.#freshAt.get(key) ?? -Infinity) > time);
  }

  /**
   * Resolves once the cache has every change to `scope` up to the time `since`. Set `isUrgent` if a withdrawal
   * may be waiting, which exempts a read by name from `BATCH_RATE`.
   */
  async confirm(scope: ReadScope<T>, since: number, isUrgent = false): Promise<void> {
    if (this.isFreshAt(scope.namespace, since)) return;
    const key = [scope.namespace, scope.name, scope.labelSelector].join("/");
    for (const read of this.#immediateReads)
      if (read.key === key && read.requestedAt > since) return read.done;
    const isWithinRate = this.#batchLimiter.getDelayMs(this.#context.clock.now()) === 0;
    if (scope.name && (isUrgent || isWithinRate) && this.#immediateReads.size < MAX_IMMEDIATE_READS) {
      if (!isUrgent) this.#batchLimiter.take(1);
      const done = this.#read(scope).finally(() => this.#immediateReads.delete(read));
      const read = { key, requestedAt: this.#context.clock.now(), done };
      this.#immediateReads.add(read);
      return done;
    }
    if (!this.#nextBatch) {
      const batch: ReadBatch<T> = new Map();
      this.#nextBatch = { batch, results: this.#startBatch(batch) };
    }
    const { batch, results } = this.#nextBatch;
    batch.set(key, { scope, since: Math.max(since, batch.get(key)?.since ?? since) });
    await (await results)(key);
  }

  /**
   * Tries to make `isFreshAt("", since)` true: with one LIST if the cache is small, and otherwise by waiting
   * for the watch to reach the server's resourceVersion. Never rejects. Resolves without that result after
   * `MAX_CONFIRM_ALL_ATTEMPTS`, on abort, or if the informer has not started.
   */
  async confirmAll(since: number): Promise<void> {
    const { clock, signal } = this.#context;
    const isDone = (): boolean => signal.aborted || this.#cache.listCount === 0 || this.isFreshAt("", since);
    // Only a request that is sent after `since` proves freshness at `since`.
    if (clock.now() <= since) await sleep(clock, since - clock.now() + 1, signal);
    for (let attempt = 1; !isDone(); attempt++) {
      const error = await this.#confirmAllOnce().catch((error: unknown) => error);
      if (isDone() || attempt === MAX_CONFIRM_ALL_ATTEMPTS) return;
      await sleepBeforeRetry(this.#context, error, attempt);
    }
  }

  async #confirmAllOnce(): Promise<void> {
    if (this.#fullRead) return this.#fullRead;
    if (this.#countPages("") <= MAX_DIRECT_READ_PAGES)
      return this.#trackFullRead(this.#readOrCatchUp({ namespace: "" }, () => this.#waitForBookmark()));
    await this.#waitForWatch(async (reached) => {
      let hasReached = false;
      const onReached = reached.then(() => (hasReached = true));
      await waitWithTimeout(this.#context.clock, CATCH_UP_TIMEOUT.minMs, onReached);
      if (!hasReached) await Promise.race([reached, this.#requestBookmark()]);
    });
  }

  /**
   * Call when the cache's `lastSyncResourceVersion` advances. The cost is independent of the number of
   * waiters.
   */
  onVersionAdvanced(): void {
    for (let [oldest] = this.#samples; oldest; [oldest] = this.#samples) {
      if (!this.#cache.hasReached(oldest.version)) return;
      this.#samples.shift();
      this.#markFresh("", oldest.requestedAt);
      this.#cache.prunePending();
      oldest.onReached?.();
    }
  }

  onListEnd(startedAt: number): void {
    this.#markFresh("", startedAt);
    // The samples' versions may predate an etcd restore.
    this.#samples = [];
  }

  /** Resolves once the reads of `batch` have started. Each scope that is read separately has its own result. */
  async #startBatch(batch: ReadBatch<T>): Promise<BatchResults> {
    const { clock, signal } = this.#context;
    await sleep(clock, Math.max(BATCH_WINDOW_MS, this.#batchLimiter.getDelayMs(clock.now())), signal);
    // A running full read may cover the whole batch, and a second concurrent one would double the load.
    while (this.#fullRead) await this.#fullRead;
    this.#nextBatch = undefined;
    for (const [key, { scope, since }] of batch)
      if (this.isFreshAt(scope.namespace, since)) batch.delete(key);
    if (batch.size === 0) return () => undefined;
    this.#batchLimiter.take(1);

    const [first = "", ...others] = new Set(Array.from(batch.values(), ({ scope }) => scope.namespace));
    const namespace = others.length === 0 ? first : "";
    const pageCount = this.#countPages(namespace);
    const isFullRead = batch.size > Math.max(2, pageCount);
    const timeoutMs = Math.max(
      CATCH_UP_TIMEOUT.minMs,
      isFullRead ? this.#cache.records.countInNamespace(namespace) * CATCH_UP_TIMEOUT.msPerObject : 0,
    );
    let catchUp: Promise<boolean> | undefined;
    let bookmark: Promise<boolean> | undefined;
    const confirmScope = async (scope: ReadScope<T>): Promise<void> => {
      // A read by name costs no more than fetching the resourceVersion.
      if (scope.name) return this.#read(scope);
      if (pageCount > MAX_DIRECT_READ_PAGES) {
        catchUp ??= this.#waitForWatch((reached) => waitWithTimeout(clock, timeoutMs, reached));
        if (await catchUp) return;
      }
      await this.#readOrCatchUp(scope, () => (bookmark ??= this.#waitForBookmark()));
    };
    const fullRead = isFullRead ? this.#trackFullRead(confirmScope({ namespace })) : undefined;
    const reads = new Map(Array.from(batch, ([key, { scope }]) => [key, fullRead ?? confirmScope(scope)]));
    return (key) => reads.get(key);
  }

  #countPages(namespace: string): number {
    return this.#cache.records.countInNamespace(namespace) / getPageSize(this.#reader.kind);
  }

  #trackFullRead(read: Promise<void>): Promise<void> {
    this.#fullRead = read.catch(() => {}).then(() => (this.#fullRead = undefined));
    return read;
  }

  /**
   * Reads `scope`, and falls back to the watch if that is slow or fails. A server may queue or reject large
   * LISTs while it serves other requests.
   */
  async #readOrCatchUp(scope: ReadScope<T>, waitForBookmark: () => Promise<boolean>): Promise<void> {
    let isRead = false;
    const reading = this.#read(scope).then(() => {
      isRead = true;
    });
    try {
      await waitWithTimeout(this.#context.clock, SLOW_READ_MS, reading);
    } catch (error) {
      // Not awaited, because the caller's retry may succeed sooner.
      if (!(error instanceof CacheBusyError)) void waitForBookmark();
      throw error;
    }
    if (!isRead && !(await Promise.race([reading, waitForBookmark()]))) await reading;
  }

  /** Returns true if the watch reaches the server's resourceVersion by the next bookmark. */
  #waitForBookmark(): Promise<boolean> {
    return this.#waitForWatch((reached) => Promise.race([reached, this.#requestBookmark()])).catch(
      () => false,
    );
  }

  /** Fetches the server's resourceVersion. Returns true if the watch has reached it when `wait` resolves. */
  async #waitForWatch(wait: (reached: Promise<void>) => Promise<void>): Promise<boolean> {
    const requestedAt = this.#context.clock.now();
    const version = await this.#reader.fetchResourceVersion();
    let hasReached = false;
    const reached = new Promise<void>((resolve) => {
      const onReached = (): void => {
        hasReached = true;
        resolve();
      };
      this.#addSample({ version, requestedAt, onReached });
    });
    if (!hasReached) await wait(reached);
    return hasReached;
  }

  /** Reads `scope`, or its whole namespace if the server cannot evaluate its label selector. */
  async #read(scope: ReadScope<T>): Promise<void> {
    const { namespace, name, labelSelector = "" } = scope;
    if (name && (await this.#reader.refreshWithGet({ namespace, name }))) return;
    try {
      if (labelSelector.length <= MAX_SELECTOR_LENGTH) return await this.#list(scope);
    } catch (error) {
      if (!labelSelector || !hasCode(error, 400, 414, 431)) throw error;
    }
    await this.#list({ namespace });
  }

  async #list(scope: ReadScope<T>): Promise<void> {
    const requestedAt = this.#context.clock.now();
    const { version, unmatched } = await this.#reader.refresh(scope);
    if (!scope.name && !scope.labelSelector) this.#markFresh(scope.namespace, requestedAt);
    this.#addSample({ version, requestedAt });
    await Promise.all(unmatched.map(({ namespace, name }) => this.confirm({ namespace, name }, requestedAt)));
  }

  #addSample(sample: VersionSample): void {
    // Keeps the oldest sample, which is reached first, and the newest, which confirms the latest time.
    if (this.#samples.push(sample) > MAX_SAMPLES) this.#samples.splice(1, 1);
    this.onVersionAdvanced();
  }

  #markFresh(namespace: string, time: number): void {
    if (this.isFreshAt(namespace, time)) return;
    if (!namespace)
      for (const [other, freshAt] of this.#freshAt) if (freshAt <= time) this.#freshAt.delete(other);
    this.#freshAt.set(namespace, time);
  }
}
