import type {
  Cluster,
  Kind,
  PageEnd,
  PageRequest,
  Preconditions,
  Ref,
  Scope,
  WatchRequest,
} from "../client/cluster.ts";
import { ApiError, ConnectionError } from "../client/errors.ts";
import { sleep } from "../util/clock.ts";
import type { MemoryCluster } from "./memory-cluster.ts";
import { createExpiredError, type OnEvent, type Watch } from "./server/watch.ts";

export interface Request {
  readonly verb: keyof Cluster;
  readonly kind: Kind;
  /** The object, or the scope of a list or a watch. */
  readonly ref: Scope;
}

/** The fault to inject into one request. Only `delayMs` and `refuse` apply to a watch. */
export interface Fault {
  /** The delay before the request reaches the server. */
  readonly delayMs?: number;
  /** The delay of the response, so that the watch event can arrive first. */
  readonly replyMs?: number;
  /** The request has no effect, and fails with this HTTP status. */
  readonly refuse?: number;
  /**
   * The request takes effect, but fails for the caller after this delay. If `delayMs` is longer, the write
   * commits after the caller has seen it fail.
   */
  readonly loseReplyAfterMs?: number;
  /** The HTTP status that the caller gets with `loseReplyAfterMs`. @default none: a connection error */
  readonly lostAs?: number;
}

const REASONS: Readonly<Record<number, string>> = {
  403: "Forbidden",
  409: "Conflict",
  410: "Expired",
  429: "TooManyRequests",
  500: "InternalError",
  503: "ServiceUnavailable",
  504: "Timeout",
};

/** One client's connection to a `MemoryCluster`, with injectable network and server faults. */
export class FaultyCluster implements Cluster {
  /** Returns the fault to inject into `request`, if any. */
  fault: (request: Request) => Fault | undefined = () => undefined;
  /** Called immediately before the server handles a request. */
  onArrival: (request: Request, fault: Fault) => void = () => {};
  /** Called with the server's result for each request, even if the client never receives it. */
  onServed: (request: Request, error?: unknown) => void = () => {};
  readonly #server: MemoryCluster;
  readonly #lags = new Map<Kind, number>();
  readonly #watches = new Set<Watch>();
  /** Watch requests that have not yet reached the server. */
  readonly #pendingWatches = new Set<{ readonly kind: Kind; isCut: boolean }>();
  #crashed = false;

  constructor(server: MemoryCluster) {
    this.#server = server;
  }

  /** Delays the watch events of `kind` by `ms`. Reads stay consistent. */
  setLag(kind: Kind, ms: number): void {
    this.#lags.set(kind, ms);
    for (const watch of this.#getWatches(kind)) watch.lag(ms);
  }

  cutWatches(kind?: Kind): void {
    for (const pendingWatch of this.#pendingWatches)
      pendingWatch.isCut ||= kind === undefined || pendingWatch.kind === kind;
    for (const watch of this.#getWatches(kind)) watch.end(createError());
  }

  /** Ends the open watches with 410 Gone, which forces a relist. */
  expireWatches(kind?: Kind): void {
    for (const watch of this.#getWatches(kind)) watch.end(createExpiredError());
  }

  /** Keeps the open watches connected, but stops all their events. */
  silenceWatches(kind?: Kind): void {
    for (const watch of this.#getWatches(kind)) watch.silence();
  }

  /**
   * Simulates a client crash: every later call fails and no response arrives. In-flight writes still commit.
   */
  crash(): void {
    this.#crashed = true;
    this.cutWatches();
  }

  async list(
    kind: Kind,
    page: PageRequest,
    visit: (object: Uint8Array) => void,
    signal?: AbortSignal,
  ): Promise<PageEnd> {
    const objects: Uint8Array[] = [];
    const read = () => this.#server.list(kind, page, (object) => objects.push(object));
    const end = await this.#send({ verb: "list", kind, ref: page }, read);
    signal?.throwIfAborted();
    for (const object of objects) withTransientCopy(object, visit);
    return end;
  }

  async get(kind: Kind, ref: Ref, signal?: AbortSignal): Promise<Uint8Array> {
    const object = await this.#send({ verb: "get", kind, ref }, () => this.#server.get(kind, ref));
    signal?.throwIfAborted();
    return object;
  }

  async watch(kind: Kind, request: WatchRequest, onEvent: OnEvent, signal: AbortSignal): Promise<void> {
    const { delayMs, refuse } = this.#getFault({ verb: "watch", kind, ref: request });
    const pendingWatch = { kind, isCut: false };
    this.#pendingWatches.add(pendingWatch);
    if (delayMs) await sleep(this.#server.clock, delayMs, signal);
    this.#pendingWatches.delete(pendingWatch);
    if (refuse || pendingWatch.isCut || this.#crashed) throw createError(refuse);
    const deliver: OnEvent = (type, object) => withTransientCopy(object, (bytes) => onEvent(type, bytes));
    await this.#server.watch(kind, request, deliver, signal, (watch) => {
      const untrack = () => this.#watches.delete(watch);
      this.#watches.add(watch);
      watch.done.then(untrack, untrack);
      watch.lag(this.#lags.get(kind) ?? 0);
    });
  }

  create(kind: Kind, ref: Ref, object: Uint8Array): Promise<Uint8Array> {
    return this.#send({ verb: "create", kind, ref }, () => this.#server.create(kind, ref, object));
  }

  update(kind: Kind, ref: Ref, object: Uint8Array): Promise<Uint8Array> {
    return this.#send({ verb: "update", kind, ref }, () => this.#server.update(kind, ref, object));
  }

  delete(kind: Kind, ref: Ref, preconditions: Preconditions): Promise<Uint8Array | undefined> {
    return this.#send({ verb: "delete", kind, ref }, () => this.#server.delete(kind, ref, preconditions));
  }

  dryRun(verb: "create" | "update", kind: Kind, ref: Ref, object: Uint8Array): Promise<void> {
    return this.#send({ verb: "dryRun", kind, ref }, () => this.#server.dryRun(verb, kind, ref, object));
  }

  async #send<T>(request: Request, handle: () => Promise<T>): Promise<T> {
    const { clock } = this.#server;
    const fault = this.#getFault(request);
    const { delayMs, replyMs, refuse, loseReplyAfterMs, lostAs } = fault;
    const deliverRequest = (): Promise<T> => {
      this.onArrival(request, fault);
      return refuse ? Promise.reject(createError(refuse)) : handle();
    };
    const response = delayMs ? sleep(clock, delayMs).then(deliverRequest) : deliverRequest();
    const served = response.then(
      () => this.onServed(request),
      (error) => this.onServed(request, error),
    );
    if (loseReplyAfterMs !== undefined) {
      await sleep(clock, loseReplyAfterMs);
      throw createError(lostAs);
    }
    await served;
    if (replyMs) await sleep(clock, replyMs);
    if (this.#crashed) throw createError();
    return response;
  }

  #getFault(request: Request): Fault {
    // The `fault` callback may call `crash`, so `#crashed` is checked again after it.
    const fault = this.#crashed ? undefined : this.fault(request);
    if (this.#crashed) throw createError();
    return fault ?? {};
  }

  #getWatches(kind?: Kind): Watch[] {
    return [...this.#watches].filter((watch) => watch.kind === (kind ?? watch.kind));
  }
}

function createError(code?: number): Error {
  if (!code) return new ConnectionError("the connection was cut");
  // A 403 uses the RBAC authorizer's message. Admission errors come from `MemoryCluster.admit` instead.
  const message = `injected ${code}${code === 403 ? ' is forbidden: User "test" cannot use resource "any"' : ""}`;
  return new ApiError(code, REASONS[code] ?? "", message, {
    retryAfterSeconds: code === 429 ? 1 : 0,
  });
}

/**
 * Passes a copy of `object` to `callback` and then overwrites it, as a reused socket buffer would be. This
 * exposes a client that retains the bytes.
 */
function withTransientCopy(object: Uint8Array, callback: (object: Uint8Array) => void): void {
  const copy = Buffer.from(object);
  callback(copy);
  copy.fill(0xff);
}
