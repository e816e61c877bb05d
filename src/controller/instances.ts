import { resolvePacking } from "../planner/packing.ts";
import type { PublisherName, Reconciler } from "../reconcile/reconciler.ts";
import { getErrorMessage } from "../util/logger.ts";
import { WorkQueue } from "../workqueue/workqueue.ts";
import type { BackendStore } from "./backend-store.ts";
import type { ControllerContext, ControllerInstance } from "./context.ts";
import { EndpointsReconciler } from "./endpoints-reconciler.ts";
import { EndpointSliceReconciler } from "./endpointslice-reconciler.ts";
import { Handover } from "./handover.ts";
import { LastEndpoints } from "./last-endpoints.ts";
import type { Settings } from "./settings.ts";
import { type ControllerSpec, getControllerSpecs } from "./specs.ts";

/** Creates the reconciler and the workqueue of each controller that `context.settings` selects. */
export function createControllers(context: ControllerContext, backends: BackendStore): ControllerInstance[] {
  const { clock, logger, metrics, settings } = context;
  const handover = new Handover(context, settings.controllers.includes("endpointslice-controller"));
  return getControllerSpecs(settings).map((spec) => {
    const [concurrency, batchMs] = getQueueSettings(settings, spec.name);
    const observer = {
      onAdd: () => metrics.queue.adds.add(spec.queueName),
      onStart: (waitMs: number) => metrics.queue.queueDuration.observe(waitMs / 1000, spec.queueName),
      onFinish: (durationMs: number) => metrics.queue.workDuration.observe(durationMs / 1000, spec.queueName),
      onError(service: string, error: unknown) {
        const fields = { controller: spec.name, service, error: getErrorMessage(error) };
        logger.error(fields, "unexpected exception in a sync; retrying");
      },
    };
    const queue = new WorkQueue({ clock, shardCount: settings.queueShards, concurrency, observer });
    return { reconciler: createReconciler(context, spec, handover, backends), queue, batchMs };
  });
}

function createReconciler(
  context: ControllerContext,
  spec: ControllerSpec,
  handover: Handover,
  backends: BackendStore,
): Reconciler {
  const { name, enabled } = spec;
  const { sizes, maxEndpointsPerSlice } = context.settings;
  const { minCachedAddresses } = sizes;
  if (!spec.createSource) return new EndpointsReconciler(context, { enabled, handover, minCachedAddresses });
  const lastEndpoints = new LastEndpoints(context.informers, spec.manager);
  const source = spec.createSource(lastEndpoints.selectPods, backends.getBackends);
  const common = { controller: name, queueName: spec.queueName, source, enabled };
  const large = { packing: resolvePacking(maxEndpointsPerSlice, sizes.packing), roundSize: sizes.roundSize };
  if (name === "host") return new EndpointSliceReconciler(context, { ...common, large, observer: backends });
  if (name === "endpointslice-controller")
    return new EndpointSliceReconciler(context, { ...common, large, handover, lastEndpoints });
  const onSkipped = (addressCount: number): void => context.metrics.mirror.skipped.observe(addressCount);
  return new EndpointSliceReconciler(context, { ...common, handover, onSkipped });
}

function getQueueSettings(settings: Settings, name: PublisherName): [concurrency: number, batchMs: number] {
  if (name === "endpoints-controller")
    return [settings.concurrentEndpointSyncs, settings.endpointUpdatesBatchPeriod];
  return name === "endpointslice-mirroring-controller"
    ? [settings.mirroringConcurrentServiceEndpointSyncs, settings.mirroringEndpointsliceUpdatesBatchPeriod]
    : [settings.concurrentServiceEndpointSyncs, settings.endpointsliceUpdatesBatchPeriod];
}
