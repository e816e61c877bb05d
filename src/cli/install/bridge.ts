import { hasCode } from "../../client/errors.ts";
import type { ApiServer } from "../../client/rest-client.ts";
import { coversAllShards } from "./controller-scope.ts";
import { pollUntilEmpty } from "./poll.ts";
import { readReleaseAnnotations } from "./release-annotations.ts";
import { listReleasePods } from "./release-pods.ts";

// The bridge is one temporary pod per shard, which a pre-upgrade hook runs with the new values.
// Helm then deletes these pods, but they keep writing until the release's pods are ready.

/** Exceeds the time that Helm takes to delete the old pods, which match the successors' selector too. */
const MIN_STABLE_MS = 60_000;

/** Resolves once each shard has a ready pod. Throws if a pod crash-loops, or after `timeoutMs`. */
export async function waitForBridge(server: ApiServer, selector: string, timeoutMs: number): Promise<void> {
  const problems = await pollUntilEmpty(timeoutMs, async () => {
    const pods = await listReleasePods(server, selector);
    const crashing = pods.find(({ state }) => state === "crashing");
    if (crashing) throw new Error(`a pod with the new values keeps crashing: ${crashing.reason}`);
    if (coversAllShards(pods.filter(({ state }) => state === "ready"))) return [];
    const unready = pods.filter(({ state }) => state !== "ready");
    return unready.length > 0
      ? unready.map(({ name, reason }) => `${name}: ${reason}`)
      : ["a shard has no pod"];
  });
  if (problems.length > 0)
    throw new Error(`timed out waiting for a ready pod with the new values: ${problems.join("; ")}`);
}

export interface Successors {
  /** The name of the release's ServiceAccount, whose annotation holds the current selector of the successors. */
  readonly account: string;
  /** The selector to use if that annotation is absent. */
  readonly selector: string;
}

/**
 * Resolves once, for `stableMs` without interruption, every shard has a ready successor, the release has no
 * writers, or the ServiceAccount is deleted.
 */
export async function waitUntilReplaced(
  server: ApiServer,
  successors: Successors,
  stableMs = MIN_STABLE_MS,
): Promise<void> {
  let stableSince = Infinity;
  await pollUntilEmpty(Infinity, async () => {
    // A deleted ServiceAccount causes a 401. So can a failing server, so a 401 must last `stableMs` too.
    const mayExit = await isReplaced(server, successors).catch((error: unknown) => hasCode(error, 401));
    stableSince = mayExit ? Math.min(stableSince, performance.now()) : Infinity;
    return performance.now() - stableSince >= stableMs ? [] : ["successors"];
  });
}

async function isReplaced(server: ApiServer, { account, selector }: Successors): Promise<boolean> {
  const { writerSelector = selector } = await readReleaseAnnotations(server, account);
  if (writerSelector === "") return true;
  return coversAllShards(
    (await listReleasePods(server, writerSelector)).filter(({ state }) => state === "ready"),
  );
}
