import type { Family } from "../api/address.ts";
import { codecs } from "../api/protobuf/codec.ts";
import { matchesSelector } from "../api/selector.ts";
import type { Service } from "../api/service.ts";
import { SERVICE_NAME } from "../api/well-known.ts";
import type { InformerFactory } from "../informer/factory.ts";
import { getAddressExclusion } from "../planner/desired/pod-rules.ts";
import type { PodLister } from "../planner/desired/pods.ts";
import type { InputCache } from "../planner/desired/source.ts";
import type { ServiceEntry } from "./tracker/service-entry.ts";

/** Resolves once the cache `input` holds every change up to `since` that concerns the Service of `entry`. */
export async function confirmInput(
  informers: InformerFactory,
  entry: ServiceEntry,
  input: InputCache,
  since: number,
): Promise<void> {
  const { slices, endpoints, services, pods, nodes } = informers;
  const { namespace, name, service } = entry;
  const selector = service?.selector;
  switch (input) {
    case "slices": {
      const labelSelector = `${SERVICE_NAME}=${name}`;
      return slices.freshness.confirm(
        { namespace, labelSelector, matches: (slice) => slice.service === name },
        since,
      );
    }
    case "endpoints":
      return endpoints.hasSynced ? endpoints.freshness.confirm({ namespace, name }, since) : undefined;
    case "services":
      return services.freshness.confirm({ namespace, name }, since);
    case "pods": {
      if (!selector) return;
      const labelSelector = selector.text;
      return pods.freshness.confirm(
        { namespace, labelSelector, matches: (pod) => matchesSelector(selector, pod.labels) },
        since,
      );
    }
    case "nodes": {
      if (!selector || nodes.freshness.isFreshAt("", since)) return;
      const nodeNames = findMismatchedNodes(entry, service, informers.getPodLister(service));
      await Promise.all(
        [...nodeNames].map((name) => nodes.freshness.confirm({ namespace: "", name }, since)),
      );
    }
  }
}

/** Returns true if the cache `input` needs no read to hold every change up to `since` that concerns `entry`. */
export function isInputFresh(
  informers: InformerFactory,
  entry: ServiceEntry,
  input: InputCache,
  since: number,
): boolean {
  const namespace = input === "nodes" ? "" : entry.namespace;
  return (
    informers[input].freshness.isFreshAt(namespace, since) && !hasBufferedChange(informers, entry, input)
  );
}

/** While another controller writes one of the objects of `entry`, the cache buffers what was read of it. */
export function hasBufferedChange(
  informers: InformerFactory,
  entry: ServiceEntry,
  input: InputCache,
): boolean {
  const objects = input === "slices" ? [...entry.iterateSlices()] : input === "endpoints" ? [entry] : [];
  return objects.some(({ name }) => informers[input].cache.hasBufferedChange(entry.namespace, name));
}

/**
 * Returns the Nodes of the pods that are unpublished in a family, or published with another zone than the
 * cached one.
 */
function findMismatchedNodes(entry: ServiceEntry, service: Service, selection: PodLister): Set<string> {
  const zones = new Map<string, string | undefined>();
  for (const { bytes, family, keys } of entry.getSlices(service.manager).listAll()) {
    for (const [i, { zone }] of codecs.sliceContent.decode(bytes).endpoints.entries()) {
      const key = `${family} ${keys[i]}`;
      zones.set(key, !zones.has(key) || zones.get(key) === zone ? zone : undefined);
    }
  }
  const nodeNames = new Set<string>();
  for (const name of selection.listPodNames()) {
    const pod = selection.getPod(name);
    if (!pod?.nodeName) continue;
    const node = selection.getNode(pod.nodeName);
    const isMismatched = (family: Family): boolean =>
      !getAddressExclusion(pod, family) && (!node || node.zone !== zones.get(`${family} ${name}`));
    if (service.families.some(isMismatched)) nodeNames.add(pod.nodeName);
  }
  return nodeNames;
}
