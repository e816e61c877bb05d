import type { Cluster, Kind, Scope } from "../client/cluster.ts";
import { MAX_PAGE_BYTES, PageTooLargeError } from "../client/limits.ts";
import type { Clock } from "../util/clock.ts";

/**
 * An EndpointSlice or Endpoints can be 20 times the size of a pod, and decoding a page blocks the event loop.
 */
const PAGE_SIZES: Partial<Record<Kind, number>> = { EndpointSlice: 200, Endpoints: 200 };
const DEFAULT_PAGE_SIZE = 500;
/**
 * After a page that took `slowMs`, the page size grows by up to `maxFactor`. If duration and size are
 * proportional to it, the next page stays within `maxMs`, half the server's timeout, and within `maxBytes`.
 */
const PAGE_GROWTH = { slowMs: 1000, maxFactor: 4, maxMs: 30_000, maxBytes: MAX_PAGE_BYTES / 4 };

export function getPageSize(kind: Kind): number {
  return PAGE_SIZES[kind] ?? DEFAULT_PAGE_SIZE;
}

/**
 * Calls `visit` for every object of one paginated, consistent LIST, and returns its resourceVersion.
 * `afterPage` can stop the LIST early. With a `clock`, the page size grows while pages are slow.
 */
export async function listAll(
  cluster: Cluster,
  kind: Kind,
  scope: Scope,
  visit: (bytes: Uint8Array) => void,
  signal: AbortSignal,
  afterPage?: (version: string) => "continue" | "stop",
  clock?: Clock,
): Promise<string> {
  let limit = getPageSize(kind);
  let maxLimit = Infinity;
  let token = "";
  const partOf = {};
  for (;;) {
    signal.throwIfAborted();
    const requestedAt = clock?.now() ?? 0;
    let [objectCount, byteCount] = [0, 0];
    const countAndVisit = (bytes: Uint8Array): void => {
      objectCount++;
      byteCount += bytes.length;
      visit(bytes);
    };
    try {
      const end = await cluster.list(
        kind,
        { ...scope, limit, continue: token, partOf },
        countAndVisit,
        signal,
      );
      if (afterPage?.(end.resourceVersion) === "stop" || end.continue === "") return end.resourceVersion;
      token = end.continue;
      const growthFactor = getGrowthFactor((clock?.now() ?? 0) - requestedAt, byteCount);
      limit = Math.min(maxLimit, Math.max(limit, Math.floor(objectCount * growthFactor)));
    } catch (error) {
      if (!(error instanceof PageTooLargeError) || limit === 1) throw error;
      limit = maxLimit = Math.ceil(limit / 4);
    }
  }
}

function getGrowthFactor(durationMs: number, byteCount: number): number {
  const { slowMs, maxFactor, maxMs, maxBytes } = PAGE_GROWTH;
  return durationMs < slowMs ? 1 : Math.min(maxFactor, maxMs / durationMs, maxBytes / byteCount);
}
