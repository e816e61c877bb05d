import { parseArgs } from "node:util";
import { resolveOptions } from "../../controller/options/flags.ts";
import type { Options } from "../../controller/options/options.ts";
import type { ControllerName } from "../../reconcile/reconciler.ts";

/** The objects that one pod reconciles. */
export interface ControllerScope {
  /** The built-in controllers that it replaces. */
  readonly replaces: readonly ControllerName[];
  /** True if it manages the Services with the selector annotation. */
  readonly managesOptedIn: boolean;
  readonly namespace: string | undefined;
  readonly shard: { readonly index: number; readonly count: number };
}

const STRING_OPTION = { type: "string" } as const;

/** Parses a container's `args`. Ignores every flag that does not affect the scope, unknown ones included. */
export function parseScope(args: readonly string[]): ControllerScope {
  const options = {
    mode: STRING_OPTION,
    controllers: STRING_OPTION,
    namespace: { ...STRING_OPTION, short: "n" },
    shard: STRING_OPTION,
  };
  const { values } = parseArgs({ args: [...args], options, strict: false });
  const scopeOptions = Object.fromEntries(Object.keys(options).map((name) => [name, values[name]]));
  const { mode, controllers, namespace, shard, dryRun } = resolveOptions({
    ...scopeOptions,
    dryRun: values["dry-run"],
  } as Options);
  return {
    replaces: mode === "replace" && !dryRun ? controllers : [],
    managesOptedIn: !dryRun && controllers.includes("endpointslice-controller"),
    namespace,
    shard: shard ?? { index: 0, count: 1 },
  };
}

/** Returns true if, for some shard count, `pods` include every shard index. */
export function coversAllShards(pods: readonly ControllerScope[]): boolean {
  const getIndexes = (count: number) =>
    new Set(pods.flatMap(({ shard }) => (shard.count === count ? shard.index : [])));
  return pods.some(({ shard: { count } }) => getIndexes(count).size === count);
}
