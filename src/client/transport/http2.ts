import { type ClientHttp2Session, type ClientHttp2Stream, connect, constants } from "node:http2";
import type { Socket } from "node:net";
import type { ClientEvents, HttpClient } from "./client.ts";
import type { Exchange } from "./exchange.ts";

const MIB = 2 ** 20;
/** The API server's limit of concurrent streams, which a session also assumes until it receives SETTINGS. */
const MAX_STREAMS = 100;
/**
 * A PING is sent after at least 4 s without data, and times out after 10 s. It also resets load balancers'
 * idle timers. Counting ticks instead of elapsed time avoids a false timeout after the process was suspended.
 */
const PING = { tickMs: 2000, sendAfterTicks: 3, timeoutTicks: 8 };
const MAX_REFUSED_RETRIES = 8;

/**
 * Defers `session.destroy` to a microtask, which runs after the frame parser has returned. Deno frees a
 * session synchronously, and on GOAWAY destroys it from inside the parser, which crashes the process.
 */
function deferSessionDestroy(session: ClientHttp2Session): void {
  const destroy = session.destroy.bind(session);
  session.destroy = (error, code) => queueMicrotask(() => destroy(error, code));
}

/** One HTTP/2 connection. It detects a dead peer with PING frames, and drains on GOAWAY. */
export class Http2Client implements HttpClient {
  state: HttpClient["state"] = "open";
  readonly #session: ClientHttp2Session;
  readonly #socket: Socket;
  readonly #server: URL;
  readonly #events: ClientEvents;
  readonly #exchanges = new Set<Exchange>();
  readonly #ticker: NodeJS.Timeout;
  #maxStreams = MAX_STREAMS;
  #idleTicks = 0;

  constructor(socket: Socket, server: URL, events: ClientEvents) {
    this.#socket = socket;
    this.#server = server;
    this.#events = events;
    this.#session = connect(server.origin, {
      createConnection: () => socket,
      // With the default flow-control windows, a list would transfer only 64 kB per round trip.
      settings: { enablePush: false, initialWindowSize: 4 * MIB },
      // In MB. Node fails requests above this limit. It is set high because the stream count already bounds
      // memory.
      maxSessionMemory: 1000,
    });
    if (process.versions.deno) deferSessionDestroy(this.#session);
    this.#session
      .on("connect", () => this.state === "open" && this.#session.setLocalWindowSize(16 * MIB))
      .on("remoteSettings", ({ maxConcurrentStreams = MAX_STREAMS }) => {
        this.#maxStreams = Math.min(MAX_STREAMS, maxConcurrentStreams);
        events.onChange();
      })
      .on("goaway", () => this.drain())
      .on("error", (cause) => this.close(cause))
      .on("close", () => this.close(new Error("the connection was closed")));
    this.#ticker = setInterval(() => this.#checkLiveness(), PING.tickMs).unref();
  }

  get hasCapacity(): boolean {
    const session = this.#session;
    return (
      this.state === "open" &&
      !session.closed &&
      !session.destroyed &&
      this.#exchanges.size < this.#maxStreams
    );
  }

  send(exchange: Exchange): void {
    const { method, body } = exchange.request;
    const headers = exchange.buildHeaders();
    headers[":method"] = method;
    headers[":authority"] = this.#server.host;
    headers[":path"] = exchange.path;
    const stream = this.#session.request(headers, { endStream: !body });
    this.#exchanges.add(exchange);
    exchange.setHandle({ destroy: () => stream.close(constants.NGHTTP2_CANCEL) });
    this.#handleStream(stream, exchange);
    if (body) stream.end(body);
  }

  drain(): void {
    if (this.state !== "open") return;
    this.state = "draining";
    this.#session.close();
    for (const { request } of this.#exchanges) request.onDraining?.();
    this.#events.onChange();
  }

  close(cause: Error): void {
    if (this.state === "closed") return;
    this.state = "closed";
    clearInterval(this.#ticker);
    for (const exchange of this.#exchanges) exchange.failConnection(cause);
    this.#session.destroy();
    this.#socket.destroy();
    this.#events.onChange();
  }

  #handleStream(stream: ClientHttp2Stream, exchange: Exchange): void {
    let cause: Error | undefined;
    let hasResponse = false;
    const failExchange = (): void => exchange.failConnection(cause ?? new Error("the connection was closed"));
    stream.on("response", (headers) => {
      hasResponse = true;
      this.#resetIdleTicks();
      // A reset stream also emits "end". Deno emits "data" before "response" if a listener is added earlier.
      stream.on("end", () => stream.rstCode && failExchange()).on("data", this.#resetIdleTicks);
      exchange.receive(headers[":status"] ?? 0, headers, stream);
    });
    stream.on("error", (error) => {
      cause = error;
    });
    stream.on("close", () => {
      this.#exchanges.delete(exchange);
      const isRefused = !hasResponse && stream.rstCode === constants.NGHTTP2_REFUSED_STREAM;
      if (isRefused && exchange.refusedCount++ < MAX_REFUSED_RETRIES) this.#events.onStreamRefused(exchange);
      else if (!hasResponse || !stream.readableEnded) failExchange();
      this.#events.onChange();
    });
  }

  readonly #resetIdleTicks = (): void => {
    this.#idleTicks = 0;
  };

  #checkLiveness(): void {
    // A closed session cannot send a PING. Its watches have moved to another connection, and its other
    // requests have timeouts.
    if (this.#session.closed || this.#session.destroyed) {
      if (this.#exchanges.size === 0) this.close(new Error("the connection was closed"));
    } else if (++this.#idleTicks === PING.sendAfterTicks) {
      this.#session.ping((error) => error || this.#resetIdleTicks());
    } else if (this.#idleTicks === PING.timeoutTicks) {
      this.close(new Error("the HTTP/2 PING timed out"));
    }
  }
}
