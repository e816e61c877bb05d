import { SERVICE_NAME } from "../api/well-known.ts";
import type { Ref } from "../client/cluster.ts";
import type { InformerContext } from "../informer/context.ts";
import { getOrCreate } from "../util/multi-map.ts";
import { type SliceSubscriber, SliceWatch } from "./slice-watch.ts";

/**
 * Above this many Services in a namespace, one namespace-wide watch is cheaper than one watch per Service.
 */
const MAX_SERVICE_WATCHES = 4;
/** Half of the transport's watch capacity, because a watch overlaps with its replacement. */
const MAX_WATCHES = 1000;

export interface Subscription {
  /** Rejects if the API server refuses the list. Call `unsubscribe` in either case. */
  readonly ready: Promise<void>;
  /** Flushes the subscriber as soon as the cache holds a consistent snapshot. */
  scheduleFlush(): void;
  unsubscribe(): Promise<void>;
}

/** Shares the EndpointSlice watches of one client among subscribers. */
export class WatchPool {
  readonly #context: Omit<InformerContext, "signal">;
  /** Keyed by namespace, then by Service name. The name "" is the namespace-wide watch. */
  readonly #watches = new Map<string, Map<string, SliceWatch>>();
  #watchCount = 0;

  constructor(context: Omit<InformerContext, "signal">) {
    this.#context = context;
  }

  subscribe({ namespace, name }: Ref, subscriber: SliceSubscriber): Subscription {
    const watches = this.#watches.get(namespace) ?? new Map<string, SliceWatch>();
    const key = watches.has(name) || (!watches.has("") && watches.size < MAX_SERVICE_WATCHES) ? name : "";
    const watch = getOrCreate(watches, key, () => {
      if (this.#watchCount === MAX_WATCHES)
        throw new RangeError(`one client has at most ${MAX_WATCHES} watches`);
      this.#watchCount++;
      return new SliceWatch(this.#context, { namespace, labelSelector: key && `${SERVICE_NAME}=${key}` });
    });
    this.#watches.set(namespace, watches);
    return {
      ready: watch.subscribe(name, subscriber),
      scheduleFlush: () => watch.scheduleFlush(subscriber),
      unsubscribe: async () => {
        watch.unsubscribe(name, subscriber);
        if (!watch.isUnused) return;
        this.#watchCount--;
        watches.delete(key);
        if (watches.size === 0) this.#watches.delete(namespace);
        await watch.close();
      },
    };
  }
}
