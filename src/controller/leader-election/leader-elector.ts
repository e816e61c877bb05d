import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { codecs } from "../../api/protobuf/codec.ts";
import { decodeIdentity } from "../../api/protobuf/identity.ts";
import type { Identity, LeaseSpec, ObjectMeta, Time } from "../../api/protobuf/messages.ts";
import type { Ref } from "../../client/cluster.ts";
import { hasCode, isTransient } from "../../client/errors.ts";
import type { InformerContext } from "../../informer/context.ts";
import { Informer } from "../../informer/informer.ts";
import { retryUntilAvailable } from "../../informer/retry.ts";
import type { EventRecorder } from "../../telemetry/event-recorder.ts";
import { sleep } from "../../util/clock.ts";
import { getErrorMessage } from "../../util/logger.ts";
import { getLeaseRef, type Settings } from "../settings.ts";
import { CHECK_PERIODS, LeaseClock } from "./lease-clock.ts";

interface LeaderElectorOptions {
  readonly recorder: EventRecorder;
  /** Returns why this replica cannot watch or write what it must, or undefined if it is healthy. */
  readonly getHealthFailure: () => string | undefined;
  /** Returns true if that failure justifies more than one offer of the Lease. */
  readonly shouldRepeatOffer: () => boolean;
  /** `isNewTerm` is false if no other replica has held the Lease since this one last led. */
  readonly onStartedLeading: (isNewTerm: boolean) => void;
  readonly onStoppedLeading: () => void;
}

interface Lease extends Identity {
  readonly metadata: ObjectMeta;
  readonly spec: LeaseSpec | null;
  /** The local time of the observation. The holder's clock may be skewed. */
  readonly observedAt: number;
}

interface Attempt {
  readonly base: Lease | undefined;
  readonly sentAt: number;
}

/**
 * How long an unhealthy leader waits to offer the Lease. It doubles per offer, as all replicas may be
 * unhealthy.
 */
const OFFER_DELAY_MS = { initial: 30_000, max: 600_000 };
/**
 * In retry periods: how long an offer lasts, and how long an unhealthy standby waits to acquire a free Lease.
 */
const [OFFER_PERIODS, UNHEALTHY_PERIODS] = [2, 3];

/**
 * Leader election on a Lease, in client-go's format. Standbys watch the Lease, so they acquire it on release.
 */
export class LeaderElector {
  /** The 401 or 403 error of the last Lease update. Any change of the Lease clears it. */
  authorizationFailure: string | undefined;
  readonly #context: InformerContext;
  readonly #options: LeaderElectorOptions;
  readonly #ref: Ref;
  readonly #identity = `${hostname()}_${randomUUID()}`;
  readonly #retryPeriodMs: number;
  readonly #informer: Informer<Lease>;
  readonly #leaseClock: LeaseClock;
  readonly #pending = new Map<Attempt, Promise<void>>();
  #lastAttempt: Attempt = { base: undefined, sentAt: -Infinity };
  #failureCount = 0;
  /** The term in which this replica last held the Lease. */
  #term = "";
  #notified = { isLeader: false, term: "" };
  #healthyAt = -Infinity;
  #unhealthyAt = -Infinity;
  /** The send time of the latest successful renewal. */
  #renewedAt = -Infinity;
  /** The earliest time of the next read that confirms ownership. Infinity while one is in flight. */
  #nextCheckAt = -Infinity;
  #offerDelayMs = OFFER_DELAY_MS.initial;
  #wakeUp = new AbortController();
  #running: Promise<void> | undefined;

  constructor(context: InformerContext, settings: Settings, options: LeaderElectorOptions) {
    this.#context = context;
    this.#options = options;
    this.#ref = getLeaseRef(settings);
    this.#retryPeriodMs = settings.retryPeriod;
    this.#leaseClock = new LeaseClock(settings);
    const decode = (bytes: Uint8Array, id: Identity, previous?: Lease): Lease =>
      previous?.resourceVersion === id.resourceVersion
        ? previous
        : { ...id, ...codecs.lease.decode(Buffer.from(bytes)), observedAt: context.clock.now() };
    this.#informer = new Informer(context, { kind: "Lease", decode, scope: this.#ref });
    const onChange = (before: Lease | undefined, lease: Lease | undefined): void => {
      // The watch event can precede the reply and triggers the next renewal, so record the round trip here
      // too.
      const attempt = [...this.#pending.keys()].find(({ base }) => base === before);
      if (attempt) this.#leaseClock.recordRoundTrip(context.clock.now() - attempt.sentAt);
      if (!this.#isOurs(lease)) this.#leaseClock.expire();
      this.authorizationFailure = undefined;
      this.#wakeUp.abort();
    };
    this.#informer.cache.subscribe({ onChange });
    context.signal.addEventListener("abort", () => this.#wakeUp.abort(), { once: true });
  }

  /**
   * Computed from the clock, so a process that resumes after a pause sees immediately that its Lease has
   * expired.
   */
  get isLeader(): boolean {
    const isRenewing = this.#pending.size > 0 && this.#failureCount === 0;
    return this.#context.clock.now() < this.#leaseClock.getLeadershipEnd(isRenewing);
  }

  /** Why the watch of the Lease is failing, or undefined. */
  get watchFailure(): string | undefined {
    return this.#informer.lastError;
  }

  /** See `LeaseClock.slowRoundTripMs`. */
  get slowRoundTripMs(): number {
    return this.#leaseClock.slowRoundTripMs;
  }

  /** Resolves after the first attempt, won or not. Rejects if an RBAC permission on the Lease is missing. */
  start(): Promise<void> {
    const firstAttempt = this.#tryFirstAcquire();
    // Assigned synchronously, so that `release` also waits for the first attempt.
    this.#running = firstAttempt.then(
      () => this.#run(),
      () => {},
    );
    return firstAttempt;
  }

  /** Releases the Lease. Call it after `signal` has aborted and the last write has ended. */
  async release(): Promise<void> {
    await this.#running;
    // An earlier attempt that is still in flight has an older resourceVersion, or conflicts with this one.
    await this.#pending.get(this.#lastAttempt);
    this.#leaseClock.expire();
    const lease = this.#getLease();
    if (lease?.spec?.holderIdentity === this.#identity) {
      await this.#write(lease, VACANT).catch((error: unknown) =>
        this.#context.logger.warn({ error: getErrorMessage(error) }, "cannot release the Lease"),
      );
    }
    await this.#informer.waitUntilStopped();
  }

  async #tryFirstAcquire(): Promise<void> {
    const { clock, signal } = this.#context;
    await this.#informer.waitForCacheSync();
    signal.throwIfAborted();
    const attempt = async (): Promise<void> => {
      const base = this.#getLease();
      this.#lastAttempt = { base, sentAt: clock.now() };
      if (this.#getExpiryTime(base) > clock.now()) return;
      await this.#acquireOrRenew(this.#lastAttempt).catch((error: unknown) => {
        if (!isTransient(error)) throw error;
      });
    };
    await retryUntilAvailable(this.#context, attempt, this.#logFailure).catch((error: unknown) => {
      throw new Error(`cannot hold the Lease: ${getErrorMessage(error)}`, { cause: error });
    });
    this.#notifyRoleChange();
  }

  async #run(): Promise<void> {
    const { clock, signal } = this.#context;
    // The initial cache sync counts as a health failure that starts here.
    this.#healthyAt = clock.now();
    while (!signal.aborted) {
      this.#wakeUp = new AbortController();
      this.#notifyRoleChange();
      if (this.#getNextAttemptAt() <= clock.now()) this.#startAttempt();
      if (this.#isCheckDue(clock.now())) void this.#confirmOwnership();
      const waitMs = Math.ceil(this.#getNextAttemptAt() - clock.now());
      await sleep(clock, Math.min(waitMs, this.#retryPeriodMs), this.#wakeUp.signal);
    }
  }

  /**
   * Returns the time of the next write. Writes on one resourceVersion conflict, so a second waits until the
   * first seems lost.
   */
  #getNextAttemptAt(): number {
    const retryPeriodMs = this.#retryPeriodMs;
    const { base, sentAt } = this.#lastAttempt;
    const lease = this.#getLease();
    let dueAt = sentAt + retryPeriodMs;
    if (base === lease && this.#pending.has(this.#lastAttempt)) {
      dueAt = sentAt + 2 * Math.max(retryPeriodMs, this.#leaseClock.slowRoundTripMs) * this.#pending.size;
    }
    if (!this.#isOurs(lease)) {
      const delayMs = this.#options.getHealthFailure() ? UNHEALTHY_PERIODS * retryPeriodMs : 0;
      const acquireAt = this.#getExpiryTime(lease) + delayMs;
      return base === lease ? Math.max(dueAt, acquireAt) : acquireAt;
    }
    const isOffered = lease !== undefined && !lease.spec?.holderIdentity;
    return isOffered ? Math.max(dueAt, lease.observedAt + OFFER_PERIODS * retryPeriodMs) : dueAt;
  }

  #startAttempt(): void {
    const attempt = { base: this.#getLease(), sentAt: this.#context.clock.now() };
    const request = this.#acquireOrRenew(attempt, this.#shouldOffer(attempt.sentAt))
      .catch((error: unknown) => {
        if (hasCode(error, 401, 403)) this.authorizationFailure = `cannot update the Lease: ${error.message}`;
        this.#logFailure(error, ++this.#failureCount);
      })
      .finally(() => {
        this.#pending.delete(attempt);
        this.#wakeUp.abort();
      });
    this.#lastAttempt = attempt;
    this.#pending.set(attempt, request);
    this.#notifyRoleChange();
  }

  #isCheckDue(now: number): boolean {
    const overdueAt = this.#renewedAt + CHECK_PERIODS * this.#retryPeriodMs + 2 * this.slowRoundTripMs;
    return now >= Math.max(overdueAt, this.#nextCheckAt) && this.#holdsOwnTerm();
  }

  /** Extends leadership by a read of the Lease, while renewals fail or stall. */
  async #confirmOwnership(): Promise<void> {
    const sentAt = this.#context.clock.now();
    this.#nextCheckAt = Infinity;
    try {
      await this.#informer.reader.refresh(this.#ref);
      // If leadership expired meanwhile, report the loss first, so that `onStartedLeading` is called again.
      this.#notifyRoleChange();
      if (this.#holdsOwnTerm()) this.#leaseClock.recordCheck(sentAt);
      this.#notifyRoleChange();
    } catch {
      // Leadership then ends at its deadline. The failing renewals are already logged.
    } finally {
      this.#nextCheckAt = sentAt + this.#retryPeriodMs / 2;
    }
  }

  /** Returns true if this replica is the holder, in the term in which it last led. */
  #holdsOwnTerm(): boolean {
    const lease = this.#getLease();
    return lease?.spec?.holderIdentity === this.#identity && getTerm(lease) === this.#term;
  }

  #shouldOffer(now: number): boolean {
    const cause = this.#options.getHealthFailure();
    if (cause || !this.isLeader) this.#unhealthyAt = now;
    // A new leader appears healthy until its first failure, so only a long healthy period resets the delay.
    if (now - this.#unhealthyAt > OFFER_DELAY_MS.max) this.#offerDelayMs = OFFER_DELAY_MS.initial;
    const hasOffered = this.#offerDelayMs > OFFER_DELAY_MS.initial;
    if (!cause || !this.isLeader || (hasOffered && !this.#options.shouldRepeatOffer())) this.#healthyAt = now;
    if (now - this.#healthyAt <= this.#offerDelayMs) return false;
    this.#healthyAt = now;
    this.#offerDelayMs = Math.min(OFFER_DELAY_MS.max, 2 * this.#offerDelayMs);
    this.#context.logger.warn({ cause }, "offering the Lease to another replica");
    return true;
  }

  /**
   * Acquires or renews the Lease. With `isOffer` it clears the holder instead, and leads until another
   * replica acquires it.
   */
  async #acquireOrRenew({ base, sentAt }: Attempt, isOffer = false): Promise<void> {
    const { clock } = this.#context;
    const durationMs = this.#leaseClock.beginRenewal(sentAt);
    const leaseDurationSeconds = Math.ceil(durationMs / 1000);
    const holderFields = { holderIdentity: this.#identity, leaseDurationSeconds };
    const leaseTransitions = base ? (base.spec?.leaseTransitions ?? 0) + 1 : 0;
    const acquireFields = this.#isOurs(base) ? {} : { acquireTime: toMicroTime(sentAt), leaseTransitions };
    // Without a working watch, this replica would not observe its successor.
    const stepsDown = isOffer && this.watchFailure !== undefined;
    if (stepsDown) this.#leaseClock.expire();
    try {
      await this.#write(base, isOffer ? VACANT : { ...holderFields, ...acquireFields });
    } catch (error) {
      if (!hasCode(error, 409) && !(base && hasCode(error, 404))) throw error;
      if (this.#getLease() === base) await this.#informer.reader.refresh(this.#ref);
      return;
    }
    // Ignore a reply that arrives after that of a later renewal.
    if (sentAt < this.#renewedAt) return;
    this.#renewedAt = sentAt;
    // If leadership expired meanwhile, report the loss first, so that `onStartedLeading` is called again.
    this.#notifyRoleChange();
    this.#failureCount = 0;
    this.#leaseClock.recordRoundTrip(clock.now() - sentAt);
    const lease = this.#getLease();
    if (!lease || !this.#isOurs(lease) || stepsDown) return;
    this.#term = getTerm(lease);
    this.#leaseClock.recordRenewal(sentAt, durationMs, clock.now());
  }

  async #write(lease: Lease | undefined, changes: Partial<LeaseSpec>): Promise<void> {
    const { cluster, clock } = this.#context;
    const ref = this.#ref;
    const spec = { ...lease?.spec, ...changes, renewTime: toMicroTime(clock.now()) } as LeaseSpec;
    const metadata = lease ? { ...lease.metadata, managedFields: [] } : ref;
    const bytes = codecs.lease.encode({ metadata, spec });
    const reply = await cluster[lease ? "update" : "create"]("Lease", ref, bytes);
    this.#informer.cache.applyRead(ref, decodeIdentity(reply).resourceVersion, reply);
  }

  /** Logs and reports a change of role or term, and records an Event for a new term. */
  #notifyRoleChange(): void {
    const { isLeader } = this;
    const before = this.#notified;
    this.#notified = { isLeader, term: isLeader ? this.#term : before.term };
    const isNewTerm = this.#notified.term !== before.term;
    if (isLeader === before.isLeader && !isNewTerm) return;
    const { onStartedLeading, onStoppedLeading, recorder } = this.#options;
    const fields = { lease: `${this.#ref.namespace}/${this.#ref.name}`, identity: this.#identity };
    this.#context.logger.info(fields, isLeader ? "became the leader" : "became a standby");
    if (isLeader) onStartedLeading(isNewTerm);
    else onStoppedLeading();
    if (!isNewTerm) return;
    recorder.record({
      involvedObject: { kind: "Lease", ...this.#ref, uid: this.#getLease()?.uid ?? "" },
      component: "slicekeeper",
      type: "Normal",
      reason: "LeaderElection",
      message: `${this.#identity} became leader`,
    });
  }

  readonly #logFailure = (error: unknown, failureCount: number): void => {
    const { logger, signal } = this.#context;
    if (!signal.aborted && failureCount % 60 === 1)
      logger.warn({ error: getErrorMessage(error) }, "cannot update the Lease");
  };

  #getExpiryTime(lease: Lease | undefined): number {
    if (!lease) return -Infinity;
    const { holderIdentity, leaseDurationSeconds = 0 } = lease.spec ?? {};
    return lease.observedAt + (holderIdentity ? leaseDurationSeconds * 1000 : 0);
  }

  /** Returns true if this replica is the holder, or was the last holder of a vacant `lease`. */
  #isOurs(lease: Lease | undefined): boolean {
    if (!lease?.spec) return false;
    const { holderIdentity } = lease.spec;
    return holderIdentity ? holderIdentity === this.#identity : getTerm(lease) === this.#term;
  }

  #getLease(): Lease | undefined {
    return this.#informer.cache.get(this.#ref.namespace, this.#ref.name);
  }
}

const VACANT = { holderIdentity: "", leaseDurationSeconds: 1 };

/** Returns an identifier that changes on every acquisition of the Lease. */
function getTerm({ uid, spec }: Lease): string {
  return [uid, spec?.leaseTransitions, spec?.acquireTime?.seconds, spec?.acquireTime?.nanos].join();
}

function toMicroTime(ms: number): Time {
  return { seconds: Math.floor(ms / 1000), nanos: Math.floor((ms % 1000) * 1000) * 1000 };
}
