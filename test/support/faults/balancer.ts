import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { sleep } from "../wait.ts";

/**
 * Starts a round-robin TCP load balancer for the loopback URLs `backends`. It has no health checks: if the
 * upstream connection fails, it closes the client's.
 */
export async function startBalancer(backends: string[], { idleMs = 0 } = {}) {
  const pairs = new Map<Socket, Socket>();
  const counts = { opened: 0, idled: 0 };
  let delayMs = 0;
  const server = createServer({ noDelay: true }, (client) => {
    const backend = backends[counts.opened++ % backends.length];
    if (!backend) return void client.destroy();
    const upstream = connect({ host: "127.0.0.1", port: Number(new URL(backend).port), noDelay: true });
    pairs.set(client, upstream);
    upstream.pipe(client);
    let queue = Promise.resolve();
    client.on("data", (chunk) => {
      const delay = delayMs > 0 ? sleep(delayMs) : undefined;
      queue = queue.then(() => delay).then(() => void upstream.write(chunk));
    });
    client.setTimeout(idleMs, () => {
      counts.idled++;
      client.destroy();
    });
    const closePair = () => {
      pairs.delete(client);
      for (const socket of [client, upstream]) socket.destroy();
    };
    client.on("error", closePair).on("close", closePair);
    upstream.on("error", closePair);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    /** The numbers of connections accepted, and closed by the idle timeout. */
    counts,
    /** Delays all client data by `ms`, including pings and handshakes. */
    delay(ms: number) {
      delayMs = ms;
    },
    /** Keeps the current connections open but drops their data, as when a server loses power. */
    blackHole() {
      for (const [client, upstream] of pairs) {
        client.removeAllListeners("data").resume();
        upstream.unpipe().resume();
      }
    },
    stop() {
      server.close();
      for (const client of pairs.keys()) client.destroy();
    },
  };
}
