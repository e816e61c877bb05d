import type { Socket } from "node:net";
import type { TLSSocket } from "node:tls";
import type { ClientEvents, HttpClient } from "./client.ts";
import type { Dialer } from "./dialer.ts";
import type { Exchange } from "./exchange.ts";
import { Http1Client } from "./http1.ts";
import { Http2Client } from "./http2.ts";

/** The maximum number of connections that accept new requests, per HTTP version. */
export interface ConnectionLimits {
  readonly http2: number;
  readonly http1: number;
}

/**
 * A connection pool. It dials only when every client is at capacity. At its limit, requests wait in FIFO
 * order.
 */
export class ClientPool implements ClientEvents {
  readonly #server: URL;
  readonly #limits: ConnectionLimits;
  readonly #clients = new Set<HttpClient>();
  readonly #waiting = new Set<Exchange>();
  #dial: Dialer;
  #isDialing = false;

  constructor(server: URL, limits: ConnectionLimits, dial: Dialer) {
    this.#server = server;
    this.#limits = limits;
    this.#dial = dial;
  }

  send(exchange: Exchange): void {
    this.#waiting.add(exchange);
    exchange.setHandle({ destroy: () => this.#waiting.delete(exchange) });
    this.onChange();
  }

  /** Drains the current connections. Later requests use new connections from `dial`. */
  replaceDialer(dial: Dialer): void {
    this.#dial = dial;
    for (const client of [...this.#clients]) client.drain();
  }

  close(cause: Error): void {
    for (const exchange of this.#waiting) exchange.failConnection(cause);
    for (const client of this.#clients) client.close(cause);
  }

  onStreamRefused(exchange: Exchange): void {
    if (!exchange.hasEnded) this.send(exchange);
  }

  onChange(): void {
    for (const client of this.#clients) {
      if (client.state === "closed") this.#clients.delete(client);
      for (const exchange of this.#waiting) {
        if (!client.hasCapacity) break;
        this.#waiting.delete(exchange);
        try {
          client.send(exchange);
        } catch (error) {
          // The session may have exhausted its stream IDs.
          exchange.fail(error);
          client.drain();
        }
      }
    }
    if (this.#waiting.size > 0 && !this.#isDialing && this.#canAddClient()) void this.#addClient();
  }

  #canAddClient(): boolean {
    const openClients = [...this.#clients].filter(({ state }) => state === "open");
    return (
      openClients.length < this.#limits.http2 && openClients.every((client) => client instanceof Http2Client)
    );
  }

  async #addClient(): Promise<void> {
    const dial = this.#dial;
    this.#isDialing = true;
    try {
      const socket = await dial(["h2", "http/1.1"]);
      if (dial === this.#dial) this.#clients.add(this.#createClient(socket, dial));
      else socket.destroy();
    } catch (cause) {
      for (const exchange of this.#waiting) exchange.failConnection(cause as Error);
    }
    this.#isDialing = false;
    this.onChange();
  }

  #createClient(socket: Socket, dial: Dialer): HttpClient {
    const server = this.#server;
    if ((socket as TLSSocket).alpnProtocol === "h2") return new Http2Client(socket, server, this);
    const options = {
      initialSocket: socket,
      dial: () => dial(["http/1.1"]),
      server,
      maxConnections: this.#limits.http1,
    };
    return new Http1Client(options, this);
  }
}
