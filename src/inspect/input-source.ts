import { parseTerms } from "../api/selector.ts";
import type { Impersonation } from "../client/auth/kubeconfig.ts";
import type { Cluster } from "../client/cluster.ts";
import { FLAGS } from "../controller/options/flags.ts";
import type { FlagOptions, HostOptions, Optional } from "../controller/options/options.ts";
import { parseOption } from "../controller/options/parsers.ts";
import { guardLogger } from "../util/logger.ts";
import type { ServiceFilter } from "./service-filter.ts";
import type { Snapshot } from "./snapshot.ts";

/** The cluster or the files to inspect. */
export interface InspectOptions
  extends Optional<Pick<FlagOptions, "kubeconfig" | "context" | "namespace" | "networkCidrs">>,
    Optional<Pick<HostOptions, "cluster" | "logger" | "signal" | "clock">>,
    Impersonation {
  /** Read these files or directories instead of a cluster. */
  readonly files?: readonly string[] | undefined;
}

export interface ChoiceOptions extends InspectOptions {
  /** Only the Services with these labels, in kubectl's syntax. */
  readonly selector?: string | undefined;
}

/** Matches `svc/web` as in kubectl, or `shop/web` as in the controller's logs. */
const QUALIFIED_NAME = /^(?:(?:svc|services?)\/|([a-z0-9-]+)\/)?(.*)$/s;
const WORKLOAD = /^(deploy|deployment|statefulset|daemonset)(s|\.apps)?\//;

export function getOption<Name extends keyof FlagOptions>(
  options: Optional<Pick<FlagOptions, NoInfer<Name>>>,
  name: Name,
) {
  const { parse, defaultValue } = FLAGS[name];
  const value = options[name] ?? defaultValue;
  type Parsed = ReturnType<(typeof FLAGS)[Name]["parse"]>;
  return value === undefined ? undefined : (parseOption<unknown>(name, parse, value) as Parsed);
}

export function parseServiceFilter(service: string | undefined, options: ChoiceOptions): ServiceFilter {
  const namespaceOption = getOption(options, "namespace");
  const [, namespace = namespaceOption, name] =
    service === undefined ? [] : (QUALIFIED_NAME.exec(service) ?? []);
  if (namespaceOption && namespace !== namespaceOption)
    throw new TypeError(`${service} is not in the namespace ${namespaceOption}`);
  if (WORKLOAD.test(service ?? ""))
    throw new TypeError(`${service} is not a Service; for a namespace of that name, use -n`);
  if (name === "") throw new TypeError("the name is empty");
  const { selector } = options;
  const labels =
    selector === undefined
      ? undefined
      : parseOption("selector", (value) => parseTerms(String(value)).requirements, selector);
  return { namespace, name, labels };
}

export async function loadFiles(
  files: readonly string[],
  namespace: string | undefined,
  snapshot: Snapshot,
): Promise<void> {
  await (await import("./manifests/read-files.ts")).readFiles(files, namespace, snapshot);
}

/**
 * Calls `callback` with the cluster and the namespace of the kubeconfig context, then closes any connection
 * it opened.
 */
export async function withCluster<T>(
  { cluster, kubeconfig, context, logger, signal, as, asGroup }: InspectOptions,
  callback: (cluster: Cluster, namespace: string) => Promise<T>,
): Promise<T> {
  if (cluster) return callback(cluster, "default");
  const { connect } = await import("../client/rest-client.ts");
  const server = await connect({
    kubeconfig,
    context,
    logger: logger && guardLogger(logger),
    signal,
    as,
    asGroup,
    compress: true,
  });
  return callback(server, server.namespace).finally(() => server.close());
}

/** Throws if `namespace` does not exist. A list request in such a namespace succeeds with no items. */
export async function requireNamespace(cluster: Cluster, namespace: string | undefined): Promise<void> {
  if (namespace && (await cluster.mayHaveNamespace?.(namespace)) === false)
    throw new Error(`the namespace ${namespace} does not exist`);
}
