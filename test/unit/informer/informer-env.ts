import { onTestFinished } from "vitest";
import { Informer } from "../../../src/informer/informer.ts";
import { FaultyCluster, MemoryCluster, pod, VirtualClock } from "../../../src/testing/index.ts";
import { silentLogger } from "../../../src/util/logger.ts";

/** Creates a pod informer, not yet started, whose records are the identities of `podCount` pods. */
export function createInformerEnv(podCount: number, { history = 1000 } = {}) {
  const clock = new VirtualClock(1);
  const cluster = new MemoryCluster({ clock, history });
  const client = new FaultyCluster(cluster);
  const abortController = new AbortController();
  onTestFinished(() => abortController.abort());
  const getRef = (index: number) => ({ namespace: "default", name: `web-${index}` });
  let editCount = 0;
  /** Creates or changes a pod, and returns its resourceVersion. */
  const putPod = (index: number) => {
    const object = pod(`web-${index}`);
    object.metadata.labels = { ...object.metadata.labels, edit: String(++editCount) };
    cluster.apply(object);
    return cluster.find("Pod", getRef(index)).metadata.resourceVersion;
  };
  for (let index = 0; index < podCount; index++) putPod(index);
  const informer = new Informer(
    { cluster: client, clock, logger: silentLogger, signal: abortController.signal },
    {
      kind: "Pod",
      decode: (_, id, cached) => (cached?.resourceVersion === id.resourceVersion ? cached : id),
    },
  );
  const requests = [];
  client.onArrival = (request) => requests.push(request);
  return {
    clock,
    cluster,
    client,
    informer,
    abortController,
    requests,
    getRef,
    putPod,
    getVerbs: () => requests.map(({ verb }) => verb),
    getCachedVersion: (index: number) => informer.cache.get("default", `web-${index}`)?.resourceVersion,
    confirm: (scope, isUrgent?) => informer.freshness.confirm(scope, clock.now(), isUrgent),
    async start() {
      await clock.until(informer.waitForCacheSync());
      await clock.advance(1000);
      requests.length = 0;
    },
  };
}

/** Starts an informer whose watch lags by `lagMs`. */
export async function startInformer(podCount: number, lagMs = 0) {
  const env = createInformerEnv(podCount);
  await env.start();
  env.client.setLag("Pod", lagMs);
  return env;
}
