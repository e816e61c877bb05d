/** Well-known labels, annotations and manager names. */

export const SERVICE_NAME = "kubernetes.io/service-name";
export const SLICE_MANAGED_BY = "endpointslice.kubernetes.io/managed-by";
export const ENDPOINTS_MANAGED_BY = "endpoints.kubernetes.io/managed-by";
export const HEADLESS = "service.kubernetes.io/headless";
export const PROXY_NAME = "service.kubernetes.io/service-proxy-name";
export const SKIP_MIRROR = "endpointslice.kubernetes.io/skip-mirror";
export const ZONE = "topology.kubernetes.io/zone";
export const CONTROL_PLANE_ROLES = [
  "node-role.kubernetes.io/control-plane",
  "node-role.kubernetes.io/master",
];

export const TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time";
export const OVER_CAPACITY = "endpoints.kubernetes.io/over-capacity";
export const LEADER_LOCK = "control-plane.alpha.kubernetes.io/leader";
export const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";
export const TOPOLOGY_HINTS = "service.kubernetes.io/topology-aware-hints";
export const TOPOLOGY_MODE = "service.kubernetes.io/topology-mode";
export const SELECTOR_ANNOTATION = "slicekeeper/selector";
export const NETWORK_ANNOTATION = "slicekeeper/network";
export const NETWORK_STATUS = "k8s.v1.cni.cncf.io/network-status";

/**
 * Makes a retry change the stored object, so that the earlier indeterminate write fails its resourceVersion
 * precondition.
 */
export const FENCE_ANNOTATION = "slicekeeper/retry-of";

/**
 * The suffix of slicekeeper's trigger times. The built-in controllers write "Z", and without managedFields
 * nothing else identifies the writer.
 */
export const TRIGGER_TIME_SUFFIX = "+00:00";

/** Matches the probe objects that detect whether the built-in controllers run. They are never reconciled. */
export const PROBE_NAME = /^slicekeeper-probe-[0-9a-f]{12}\b/;

/** Values of the managed-by labels. */
export const SELECTOR_MANAGER = "endpointslice-controller.k8s.io";
export const MIRROR_MANAGER = "endpointslicemirroring-controller.k8s.io";
export const ANNOTATION_MANAGER = "slicekeeper";
export const SLICE_MANAGERS: readonly string[] = [SELECTOR_MANAGER, MIRROR_MANAGER, ANNOTATION_MANAGER];
export const ENDPOINTS_MANAGER = "endpoint-controller";

/** Field managers, as they appear in managedFields. */
export const BUILT_IN_FIELD_MANAGER = "kube-controller-manager";
export const SLICEKEEPER_FIELD_MANAGER = "slicekeeper";
