import { encodeObject } from "../../api/protobuf/plain.ts";
import type { Kind, WatchEventType, WatchRequest } from "../../client/cluster.ts";
import { ApiError } from "../../client/errors.ts";
import type { Clock } from "../../util/clock.ts";
import type { Registry } from "./registry.ts";
import { buildStoredObject, getStoredContent } from "./stored.ts";
import { type Change, createScopeFilter } from "./table.ts";

export type OnEvent = (type: WatchEventType, object: Uint8Array) => void;

/** The real transport also yields to the event loop during a burst of events. */
const MAX_EVENTS_PER_FLUSH = 256;
const BOOKMARK_PERIOD_MS = 60_000;

/** One open watch. Changes are queued, so that a write never calls `onEvent` synchronously. */
export class Watch {
  readonly kind: Kind;
  readonly done: Promise<void>;
  readonly #registry: Registry;
  readonly #clock: Clock;
  readonly #onEvent: OnEvent;
  readonly #matches: ReturnType<typeof createScopeFilter>;
  readonly #startVersion: number;
  readonly #queue: Change[];
  #lagMs = 0;
  #isOpen = true;
  #cancelFlush: (() => void) | undefined;
  #cancelBookmark: (() => void) | undefined;
  #settle: (error?: unknown) => void = () => {};

  constructor(registry: Registry, clock: Clock, kind: Kind, request: WatchRequest, onEvent: OnEvent) {
    this.kind = kind;
    this.#registry = registry;
    this.#clock = clock;
    this.#onEvent = onEvent;
    this.#matches = createScopeFilter(request);
    this.#startVersion = Number(request.resourceVersion);
    const missed = registry.tables[kind].getChangesAfter(this.#startVersion);
    if (!missed) throw createExpiredError();
    this.#queue = missed;
    this.done = new Promise((resolve, reject) => {
      this.#settle = (error) => (error === undefined ? resolve() : reject(error));
    });
    registry.tables[kind].listeners.add(this.#enqueue);
    this.#scheduleFlush();
    this.#scheduleBookmark(request.timeoutSeconds * 1000);
  }

  /** Delays each event until its change is `ms` old, like a watch cache that lags behind etcd. */
  lag(ms: number): void {
    this.#lagMs = ms;
    this.#cancelFlush?.();
    this.#cancelFlush = undefined;
    this.#scheduleFlush();
  }

  /** Stops all events without ending the stream. */
  silence(): void {
    this.#isOpen = false;
    this.#queue.length = 0;
    this.#registry.tables[this.kind].listeners.delete(this.#enqueue);
    this.#cancelFlush?.();
    this.#cancelBookmark?.();
  }

  end(error?: unknown): void {
    this.silence();
    this.#settle(error);
  }

  readonly #enqueue = (change: Change): void => {
    if (change.version <= this.#startVersion) return;
    this.#queue.push(change);
    this.#scheduleFlush();
  };

  #scheduleFlush(): void {
    const [next] = this.#queue;
    if (!next || this.#cancelFlush) return;
    this.#cancelFlush = this.#clock.after(next.at + this.#lagMs - this.#clock.now(), () => {
      const now = this.#clock.now();
      const dueCount = this.#queue.findIndex(
        (change, i) => i === MAX_EVENTS_PER_FLUSH || (i > 0 && change.at + this.#lagMs > now),
      );
      for (const change of this.#queue.splice(0, dueCount < 0 ? this.#queue.length : dueCount))
        this.#send(change);
      this.#cancelFlush = undefined;
      this.#scheduleFlush();
    });
  }

  #send({ object, before, deleted }: Change): void {
    const matched = before !== undefined && this.#matches(before);
    if (!deleted && this.#matches(object)) this.#emit(matched ? "MODIFIED" : "ADDED", object.bytes);
    else if (matched) {
      // An object that stops matching is sent as DELETED, in its last matching state with the new
      // resourceVersion.
      const metadata = { ...before.metadata, resourceVersion: object.metadata.resourceVersion };
      this.#emit(
        "DELETED",
        (deleted ? object : buildStoredObject(this.kind, metadata, getStoredContent(before))).bytes,
      );
    }
  }

  #scheduleBookmark(remainingMs: number): void {
    this.#cancelBookmark = this.#clock.after(Math.min(remainingMs, BOOKMARK_PERIOD_MS), () => {
      const [oldestQueued] = this.#queue;
      const version = oldestQueued ? oldestQueued.version - 1 : this.#registry.version;
      if (version >= this.#startVersion) {
        this.#emit("BOOKMARK", encodeObject(this.kind, { metadata: { resourceVersion: String(version) } }));
      }
      if (remainingMs <= BOOKMARK_PERIOD_MS) this.end();
      else if (this.#isOpen) this.#scheduleBookmark(remainingMs - BOOKMARK_PERIOD_MS);
    });
  }

  #emit(type: WatchEventType, bytes: Uint8Array): void {
    try {
      if (this.#isOpen) this.#onEvent(type, bytes);
    } catch (error) {
      this.end(error);
    }
  }
}

export function createExpiredError(): ApiError {
  return new ApiError(410, "Expired", "too old resource version");
}
