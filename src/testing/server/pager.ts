import type { PageEnd, PageRequest } from "../../client/cluster.ts";
import { ApiError } from "../../client/errors.ts";
import type { Clock } from "../../util/clock.ts";
import type { StoredObject } from "./stored.ts";

export interface Snapshot {
  readonly objects: readonly StoredObject[];
  readonly resourceVersion: string;
}

/** kube-apiserver compacts etcd every five minutes, which expires continue tokens. */
const TOKEN_TTL_MS = 300_000;

/** Paginates a list. All pages come from the snapshot taken for the first one. */
export class Pager {
  readonly #clock: Clock;
  readonly #snapshots = new Map<number, Snapshot & { readonly expiresAt: number }>();
  #lastSnapshotId = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  getPage(request: PageRequest, takeSnapshot: () => Snapshot): PageEnd & Snapshot {
    const now = this.#clock.now();
    for (const [id, { expiresAt }] of this.#snapshots) if (expiresAt <= now) this.#snapshots.delete(id);

    const [id = ++this.#lastSnapshotId, start = 0] = request.continue
      ? request.continue.split(":").map(Number)
      : [];
    const snapshot = request.continue
      ? this.#snapshots.get(id)
      : { ...takeSnapshot(), expiresAt: now + TOKEN_TTL_MS };
    if (!snapshot) throw new ApiError(410, "Expired", "the continue token is too old");

    const end = start + (request.limit || snapshot.objects.length);
    const hasMore = end < snapshot.objects.length;
    if (hasMore) this.#snapshots.set(id, snapshot);
    else this.#snapshots.delete(id);
    const { objects, resourceVersion } = snapshot;
    return { objects: objects.slice(start, end), resourceVersion, continue: hasMore ? `${id}:${end}` : "" };
  }

  expireAll(): void {
    this.#snapshots.clear();
  }
}
