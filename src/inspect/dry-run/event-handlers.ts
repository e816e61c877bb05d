import type { Pod } from "../../api/pod.ts";
import { getObjectKey, type Service } from "../../api/service.ts";
import type { ChangeOrigin } from "../../informer/cache.ts";
import type { InformerFactory } from "../../informer/factory.ts";
import { getSliceServiceKey, type Snapshot } from "../snapshot.ts";
import type { DriftDetector } from "./drift-detector.ts";
import type { LatencyTracker } from "./latency-tracker.ts";

interface HandlerContext {
  readonly informers: InformerFactory;
  readonly snapshot: Snapshot;
  readonly latencyTracker: LatencyTracker;
  readonly driftDetector: DriftDetector;
  /** Returns true if the event came from a watch while all caches were current. */
  readonly isTimed: (origin: ChangeOrigin) => boolean;
}

/** Applies informer events to `snapshot`, and passes them to the latency tracker and the drift detector. */
export function addEventHandlers({
  informers,
  snapshot,
  latencyTracker,
  driftDetector,
  isTimed,
}: HandlerContext): void {
  const { pods, services, nodes, slices, endpoints, podsByNode } = informers;
  const autoHintServiceKeys = new Set<string>();
  const markDirty = (keys: Iterable<string>): void => {
    for (const key of keys) driftDetector.markDirty(key);
  };

  pods.cache.subscribe({
    onChange(before, after, origin) {
      const pod = (after ?? before) as Pod;
      const oldServiceKeys = snapshot.getServiceKeys(before);
      const applyChange = (): readonly string[] => {
        snapshot.putPod(pod, after);
        const newServiceKeys = snapshot.getServiceKeys(after);
        markDirty([...oldServiceKeys, ...newServiceKeys]);
        return newServiceKeys;
      };
      if (isTimed(origin)) latencyTracker.trackChange(oldServiceKeys, [pod.name], applyChange);
      else applyChange();
    },
  });
  services.cache.subscribe({
    onChange(before, after, origin) {
      const service = (after ?? before) as Service;
      const key = getObjectKey(service);
      const applyChange = (): string[] => {
        snapshot.putService(service, after);
        return [key];
      };
      const isSameService = before?.uid === after?.uid && before?.manager === after?.manager;
      if (before && !isSameService) latencyTracker.forgetService(key);
      if (after && isTimed(origin)) {
        const podNames = [before, after].flatMap((version) =>
          version ? [...snapshot.selectPods(version).listPodNames()] : [],
        );
        latencyTracker.trackChange(isSameService ? [key] : [], new Set(podNames), applyChange);
      } else applyChange();
      if (after?.autoHints) autoHintServiceKeys.add(key);
      else autoHintServiceKeys.delete(key);
      markDirty([key]);
    },
  });
  nodes.cache.subscribe({
    onChange(before, after) {
      const node = after ?? before;
      if (!node) return;
      const sharesChanged = snapshot.putNode(node, after);
      for (const pod of podsByNode.get(node.name)) {
        const keys = snapshot.getServiceKeys(pod);
        markDirty(keys);
        // Once the Node is deleted, the pod's pending changes will never be published.
        if (!after) for (const key of keys) latencyTracker.forgetPod(key, pod.name);
      }
      if (sharesChanged) markDirty(autoHintServiceKeys);
    },
  });
  slices.cache.subscribe({
    onChange(before, after, origin) {
      const slice = after ?? before;
      if (!slice) return;
      snapshot.putSlice(slice, after);
      latencyTracker.onSliceChange(before, after, isTimed(origin));
      markDirty([before, after].flatMap((version) => (version ? getSliceServiceKey(version) : [])));
    },
  });
  endpoints.cache.subscribe({
    onChange(before, after) {
      const object = after ?? before;
      if (!object) return;
      snapshot.putEndpoints(object, after);
      markDirty([getObjectKey(object)]);
    },
  });
}
