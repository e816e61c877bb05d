import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { getProxyFromEnv } from "../proxy-env.ts";
import { type Cluster, type KubeconfigEntries, readKubeconfig, type User } from "./kubeconfig-file.ts";
import type { KubeConfigLike } from "./kubeconfig-like.ts";

/** The server and the user that a context selects. */
export interface Target {
  readonly server: URL;
  /** The server's URL without credentials, which is safe to log. */
  readonly url: string;
  readonly proxy: URL | undefined;
  readonly namespace: string;
  readonly cluster: Cluster;
  readonly user: User;
}

/**
 * Resolves a context. The search order is kubectl's: `kubeconfig`, KUBECONFIG, ~/.kube/config, the in-cluster
 * config.
 */
export function resolveTarget(kubeconfig?: string | KubeConfigLike, contextName?: string): Target {
  const { clusters, users, contexts, currentContext } = loadKubeconfig(kubeconfig);
  const name = contextName || currentContext;
  if (contexts.length === 0 && !name)
    throw new Error("the kubeconfig has no contexts: is it the right file?");
  if (!name) throw new Error("the kubeconfig has no current-context: choose one with --context");
  const context = getEntry("context", contexts, name, " that names a cluster");
  const cluster = getEntry("cluster", clusters, context.cluster, " that names a server");
  const server = parseUrl(describeField(cluster, "server"), cluster.server, ["https", "http"]);
  return {
    server,
    url: server.origin + server.pathname.replace(/\/+$/, ""),
    proxy: getProxyUrl(cluster, server),
    namespace: context.namespace?.trim() || "default",
    cluster,
    user: context.user ? getEntry("user", users, context.user) : { name: "anonymous" },
  };
}

export interface Impersonation {
  /** The user to impersonate. It overrides any impersonation in the kubeconfig. */
  readonly as?: string | undefined;
  readonly asGroup?: readonly string[] | undefined;
}

export function applyImpersonation(target: Target, { as, asGroup = [] }: Impersonation): Target {
  if (as === undefined) {
    if (asGroup.length > 0) throw new TypeError("impersonating a group (--as-group) requires a user (--as)");
    return target;
  }
  const groups = asGroup.map((group) => ["Impersonate-Group", group] as const);
  return { ...target, user: { ...target.user, impersonateUser: as, impersonation: groups } };
}

function getProxyUrl(cluster: Cluster, server: URL): URL | undefined {
  const schemes = ["https", "http", "socks5", "socks5h"];
  if (cluster.proxyUrl) return parseUrl(describeField(cluster, "proxy-url"), cluster.proxyUrl, schemes);
  const envProxy = getProxyFromEnv(server);
  return envProxy && parseUrl(envProxy.variable, envProxy.url, schemes);
}

function describeField({ name }: Cluster, field: string): string {
  return `the ${field} of cluster ${JSON.stringify(name)}`;
}

function loadKubeconfig(kubeconfig?: string | KubeConfigLike): KubeconfigEntries {
  if (typeof kubeconfig === "object") return kubeconfig as KubeConfig;
  if (kubeconfig) return readKubeconfig(kubeconfig);
  const candidates = process.env.KUBECONFIG || join(homedir(), ".kube", "config");
  const files = candidates.split(delimiter).filter((file) => existsSync(file));
  if (files.length > 0) return mergeKubeconfigs(files.map(readKubeconfig));
  if (!process.env.KUBERNETES_SERVICE_HOST) {
    throw new Error(`no kubeconfig found at ${candidates}, and this is not a pod: pass --kubeconfig`);
  }
  const inCluster = new KubeConfig();
  inCluster.loadFromCluster();
  // client-node selects plain HTTP for ports 80, 8080 and 8001. client-go always uses HTTPS.
  inCluster.clusters = inCluster.clusters.map((cluster) => ({
    ...cluster,
    server: cluster.server.replace(/^http:/, "https:"),
  }));
  return inCluster;
}

/** Concatenates `files`. Lookups return the first entry with a name, so the first file takes precedence. */
function mergeKubeconfigs(files: readonly KubeconfigEntries[]): KubeconfigEntries {
  return {
    clusters: files.flatMap((file) => file.clusters),
    users: files.flatMap((file) => file.users),
    contexts: files.flatMap((file) => file.contexts),
    currentContext: files.find((file) => file.currentContext)?.currentContext,
  };
}

function getEntry<Entry extends { name: string }>(
  entryType: string,
  entries: readonly Entry[],
  name: string,
  requirement = "",
): Entry {
  const match = entries.find((entry) => entry.name === name);
  if (!match) throw new Error(`the kubeconfig has no ${entryType} ${JSON.stringify(name)}${requirement}`);
  return match;
}

/** The error omits `value`, because a URL can contain a password. */
function parseUrl(description: string, value: string, schemes: readonly string[]): URL {
  const url = URL.canParse(value) ? new URL(value) : undefined;
  if (url && schemes.includes(url.protocol.slice(0, -1))) return url;
  const expected = schemes.map((scheme) => `${scheme}://`).join(" or ");
  throw new Error(`${description} is not a valid ${expected} URL`);
}
