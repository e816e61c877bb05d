import { decodeObservedSlice } from "../api/intended.ts";
import { decodeNode, type Node } from "../api/node.ts";
import { hasIp, type Pod } from "../api/pod.ts";
import { createPodDecoder } from "../api/pod-decoder.ts";
import { decodeEndpoints, type Endpoints, type Slice } from "../api/published.ts";
import { decodeService, type Service } from "../api/service.ts";
import { PROBE_NAME } from "../api/well-known.ts";
import type { Ref } from "../client/cluster.ts";
import { type PodLister, selectPod } from "../planner/desired/pods.ts";
import { ZoneShares } from "../planner/topology/zone-shares.ts";
import { createCidrMatcher } from "../util/cidr.ts";
import { getShardIndex } from "../util/hash.ts";
import { MultiMap } from "../util/multi-map.ts";
import type { InformerContext } from "./context.ts";
import { Informer, type InformerFilter } from "./informer.ts";
import { NodeGrace } from "./node-grace.ts";
import { SelectorIndex } from "./selector-index.ts";

/** The part of the cluster that one instance manages. */
export interface InformerScope {
  readonly namespace: string | undefined;
  readonly shard: { readonly index: number; readonly count: number } | undefined;
  /** The CIDRs of secondary networks whose addresses may be published. If undefined, none is decoded. */
  readonly networkCidrs: readonly string[] | undefined;
}

/** The informers that the controllers share, and their indexes. Each informer starts on first use. */
export class InformerFactory {
  readonly services: Informer<Service>;
  readonly pods: Informer<Pod>;
  readonly nodes: Informer<Node>;
  readonly nodeGrace: NodeGrace;
  readonly slices: Informer<Slice>;
  readonly endpoints: Informer<Endpoints>;
  readonly selectors = new SelectorIndex();
  /** The pods that have an IP, by Node name. */
  readonly podsByNode = new MultiMap<string, Pod>();
  readonly zoneShares = new ZoneShares();

  constructor(context: InformerContext, { namespace, shard, networkCidrs }: InformerScope) {
    const filter = (ref: Ref): boolean =>
      !PROBE_NAME.test(ref.name) && (!shard || getShardIndex(ref.namespace, shard.count) === shard.index);
    const common: InformerFilter = { scope: { namespace }, filter };
    this.services = new Informer(context, { kind: "Service", decode: decodeService, ...common });
    const decodePod = createPodDecoder(networkCidrs && createCidrMatcher(networkCidrs));
    this.pods = new Informer(context, { kind: "Pod", decode: decodePod, ...common });
    this.pods.cache.subscribe({
      onChange: (before, after) => {
        if (before) this.podsByNode.delete(before.nodeName, before);
        if (after && hasIp(after)) this.podsByNode.add(after.nodeName, after);
      },
    });
    this.nodes = new Informer(context, { kind: "Node", decode: decodeNode });
    this.nodeGrace = new NodeGrace(context, (name) => this.nodes.cache.get("", name));
    this.nodes.cache.subscribe({ onChange: (before, after) => this.nodeGrace.applyChange(before, after) });
    this.slices = new Informer(context, { kind: "EndpointSlice", decode: decodeObservedSlice, ...common });
    this.endpoints = new Informer(context, { kind: "Endpoints", decode: decodeEndpoints, ...common });
  }

  get all() {
    return [this.services, this.pods, this.nodes, this.slices, this.endpoints] as const;
  }

  /** The error of the first informer that cannot list or watch, if any. */
  get lastError(): string | undefined {
    return this.all.find(({ lastError }) => lastError)?.lastError;
  }

  getOutputInformer(kind: "EndpointSlice" | "Endpoints"): Informer<Slice> | Informer<Endpoints> {
    return kind === "Endpoints" ? this.endpoints : this.slices;
  }

  readonly getPodLister = (service: Service): PodLister => ({
    listPodNames: () =>
      service.selector ? this.selectors.listPodNames(service.namespace, service.selector) : [],
    getPod: (name) => selectPod(service, this.pods.cache.get(service.namespace, name)),
    getNode: (name) => this.nodeGrace.getNode(name),
  });
}
