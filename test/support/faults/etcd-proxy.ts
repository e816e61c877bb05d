import { once } from "node:events";
import { connect, createServer, type IncomingHttpHeaders, type ServerHttp2Session } from "node:http2";
import { type AddressInfo, connect as connectSocket } from "node:net";
import { createGate } from "../wait.ts";

const WATCH_METHOD = "/etcdserverpb.Watch/Watch";

export type EtcdProxy = Awaited<ReturnType<typeof startEtcdProxy>>;

/**
 * Starts a gRPC proxy between the API server and etcd, for EndpointSlices only. Stalling its watch streams
 * makes the server's watch cache lag, while reads from etcd and writes still succeed.
 */
export async function startEtcdProxy() {
  const sessions = new Set<ServerHttp2Session>();
  let etcdPort = 0;
  let watchesResumed = Promise.resolve();

  const server = createServer().on("session", (session) => {
    const upstream = connect(`http://127.0.0.1:${etcdPort}`, {
      createConnection: () => connectSocket({ host: "127.0.0.1", port: etcdPort, noDelay: true }),
    });
    sessions.add(session);
    upstream.on("error", () => session.destroy());
    session.on("close", () => upstream.destroy());
    session.on("stream", (stream, headers) => {
      const call = upstream.request(headers);
      let trailers: IncomingHttpHeaders = {};
      stream.on("error", () => call.destroy()).on("close", () => call.destroy());
      stream.on("wantTrailers", () => stream.sendTrailers(trailers));
      call.on("error", (error) => stream.destroy(error));
      call.on("trailers", (received) => {
        trailers = received;
      });
      async function relayResponse(responseHeaders: IncomingHttpHeaders) {
        // A gRPC error without a body has its status in the headers, and no trailers.
        if ("grpc-status" in responseHeaders) return stream.respond(responseHeaders, { endStream: true });
        stream.respond(responseHeaders, { waitForTrailers: true });
        for await (const chunk of call) {
          if (headers[":path"] === WATCH_METHOD) await watchesResumed;
          stream.write(chunk);
        }
        stream.end();
      }
      call.on("response", (received) => relayResponse(received).catch((error) => stream.destroy(error)));
      stream.pipe(call);
    });
  });
  server.on("connection", (socket) => socket.setNoDelay());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

  return {
    /** Sets the upstream to `etcdUrl`, and returns the API server flags that route through this proxy. */
    routeTo(etcdUrl: string): string[] {
      etcdPort = Number(new URL(etcdUrl).port);
      return [`--etcd-servers-overrides=discovery.k8s.io/endpointslices#${url}`];
    },

    /** Buffers all watch events and progress notifications until the returned function is called. */
    stallWatches(): () => void {
      const { open, opened } = createGate();
      watchesResumed = opened;
      return open;
    },

    stop() {
      server.close();
      for (const session of sessions) session.destroy();
    },
  };
}
