import type { Plain } from "../api/protobuf/plain.ts";
import { buildRealisticContainer, buildRealisticStatus } from "./realistic-pod.ts";

type StringMap = Record<string, string>;
type ServiceSpec = NonNullable<Plain<"Service">["spec"]>;
type PodSpec = NonNullable<Plain<"Pod">["spec"]>;
type Subset = NonNullable<Plain<"Endpoints">["subsets"]>[number];

export interface MetadataOptions {
  /** @default "default" */
  namespace?: string;
  labels?: StringMap;
  annotations?: StringMap;
}

function buildMetadata(name: string, { namespace = "default", labels, annotations }: MetadataOptions) {
  return { name, namespace, ...(labels && { labels }), ...(annotations && { annotations }) };
}

export interface ServiceOptions extends MetadataOptions, Omit<ServiceSpec, "selector"> {
  /** `null` for none. @default { app: name } */
  selector?: StringMap | null;
}

/** Builds a Service with one port, `http`, from 80 to 8080. `options` can set any field of the spec. */
export function service(name: string, options: ServiceOptions = {}): Plain<"Service"> {
  const { namespace, labels, annotations, selector = { app: name }, ...spec } = options;
  return {
    apiVersion: "v1",
    kind: "Service",
    metadata: buildMetadata(name, { namespace, labels, annotations }),
    spec: {
      ports: [{ name: "http", protocol: "TCP", port: 80, targetPort: 8080 }],
      ...(selector && { selector }),
      ...(spec.ipFamilies?.length === 2 && { ipFamilyPolicy: "RequireDualStack" }),
      ...spec,
    },
  };
}

/**
 * - `pending` has no IP.
 * - `terminating` has a deletionTimestamp and is ready; `stopped` has one and is not ready.
 */
export type PodState = "pending" | "unready" | "ready" | "terminating" | "stopped" | "succeeded" | "failed";

export interface PodOptions extends MetadataOptions {
  /** One address, or one of each family. Without it the pod has no IP in any state. */
  ip?: string | string[];
  /** @default "ready" */
  state?: PodState;
  /** When the pod entered `state`, in milliseconds since the epoch. @default now */
  at?: number;
  /** `null` for an unscheduled pod. @default "node-0" */
  node?: string | null;
  /** The ports of the first container. @default `http` on 8080 */
  ports?: PodSpec["containers"][number]["ports"];
  /** Adds two containers with typical settings: about 6 KB as protobuf on a real API server. */
  realistic?: boolean;
  /** Further fields, such as `hostname`, `subdomain` and `initContainers`. */
  spec?: Partial<PodSpec>;
}

const PHASES: Partial<Record<PodState, string>> = {
  pending: "Pending",
  succeeded: "Succeeded",
  failed: "Failed",
};

/**
 * Builds a pod. Its `app` label defaults to `name` up to the last dash, so that `service("web")` selects
 * `pod("web-1")`. A real API server accepts `status` only through the subresource, and sets the
 * deletionTimestamp itself.
 */
export function pod(name: string, options: PodOptions = {}): Plain<"Pod"> {
  const { state = "ready", at = Date.now(), node = "node-0", realistic = false } = options;
  const { labels = { app: name.replace(/-[^-]*$/, "") } } = options;
  const { ports = [{ name: "http", containerPort: 8080, protocol: "TCP" }] } = options;
  const time = formatTimestamp(at);
  const ips = state === "pending" ? [] : [options.ip ?? []].flat();
  const ready = state === "ready" || state === "terminating";
  const containers = realistic
    ? [{ ...buildRealisticContainer("app"), ports }, buildRealisticContainer("proxy")]
    : [{ name: "app", image: "example.com/app:1", ports }];
  const extraStatus = realistic ? buildRealisticStatus(containers, ready, time) : {};
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: {
      ...buildMetadata(name, { ...options, labels }),
      ...((state === "terminating" || state === "stopped") && { deletionTimestamp: time }),
    },
    spec: { containers, ...(node && { nodeName: node }), ...options.spec },
    status: {
      ...extraStatus,
      phase: PHASES[state] ?? "Running",
      conditions: [
        { type: "Ready", status: ready ? "True" : "False", lastTransitionTime: time },
        ...(extraStatus.conditions ?? []),
      ],
      ...(ips.length > 0 && { podIP: ips[0], podIPs: ips.map((ip) => ({ ip })) }),
    },
  };
}

export interface NodeOptions {
  zone?: string;
  /** Allocatable CPU. @default "4" */
  cpu?: string;
  /** @default true */
  ready?: boolean;
  labels?: StringMap;
}

export function node(
  name: string,
  { zone, cpu = "4", ready = true, labels }: NodeOptions = {},
): Plain<"Node"> {
  return {
    apiVersion: "v1",
    kind: "Node",
    metadata: { name, labels: { ...(zone && { "topology.kubernetes.io/zone": zone }), ...labels } },
    status: { allocatable: { cpu }, conditions: [{ type: "Ready", status: ready ? "True" : "False" }] },
  };
}

/** Builds `node-0`, `node-1` and so on, assigned round-robin to `zone-a`, `zone-b` and `zone-c`. */
export function nodes(count: number): Plain<"Node">[] {
  return Array.from({ length: count }, (_, i) => node(`node-${i}`, { zone: `zone-${"abc"[i % 3]}` }));
}

export interface EndpointsOptions extends MetadataOptions {
  ready?: string[];
  notReady?: string[];
  /** @default `http` on 8080 */
  ports?: Subset["ports"];
  /** Overrides `ready`, `notReady` and `ports`. */
  subsets?: Subset[];
}

/** Builds a user-managed Endpoints object. */
export function endpoints(name: string, options: EndpointsOptions = {}): Plain<"Endpoints"> {
  const { ready = [], notReady = [], ports = [{ name: "http", port: 8080, protocol: "TCP" }] } = options;
  const subset = {
    addresses: ready.map((ip) => ({ ip })),
    notReadyAddresses: notReady.map((ip) => ({ ip })),
    ports,
  };
  const subsets = options.subsets ?? (ready.length + notReady.length > 0 ? [subset] : []);
  return { apiVersion: "v1", kind: "Endpoints", metadata: buildMetadata(name, options), subsets };
}

/** Returns a distinct pod IP for each `index` below 16 million. */
export function podIP(index: number, family: "IPv4" | "IPv6" = "IPv4"): string {
  const hostNumber = index + 1;
  if (family === "IPv4")
    return `10.${(hostNumber >> 16) & 255}.${(hostNumber >> 8) & 255}.${hostNumber & 255}`;
  return `fd00::${((hostNumber >> 16) + 1).toString(16)}:${(hostNumber & 0xffff).toString(16)}`;
}

/** Formats `ms` as RFC 3339 in whole seconds, like metav1.Time. */
export function formatTimestamp(ms: number): string {
  return `${new Date(ms).toISOString().slice(0, 19)}Z`;
}
