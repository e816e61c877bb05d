import { RESOURCES } from "../../client/cluster.ts";
import type { ControllerContext } from "../context.ts";
import { handleEndpointsEvent } from "./endpoints.ts";
import { handleEndpointSliceEvent } from "./endpointslice.ts";
import { handleNodeEvent } from "./node.ts";
import { handlePodEvent } from "./pod.ts";
import { handleServiceEvent } from "./service.ts";

/** Subscribes the event handler of each kind, and the watch lag metric, to the informers. */
export function registerHandlers(context: ControllerContext): void {
  const { informers, metrics } = context;
  informers.pods.cache.subscribe({ onChange: handlePodEvent.bind(null, context) });
  informers.services.cache.subscribe({ onChange: handleServiceEvent.bind(null, context) });
  informers.nodeGrace.subscribe(handleNodeEvent.bind(null, context));
  informers.slices.cache.subscribe({ onChange: handleEndpointSliceEvent.bind(null, context) });
  informers.endpoints.cache.subscribe({ onChange: handleEndpointsEvent.bind(null, context) });
  for (const { kind, cache } of [informers.slices, informers.endpoints])
    cache.subscribe({
      onWriteObserved: (lagMs) => metrics.watchLag.observe(lagMs / 1000, RESOURCES[kind].plural),
    });
}
