import * as known from "../api/well-known.ts";
import { type Backends, createHostSource } from "../planner/desired/host.ts";
import { createMirrorSource } from "../planner/desired/mirror.ts";
import { createPodSource } from "../planner/desired/pods.ts";
import type { EndpointSource } from "../planner/desired/source.ts";
import type { ControllerName, PublisherName } from "../reconcile/reconciler.ts";
import type { LastEndpoints } from "./last-endpoints.ts";
import type { Settings } from "./settings.ts";

type PodSelector = LastEndpoints["selectPods"];

export interface ControllerSpec {
  readonly name: PublisherName;
  readonly queueName: string;
  /** The managed-by label of the objects that it writes. */
  readonly manager: string;
  /** False if it only cleans up after the built-in controller. */
  readonly enabled: boolean;
  /** Creates the source of its slices. Absent for the Endpoints controller. */
  readonly createSource?: (selectPods: PodSelector, getBackends: (key: string) => Backends) => EndpointSource;
}

interface SpecOptions
  extends Pick<Settings, "controllers" | "mirroringMaxEndpointsPerSubset">,
    Partial<Pick<Settings, "mode" | "managedBy">> {
  /**
   * Whether mirroring skips a generated Endpoints of a Service that has the selector annotation.
   * Defaults to whether `controllers` includes the EndpointSlice controller, which replaces those slices.
   */
  readonly skipsObsoleteEndpoints?: boolean;
}

/** Returns the controllers that run under `options`. */
export function getControllerSpecs(options: SpecOptions): ControllerSpec[] {
  const { controllers, mode = "replace", managedBy, mirroringMaxEndpointsPerSubset: maxPerSubset } = options;
  const hasPodSlices = controllers.includes("endpointslice-controller");
  const deletesOrphanedEndpoints = options.skipsObsoleteEndpoints ?? hasPodSlices;
  const isReplaced = (name: ControllerName): boolean => mode === "replace" && controllers.includes(name);
  // biome-ignore format: one row per controller
  const specs: (ControllerSpec | false)[] = [
    hasPodSlices && { name: "endpointslice-controller", queueName: "endpoint_slice", manager: known.SELECTOR_MANAGER, enabled: mode === "replace", createSource: (selectPods) => createPodSource(known.SELECTOR_MANAGER, selectPods) },
    hasPodSlices && { name: "endpointslice-controller", queueName: "slicekeeper_selector", manager: known.ANNOTATION_MANAGER, enabled: true, createSource: (selectPods) => createPodSource(known.ANNOTATION_MANAGER, selectPods) },
    managedBy !== undefined && { name: "host", queueName: "slicekeeper_host", manager: managedBy, enabled: true, createSource: (_, getBackends) => createHostSource(managedBy, getBackends) },
    isReplaced("endpointslice-mirroring-controller") && { name: "endpointslice-mirroring-controller", queueName: "endpoint_slice_mirroring", manager: known.MIRROR_MANAGER, enabled: true, createSource: () => createMirrorSource({ maxPerSubset, deletesOrphanedEndpoints }) },
    { name: "endpoints-controller", queueName: "endpoint", manager: known.ENDPOINTS_MANAGER, enabled: isReplaced("endpoints-controller") },
  ];
  return specs.filter((spec) => spec !== false);
}

/** Returns the slice source of each controller, for callers that evaluate them without running a manager. */
export function getSliceSources(options: SpecOptions, selectPods: PodSelector): EndpointSource[] {
  const specs = getControllerSpecs(options);
  return specs.flatMap((spec) => spec.createSource?.(selectPods, () => undefined) ?? []);
}
