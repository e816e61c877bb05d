import { hasCode, isAccessDenied } from "../client/errors.ts";
import type { Write } from "../planner/writes.ts";
import type { Clock } from "../util/clock.ts";

/** The server counts as overloaded once this many Services got a 429 or 503 among the latest responses. */
const OVERLOAD = { serviceCount: 8, responseCount: 16 };
/**
 * Longer than the maximum retry backoff, so that a denial does not expire while its write is still retried.
 */
const DENIAL_TTL_MS = 10_000;

/** Detects server overload and missing RBAC permissions from the errors of all writes. */
export class ApiErrorTracker {
  /** True if the server is shedding load, as opposed to rejecting a few Services. */
  isOverloaded = false;
  readonly #clock: Clock;
  /** For each of the latest responses, the Service key if it was a 429 or 503. */
  readonly #recentResponses: (string | undefined)[] = [];
  /** By kind and verb, until such a write succeeds. */
  readonly #denials = new Map<string, { readonly deniedAt: number; readonly message: string }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** The message of a recent authentication or authorization failure, if there was one. */
  get accessDenial(): string | undefined {
    const now = this.#clock.now();
    return [...this.#denials.values()].find(({ deniedAt }) => now - deniedAt < DENIAL_TTL_MS)?.message;
  }

  recordSuccess({ kind, verb }: Write): void {
    if (this.#denials.size > 0) this.#denials.delete(`${kind} ${verb}`);
    if (this.#recentResponses.length > 0) this.#recordResponse(undefined);
  }

  recordError(serviceKey: string, { kind, verb }: Write, error: unknown): void {
    this.#recordResponse(hasCode(error, 429, 503) ? serviceKey : undefined);
    // A 403 from admission is the same for every replica, unlike one from the authorizer.
    if (isAccessDenied(error))
      this.#denials.set(`${kind} ${verb}`, { deniedAt: this.#clock.now(), message: error.message });
  }

  #recordResponse(serviceKey: string | undefined): void {
    if (this.#recentResponses.push(serviceKey) > OVERLOAD.responseCount) this.#recentResponses.shift();
    const serviceCount = new Set(this.#recentResponses.filter(Boolean)).size;
    if (serviceCount === 0) this.#recentResponses.length = 0;
    this.isOverloaded = serviceCount >= OVERLOAD.serviceCount;
  }
}
