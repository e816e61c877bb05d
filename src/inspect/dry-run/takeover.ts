import { ANNOTATION_MANAGER, MIRROR_MANAGER } from "../../api/well-known.ts";
import { getSliceSources } from "../../controller/specs.ts";
import { hasPodEndpoints } from "../../planner/desired/ownership.ts";
import { isEndpointsUpToDate } from "../../planner/desired/resync-job.ts";
import type { Packing } from "../../planner/packing.ts";
import type { Write } from "../../planner/writes.ts";
import { findDeletions } from "../check/deletions.ts";
import type { ControllerConfig } from "../check/differences.ts";
import { simulatePodSliceWrites, simulateWrites } from "../simulate-writes.ts";
import type { Snapshot, Subject } from "../snapshot.ts";

export interface TakeoverConfig extends ControllerConfig {
  readonly mode: "replace" | "alongside";
  readonly packing: Packing;
}

/** Returns the verb of each write that slicekeeper would make for `inspected` on takeover. */
export function planTakeover(
  snapshot: Snapshot,
  inspected: Subject,
  config: TakeoverConfig,
): Write["verb"][] {
  const { service, endpoints, slices } = inspected;
  const { controllers, mode, packing } = config;
  if (mode === "alongside" && service?.manager !== ANNOTATION_MANAGER) return [];
  const getSlices = (manager: string) => slices.filter((slice) => slice.manager === manager);
  const writes: Pick<Write, "verb">[][] = [];
  const options = { ...config, skipsObsoleteEndpoints: true };
  for (const source of getSliceSources(options, (selectingService) =>
    snapshot.selectPods(selectingService),
  )) {
    const desiredState = source.manages(inspected) ? source.getDesiredState(inspected) : undefined;
    if (!service || desiredState?.type !== "known") continue;
    const managedSlices = getSlices(source.manager);
    if (source.manager === MIRROR_MANAGER)
      writes.push(simulateWrites(snapshot, service, managedSlices, desiredState));
    else writes.push(simulatePodSliceWrites(snapshot, service, managedSlices, packing));
  }
  if (service && controllers.includes("endpoints-controller") && hasPodEndpoints(inspected)) {
    const podLister = snapshot.selectPods(service);
    const pods = [...podLister.listPodNames()].flatMap((name) => podLister.getPod(name) ?? []);
    if (!endpoints || !isEndpointsUpToDate({ service, pods }, endpoints.bytes))
      writes.push([{ verb: endpoints ? "update" : "create" }]);
  }
  const verbs = writes.flat().map(({ verb }) => verb);
  const deletions = findDeletions(snapshot, inspected, config, verbs.includes("delete"));
  return [...verbs.filter((verb) => verb !== "delete"), ...deletions.map(() => "delete" as const)];
}
