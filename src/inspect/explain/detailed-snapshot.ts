import type { Pod } from "../../api/pod.ts";
import { createCodec } from "../../api/protobuf/codec.ts";
import { decodeIdentity } from "../../api/protobuf/identity.ts";
import type { ContainerPort, Identity, NodeMessage } from "../../api/protobuf/messages.ts";
import { getObjectKey, type Service } from "../../api/service.ts";
import { type InspectedKind, Snapshot } from "../snapshot.ts";

interface Container {
  readonly name: string;
  readonly ports: readonly ContainerPort[];
  readonly restartPolicy: string;
}

interface ContainerState {
  readonly waiting: { readonly reason: string; readonly message: string } | null;
  readonly terminated: { readonly reason: string; readonly exitCode: number } | null;
}

export interface ContainerStatus {
  readonly name: string;
  readonly ready: boolean;
  readonly state: ContainerState | null;
  readonly lastState: ContainerState | null;
}

export interface PodMessage {
  readonly spec: {
    readonly containers: readonly Container[];
    readonly initContainers: readonly Container[];
    readonly readinessGates: readonly { readonly conditionType: string }[];
  } | null;
  readonly status: {
    readonly reason: string;
    readonly conditions: readonly Readonly<Record<"type" | "status" | "reason" | "message", string>>[];
    readonly containerStatuses: readonly ContainerStatus[];
    readonly initContainerStatuses: readonly ContainerStatus[];
  } | null;
}

export type ServiceDetails = Readonly<
  Record<"type" | "clusterIP" | "externalName" | "internalTrafficPolicy" | "externalTrafficPolicy", string>
>;

export interface NodeDetails {
  readonly isReady: boolean;
  /** True if the Node has a taint that repels pods without a toleration. */
  readonly isTainted: boolean;
}

const POD_CODEC = createCodec<PodMessage>("Pod");
const SERVICE_CODEC = createCodec<{ spec: ServiceDetails | null }>("Service");
const NODE_CODEC = createCodec<
  NodeMessage & { spec: { taints: readonly { key: string; effect: string }[] } | null }
>("Node");

/** Ignored, because this taint only mirrors the Ready condition, with a delay. */
const NOT_READY_TAINT = "node.kubernetes.io/not-ready";
/**
 * The ports of these containers are ignored, because they are also injected into pods that declare no port.
 */
const MESH_PROXIES = ["istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane"];

/** A snapshot that also stores the fields that only `explain` needs. */
export class DetailedSnapshot extends Snapshot {
  /** True if the input is manifests with custom resources, from which an operator may create pods. */
  mayLackTemplates = false;
  readonly nodeDetails = new Map<string, NodeDetails>();
  readonly #services = new Map<string, ServiceDetails | null>();
  /** Keyed by the named-port list, which is shared by pods that declare the same ports. */
  readonly #declaredPorts = new WeakMap<Pod["ports"], readonly ContainerPort[]>();
  readonly #unreadyPods = new WeakMap<Pod, PodMessage>();
  readonly #templates = new WeakSet<Pod>();

  override add(kind: InspectedKind, bytes: Uint8Array, id: Identity = decodeIdentity(bytes)): void {
    super.add(kind, bytes, id);
    if (kind === "Service") this.#services.set(getObjectKey(id), SERVICE_CODEC.decode(bytes).spec);
    if (kind === "Pod") this.#addPod(this.pods.get(id.namespace, id.name) as Pod, bytes);
    if (kind !== "Node") return;
    const { spec, status } = NODE_CODEC.decode(bytes);
    this.nodeDetails.set(id.name, {
      isReady: status?.conditions.find(({ type }) => type === "Ready")?.status === "True",
      isTainted:
        spec?.taints.some(({ key, effect }) => effect !== "PreferNoSchedule" && key !== NOT_READY_TAINT) ===
        true,
    });
  }

  /** Adds a pod that a workload's template would create. */
  addTemplate(bytes: Uint8Array, id: Identity): void {
    this.add("Pod", bytes, id);
    this.#templates.add(this.pods.get(id.namespace, id.name) as Pod);
    this.unavailableKinds.delete("Pod");
  }

  remove(kind: InspectedKind, id: Identity): void {
    const put = {
      Service: this.putService,
      Pod: this.putPod,
      Node: this.putNode,
      EndpointSlice: this.putSlice,
      Endpoints: this.putEndpoints,
    }[kind];
    put.call(this, id, undefined);
    if (kind === "Service") this.#services.delete(getObjectKey(id));
    if (kind === "Node") this.nodeDetails.delete(id.name);
  }

  getServiceDetails(service: Service): Partial<ServiceDetails> {
    return this.#services.get(getObjectKey(service)) ?? {};
  }

  /** Returns the named and unnamed ports of the pod's containers, excluding mesh proxies. */
  getDeclaredPorts({ ports }: Pod): readonly ContainerPort[] {
    return this.#declaredPorts.get(ports) ?? [];
  }

  /** Returns the spec and status of `pod`, which are stored only if it is not ready. */
  getUnreadyPodDetails(pod: Pod): PodMessage | undefined {
    return this.#unreadyPods.get(this.#getStoredPod(pod));
  }

  isTemplate(pod: Pod): boolean {
    return this.#templates.has(this.#getStoredPod(pod));
  }

  /** Returns the stored instance of `pod`, which is a copy if its Service is on a secondary network. */
  #getStoredPod(pod: Pod): Pod {
    return this.pods.get(pod.namespace, pod.name) ?? pod;
  }

  #addPod(pod: Pod, bytes: Uint8Array): void {
    if (pod.ready && this.#declaredPorts.has(pod.ports)) return;
    const { spec, status } = POD_CODEC.decode(bytes);
    if (!pod.ready) this.#unreadyPods.set(pod, { spec, status });
    const sidecars = spec?.initContainers.filter(({ restartPolicy }) => restartPolicy === "Always") ?? [];
    const appContainers = [...(spec?.containers ?? []), ...sidecars].filter(
      ({ name }) => !MESH_PROXIES.includes(name),
    );
    this.#declaredPorts.set(
      pod.ports,
      appContainers.flatMap(({ ports }) => ports),
    );
  }
}
