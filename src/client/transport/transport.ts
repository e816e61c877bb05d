import { setMaxListeners } from "node:events";
import type { OutgoingHttpHeaders } from "node:http";
import { isDeepStrictEqual } from "node:util";
import { PROTOBUF_CONTENT_TYPE } from "../../api/protobuf/envelope.ts";
import { VERSION } from "../../util/version.ts";
import type { Credentials } from "../auth/credentials.ts";
import type { Target } from "../auth/kubeconfig.ts";
import type { BodySink } from "./body.ts";
import { createDialer } from "./dialer.ts";
import { type Destination, Exchange, type PoolName, type Request } from "./exchange.ts";
import { ClientPool, type ConnectionLimits } from "./pool.ts";

/** The API server derives the field manager name from the part before the slash. */
const USER_AGENT = `slicekeeper/${VERSION}`;

/**
 * Over HTTP/2, each pool normally has one connection. More are opened only above 100 concurrent streams: for
 * stalled writes or for `watchEndpoints`.
 */
export const MAX_CONNECTIONS: Readonly<Record<PoolName, ConnectionLimits>> = {
  lease: { http2: 1, http1: 8 },
  watches: { http2: 20, http1: 2000 },
  reads: { http2: 1, http1: 32 },
  writes: { http2: 9, http1: 900 },
};

interface Options extends Pick<Destination, "onWarnings" | "onResult"> {
  readonly gzip: boolean;
}

/** Sends HTTP requests to one API server. */
export class Transport {
  readonly #target: Target;
  readonly #options: Options;
  readonly #pools: Readonly<Record<PoolName, ClientPool>>;
  readonly #abortController = new AbortController();
  #tls: Credentials["tls"];
  #destination: Destination;

  constructor(target: Target, credentials: Credentials, options: Options) {
    setMaxListeners(0, this.#abortController.signal);
    const dial = createDialer(target, credentials.tls, this.#abortController.signal);
    const createPool = (purpose: PoolName): ClientPool =>
      new ClientPool(target.server, MAX_CONNECTIONS[purpose], dial);
    this.#target = target;
    this.#options = options;
    this.#pools = {
      lease: createPool("lease"),
      watches: createPool("watches"),
      reads: createPool("reads"),
      writes: createPool("writes"),
    };
    this.#tls = credentials.tls;
    this.#destination = this.#buildDestination(credentials);
  }

  /** Uses `credentials` for later requests. In-flight requests are not affected. */
  setCredentials(credentials: Credentials): void {
    if (!isDeepStrictEqual(credentials.tls, this.#tls)) {
      // A client certificate is bound to a connection, so changing it requires new connections.
      const dial = createDialer(this.#target, credentials.tls, this.#abortController.signal);
      this.#tls = credentials.tls;
      for (const pool of Object.values(this.#pools)) pool.replaceDialer(dial);
    }
    this.#destination = this.#buildDestination(credentials);
  }

  send(request: Request, sink: BodySink): Promise<void> {
    const abortedSignal = [this.#abortController.signal, request.signal].find((signal) => signal?.aborted);
    if (abortedSignal) return Promise.reject(abortedSignal.reason);
    const exchange = new Exchange(this.#destination, request, sink);
    this.#pools[request.pool].send(exchange);
    return exchange.done;
  }

  /** Aborts all requests and closes all connections. */
  close(): void {
    this.#abortController.abort(new Error("the client is closed"));
    for (const pool of Object.values(this.#pools)) pool.close(this.#abortController.signal.reason);
  }

  #buildDestination(credentials: Credentials): Destination {
    const { url, server, proxy } = this.#target;
    const { gzip, onWarnings, onResult } = this.#options;
    const headers: OutgoingHttpHeaders = {
      "user-agent": USER_AGENT,
      accept: PROTOBUF_CONTENT_TYPE,
      ...credentials.headers,
    };
    if (gzip) headers["accept-encoding"] = "gzip";
    const description = proxy ? `${url} through the proxy ${proxy.host}` : url;
    return { description, pathPrefix: server.pathname.replace(/\/+$/, ""), headers, onWarnings, onResult };
  }
}
