import { isContentRejected, isOverQuota } from "../client/errors.ts";
import type { Clock } from "../util/clock.ts";
import type { WriteResult } from "./protocol.ts";

/**
 * `ample`: no slice create failed recently in a namespace. `short`: one did. `exhausted`: a quota keeps
 * rejecting them.
 */
type QuotaState = "ample" | "short" | "exhausted";

export const QUOTA_STATE_TTL_MS = 600_000;

/**
 * Tracks where slice creates are rejected, so that small slices do not exhaust a quota that full ones would
 * fit.
 */
export class QuotaTracker {
  readonly #clock: Clock;
  /** By namespace, oldest first. */
  readonly #rejections = new Map<string, { readonly at: number; readonly state: QuotaState }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  getState(namespace: string): QuotaState {
    const rejection = this.#rejections.get(namespace);
    return rejection && this.#clock.now() - rejection.at < QUOTA_STATE_TTL_MS ? rejection.state : "ample";
  }

  /**
   * Records the `results` of a sync. Returns true if the namespace's Services must now compact their slices.
   */
  recordResults(namespace: string, results: readonly WriteResult[], failureCount: number): boolean {
    if (failureCount === 0) return false;
    const creates = results.filter(({ write }) => write.kind === "EndpointSlice" && write.verb === "create");
    const errors = creates.flatMap((result) => (result.type === "failed" ? [result.error] : []));
    if (!errors.some((error) => isOverQuota(error) || isContentRejected(error))) return false;
    const previous = this.getState(namespace);
    const isExhausted =
      previous === "exhausted" || (previous === "short" && failureCount > 1 && errors.some(isOverQuota));
    for (const name of this.#rejections.keys())
      if (name === namespace || this.getState(name) === "ample") this.#rejections.delete(name);
    this.#rejections.set(namespace, { at: this.#clock.now(), state: isExhausted ? "exhausted" : "short" });
    return isExhausted && previous !== "exhausted";
  }
}
