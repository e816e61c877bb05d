import type { Service } from "../api/service.ts";
import type { InformerFactory } from "../informer/factory.ts";
import type { PodLister } from "../planner/desired/pods.ts";
import { findPublishedEndpoints } from "../planner/desired/published-pods.ts";
import { findReadyEndpoint, getPortNames, hasAlternativeEndpoints } from "../planner/desired/retention.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import { getOrCreate } from "../util/multi-map.ts";

interface Retention {
  /** The names of the retained pods. */
  readonly keys: Set<string>;
  /** Whether other ready endpoints are published, by family and port names. Valid for one round. */
  readonly hasAlternative: Map<string, boolean>;
}

/**
 * Retains the published endpoints of pods whose Node is missing: all in its grace period, then the ready ones
 * until other ready endpoints are published. The latter depends only on the caches, so it survives a restart.
 */
export class LastEndpoints {
  readonly #informers: InformerFactory;
  readonly #manager: string;
  readonly #retentions = new WeakMap<ServiceEntry, Retention>();

  constructor(informers: InformerFactory, manager: string) {
    this.#informers = informers;
    this.#manager = manager;
  }

  readonly selectPods = (service: Service, entry: ServiceEntry): PodLister => {
    const selection = this.#informers.getPodLister(service);
    selection.findRetainedNode = (pod, family) => {
      const slices = entry.getSlices(this.#manager);
      // A grace period adds no endpoint: an instance that never saw the Node may have withdrawn it.
      if (this.#informers.nodeGrace.isInGracePeriod(pod.nodeName)) {
        const [published] = findPublishedEndpoints(slices.listByKey(pod.name), pod, family);
        return published && { zone: published.zone ?? "" };
      }
      const endpoint = pod.nodeName ? findReadyEndpoint(service, slices, pod, family) : undefined;
      if (!endpoint) return undefined;
      const { keys, hasAlternative } = getOrCreate(this.#retentions, entry, () => ({
        keys: new Set<string>(),
        hasAlternative: new Map<string, boolean>(),
      }));
      keys.add(pod.name);
      const portNames = getPortNames(service, pod);
      const isReplaced = getOrCreate(hasAlternative, `${family} ${portNames}`, () =>
        hasAlternativeEndpoints(service, selection, slices, family, portNames),
      );
      return isReplaced ? undefined : { zone: endpoint.zone ?? "" };
    };
    return selection;
  };

  /** Adds the retained pods to the `keys` of a round, which decides on them again. */
  startRound(entry: ServiceEntry, keys: Set<string>): void {
    const retention = this.#retentions.get(entry);
    if (!retention) return;
    retention.hasAlternative.clear();
    const { pods, nodeGrace } = this.#informers;
    for (const key of retention.keys) {
      const pod = pods.cache.get(entry.namespace, key);
      if (pod && !nodeGrace.getNode(pod.nodeName) && entry.getSlices(this.#manager).hasKey(key))
        keys.add(key);
      else retention.keys.delete(key);
    }
    if (retention.keys.size === 0) this.#retentions.delete(entry);
  }

  getRetainedKeys(entry: ServiceEntry): ReadonlySet<string> | undefined {
    return this.#retentions.get(entry)?.keys;
  }
}
