import { Agent, request } from "node:http";
import type { Socket } from "node:net";
import type { ClientEvents, HttpClient } from "./client.ts";
import type { Exchange } from "./exchange.ts";

/**
 * Shorter than load balancers' idle timeouts, so that no write is sent on a connection that one has dropped.
 */
const IDLE_TIMEOUT_MS = 15_000;

interface Options {
  /** The connection on which the server declined HTTP/2. */
  readonly initialSocket: Socket;
  readonly dial: () => Promise<Socket>;
  readonly server: URL;
  readonly maxConnections: number;
}

/**
 * A pool of HTTP/1.1 keep-alive connections, one per in-flight request. The dialer performs the TLS
 * handshake.
 */
export class Http1Client implements HttpClient {
  state: HttpClient["state"] = "open";
  readonly #agent = new Agent({ keepAlive: true, timeout: IDLE_TIMEOUT_MS });
  readonly #options: Options;
  readonly #events: ClientEvents;
  /** Tracked here because the agent's `maxSockets` does not count connections that are being established. */
  readonly #exchanges = new Set<Exchange>();
  #initialSocket: Socket | undefined;

  constructor(options: Options, events: ClientEvents) {
    this.#options = options;
    this.#events = events;
    this.#initialSocket = options.initialSocket;
    const createConnection = (_: unknown, callback: (error: Error | null, socket?: Socket) => void): void => {
      const initialSocket = this.#initialSocket;
      this.#initialSocket = undefined;
      if (initialSocket && !initialSocket.destroyed) callback(null, initialSocket);
      else options.dial().then((socket) => callback(null, socket), callback);
    };
    Object.assign(this.#agent, { createConnection });
  }

  get hasCapacity(): boolean {
    return this.state === "open" && this.#exchanges.size < this.#options.maxConnections;
  }

  send(exchange: Exchange): void {
    const { method, body } = exchange.request;
    const headers = Object.assign(exchange.buildHeaders(), { host: this.#options.server.host });
    const outgoing = request({ agent: this.#agent, method, path: exchange.path, headers }, (response) => {
      response.on("error", (cause) => exchange.failConnection(cause));
      exchange.receive(response.statusCode ?? 0, response.headers, response);
    });
    this.#exchanges.add(exchange);
    exchange.setHandle(outgoing);
    outgoing.on("error", (cause) => exchange.failConnection(cause)).end(body);
    // The agent frees the socket only after the response's listeners have run.
    const release = (): void => void setImmediate(() => this.#release(exchange));
    exchange.done.then(release, release);
  }

  drain(): void {
    if (this.state !== "open") return;
    this.state = "draining";
    for (const { request } of this.#exchanges) request.onDraining?.();
    this.#release();
  }

  close(cause: Error): void {
    this.state = "closed";
    for (const exchange of this.#exchanges) exchange.failConnection(cause);
    this.#agent.destroy();
    this.#initialSocket?.destroy();
  }

  #release(exchange?: Exchange): void {
    if (exchange) this.#exchanges.delete(exchange);
    if (this.state === "draining" && this.#exchanges.size === 0)
      this.close(new Error("the connection was drained"));
    this.#events.onChange();
  }
}
