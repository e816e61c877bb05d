import type { Duration, FlagOptions, Optional } from "../../controller/options/options.ts";
import { parseDuration, parseOption } from "../../controller/options/parsers.ts";
import { systemClock } from "../../util/clock.ts";
import {
  type ChoiceOptions,
  getOption,
  loadFiles,
  parseServiceFilter,
  requireNamespace,
  withCluster,
} from "../input-source.ts";
import { Snapshot } from "../snapshot.ts";
import { checkCluster } from "./check-live.ts";
import { checkSnapshot, isEmptyReport, type Report } from "./check-snapshot.ts";

export interface CheckOptions
  extends ChoiceOptions,
    Optional<Pick<FlagOptions, "controllers" | "mirroringMaxEndpointsPerSubset">> {
  /** Only this Service: `NAME` or `NAMESPACE/NAME`. */
  readonly service?: string | undefined;
  /** How long a difference must persist before it is reported. @default "10s" */
  readonly wait?: Duration | undefined;
  /** Called before the wait, if the first snapshot has differences. */
  readonly onWait?: (() => void) | undefined;
}

/** Compares the published endpoints with the desired state, as `slicekeeper check` does. Read-only. */
export async function check(options: CheckOptions = {}): Promise<Report> {
  const { files, clock = systemClock, onWait } = options;
  const config = {
    ...parseServiceFilter(options.service, options),
    networkCidrs: getOption(options, "networkCidrs"),
    controllers: getOption(options, "controllers") ?? [],
    mirroringMaxEndpointsPerSubset: getOption(options, "mirroringMaxEndpointsPerSubset") ?? Infinity,
    waitMs: parseOption("wait", parseDuration, options.wait ?? "10s"),
  };
  const { name, labels } = config;
  const target = name ? `Service ${JSON.stringify(name)}` : labels ? "Service with those labels" : "Service";
  if (files) {
    const snapshot = new Snapshot(config.networkCidrs);
    await loadFiles(files, config.namespace, snapshot);
    const report = checkSnapshot(snapshot, config);
    if (!isEmptyReport(report) || !(config.namespace || name || labels)) return report;
    const namespaceSuffix = config.namespace ? ` in the namespace ${config.namespace}` : "";
    throw new Error(`nothing to compare: the input has no ${target}${namespaceSuffix}`);
  }
  return withCluster(options, async (cluster, contextNamespace) => {
    const namespace = config.namespace ?? (name && contextNamespace);
    const report = await checkCluster(cluster, { ...config, namespace, clock, onWait });
    if (!isEmptyReport(report) || !(namespace || labels)) return report;
    await requireNamespace(cluster, namespace);
    const notFoundMessage = `there is no ${target}${namespace ? ` in the namespace ${namespace}` : ""}`;
    if (name) throw new Error(notFoundMessage);
    return { ...report, unchecked: [`anything: ${notFoundMessage}`] };
  });
}
