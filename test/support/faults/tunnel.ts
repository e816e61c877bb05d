import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { pipeline } from "node:stream";

/** The proxy's response to each handshake message of a client. */
const HANDSHAKES = {
  http: [Buffer.from("HTTP/1.1 200 OK\r\n\r\n")],
  socks5: [Buffer.of(5, 0), Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0)],
};

/**
 * Starts a proxy for a kubeconfig's `proxy-url`. It ignores the requested target and connects to `targetPort`
 * on loopback.
 */
export async function startTunnel(scheme: keyof typeof HANDSHAKES, targetPort: number) {
  const clients: Socket[] = [];
  const server = createServer((client) => {
    clients.push(client.on("error", () => {}));
    const continueHandshake = ([response, ...rest]: Buffer[]) => {
      if (!response) return pipeline(client, connect(targetPort, "127.0.0.1"), client, () => {});
      client.once("data", () => {
        continueHandshake(rest);
        client.write(response);
      });
    };
    continueHandshake(HANDSHAKES[scheme]);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `${scheme}://127.0.0.1:${(server.address() as AddressInfo).port}`,
    getConnectionCount: () => clients.length,
    stop() {
      server.close();
      for (const client of clients) client.destroy();
    },
  };
}
