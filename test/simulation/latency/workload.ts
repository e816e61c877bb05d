import { endpoints, type MemoryCluster, nodes, pod, podIP, service } from "../../../src/testing/index.ts";
import type { Random } from "../../support/random.ts";

export const NAMESPACE = "default";
const MIRRORED_SERVICE = "external";
const TRACKS = ["blue", "green"] as const;
const PORTS = [8080, 9090, 7070];

/** How much traffic an endpoint may get. A withdrawal lowers the level. */
export const TRAFFIC_LEVELS = { none: 0, serving: 1, ready: 2 } as const;

/** A pod, or an address of a hand-written Endpoints. */
export interface Backend {
  readonly index: number;
  readonly address: string;
  readonly track: string;
  state: "ready" | "unready" | "terminating" | "relabelled" | "deleted";
}

export interface ServiceModel {
  readonly name: string;
  readonly isMirrored: boolean;
  readonly backends: Backend[];
  /** The selected track. */
  track: string;
  port: number;
}

export function getTrafficLevel({ state }: Backend): number {
  if (state === "ready") return TRAFFIC_LEVELS.ready;
  return state === "terminating" ? TRAFFIC_LEVELS.serving : TRAFFIC_LEVELS.none;
}

/** Two Services with pods and one with a hand-written Endpoints. Each method makes one write. */
export class Workload {
  readonly services: readonly ServiceModel[];
  readonly #cluster: MemoryCluster;
  readonly #random: Random;
  #backendCount = 0;

  constructor(cluster: MemoryCluster, random: Random, podCount: number) {
    this.#cluster = cluster;
    this.#random = random;
    for (const node of nodes(3)) cluster.apply(node);
    this.services = Object.entries({ web: podCount, api: 2, [MIRRORED_SERVICE]: 4 }).map(([name, count]) => {
      const isMirrored = name === MIRRORED_SERVICE;
      const model: ServiceModel = { name, isMirrored, backends: [], track: TRACKS[0], port: PORTS[0] };
      cluster.apply(service(name, { selector: isMirrored ? null : { app: name, track: model.track } }));
      if (isMirrored) cluster.apply(endpoints(name));
      for (const track of isMirrored ? [model.track] : TRACKS)
        for (let index = 0; index < count; index++) this.addBackend(model, track);
      return model;
    });
  }

  addBackend(model: ServiceModel, track: string): void {
    const index = this.#backendCount++;
    const backend: Backend = { index, address: podIP(index), track, state: "ready" };
    model.backends.push(backend);
    this.setState(model, backend, "ready");
  }

  pickNextState({ isMirrored }: ServiceModel, { state }: Backend): Backend["state"] {
    if (state === "terminating") return "deleted";
    if (state !== "ready") return this.#random.pick(["ready", "ready", "deleted"]);
    const podStates = isMirrored ? [] : (["terminating", "relabelled"] as const);
    return this.#random.pick(["unready", "unready", "deleted", ...podStates]);
  }

  setState(model: ServiceModel, backend: Backend, state: Backend["state"]): void {
    const { index, address, track } = backend;
    const name = `${model.name}-${index}`;
    backend.state = state;
    if (state === "deleted") model.backends.splice(model.backends.indexOf(backend), 1);
    if (model.isMirrored) this.#writeEndpoints(model);
    else if (state === "deleted") this.#cluster.remove("Pod", { namespace: NAMESPACE, name });
    else
      this.#cluster.apply(
        pod(name, {
          ip: address,
          node: `node-${index % 3}`,
          at: this.#cluster.clock.now(),
          state: state === "relabelled" ? "ready" : state,
          labels: { app: state === "relabelled" ? "quarantine" : model.name, track },
        }),
      );
  }

  changePort(model: ServiceModel): void {
    model.port = this.#random.pick(PORTS.filter((port) => port !== model.port));
    if (model.isMirrored) this.#writeEndpoints(model);
    else this.#writeService(model);
  }

  swapSelector(model: ServiceModel): void {
    model.track = model.track === TRACKS[0] ? TRACKS[1] : TRACKS[0];
    this.#writeService(model);
  }

  #writeService({ name, track, port }: ServiceModel): void {
    this.#cluster.edit("Service", { namespace: NAMESPACE, name }, ({ spec }) => {
      spec.selector.track = track;
      spec.ports[0].targetPort = port;
    });
  }

  #writeEndpoints({ name, backends, port }: ServiceModel): void {
    const getAddresses = (expected: Backend["state"]) =>
      backends.flatMap(({ state, address }) => (state === expected ? address : []));
    const { subsets } = endpoints(name, {
      ready: getAddresses("ready"),
      notReady: getAddresses("unready"),
      ports: [{ name: "http", port, protocol: "TCP" }],
    });
    this.#cluster.edit("Endpoints", { namespace: NAMESPACE, name }, (object) =>
      Object.assign(object, { subsets }),
    );
  }
}
