import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { createSecureServer } from "node:http2";
import { createServer, request } from "node:https";
import type { AddressInfo, Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { type ControlPlane, IS_HTTP1_ONLY } from "../env/control-plane.ts";
import { createHttpsAgent } from "../env/json-client.ts";
import { sleep } from "../wait.ts";

export interface Request {
  readonly verb: "get" | "list" | "watch" | "create" | "update" | "patch" | "delete";
  /** The plural, such as `endpointslices`. */
  readonly resource: string;
  readonly namespace?: string;
  readonly name?: string;
  readonly query: URLSearchParams;
  readonly headers: IncomingHttpHeaders;
  /** The arrival time, from `performance.now()`. */
  readonly at: number;
  /** The response status, from the API server or an injected fault. */
  status?: number;
}

export interface Fault {
  /** Delays the request by this duration. */
  readonly delayMs?: number;
  /** Delays the request until the promise resolves. */
  readonly holdUntil?: Promise<unknown>;
  /** Responds with this status and `headers`, without forwarding the request. */
  readonly status?: number;
  readonly headers?: Record<string, string>;
  /**
   * Forwards the request, then resets the connection before the response (`lost`) or halfway through it
   * (`partial`).
   */
  readonly reply?: "lost" | "partial";
}

type Match =
  Partial<Pick<Request, "verb" | "resource" | "namespace" | "name">> | ((request: Request) => boolean);

const PATH_PATTERN = /^\/(?:api|apis\/[^/]+)\/[^/]+(?:\/namespaces\/([^/]+))?\/([^/]+)(?:\/([^/]+))?/;
const WRITE_VERBS: Record<string, Request["verb"]> = {
  POST: "create",
  PUT: "update",
  PATCH: "patch",
  DELETE: "delete",
};

function parseRequest({ method = "", url = "", headers }: IncomingMessage): Request {
  const { pathname, searchParams: query } = new URL(url, "https://localhost");
  const [, namespace, resource = "", name] = PATH_PATTERN.exec(pathname) ?? [];
  const verb = WRITE_VERBS[method] ?? (query.has("watch") ? "watch" : name ? "get" : "list");
  return { verb, resource, namespace, name, query, headers, at: performance.now() };
}

function matches(match: Match, request: Request) {
  if (typeof match === "function") return match(request);
  return Object.entries(match).every(([key, value]) => request[key as keyof Request] === value);
}

/** Resets the stream. Over HTTP/2, `destroy` without an error would end it normally. */
function resetStream(response: ServerResponse) {
  response.destroy(new Error("reset by the fault proxy"));
}

/** Returns `headers` without hop-by-hop headers and HTTP/2 pseudo-headers. */
function getEndToEndHeaders(headers: IncomingHttpHeaders) {
  const isHopByHop = (name: string) => /^(:|(connection|keep-alive|transfer-encoding|host)$)/.test(name);
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !isHopByHop(name)));
}

/**
 * Starts a fault-injecting proxy in front of the API server. It forwards bodies and bearer tokens unchanged.
 */
export async function startProxy(
  plane: ControlPlane,
  { upstream = plane.url, http1Only = IS_HTTP1_ONLY } = {},
) {
  const agent = createHttpsAgent(readFileSync(plane.authority.cert));
  const requests: Request[] = [];
  const rules = new Set<{ match: Match; fault: Fault; times: number }>();
  const watches = new Map<ServerResponse, string>();
  /** Watches that are being forwarded and have no response yet. */
  const pendingWatches = new Map<ServerResponse, string>();
  const lags = new Map<string, number>();
  const stalledResources = new Set<string>();
  const sockets = new Set<Socket>();

  function takeFault(record: Request): Fault {
    const rule = [...rules].find(({ match }) => matches(match, record));
    if (rule && --rule.times === 0) rules.delete(rule);
    return rule?.fault ?? {};
  }

  /** Relays a watch in order, including its end, and delays each chunk by the lag of `resource`. */
  function relayWatch(resource: string, reply: IncomingMessage, response: ServerResponse) {
    let queue = Promise.resolve();
    const enqueue = (deliver: () => void) => {
      const arrivedAt = performance.now();
      const isDelayed = () =>
        stalledResources.has(resource) || performance.now() < arrivedAt + (lags.get(resource) ?? 0);
      queue = queue.then(async () => {
        while (isDelayed() && watches.has(response)) await sleep(20);
        deliver();
      });
    };
    response.flushHeaders();
    pendingWatches.delete(response);
    watches.set(response, resource);
    response.on("close", () => {
      watches.delete(response);
      reply.destroy();
    });
    reply.on("data", (chunk) => enqueue(() => response.write(chunk)));
    reply.on("end", () => enqueue(() => response.end()));
    reply.on("error", () => enqueue(() => resetStream(response)));
  }

  async function handle(incoming: IncomingMessage, response: ServerResponse) {
    const record = parseRequest(incoming);
    requests.push(record);
    const fault = takeFault(record);
    let isClosed = false;
    if (record.verb === "watch" && !fault.status) pendingWatches.set(response, record.resource);
    response.on("close", () => {
      isClosed = true;
      pendingWatches.delete(response);
    });
    const body = await buffer(incoming);
    if (fault.delayMs) await sleep(fault.delayMs);
    await fault.holdUntil;
    if (fault.status) {
      record.status = fault.status;
      return response.writeHead(fault.status, fault.headers).end("refused by the fault proxy");
    }

    const { method, headers, url } = incoming;
    const reply = await new Promise<IncomingMessage>((resolve, reject) => {
      request(upstream + url, { method, headers: getEndToEndHeaders(headers), agent }, resolve)
        .on("error", reject)
        .end(body);
    });
    record.status = reply.statusCode;
    if (fault.reply === "lost" || isClosed) {
      reply.destroy();
      return resetStream(response);
    }
    response.writeHead(reply.statusCode as number, getEndToEndHeaders(reply.headers));
    if (record.verb === "watch") return relayWatch(record.resource, reply, response);
    const replyBody = await buffer(reply);
    if (fault.reply === "partial")
      response.write(replyBody.subarray(0, replyBody.length >> 1), () => resetStream(response));
    else response.end(replyBody);
  }

  const tls = { cert: readFileSync(plane.serving.cert), key: readFileSync(plane.serving.key) };
  const server = http1Only
    ? createServer({ ...tls, keepAliveTimeout: 0 })
    : createSecureServer({ ...tls, allowHTTP1: true });
  server.on("request", (incoming, response) => handle(incoming, response).catch(() => resetStream(response)));
  server.on("connection", (socket: Socket) => sockets.add(socket.setNoDelay()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `https://127.0.0.1:${(server.address() as AddressInfo).port}`;

  return {
    url,
    kubeconfig: plane.writeKubeconfig({ server: url }),
    /** Returns the number of accepted connections. */
    getConnectionCount: () => sockets.size,
    requests: (match: Match = {}) => requests.filter((record) => matches(match, record)),
    /** Returns the write requests for slices and Endpoints. */
    writes: () =>
      requests.filter(
        ({ verb, resource }) => Object.values(WRITE_VERBS).includes(verb) && resource.startsWith("endpoint"),
      ),

    /** Delays the watch events of `resource` by `ms`. 0 removes the delay. */
    lag: (resource: string, ms: number) => void lags.set(resource, ms),

    /**
     * Keeps current and new watches of `resource` open, but delivers nothing until the returned function is
     * called.
     */
    stallWatches(resource: string) {
      stalledResources.add(resource);
      return () => void stalledResources.delete(resource);
    },

    /**
     * Resets the open and pending watches of `resource`, or of all resources. Their delayed events are lost.
     */
    resetWatches(resource?: string) {
      for (const [response, watched] of [...watches, ...pendingWatches])
        if (watched === (resource ?? watched)) resetStream(response);
    },

    /** Applies a fault to the next `times` matching requests, or until the returned function is called. */
    inject(match: Match, fault: Fault, times = Number.POSITIVE_INFINITY) {
      const rule = { match, fault, times };
      rules.add(rule);
      return () => void rules.delete(rule);
    },

    async stop() {
      server.close();
      for (const socket of sockets) socket.destroy();
      agent.destroy();
      await once(server, "close");
    },
  };
}
