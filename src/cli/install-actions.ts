import { hasCode } from "../client/errors.ts";
import type { FlagOptions } from "../controller/options/options.ts";
import { requireNamespace } from "../inspect/input-source.ts";
import { sanitizeLine } from "../util/text.ts";
import { type Successors, waitForBridge, waitUntilReplaced } from "./install/bridge.ts";
import { parseScope } from "./install/controller-scope.ts";
import { optOut } from "./install/opt-out.ts";
import { pollUntilEmpty } from "./install/poll.ts";
import { readReleaseAnnotations } from "./install/release-annotations.ts";
import { listReleasePods } from "./install/release-pods.ts";
import { verifyTakeover } from "./install/takeover-check.ts";
import { withServer } from "./with-server.ts";

export interface OptOutFlags {
  readonly kubeconfig?: string;
  readonly context?: string;
  readonly namespace?: string;
  readonly allNamespaces?: true;
  readonly dryRun?: true;
  readonly wait?: number;
}

export interface HookFlags {
  readonly kubeconfig?: string;
  readonly releaseAccount: string;
  readonly pods: string;
  readonly leaving?: true;
  readonly bridge?: string;
  readonly wait?: number;
}

const DEFAULT_WAIT_MS = 60_000;
/** The timeout for the authorizer's cache to include the hook's newly created Role. */
const RBAC_PROPAGATION_TIMEOUT_MS = 10_000;

/** Resolves to the exit code. */
export function runOptOut(name: string | undefined, flags: OptOutFlags): Promise<number> {
  return withServer(flags, async (server) => {
    const namespace = flags.allNamespaces ? undefined : (flags.namespace ?? server.namespace);
    await requireNamespace(server, namespace);
    let hasOutput = false;
    const printStatus = (service: string, text: string): void => {
      hasOutput = true;
      console.log(sanitizeLine(`${service} ${text}`));
    };
    const { dryRun = false, wait: timeoutMs = DEFAULT_WAIT_MS } = flags;
    const isDone = await optOut(server, { namespace, name, dryRun, timeoutMs, printStatus });
    const messagePrefix = name ? `No Service ${name}` : "No Service";
    if (!hasOutput)
      console.log(`${messagePrefix}${namespace ? ` in the namespace ${namespace}` : ""} is opted in.`);
    return isDone ? 0 : 1;
  });
}

export function runChartHook(runArgs: readonly string[], flags: HookFlags): Promise<void> {
  const scope = parseScope(runArgs);
  return withServer(flags, async (server) => {
    const readAnnotations = () => readReleaseAnnotations(server, flags.releaseAccount);
    await pollUntilEmpty(RBAC_PROPAGATION_TIMEOUT_MS, () =>
      readAnnotations().then(
        () => [],
        (error: unknown) => (hasCode(error, 403) ? [error] : []),
      ),
    );
    const recordedArgs = (await readAnnotations()).scopeArgs;
    const runningScopes =
      recordedArgs === undefined
        ? await listReleasePods(server, flags.pods)
        : recordedArgs === ""
          ? []
          : [parseScope(recordedArgs.split(" "))];
    // Opted-in Services need a writer even if the release currently has no pod.
    if (flags.leaving)
      await verifyTakeover(server, [...runningScopes, { ...scope, replaces: [] }], undefined);
    else await verifyTakeover(server, runningScopes, scope);
    if (flags.bridge) await waitForBridge(server, flags.bridge, flags.wait ?? DEFAULT_WAIT_MS);
  });
}

export function waitForSuccessors(successors: Successors, options: FlagOptions): Promise<void> {
  return withServer(options, (server) => waitUntilReplaced(server, successors));
}
