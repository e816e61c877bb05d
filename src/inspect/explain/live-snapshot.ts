import type { Identity } from "../../api/protobuf/messages.ts";
import type { Cluster } from "../../client/cluster.ts";
import { hasCode } from "../../client/errors.ts";
import type { InformerContext } from "../../informer/context.ts";
import { Informer } from "../../informer/informer.ts";
import { listAll } from "../../informer/list.ts";
import { KINDS, type Subject } from "../snapshot.ts";
import type { DetailedSnapshot } from "./detailed-snapshot.ts";

/** Limits API server load: each search is a cluster-wide pod list with a label selector. */
const MAX_SEARCHES = 20;

/**
 * For selectors that match no pod in their namespace, adds matching pods of other namespaces. Ignores a 403.
 */
export async function searchOtherNamespaces(
  cluster: Cluster,
  snapshot: DetailedSnapshot,
  inspectedServices: readonly Subject[],
): Promise<void> {
  const unmatchedSelectors = inspectedServices.flatMap(({ service }) =>
    service?.selector && [...snapshot.selectPods(service).listPodNames()].length === 0
      ? service.selector.text
      : [],
  );
  const listMatchingPods = (labelSelector: string): Promise<unknown> =>
    listAll(
      cluster,
      "Pod",
      { labelSelector },
      (bytes) => snapshot.add("Pod", bytes),
      new AbortController().signal,
      () => "stop",
    );
  await Promise.all([...new Set(unmatchedSelectors)].slice(0, MAX_SEARCHES).map(listMatchingPods)).catch(
    (error: unknown) => {
      if (!hasCode(error, 403)) throw error;
    },
  );
}

/** Updates `snapshot` from informers until `context.signal` aborts. Resolves when the caches have synced. */
export async function startInformers(
  context: InformerContext,
  snapshot: DetailedSnapshot,
  namespace: string | undefined,
  onChange: () => void,
): Promise<void> {
  const startInformer = async (kind: (typeof KINDS)[number]): Promise<void> => {
    const decode = (bytes: Uint8Array, id: Identity): Identity => {
      snapshot.add(kind, bytes, id);
      return id;
    };
    const informer = new Informer(context, { kind, decode, scope: kind === "Node" ? {} : { namespace } });
    informer.cache.subscribe({
      onChange(before, after) {
        if (before && !after) snapshot.remove(kind, before);
        onChange();
      },
    });
    await informer.waitForCacheSync().catch((error: Error) => {
      if (kind !== "Node" || !hasCode(error.cause, 403)) throw error;
      snapshot.unavailableKinds.set(kind, "listing nodes is forbidden");
    });
  };
  await Promise.all(KINDS.map(startInformer));
}
