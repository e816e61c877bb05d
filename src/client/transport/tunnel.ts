import { once } from "node:events";
import { request } from "node:http";
import type { Socket } from "node:net";
import { SocksClient } from "socks";
import { getHostPort } from "../paths.ts";

/** Opens a tunnel to `server` over `socket`, which is connected to the SOCKS or HTTP `proxy`. */
export async function openTunnel(socket: Socket, proxy: URL, server: URL): Promise<void> {
  const [userId, password] = [proxy.username, proxy.password].map(decodeURIComponent);
  const destination = getHostPort(server);
  if (proxy.protocol.startsWith("socks")) {
    // As in kubectl, the proxy resolves the server's hostname, which often resolves only in the proxy's
    // network.
    const socksProxy = { ...getHostPort(proxy), type: 5, userId, password } as const;
    await SocksClient.createConnection({
      command: "connect",
      proxy: socksProxy,
      destination,
      existing_socket: socket,
    });
    return;
  }
  const path = `${server.hostname}:${destination.port}`;
  const authHeader = userId && {
    "Proxy-Authorization": `Basic ${Buffer.from(`${userId}:${password}`).toString("base64")}`,
  };
  const options = {
    method: "CONNECT",
    path,
    headers: { Host: path, ...authHeader },
    createConnection: () => socket,
  };
  const [{ statusCode }] = await once(request(options).end(), "connect");
  if (statusCode !== 200) throw new Error(`the proxy returned HTTP ${statusCode}`);
}
