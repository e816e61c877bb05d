import { type Kind, RESOURCES, type Ref, type Scope } from "./cluster.ts";

export function buildCollectionPath(kind: Kind, namespace = ""): string {
  const { apiVersion, plural } = RESOURCES[kind];
  const root = apiVersion === "v1" ? "/api/v1" : `/apis/${apiVersion}`;
  return namespace && kind !== "Node"
    ? `${root}/namespaces/${encodeSegment(namespace)}/${plural}`
    : `${root}/${plural}`;
}

export function buildObjectPath(kind: Kind, ref: Ref): string {
  return `${buildCollectionPath(kind, ref.namespace)}/${encodeSegment(ref.name)}`;
}

/** Returns the path and query of a list or a watch. Empty `parameters` are omitted. */
export function buildQueryPath(
  kind: Kind,
  scope: Scope,
  parameters: Record<string, string | number | undefined>,
): string {
  const fieldSelector = scope.name && `metadata.name=${scope.name.replace(/[\\,=]/g, "\\$&")}`;
  const query = new URLSearchParams();
  const allParameters = { ...parameters, labelSelector: scope.labelSelector, fieldSelector };
  for (const [key, value] of Object.entries(allParameters)) if (value) query.set(key, String(value));
  return `${buildCollectionPath(kind, scope.namespace)}?${query}`;
}

/** Escapes `name`, and throws if it could change the route. The server unescapes a path before routing it. */
function encodeSegment(name: string): string {
  if (name === "" || name === "." || name === ".." || name.includes("/")) {
    throw new Error(`${JSON.stringify(name)} is not a valid name`);
  }
  return encodeURIComponent(name);
}

const DEFAULT_PORTS: Readonly<Record<string, number>> = { "http:": 80, "https:": 443 };
const SOCKS_PORT = 1080;

/** Returns the host and port of a URL. The port defaults to that of its scheme. */
export function getHostPort({ hostname, port, protocol }: URL): { host: string; port: number } {
  return {
    host: hostname.replace(/^\[|\]$/g, ""),
    port: Number(port || (DEFAULT_PORTS[protocol] ?? SOCKS_PORT)),
  };
}
