import { availableParallelism } from "node:os";
import { DEFAULT_PACKING } from "../../planner/packing.ts";
import { DEFAULT_SIZES, type Settings } from "../settings.ts";
import type { FlagOptions, HostOptions, Options } from "./options.ts";
import * as parse from "./parsers.ts";

interface ResolvedOptions extends Settings {
  readonly kubeconfig: FlagOptions["kubeconfig"];
  readonly context: string | undefined;
  readonly port: number | undefined;
  readonly bindAddress: string;
  readonly profiling: boolean;
}

export interface Flag<T> {
  /** The flag and its placeholder, as shown in the help. */
  readonly usage: string;
  readonly help: string;
  readonly parse: parse.Parser<T>;
  /** The default, in command-line syntax. */
  readonly defaultValue?: string;
}

function defineFlag<T>(usage: string, parser: parse.Parser<T>, help: string, defaultValue?: string): Flag<T> {
  return { usage, help, parse: parser, defaultValue };
}

const parseKubeconfig: parse.Parser<FlagOptions["kubeconfig"]> = (value) =>
  typeof value === "object" ? (value as FlagOptions["kubeconfig"]) : parse.parseText(value);
const parseConcurrency = parse.createIntegerParser(1, 1000);

/**
 * The flag, parser and default of every option. The CLI, the module and the test of the reference read this
 * table.
 */
// biome-ignore format: one row per flag
export const FLAGS: { readonly [Name in keyof FlagOptions]-?: Flag<ResolvedOptions[Name]> } = {
  kubeconfig: defineFlag("--kubeconfig <file>", parseKubeconfig, "the kubeconfig; by default KUBECONFIG, ~/.kube/config, then the pod's ServiceAccount"),
  context: defineFlag("--context <name>", parse.parseText, "the kubeconfig context; by default current-context"),
  controllers: defineFlag("--controllers <names>", parse.parseControllers, `any of ${parse.CONTROLLERS.join(", ")}; * is all, and -name excludes one`, "*"),
  mode: defineFlag("--mode <mode>", parse.createEnumParser("replace", "alongside"), "replace, or alongside to manage only Services with the slicekeeper/selector annotation", "replace"),
  dryRun: defineFlag("--dry-run [bool]", parse.parseBoolean, "write nothing and take no Lease, and measure the running controller", "false"),
  namespace: defineFlag("-n, --namespace <name>", parse.parseNamespace, "manage this namespace only"),
  shard: defineFlag("--shard <I/N>", parse.parseShard, "manage only the namespaces that hash to shard I of N, counting from 0"),
  networkCidrs: defineFlag("--network-cidrs <cidrs>", parse.parseCidrs, "the CIDRs of secondary-network addresses that may be published; by default none"),
  leaderElection: defineFlag("--leader-elect [bool]", parse.parseBoolean, "write only while holding a Lease", "true"),
  leaseDuration: defineFlag("--leader-elect-lease-duration <duration>", parse.parseDuration, "how long standbys wait after the last renewal; the leader extends it while renewals are slow", "6s"),
  renewDeadline: defineFlag("--leader-elect-renew-deadline <duration>", parse.parseDuration, "how long the leader writes after its last renewal, unless a renewal is in flight or a read confirms that it holds the Lease", "4s"),
  retryPeriod: defineFlag("--leader-elect-retry-period <duration>", parse.parseDuration, "how often the Lease is renewed", "1s"),
  leaseName: defineFlag("--leader-elect-resource-name <name>", parse.parseObjectName, "the Lease; by default slicekeeper, followed by the mode or controllers, namespace and shard"),
  leaseNamespace: defineFlag("--leader-elect-resource-namespace <name>", parse.parseNamespace, "the namespace of the Lease", "kube-system"),
  maxEndpointsPerSlice: defineFlag("--max-endpoints-per-slice <n>", parse.createIntegerParser(1, 1000), `fill every slice to this size; by default ${DEFAULT_PACKING.smallFill}, and ${DEFAULT_PACKING.largeFill} in larger Services`),
  mirroringMaxEndpointsPerSubset: defineFlag("--mirroring-max-endpoints-per-subset <n>", parse.createIntegerParser(1, 1000), "maximum addresses mirrored from a subset", "1000"),
  concurrentServiceEndpointSyncs: defineFlag("--concurrent-service-endpoint-syncs <n>", parseConcurrency, "maximum concurrent syncs of the EndpointSlice controller", "50"),
  mirroringConcurrentServiceEndpointSyncs: defineFlag("--mirroring-concurrent-service-endpoint-syncs <n>", parseConcurrency, "maximum concurrent syncs of the mirroring controller", "50"),
  concurrentEndpointSyncs: defineFlag("--concurrent-endpoint-syncs <n>", parseConcurrency, "maximum concurrent syncs of the Endpoints controller", "50"),
  endpointsliceUpdatesBatchPeriod: defineFlag("--endpointslice-updates-batch-period <duration>", parse.parseDuration, "how long pod changes are batched before slices are written", "0s"),
  mirroringEndpointsliceUpdatesBatchPeriod: defineFlag("--mirroring-endpointslice-updates-batch-period <duration>", parse.parseDuration, "how long Endpoints changes are batched before they are mirrored", "0s"),
  endpointUpdatesBatchPeriod: defineFlag("--endpoint-updates-batch-period <duration>", parse.parseDuration, "how long pod changes are batched before Endpoints are written", "0s"),
  minResyncPeriod: defineFlag("--min-resync-period <duration>", parse.parseDuration, "resync every Service at intervals of 1 to 2 times this value; 0 disables resyncs", "12h"),
  kubeApiQps: defineFlag("--kube-api-qps <n>", parse.parseRate, "maximum writes per second; by default no limit, or 20 if a burst is given"),
  kubeApiBurst: defineFlag("--kube-api-burst <n>", parse.createIntegerParser(1, 1e6), "writes allowed in a burst under that limit; by default 30"),
  maxWritesInFlight: defineFlag("--max-writes-in-flight <n>", parse.createIntegerParser(1, 1000), "maximum concurrent write requests; stalled requests count against a separate limit of 12 times this value", "64"),
  writeBudget: defineFlag("--write-budget <bytes>", parse.parseBytes, "maximum slice bytes written per second, multiplied by the Node count; 0 is no limit", "1G"),
  workers: defineFlag("--workers <n>", parse.createIntegerParser(0, 64), "maximum worker threads, 0 for none; by default one less than the CPUs, from 1 to 4"),
  poolThreshold: defineFlag("--pool-threshold <n>", parse.createIntegerParser(0, 1e9), "minimum endpoint count at which a job runs on a worker thread", "10000"),
  queueShards: defineFlag("--queue-shards <n>", parse.createIntegerParser(1, 1024), "number of partitions of the workqueues and indexes; unrelated to --shard", "16"),
  port: defineFlag("--port <n>", parse.createIntegerParser(0, 65535), "serve /healthz, /readyz and /metrics on this port; 0 picks a free port"),
  bindAddress: defineFlag("--bind-address <ips>", parse.parseText, "the listening addresses, comma-separated", "127.0.0.1"),
  profiling: defineFlag("--profiling [bool]", parse.parseBoolean, "also serve /debug/cpu and /debug/heap, to loopback only", "false"),
};

const HOST_OPTIONS: (keyof HostOptions)[] = ["managedBy", "cluster", "logger", "registry", "signal", "clock"];

/** Validates `options` and applies the defaults. Error messages name each option by `formatName`. */
export function resolveOptions(
  options: Options,
  formatName: (option: keyof FlagOptions) => string = String,
): ResolvedOptions {
  for (const name of Object.keys(options)) {
    if (!Object.hasOwn(FLAGS, name) && !HOST_OPTIONS.some((hostOption) => hostOption === name))
      throw new TypeError(`unknown option ${name}`);
  }
  const parseIfSet = <T>(name: string, parser: parse.Parser<T>, value: unknown): T | undefined =>
    value === undefined ? undefined : parse.parseOption(name, parser, value);
  const managedBy = parseIfSet("managedBy", parse.parseManagedBy, options.managedBy);
  const entries = (Object.keys(FLAGS) as (keyof FlagOptions)[]).map((name) => {
    const value = options[name] ?? FLAGS[name].defaultValue;
    if (name === "controllers" && managedBy && Array.isArray(value) && value.length === 0) return [name, []];
    return [name, parseIfSet<unknown>(formatName(name), FLAGS[name].parse, value)];
  });
  const resolved = Object.fromEntries(entries) as Omit<ResolvedOptions, "workers"> & { workers?: number };

  const { leaseDuration, renewDeadline, retryPeriod, mode, controllers } = resolved;
  if (!(leaseDuration > renewDeadline && renewDeadline > retryPeriod && retryPeriod > 0)) {
    const names = ["leaseDuration", "renewDeadline", "retryPeriod"] as const;
    const durations = names.map((name) => `${formatName(name)} (${resolved[name] / 1000}s)`);
    throw new TypeError(`leader election requires ${durations.join(" > ")} > 0`);
  }
  if (mode === "alongside" && !controllers.includes("endpointslice-controller")) {
    const [modeName, controllersName] = [formatName("mode"), formatName("controllers")];
    throw new TypeError(`${modeName} alongside needs endpointslice-controller in ${controllersName}`);
  }
  if (resolved.namespace && resolved.shard) {
    const names = `${formatName("namespace")} and ${formatName("shard")}`;
    throw new TypeError(`${names} exclude each other: a namespace is never split`);
  }
  if (managedBy && resolved.dryRun)
    throw new TypeError("dryRun and managedBy are mutually exclusive: a dry run publishes nothing");
  if (options.cluster && options.kubeconfig)
    throw new TypeError("give either cluster or kubeconfig, not both");
  const workers = resolved.workers ?? Math.min(4, Math.max(1, availableParallelism() - 1));
  return { ...resolved, managedBy, sizes: DEFAULT_SIZES, workers };
}
