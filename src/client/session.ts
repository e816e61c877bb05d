import { isDeepStrictEqual } from "node:util";
import { getErrorMessage, type Logger } from "../util/logger.ts";
import type { CredentialSource, Credentials } from "./auth/credentials.ts";
import { hasCode } from "./errors.ts";
import type { BodySink } from "./transport/body.ts";
import type { Request } from "./transport/exchange.ts";
import type { Transport } from "./transport/transport.ts";

const REFRESH_INTERVAL_MS = 60_000;
/** The minimum interval between exec plugin runs while the server responds 401 to fresh credentials. */
const MIN_REAUTH_INTERVAL_MS = 1000;

/**
 * Refreshes a transport's credentials periodically and after a 401, so that successful requests never wait
 * for it.
 */
export class Session {
  readonly #transport: Transport;
  readonly #source: CredentialSource;
  readonly #logger: Logger;
  readonly #timer: NodeJS.Timeout;
  #credentials: Credentials;
  #refreshing: Promise<void> | undefined;
  #nextReauthAt = 0;

  constructor(transport: Transport, source: CredentialSource, credentials: Credentials, logger: Logger) {
    this.#transport = transport;
    this.#source = source;
    this.#credentials = credentials;
    this.#logger = logger;
    this.#timer = setInterval(() => this.#refresh(), REFRESH_INTERVAL_MS).unref();
  }

  /**
   * Sends `request`. A request that gets a 401 had no effect, so it is retried once if the credentials
   * changed.
   */
  send(request: Request, sink: BodySink): Promise<void> {
    const sentCredentials = this.#credentials;
    return this.#transport.send(request, sink).catch(async (error: unknown) => {
      if (!hasCode(error, 401)) throw error;
      if (this.#credentials === sentCredentials) await this.#reauthenticate();
      if (this.#credentials === sentCredentials) throw error;
      return this.#transport.send(request, sink);
    });
  }

  get credentials(): Credentials {
    return this.#credentials;
  }

  close(): void {
    clearInterval(this.#timer);
    this.#transport.close();
  }

  async #reauthenticate(): Promise<void> {
    if (this.#refreshing || performance.now() < this.#nextReauthAt) return this.#refreshing;
    this.#source.invalidate();
    await this.#refresh();
    this.#nextReauthAt = performance.now() + MIN_REAUTH_INTERVAL_MS;
  }

  /**
   * Keeps the previous credentials on failure, because a certificate and its key are not rotated atomically.
   */
  #refresh(): Promise<void> {
    this.#refreshing ??= this.#source
      .read()
      .then((credentials) => {
        if (isDeepStrictEqual(credentials, this.#credentials)) return;
        this.#transport.setCredentials(credentials);
        this.#credentials = credentials;
      })
      .catch((error) =>
        this.#logger.warn({ error: getErrorMessage(error) }, "cannot refresh the credentials"),
      )
      .finally(() => {
        this.#refreshing = undefined;
      });
    return this.#refreshing;
  }
}
