import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { systemClock } from "../util/clock.ts";
import { getErrorMessage } from "../util/logger.ts";
import { type HttpResponse, serveConnection } from "./http-connection.ts";
import type { Profiler } from "./profiler.ts";
import { SharedCollector } from "./shared-collector.ts";

export interface HealthHandlers {
  /** Returns the reason why the process is not ready, or undefined if it is ready. */
  getReadinessFailure(): string | undefined;
  /** Returns the reason why the process needs a restart, or undefined if it is live. */
  getLivenessFailure(): string | undefined;
  collectMetrics(): Promise<string>;
  /** Absent unless profiling is enabled. */
  readonly profiler?: Profiler;
}

export interface HealthServer {
  readonly port: number;
  close(): Promise<void>;
}

const MAX_CONNECTIONS = 128;
const MAX_BIND_ATTEMPTS = 10;
const DEFAULT_PROFILE_SECONDS = 30;
const MAX_PROFILE_SECONDS = 300;
const LOOPBACK = /^(::1$|(::ffff:)?127\.)/;

/**
 * Serves /healthz, /readyz and /metrics on the same port of all `hosts`. If `requestedPort` is 0, the kernel
 * chooses it.
 */
export async function startHealthServer(
  hosts: readonly string[],
  requestedPort: number,
  handlers: HealthHandlers,
  attempt = 1,
): Promise<HealthServer> {
  const servers: Server[] = [];
  /** Oldest first. */
  const sockets = new Set<Socket>();
  const metrics = new SharedCollector(async () => Buffer.from(await handlers.collectMetrics()), systemClock);
  const acceptConnection = (socket: Socket): void => {
    // Rejecting the new connection instead would let idle ones block the kubelet's probes.
    const [oldest] = sockets;
    if (oldest && sockets.size >= MAX_CONNECTIONS) {
      sockets.delete(oldest);
      oldest.destroy();
    }
    sockets.add(socket.on("close", () => sockets.delete(socket)));
    serveConnection(socket, (url) => handleRequest(url, socket, handlers, metrics).catch(buildErrorResponse));
  };
  const close = async (): Promise<void> => {
    const closed = servers.splice(0).map((server) => new Promise((resolve) => server.close(resolve)));
    for (const socket of sockets) socket.destroy();
    metrics.close();
    await Promise.all(closed);
  };
  let port = requestedPort;
  for (const host of hosts) {
    // An accept error, such as EMFILE, must not be an uncaught exception.
    const server = createServer({ allowHalfOpen: true }, acceptConnection).on("error", () => {});
    try {
      await once(server.listen(port, host), "listening");
    } catch (error) {
      await close();
      // The port that the kernel chose for the first address can be in use on another.
      const isPortInUse = (error as NodeJS.ErrnoException).code === "EADDRINUSE";
      if (isPortInUse && port !== requestedPort && attempt < MAX_BIND_ATTEMPTS)
        return startHealthServer(hosts, requestedPort, handlers, attempt + 1);
      throw new Error(`cannot serve on ${host} port ${port}: ${getErrorMessage(error)}`, { cause: error });
    }
    servers.push(server);
    port = (server.address() as AddressInfo).port;
  }
  return { port, close };
}

async function handleRequest(
  url: string,
  socket: Socket,
  handlers: HealthHandlers,
  metrics: SharedCollector<Buffer>,
): Promise<HttpResponse> {
  const [path, query] = url.split("?");
  const { profiler } = handlers;
  if (path === "/metrics") return [200, await metrics.getResult()];
  if (path === "/healthz") return buildProbeResponse(handlers.getLivenessFailure());
  if (path === "/readyz") return buildProbeResponse(handlers.getReadinessFailure());
  if (!profiler || (path !== "/debug/cpu" && path !== "/debug/heap")) return [404, "not found\n"];
  if (!LOOPBACK.test(socket.remoteAddress ?? ""))
    return [403, "profiles are served on loopback only: use kubectl port-forward\n"];
  if (path === "/debug/heap") return [200, await profiler.profileHeap()];
  const seconds = Number(new URLSearchParams(query).get("seconds") ?? DEFAULT_PROFILE_SECONDS);
  if (!(seconds > 0 && seconds <= MAX_PROFILE_SECONDS))
    return [400, `seconds must be above 0 and at most ${MAX_PROFILE_SECONDS}\n`];
  return [200, await profiler.profileCpu(seconds)];
}

function buildErrorResponse(error: unknown): HttpResponse {
  return [500, `${getErrorMessage(error)}\n`];
}

function buildProbeResponse(failure: string | undefined): HttpResponse {
  return failure === undefined ? [200, "ok"] : [503, `${failure}\n`];
}
