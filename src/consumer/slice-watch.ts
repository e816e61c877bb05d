import type { Slice } from "../api/published.ts";
import { decodeSlice } from "../api/slice-decoder.ts";
import type { Scope } from "../client/cluster.ts";
import type { InformerContext } from "../informer/context.ts";
import { Informer } from "../informer/informer.ts";
import { MultiMap } from "../util/multi-map.ts";

export interface SliceSubscriber {
  setSlice(name: string, slice: Slice | undefined): void;
  /** Called when the preceding `setSlice` calls form a consistent snapshot. */
  flush(): void;
  /** Called with the cause when the watch fails, and with undefined when it recovers. */
  onHealthChange(problem: string | undefined): void;
}

/** One EndpointSlice watch, scoped to a Service or a namespace, and its subscribers. */
export class SliceWatch {
  readonly #informer: Informer<Slice>;
  readonly #abortController = new AbortController();
  /** Keyed by Service name, like `#subscribers`. */
  readonly #slices = new MultiMap<string, Slice>();
  readonly #subscribers = new MultiMap<string, SliceSubscriber>();
  readonly #pendingFlush = new Set<SliceSubscriber>();

  constructor(context: Omit<InformerContext, "signal">, scope: Scope) {
    const { signal } = this.#abortController;
    this.#informer = new Informer(
      { ...context, signal },
      { kind: "EndpointSlice", decode: decodeSlice, scope },
    );
    this.#informer.onErrorChange = () => {
      for (const service of [...this.#subscribers.keys()])
        for (const subscriber of this.#subscribers.get(service))
          subscriber.onHealthChange(this.#informer.lastError);
    };
    this.#informer.cache.subscribe({
      onChange: (before, after) => {
        if (before) this.#slices.delete(before.service, before);
        if (after) this.#slices.add(after.service, after);
        if (before && before.service !== after?.service) this.#notify(before, undefined);
        if (after) this.#notify(after, after);
      },
      onListEnd: () => this.#flush(),
    });
  }

  get isUnused(): boolean {
    return this.#subscribers.size === 0;
  }

  /** Adds `subscriber` for `service`. Resolves after the informer's initial list. */
  async subscribe(service: string, subscriber: SliceSubscriber): Promise<void> {
    this.#subscribers.add(service, subscriber);
    for (const slice of this.#slices.get(service)) subscriber.setSlice(slice.name, slice);
    this.#pendingFlush.add(subscriber);
    await this.#informer.waitForCacheSync();
    subscriber.onHealthChange(this.#informer.lastError);
    this.#flush();
  }

  unsubscribe(service: string, subscriber: SliceSubscriber): void {
    this.#subscribers.delete(service, subscriber);
    this.#pendingFlush.delete(subscriber);
  }

  close(): Promise<void> {
    this.#abortController.abort();
    return this.#informer.waitUntilStopped();
  }

  /** Flushes `subscriber` in a microtask, so that the events of one network read produce one change. */
  scheduleFlush(subscriber: SliceSubscriber): void {
    if (this.#pendingFlush.size === 0) queueMicrotask(() => this.#flush());
    this.#pendingFlush.add(subscriber);
  }

  #notify({ service, name }: Slice, slice: Slice | undefined): void {
    for (const subscriber of this.#subscribers.get(service)) {
      subscriber.setSlice(name, slice);
      this.scheduleFlush(subscriber);
    }
  }

  /** Does nothing during a list, when a moved endpoint may be missing from both its old and its new slice. */
  #flush(): void {
    if (this.#informer.cache.isListing) return;
    for (const subscriber of this.#pendingFlush) {
      this.#pendingFlush.delete(subscriber);
      subscriber.flush();
    }
  }
}
