import { setMaxListeners } from "node:events";
import { sleep, systemClock } from "../../util/clock.ts";
import { getErrorMessage, silentLogger } from "../../util/logger.ts";
import { getOption, type InspectOptions, requireNamespace, withCluster } from "../input-source.ts";
import { filterSubjects } from "../service-filter.ts";
import { DetailedSnapshot } from "./detailed-snapshot.ts";
import type { Query } from "./explain.ts";
import { searchOtherNamespaces, startInformers } from "./live-snapshot.ts";

/** Batches a pod event with the slice event that follows it, so that both appear in one result. */
const MIN_INTERVAL_MS = 500;
/** Limits CPU use on large clusters: the interval is at least this multiple of the evaluation time. */
const INTERVAL_FACTOR = 4;

/**
 * Evaluates `query` after each change until `options.signal` aborts. If the evaluation throws, for example
 * because the object does not exist yet, `onResult` receives the error message.
 */
export function watchQuery<Result>(
  query: Query<Result>,
  options: InspectOptions,
  onResult: (result: Result | string) => void,
): Promise<void> {
  const { filter, usesContextNamespace } = query;
  const { clock = systemClock, logger = silentLogger } = options;
  const abortController = new AbortController();
  const { signal } = abortController;
  setMaxListeners(0, signal);
  options.signal?.addEventListener("abort", () => abortController.abort(), { once: true });
  const snapshot = new DetailedSnapshot(getOption(options, "networkCidrs"));
  return withCluster(options, async (cluster, contextNamespace) => {
    const namespace = filter.namespace ?? (usesContextNamespace ? contextNamespace : undefined);
    let hasChanged = true;
    try {
      await requireNamespace(cluster, namespace);
      await startInformers({ cluster, clock, logger, signal }, snapshot, namespace, () => {
        hasChanged = true;
      });
      if (namespace)
        await searchOtherNamespaces(cluster, snapshot, filterSubjects(snapshot, { ...filter, namespace }));
      while (!signal.aborted) {
        const startedAt = clock.now();
        if (hasChanged)
          onResult(getResultOrMessage(() => query.evaluate(snapshot, namespace, `namespace ${namespace}`)));
        hasChanged = false;
        await sleep(clock, Math.max(MIN_INTERVAL_MS, INTERVAL_FACTOR * (clock.now() - startedAt)), signal);
      }
    } finally {
      abortController.abort();
    }
  });
}

function getResultOrMessage<T>(evaluate: () => T): T | string {
  try {
    return evaluate();
  } catch (error) {
    return getErrorMessage(error);
  }
}
