import { decodeNode, type Node } from "../api/node.ts";
import type { Pod } from "../api/pod.ts";
import { createPodDecoder, type PodDecoder } from "../api/pod-decoder.ts";
import { decodeIdentity } from "../api/protobuf/identity.ts";
import type { Identity } from "../api/protobuf/messages.ts";
import { decodeEndpoints, type Endpoints, type Slice } from "../api/published.ts";
import { decodeService, getObjectKey, type Service } from "../api/service.ts";
import { decodeSlice } from "../api/slice-decoder.ts";
import type { Ref } from "../client/cluster.ts";
import { SelectorIndex } from "../informer/selector-index.ts";
import { Store } from "../informer/store.ts";
import type { ServiceObjects as Served } from "../planner/desired/ownership.ts";
import { PodDesiredState, type PodLister, selectPod } from "../planner/desired/pods.ts";
import { findPublishedEndpoints } from "../planner/desired/published-pods.ts";
import { AutoHints } from "../planner/topology/auto-hints.ts";
import { ZoneShares } from "../planner/topology/zone-shares.ts";
import { createCidrMatcher } from "../util/cidr.ts";
import { MultiMap } from "../util/multi-map.ts";
import { compareText } from "../util/text.ts";

export const KINDS = ["Service", "Pod", "Node", "EndpointSlice", "Endpoints"] as const;
export type InspectedKind = (typeof KINDS)[number];

/** The objects that belong to one Service key. The Service itself may not exist. */
export interface Subject extends Served {
  readonly namespace: string;
  readonly name: string;
  /** The slices of all managers. */
  readonly slices: Slice[];
}

/** An in-memory copy of a cluster or of saved objects. An added object replaces one with the same name. */
export class Snapshot {
  /** The kinds that could not be read, each with the cause. */
  readonly unavailableKinds = new Map<InspectedKind, string>();
  readonly pods = new Store<Pod>();
  readonly zoneShares = new ZoneShares();
  readonly #nodes = new Store<Node>();
  readonly #services = new Store<Service>();
  readonly #slices = new Store<Slice>();
  /** Keyed by Service key. */
  readonly #slicesByService = new MultiMap<string, Slice>();
  readonly #endpoints = new Store<Endpoints>();
  readonly #selectorIndex = new SelectorIndex();
  readonly #decodePod: PodDecoder;
  /** The controller's `networkCidrs`. If undefined, every address on a secondary network is allowed. */
  readonly networkCidrs: readonly string[] | undefined;

  constructor(networkCidrs?: readonly string[]) {
    this.networkCidrs = networkCidrs;
    this.#decodePod = createPodDecoder(networkCidrs ? createCidrMatcher(networkCidrs) : () => true);
  }

  add(kind: InspectedKind, bytes: Uint8Array, id: Identity = decodeIdentity(bytes)): void {
    if (kind === "Service") this.putService(id, decodeService(bytes, id));
    else if (kind === "EndpointSlice") this.putSlice(id, decodeSlice(bytes, id));
    else if (kind === "Endpoints") this.putEndpoints(id, decodeEndpoints(bytes, id));
    else if (kind === "Node") this.putNode(id, decodeNode(bytes, id));
    else this.putPod(id, this.#decodePod(bytes, id));
  }

  // Each `put` method stores the object, or deletes `ref` if the object is undefined.

  putService(ref: Ref, service: Service | undefined): void {
    this.#selectorIndex.replaceService(replaceRecord(this.#services, ref, service), service);
  }

  putPod(ref: Ref, pod: Pod | undefined): void {
    this.#selectorIndex.replacePod(replaceRecord(this.pods, ref, pod), pod);
  }

  /** Returns true if the zone shares changed. */
  putNode(ref: Ref, node: Node | undefined): boolean {
    return this.zoneShares.replaceNode(
      replaceRecord(this.#nodes, { namespace: "", name: ref.name }, node),
      node,
    );
  }

  putSlice(ref: Ref, slice: Slice | undefined): void {
    const before = replaceRecord(this.#slices, ref, slice);
    if (before) this.#slicesByService.delete(getSliceServiceKey(before), before);
    if (slice) this.#slicesByService.add(getSliceServiceKey(slice), slice);
  }

  putEndpoints(ref: Ref, endpoints: Endpoints | undefined): void {
    replaceRecord(this.#endpoints, ref, endpoints);
  }

  hasKinds(...kinds: InspectedKind[]): boolean {
    return !kinds.some((kind) => this.unavailableKinds.has(kind));
  }

  /** Returns the objects of every Service key, sorted by namespace and name. */
  listSubjects(): Subject[] {
    const keys = [...this.#services.values(), ...this.#endpoints.values()].map(getObjectKey);
    return Array.from(new Set([...keys, ...this.#slicesByService.keys()]), (key) =>
      this.getSubject(key),
    ).sort((a, b) => compareText(a.namespace, b.namespace) || compareText(a.name, b.name));
  }

  getSubject(key: string): Subject {
    const [namespace = "", name = ""] = key.split("/");
    return {
      namespace,
      name,
      service: this.#services.get(namespace, name),
      endpoints: this.#endpoints.get(namespace, name),
      slices: [...this.#slicesByService.get(key)],
    };
  }

  /** Returns the keys of the Services that select `pod`. */
  getServiceKeys(pod: Pod | undefined): readonly string[] {
    return this.#selectorIndex.getServiceKeys(pod);
  }

  getService(namespace: string, name: string): Service | undefined {
    return this.#services.get(namespace, name);
  }

  hasSlice(namespace: string, name: string): boolean {
    return this.#slices.get(namespace, name) !== undefined;
  }

  /** If Nodes are unavailable, every scheduled pod's Node is assumed to exist and to have no zone. */
  selectPods(service: Service): PodLister {
    const { namespace, selector } = service;
    const createAssumedNode = (name: string): Node | undefined =>
      name
        ? { namespace: "", name, uid: "", ready: false, zone: "", milliCpu: 0, countsForHints: false }
        : undefined;
    return {
      listPodNames: () =>
        selector ? [...this.#selectorIndex.listPodNames(namespace, selector)].sort(compareText) : [],
      getPod: (name) => selectPod(service, this.pods.get(namespace, name)),
      getNode: this.hasKinds("Node") ? (name) => this.#nodes.get("", name) : createAssumedNode,
      // A snapshot does not show when a Node was deleted, so a published endpoint may be in its grace period.
      findRetainedNode: (pod, family) => {
        const slices = [...this.#slicesByService.get(getObjectKey(service))].filter(
          (slice) => slice.manager === service.manager,
        );
        const [endpoint] = pod.nodeName ? findPublishedEndpoints(slices, pod, family) : [];
        return endpoint && { zone: endpoint.zone ?? "" };
      },
    };
  }

  getDesiredState(service: Service): PodDesiredState {
    return new PodDesiredState(service, this.selectPods(service));
  }

  /** Returns the hints that the controller would converge to, starting from those in `slices`. */
  computeAutoHints(service: Service, slices: readonly Slice[] = []): AutoHints {
    const desiredState = this.getDesiredState(service);
    const hints = new AutoHints(service.families, desiredState.getReadyZone);
    for (const slice of slices) if (desiredState.canUseSlice(slice)) hints.adoptHints(slice);
    for (const key of desiredState.listKeys()) hints.update(key);
    hints.rebalance(this.zoneShares);
    return hints;
  }
}

export function getSliceServiceKey({ namespace, service }: Slice): string {
  return getObjectKey({ namespace, name: service });
}

/** Stores `record`, or deletes `ref` if it is undefined. Returns the previous record. */
function replaceRecord<T>(store: Store<T>, ref: Ref, record: T | undefined): T | undefined {
  const before = store.get(ref.namespace, ref.name);
  if (record) store.set(ref, record);
  else store.delete(ref);
  return before;
}
