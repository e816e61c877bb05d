import type { Cluster } from "../../client/cluster.ts";
import { getErrorMessage } from "../../util/logger.ts";
import {
  type ChoiceOptions,
  getOption,
  type InspectOptions,
  loadFiles,
  parseServiceFilter,
  requireNamespace,
  withCluster,
} from "../input-source.ts";
import { readCluster } from "../read-cluster.ts";
import { filterSubjects, type ServiceFilter } from "../service-filter.ts";
import { DetailedSnapshot } from "./detailed-snapshot.ts";
import { buildPodExplanation, findPod, type PodExplanation } from "./explain-pod.ts";
import { type Explanation, explainService, findService } from "./explain-service.ts";
import { searchOtherNamespaces } from "./live-snapshot.ts";
import { buildOverview, type Overview } from "./overview.ts";
import { readWriteEvents } from "./read-events.ts";

/** An `explain` query for one Service, all Services or one pod. */
export interface Query<Result> {
  readonly filter: ServiceFilter;
  /** True if the namespace defaults to that of the kubeconfig context. */
  readonly usesContextNamespace: boolean;
  /** `scopeDescription` names the searched scope in the error for an object that is not found. */
  evaluate(snapshot: DetailedSnapshot, namespace: string | undefined, scopeDescription: string): Result;
  /** Adds data that requires a live cluster, such as Events. */
  enrich?(result: Result, cluster: Cluster): Promise<Result>;
}

export function createServiceQuery(service: string, options: InspectOptions): Query<Explanation> {
  const filter = parseServiceFilter(service, options);
  return {
    filter,
    usesContextNamespace: true,
    evaluate: (snapshot, namespace, scopeDescription) =>
      explainService(snapshot, findService(snapshot, filter.name ?? "", namespace, scopeDescription)),
    enrich: (result, cluster) =>
      readWriteEvents(cluster, { namespace: result.namespace, name: result.service }).then(
        (events) => ({ ...result, notes: [...result.notes, ...events] }),
        (error: unknown) => ({
          ...result,
          unchecked: [...result.unchecked, `Events: ${getErrorMessage(error)}`],
        }),
      ),
  };
}

export function createOverviewQuery(options: ChoiceOptions, usesContextNamespace = false): Query<Overview> {
  const filter = parseServiceFilter(undefined, options);
  return {
    filter,
    usesContextNamespace,
    evaluate(snapshot, namespace, scopeDescription) {
      const overview = buildOverview(snapshot, filterSubjects(snapshot, { ...filter, namespace }));
      if (overview.services === 0 && options.files)
        throw new Error(
          `nothing to explain: ${overview.unchecked[0] ?? `there is no such Service in ${scopeDescription}`}`,
        );
      return overview;
    },
  };
}

export function createPodQuery(pod: string, options: InspectOptions): Query<PodExplanation> {
  const { name = "", ...filter } = parseServiceFilter(pod, options);
  return {
    // "/" matches no Service, which disables the search in other namespaces.
    filter: { ...filter, name: "/" },
    usesContextNamespace: true,
    evaluate: (snapshot, namespace, scopeDescription) =>
      buildPodExplanation(snapshot, findPod(snapshot, name, namespace, scopeDescription)),
  };
}

export async function executeQuery<Result>(query: Query<Result>, options: InspectOptions): Promise<Result> {
  const { filter, usesContextNamespace } = query;
  const snapshot = new DetailedSnapshot(getOption(options, "networkCidrs"));
  if (options.files) {
    await loadFiles(options.files, filter.namespace, snapshot);
    if (!snapshot.hasKinds("Service"))
      throw new Error(`nothing to explain: ${snapshot.unavailableKinds.get("Service")}`);
    const scopeDescription = filter.namespace ? `namespace ${filter.namespace} of the input` : "the input";
    return query.evaluate(snapshot, filter.namespace, scopeDescription);
  }
  return withCluster(options, async (cluster, contextNamespace) => {
    const namespace = filter.namespace ?? (usesContextNamespace ? contextNamespace : undefined);
    await readCluster(cluster, [namespace ?? ""], snapshot);
    const inspectedServices = filterSubjects(snapshot, { ...filter, namespace });
    if (inspectedServices.length === 0) await requireNamespace(cluster, namespace);
    if (namespace) await searchOtherNamespaces(cluster, snapshot, inspectedServices);
    const result = query.evaluate(snapshot, namespace, `namespace ${namespace}`);
    return query.enrich?.(result, cluster) ?? result;
  });
}

/** Reports whether a Service gets traffic and why not, as `slicekeeper explain NAME` does. Read-only. */
export async function explain(service: string, options: InspectOptions = {}): Promise<Explanation> {
  return executeQuery(createServiceQuery(service, options), options);
}

/** Lists the Services that get no traffic or appear misconfigured, in one namespace or by default in all. */
export async function explainAll(options: ChoiceOptions = {}): Promise<Overview> {
  return executeQuery(createOverviewQuery(options), options);
}

/**
 * Reports the Services that route traffic to `pod` (NAME or NAMESPACE/NAME), and those that nearly select it.
 */
export async function explainPod(pod: string, options: InspectOptions = {}): Promise<PodExplanation> {
  return executeQuery(createPodQuery(pod, options), options);
}
