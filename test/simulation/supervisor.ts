import type { Kind } from "../../src/client/cluster.ts";
import type { Fault, Request } from "../../src/testing/index.ts";
import type { Random } from "../support/random.ts";
import { Instance, type InstanceContext, isWrite } from "./instance.ts";

export const WATCHED_KINDS = ["Service", "Pod", "Node", "EndpointSlice", "Endpoints"] as const;

export const REQUEST_FAULTS = [
  "definiteFailure",
  "lateReply",
  "lostReply",
  "slowRequest",
  "lateCommit",
  "crash",
] as const;

/** The request timeout of a Cluster, and the maximum delay before the server commits a write. */
const DEADLINE_MS = 10_000;
const MAX_COMMIT_DELAY_MS = 60_000;

/** Starts and restarts the controller instances, and injects faults into their requests. */
export class Supervisor {
  /** The faults that a request can get, and their probability. */
  requestFaults: readonly (typeof REQUEST_FAULTS)[number][] = [];
  requestFaultRate = 0;
  /** Called for each write that gets a fault, and for some consistent reads. */
  onRace: (request: Request) => void = () => {};
  onStart: (instance: Instance) => void = () => {};
  readonly #context: InstanceContext;
  readonly #random: Random;
  readonly #running: Instance[] = [];
  readonly #stopping: Promise<void>[] = [];
  #startedCount = 0;
  #downUntil = 0;
  #cacheLagUntil = 0;
  #slowUntil = 0;
  #leaseFault = { until: 0, leaderName: "" };

  constructor(context: Omit<InstanceContext, "pickFault">, random: Random) {
    this.#context = { ...context, pickFault: (request, instance) => this.#pickFault(request, instance) };
    this.#random = random;
  }

  get running(): readonly Instance[] {
    return this.#running;
  }

  get leader(): Instance | undefined {
    return this.#running.find(({ controller }) => controller.isLeader);
  }

  start(): void {
    const instance = new Instance(`instance-${++this.#startedCount}`, this.#context);
    this.#running.push(instance);
    this.#context.trace?.(`${instance.name} starts`);
    this.onStart(instance);
    instance.controller.start().catch(() => this.replace(instance, "crash"));
  }

  terminate(instance: Instance, mode: "crash" | "stop"): boolean {
    if (!this.#running.includes(instance)) return false;
    this.#running.splice(this.#running.indexOf(instance), 1);
    this.#context.trace?.(`${instance.name} ends: ${mode}`);
    if (mode === "crash") instance.crash();
    this.#stopping.push(instance.controller.stop());
    return true;
  }

  replace(instance: Instance, mode: "crash" | "stop"): void {
    if (this.terminate(instance, mode))
      this.#context.cluster.clock.after(this.#random.nextDurationMs(1, 5000), () => this.start());
  }

  async stop(): Promise<void> {
    for (const instance of [...this.#running]) this.terminate(instance, "stop");
    await Promise.all(this.#stopping);
  }

  /** Fails every request with 503 for `ms`. */
  takeServerDown(ms: number): void {
    this.#downUntil = Math.max(this.#downUntil, this.#context.cluster.clock.now() + ms);
    for (const instance of this.#running) instance.cutWatches();
  }

  /** Makes the watch cache lag behind etcd for `ms`: every watch lags, and consistent lists time out. */
  lagWatchCache(ms: number): void {
    const { clock } = this.#context.cluster;
    this.#cacheLagUntil = clock.now() + ms;
    this.lag(WATCHED_KINDS, ms);
    clock.after(ms, () => this.lag(WATCHED_KINDS, 0));
  }

  /** Makes every request take seconds, for `ms`. */
  slowServerDown(ms: number): void {
    this.#slowUntil = this.#context.cluster.clock.now() + ms;
  }

  /** Injects a fault into every Lease request of the leader for `ms`. Its other requests are unaffected. */
  failLeaseRequests(ms: number): void {
    this.#leaseFault = { until: this.#context.cluster.clock.now() + ms, leaderName: this.leader?.name ?? "" };
  }

  lag(kinds: readonly Kind[], ms: number): void {
    for (const instance of this.#running) for (const kind of kinds) instance.setLag(kind, ms);
  }

  #pickFault(request: Request, instance: Instance): Fault {
    const { clock } = this.#context.cluster;
    const { nextDurationMs, nextBoolean, pick } = this.#random;
    const baseline = { delayMs: nextDurationMs(1, 10), replyMs: nextDurationMs(1, 10) };
    if (clock.now() < this.#downUntil) return { ...baseline, refuse: 503 };
    if (clock.now() < this.#cacheLagUntil && request.verb === "list") return { replyMs: 3000, refuse: 504 };
    if (
      ["get", "list"].includes(request.verb) &&
      request.kind === "Service" &&
      request.ref.name &&
      nextBoolean(0.2)
    )
      this.onRace({ ...request, ref: {} });
    const { until, leaderName } = this.#leaseFault;
    const isLeaseFault = request.kind === "Lease" && instance.name === leaderName && clock.now() < until;
    if (!isLeaseFault && !nextBoolean(this.requestFaultRate)) {
      const isSlow = clock.now() < this.#slowUntil;
      return isSlow
        ? { delayMs: nextDurationMs(1000, DEADLINE_MS / 2), replyMs: nextDurationMs(100, DEADLINE_MS / 2) }
        : baseline;
    }

    if (isWrite(request)) this.onRace(request);
    const lostAs = pick([undefined, 500, 504]);
    switch (pick(isLeaseFault ? REQUEST_FAULTS : this.requestFaults)) {
      case "definiteFailure": {
        const conflicts = request.verb === "update" || request.verb === "delete";
        return { ...baseline, refuse: pick([429, 500, 503, conflicts ? 409 : 429]) };
      }
      case "lateReply":
        return { ...baseline, replyMs: nextDurationMs(20, DEADLINE_MS - 20) };
      case "lostReply":
        return { ...baseline, lostAs, loseReplyAfterMs: nextDurationMs(20, DEADLINE_MS) };
      case "slowRequest":
        return { ...baseline, delayMs: nextDurationMs(20, DEADLINE_MS - 20) };
      case "lateCommit": {
        const delayMs = nextDurationMs(nextBoolean(0.5) ? 50 : 5000, MAX_COMMIT_DELAY_MS);
        return { delayMs, lostAs, loseReplyAfterMs: nextDurationMs(1, Math.min(delayMs, DEADLINE_MS)) };
      }
      case "crash":
        if (!isWrite(request) || nextBoolean(0.6)) return baseline;
        // Crashes just before the write is sent, or while it is in flight.
        if (nextBoolean(0.5)) this.replace(instance, "crash");
        else clock.after(0, () => this.replace(instance, "crash"));
        return baseline;
      default:
        return baseline;
    }
  }
}
