import { type Controller, createController, type Options } from "../../../src/index.ts";
import { FaultyCluster, MemoryCluster } from "../../../src/testing/index.ts";
import { systemClock } from "../../../src/util/clock.ts";
import { Fleet } from "../../workload/fleet.ts";
import { LatencyRecorder } from "../../workload/latency-recorder.ts";
import { type Driver, generateReplacementSteps } from "../../workload/scenarios.ts";
import type { Layout } from "../../workload/shapes.ts";
import { MemoryDriver } from "./memory-driver.ts";
import { excludeClusterTime, Stopwatch } from "./stopwatch.ts";

export const TIMEOUT_MS = 120_000;
const CHANGE_INTERVAL_MS = 1001;

/** The EndpointSlice controller on a populated in-memory cluster, timed by a stopwatch. */
export class MemoryEnv {
  readonly stopwatch = new Stopwatch();
  readonly fleet: Fleet;
  readonly recorder: LatencyRecorder;
  /** Applies changes with the stopwatch paused. */
  readonly driver: Driver;
  readonly cluster: MemoryCluster;
  readonly network: FaultyCluster;
  readonly controller: Controller;
  /** The number of watches that the controller has opened. One follows each complete list. */
  watchCount = 0;
  #onWrite = (): void => {};
  #replacementCount = 0;
  #skippedMs = 0;

  constructor(layout: Layout, options: Options = {}) {
    const { stopwatch } = this;
    const { clock = systemClock } = options;
    const cluster = new MemoryCluster({ clock: stopwatch.wrapClock(clock) });
    // A virtual clock skips idle time, so the stopwatch adds the processing time.
    const now = clock === systemClock ? () => stopwatch.now() : () => clock.now() + stopwatch.now();
    this.fleet = new Fleet(layout);
    this.recorder = new LatencyRecorder(this.fleet, now);
    const driver = new MemoryDriver(cluster, this.fleet);
    driver.populate();
    this.driver = {
      advance: (fleetPod, stage) => stopwatch.exclude(() => driver.advance(fleetPod, stage)),
      createReadyPod: (fleetPod) => stopwatch.exclude(() => driver.createReadyPod(fleetPod)),
      forceDeletePod: (fleetPod) => stopwatch.exclude(() => driver.forceDeletePod(fleetPod)),
      swapSelector: (app) => stopwatch.exclude(() => driver.swapSelector(app)),
      setMetricsPort: (app, port) => stopwatch.exclude(() => driver.setMetricsPort(app, port)),
    };
    for (const fleetPod of this.fleet.listPods()) this.recorder.expect(fleetPod, "ready");
    cluster.subscribe("EndpointSlice", (type, slice) => {
      this.recorder.observe(type, slice);
      this.#onWrite();
    });
    this.cluster = cluster;
    this.network = new FaultyCluster(cluster);
    this.controller = createController({
      cluster: excludeClusterTime(this.network, stopwatch, clock, () => this.watchCount++),
      controllers: ["endpointslice-controller"],
      leaderElection: false,
      // Changes arrive far faster here than in a real cluster, and waiting for the write budget is not CPU
      // cost.
      writeBudget: 0,
      ...options,
      clock: {
        now: () => clock.now() + this.#skippedMs,
        after: (ms, run) => clock.after(ms, run),
        random: () => clock.random(),
      },
    });
  }

  async start(): Promise<void> {
    await this.controller.start();
    await this.waitUntilObserved();
    this.stopwatch.exclude(() => this.recorder.takeSamples());
  }

  /**
   * Replaces one pod, applying each change as soon as the previous one is observed. The controller's clock
   * advances by `CHANGE_INTERVAL_MS` between changes, so none is batched.
   */
  async replacePod(): Promise<void> {
    const steps = generateReplacementSteps(this.fleet, this.fleet.getApp(this.#replacementCount++));
    const applyNextStep = (): boolean => {
      const { done, value } = steps.next();
      if (done) return false;
      this.#skippedMs += CHANGE_INTERVAL_MS;
      this.recorder.expect(...value);
      this.driver.advance(...value);
      return true;
    };
    while (this.stopwatch.exclude(applyNextStep)) await this.waitUntilObserved();
  }

  /** Resolves at the slice write that makes `condition` true. By default, waits for all pending changes. */
  waitUntilObserved(condition = () => this.recorder.pendingCount === 0): Promise<void> {
    return this.stopwatch.exclude(async () => {
      if (condition()) return;
      await new Promise<void>((resolve, reject) => {
        const timer = setTimeout(() => reject(new Error("timed out waiting for a slice write")), TIMEOUT_MS);
        this.#onWrite = () => {
          if (!condition()) return;
          clearTimeout(timer);
          resolve();
        };
      });
    });
  }

  /** Stops the controller. Throws if the slices differ from the expected state or ever had a gap. */
  async finish(): Promise<void> {
    await this.controller.stop();
    const mismatch =
      this.recorder.findMismatch() ?? (this.recorder.gapCount > 0 && `${this.recorder.gapCount} gaps`);
    if (mismatch) throw new Error(`the slices differ from the expected state: ${mismatch}`);
  }
}
