import { getOwnValue } from "../../api/labels.ts";
import type { StringMap } from "../../api/protobuf/messages.ts";
import { encodePlain } from "../encode-plain.ts";
import type { DetailedSnapshot } from "../explain/detailed-snapshot.ts";

interface PodTemplate {
  readonly metadata?: { readonly labels?: StringMap | null } | null;
  readonly spec?: { readonly containers?: unknown } | null;
}

export interface Workload {
  readonly kind: string;
  readonly metadata?: { name?: string; namespace?: string; uid?: string; ownerReferences?: unknown[] } | null;
  readonly spec?: {
    readonly replicas?: unknown;
    readonly template?: PodTemplate | null;
    readonly jobTemplate?: Pick<Workload, "spec"> | null;
  } | null;
}

/** A pod synthesized from a workload's pod template. */
export interface Template extends ReturnType<typeof encodePlain> {
  readonly labels: StringMap;
  /**
   * True if the workload was saved from a cluster. Saved pods or slices then take precedence over the
   * template.
   */
  readonly isLive: boolean;
}

const MAX_ORDINALS = 100;

/**
 * Returns the pods that an object with a pod template, including a custom resource, would create. Their names
 * are `kind/name`.
 */
export function getTemplates({ kind, metadata, spec }: Workload, defaultNamespace: string): Template[] {
  const template = (spec?.jobTemplate?.spec ?? spec)?.template;
  // Skips owned objects, such as a ReplicaSet, which is one revision of its Deployment.
  if (!metadata?.name || !Array.isArray(template?.spec?.containers) || metadata.ownerReferences?.length)
    return [];
  const { name, namespace, uid } = metadata;
  const createTemplate = (podName: string, extraLabels: StringMap): Template => {
    const labels = { ...template.metadata?.labels, ...extraLabels };
    const pod = {
      metadata: { name: `${kind.toLowerCase()}/${podName}`, namespace, labels },
      spec: template.spec,
    };
    return {
      ...encodePlain("Pod", pod, defaultNamespace),
      labels: template.metadata?.labels ?? {},
      isLive: Boolean(uid),
    };
  };
  if (kind === "Job")
    return [createTemplate(name, { "job-name": name, "batch.kubernetes.io/job-name": name })];
  if (kind !== "StatefulSet") return [createTemplate(name, {})];
  // A Service may select one pod of a StatefulSet.
  return Array.from({ length: Math.min(MAX_ORDINALS, Number(spec?.replicas) || 1) }, (_, index) =>
    createTemplate(`${name}-${index}`, {
      "statefulset.kubernetes.io/pod-name": `${name}-${index}`,
      "apps.kubernetes.io/pod-index": `${index}`,
    }),
  );
}

/** Adds the `templates` that match no pod in `snapshot`. */
export function addMissingTemplates(snapshot: DetailedSnapshot, templates: readonly Template[]): void {
  const hasLiveObjects = snapshot.hasKinds("Pod") || snapshot.hasKinds("EndpointSlice");
  const isAbsent = ({ id, labels, isLive }: Template): boolean => {
    if (hasLiveObjects && isLive) return false;
    const pairs = Object.entries(labels);
    for (const pod of snapshot.pods.values(id.namespace))
      if (pairs.every(([key, value]) => getOwnValue(pod.labels, key) === value)) return false;
    return true;
  };
  for (const { bytes, id } of templates.filter(isAbsent)) snapshot.addTemplate(bytes, id);
}
