import type { Slice } from "../api/published.ts";
import { getObjectKey, type Service } from "../api/service.ts";
import { decodeSlice } from "../api/slice-decoder.ts";
import type { PodLister } from "../planner/desired/pods.ts";
import { findReadyEndpoint, getPortNames, hasAlternativeEndpoints } from "../planner/desired/retention.ts";
import { SliceIndex } from "../planner/slice-index.ts";
import type { Write } from "../planner/writes.ts";
import { getOrCreate } from "../util/multi-map.ts";
import { Snapshot } from "./snapshot.ts";

/**
 * The input of `plan`. As after a restart of the controller, a missing Node has no grace period: its pods
 * are retained only while they are the last ready endpoints.
 */
export class PlanSnapshot extends Snapshot {
  /** True once a `PodLister` has retained an endpoint. */
  hasRetainedEndpoints = false;

  /** Returns the slices of `service` that have its manager. */
  getManagedSlices(service: Service): Slice[] {
    return this.getSubject(getObjectKey(service)).slices.filter(({ manager }) => manager === service.manager);
  }

  override selectPods(service: Service): PodLister {
    const podLister = super.selectPods(service);
    const slices = new SliceIndex(0);
    for (const slice of this.getManagedSlices(service)) slices.set(slice.name, slice);
    const hasAlternative = new Map<string, boolean>();
    podLister.findRetainedNode = (pod, family) => {
      const endpoint = pod.nodeName ? findReadyEndpoint(service, slices, pod, family) : undefined;
      if (!endpoint) return undefined;
      const portNames = getPortNames(service, pod);
      const isReplaced = getOrCreate(hasAlternative, `${family} ${portNames}`, () =>
        hasAlternativeEndpoints(service, podLister, slices, family, portNames),
      );
      this.hasRetainedEndpoints ||= !isReplaced;
      return isReplaced ? undefined : { zone: endpoint.zone ?? "" };
    };
    return podLister;
  }

  /** Applies the `writes` of a complete plan. Terminating slices are empty after it, so they are dropped. */
  applyWrites(service: Service, writes: readonly Write[]): void {
    const { namespace } = service;
    for (const slice of this.getManagedSlices(service)) if (slice.deleting) this.putSlice(slice, undefined);
    for (const { verb, name, object } of writes) {
      const id = { namespace, name, uid: "", resourceVersion: "" };
      if (verb === "create" || this.hasSlice(namespace, name))
        this.putSlice(id, object && decodeSlice(object, id));
    }
  }
}
