import type { Pod } from "../../api/pod.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import type { ResyncInput, ResyncJob } from "../desired/resync-job.ts";

// Serializing pods as objects would cost the main thread about as much as running the resync job itself.

/**
 * A resync job with each Service's pods in one string. Labels are omitted, and ports are indexes into
 * `ports`.
 */
export interface FlatResyncJob extends Omit<ResyncJob, "services"> {
  readonly services: readonly (Omit<ResyncInput, "pods" | "zones"> & { readonly pods: string })[];
  readonly ports: readonly Pod["ports"][];
}

/** No name, address or label value can contain a space. */
const SEPARATOR = " ";
const FIELDS_PER_POD = 10;
const [READY, TERMINATING, FINISHED, HAS_NODE] = [1, 2, 4, 8];

export function flattenResyncJob(job: ResyncJob): FlatResyncJob {
  const ports = new Map<Pod["ports"], number>();
  const services = job.services.map(({ service, pods, zones, slices, endpoints }) => {
    const fields: (string | number)[] = [];
    pods.forEach((pod, i) => {
      const portsIndex = getOrCreate(ports, pod.ports, () => ports.size);
      const zone = zones[i];
      const podFlags = +pod.ready * READY + +pod.terminating * TERMINATING + +pod.finished * FINISHED;
      const flags = podFlags + (zone === null ? 0 : HAS_NODE);
      const { name, uid, IPv4, IPv6, nodeName, hostname, subdomain } = pod;
      fields.push(name, uid, IPv4, IPv6, nodeName, hostname, subdomain, zone ?? "", flags, portsIndex);
    });
    return { service: { ...service, selector: undefined }, pods: fields.join(SEPARATOR), slices, endpoints };
  });
  return { ...job, services, ports: [...ports.keys()] };
}

export function unflattenResyncJob({ ports, ...job }: FlatResyncJob): ResyncJob {
  const services = job.services.map((flat) => {
    const fields = flat.pods.split(SEPARATOR);
    const pods: Pod[] = [];
    const zones: (string | null)[] = [];
    for (let start = 0; start + FIELDS_PER_POD <= fields.length; start += FIELDS_PER_POD) {
      const getField = (offset: number): string => fields[start + offset] as string;
      const flags = Number(getField(8));
      zones.push(flags & HAS_NODE ? getField(7) : null);
      pods.push({
        namespace: flat.service.namespace,
        name: getField(0),
        uid: getField(1),
        labels: {},
        ports: ports[Number(getField(9))] ?? [],
        IPv4: getField(2),
        IPv6: getField(3),
        nodeName: getField(4),
        hostname: getField(5),
        subdomain: getField(6),
        ready: (flags & READY) > 0,
        terminating: (flags & TERMINATING) > 0,
        hasReadinessGates: false,
        finished: (flags & FINISHED) > 0,
        readyChangedAt: 0,
      });
    }
    return { ...flat, pods, zones };
  });
  return { ...job, services };
}
