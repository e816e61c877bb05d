import { type Clock, sleep } from "../../util/clock.ts";
import type { Finding } from "../check/check-snapshot.ts";
import { type ControllerConfig, findDifferences } from "../check/differences.ts";
import { groupFindings } from "../check/group-findings.ts";
import type { Snapshot, Subject } from "../snapshot.ts";

/** How long a difference must persist to be reported. Equals the default of `check --wait`. */
export const DRIFT_THRESHOLD_MS = 10_000;
/** The maximum fraction of time spent on one Service, because a check blocks the latency measurements. */
const MAX_DUTY_CYCLE = 0.005;

interface DriftListener {
  onDrift(inspected: Subject, findings: readonly Finding[]): void;
  onRecovery(key: string): void;
}

interface ServiceState {
  readonly nextCheckAt: number;
  /** Keyed by endpoint. */
  readonly differences: ReadonlyMap<string, { readonly signature: string; since: number }>;
  readonly isReported: boolean;
}

/** Checks the Services that have changed, and reports those whose differences persist. */
export class DriftDetector {
  readonly #snapshot: Snapshot;
  readonly #config: ControllerConfig;
  readonly #clock: Clock;
  readonly #listener: DriftListener;
  readonly #dirtyKeys = new Set<string>();
  readonly #states = new Map<string, ServiceState>();

  constructor(snapshot: Snapshot, config: ControllerConfig, clock: Clock, listener: DriftListener) {
    this.#snapshot = snapshot;
    this.#config = config;
    this.#clock = clock;
    this.#listener = listener;
  }

  /** The number of reported Services that have not recovered. */
  get driftedServiceCount(): number {
    return [...this.#states.values()].filter(({ isReported }) => isReported).length;
  }

  markDirty(key: string): void {
    this.#dirtyKeys.add(key);
  }

  /** Restarts the timer of every difference, which may have been resolved during a watch failure. */
  resetTimers(): void {
    for (const { differences } of this.#states.values())
      for (const difference of differences.values()) difference.since = Infinity;
  }

  async checkDirtyServices(signal: AbortSignal): Promise<void> {
    const clock = this.#clock;
    for (const [key, { nextCheckAt, differences, isReported }] of this.#states) {
      if (nextCheckAt > clock.now() || isReported) continue;
      if (differences.size > 0) this.#dirtyKeys.add(key);
      else this.#states.delete(key);
    }
    for (const key of [...this.#dirtyKeys]) {
      if (signal.aborted) return;
      if ((this.#states.get(key)?.nextCheckAt ?? 0) > clock.now()) continue;
      this.#dirtyKeys.delete(key);
      this.#checkService(key);
      await sleep(clock, 0);
    }
  }

  #checkService(key: string): void {
    const now = this.#clock.now();
    const inspected = this.#snapshot.getSubject(key);
    const serviceRef = { namespace: inspected.namespace, service: inspected.name };
    const findings = findDifferences(this.#snapshot, inspected, this.#config).map((difference) => ({
      ...serviceRef,
      ...difference,
    }));
    const oldState = this.#states.get(key);
    const differences = new Map<string, { signature: string; since: number }>();
    const persistentFindings: Finding[] = [];
    for (const [endpoint, { signature, findings: endpointFindings }] of groupFindings(
      this.#snapshot,
      findings,
    )) {
      const previous = oldState?.differences.get(endpoint);
      const since = previous?.signature === signature ? Math.min(previous.since, now) : now;
      differences.set(endpoint, { signature, since });
      if (now - since >= DRIFT_THRESHOLD_MS) persistentFindings.push(...endpointFindings);
    }
    const isUnresolved =
      oldState?.isReported === true &&
      [...differences.keys()].some((endpoint) => oldState.differences.has(endpoint));
    const isReported = persistentFindings.length > 0 || isUnresolved;
    this.#states.set(key, {
      nextCheckAt: now + (this.#clock.now() - now) / MAX_DUTY_CYCLE,
      differences,
      isReported,
    });
    if (isReported && !oldState?.isReported) this.#listener.onDrift(inspected, persistentFindings);
    if (!isReported && oldState?.isReported) this.#listener.onRecovery(key);
  }
}
