import type { MemoryCluster, Plain } from "../../../src/testing/index.ts";
import { getOrCreate } from "../../../src/util/multi-map.ts";
import { LABELS } from "./facts.ts";

export const OUTPUT_KINDS = ["EndpointSlice", "Endpoints"] as const;
export type OutputKind = (typeof OUTPUT_KINDS)[number];

/** An address and port to which a consumer may send traffic. */
export interface Route {
  readonly address: string;
  readonly port: number | undefined;
  /** False for an endpoint that is serving but not ready. */
  readonly isReady: boolean;
}

/** Indexes the stored routes by output kind and Service name. All Services must be in one namespace. */
export class PublishedRoutes {
  /** Called after each write of a slice or an Endpoints. */
  onChange: (kind: OutputKind, serviceName: string) => void = () => {};
  readonly #routesByOutput = new Map<string, Map<string, Route[]>>();

  constructor(cluster: MemoryCluster) {
    for (const kind of OUTPUT_KINDS)
      cluster.subscribe(kind, (type, object) => {
        const { name, labels } = object.metadata;
        const serviceName = kind === "Endpoints" ? name : (labels?.[LABELS.service] ?? "");
        const routesByObject = getOrCreate(this.#routesByOutput, `${kind} ${serviceName}`, () => new Map());
        routesByObject.set(name, type === "DELETED" ? [] : getRoutes(object as Plain<OutputKind>));
        this.onChange(kind, serviceName);
      });
  }

  get(kind: OutputKind, serviceName: string): Route[] {
    return [...(this.#routesByOutput.get(`${kind} ${serviceName}`)?.values() ?? [])].flat();
  }
}

function getRoutes(object: Plain<OutputKind>): Route[] {
  if (object.kind === "Endpoints")
    return (object.subsets ?? []).flatMap(({ addresses = [], ports = [] }) =>
      addresses.flatMap(({ ip }) => ports.map(({ port }) => ({ address: ip, port, isReady: true }))),
    );
  return (object.endpoints ?? []).flatMap(({ addresses: [address], conditions }) => {
    const isReady = conditions?.ready !== false;
    if (!isReady && !conditions?.serving) return [];
    return (object.ports ?? []).map(({ port }) => ({ address, port, isReady }));
  });
}
