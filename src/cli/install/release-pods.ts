import { buildQueryPath } from "../../client/paths.ts";
import type { ApiServer } from "../../client/rest-client.ts";
import { sanitizeLine } from "../../util/text.ts";
import { type ControllerScope, parseScope } from "./controller-scope.ts";

interface PodJson {
  readonly metadata: { readonly name: string; readonly deletionTimestamp?: string };
  readonly spec: { readonly containers: readonly { readonly name: string; readonly args?: string[] }[] };
  readonly status?: {
    readonly conditions?: readonly { type: string; status: string; message?: string }[];
    readonly containerStatuses?: readonly {
      readonly restartCount: number;
      readonly lastState?: { readonly terminated?: { reason?: string; message?: string } };
    }[];
  };
}

/** A pod that runs slicekeeper. */
export interface ReleasePod extends ControllerScope {
  readonly name: string;
  readonly state: "ready" | "unready" | "crashing";
  /** If the pod is not ready: the last line of its termination message, or the message of a condition. */
  readonly reason: string;
}

/** A single restart can result from a new Role that the authorizer's cache does not include yet. */
const MIN_CRASH_LOOP_RESTARTS = 2;

/** Returns the pods that match `selector`, which is `NAMESPACE:LABELS`, except terminating ones. */
export async function listReleasePods(server: ApiServer, selector: string): Promise<ReleasePod[]> {
  const [namespace, labelSelector] = selector.split(":");
  const { items } = await server.requestJson<{ items: PodJson[] }>(
    "GET",
    buildQueryPath("Pod", { namespace, labelSelector }, {}),
  );
  return items.flatMap((pod) => (pod.metadata.deletionTimestamp ? [] : parsePod(pod)));
}

function parsePod({ metadata: { name }, spec, status }: PodJson): ReleasePod {
  const { conditions = [], containerStatuses = [] } = status ?? {};
  const isReady = conditions.some(({ type, status }) => type === "Ready" && status === "True");
  const crash = containerStatuses.find(
    ({ restartCount }) => restartCount >= MIN_CRASH_LOOP_RESTARTS,
  )?.lastState;
  const exitMessage = crash?.terminated?.message?.trim().split("\n").at(-1) ?? crash?.terminated?.reason;
  return {
    ...parseScope(spec.containers.find((container) => container.name === "slicekeeper")?.args ?? []),
    name,
    state: isReady ? "ready" : crash ? "crashing" : "unready",
    reason: sanitizeLine(exitMessage ?? conditions.findLast(({ message }) => message)?.message ?? ""),
  };
}
