import { once } from "node:events";
import net, { type Socket } from "node:net";
import tls, { type SecureContext } from "node:tls";
import { sanitizeLine } from "../../util/text.ts";
import type { Credentials } from "../auth/credentials.ts";
import type { Target } from "../auth/kubeconfig.ts";
import { getHostPort } from "../paths.ts";

/** Opens a connection to the API server, offering `protocols` through ALPN. */
export type Dialer = (protocols: string[]) => Promise<Socket>;

/** The timeout of each step: the TCP connect, the proxy handshake and the TLS handshake. */
const STEP_TIMEOUT_SECONDS = 10;
/** Detects dead HTTP/1.1 connections, which have no PING frames. */
const TCP_KEEPALIVE_MS = 15_000;

/**
 * Returns a dialer for the target. Aborting `signal` destroys the connections that are still being
 * established.
 */
export function createDialer(
  { server, proxy, cluster }: Target,
  credentials: Credentials["tls"],
  signal: AbortSignal,
): Dialer {
  const context = server.protocol === "https:" && createSecureContext(credentials);

  async function awaitStep<T>(socket: Socket, stepName: string, promise: Promise<T>): Promise<T> {
    let fail: (error: unknown) => void = () => {};
    const failure = new Promise<never>((_, reject) => {
      fail = reject;
    });
    const abort = (): void => fail(signal.reason);
    const timer = setTimeout(
      () => fail(new Error(`${stepName} timed out after ${STEP_TIMEOUT_SECONDS} s`)),
      STEP_TIMEOUT_SECONDS * 1000,
    );
    signal.addEventListener("abort", abort);
    if (signal.aborted) abort();
    // This listener is never removed: it handles errors that occur before an HTTP client owns the socket.
    socket.on("error", fail);
    try {
      return await Promise.race([promise, failure]);
    } catch (error) {
      socket.destroy();
      throw error;
    } finally {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
    }
  }

  async function startTls(
    socket: Socket,
    serverName: string,
    options: tls.ConnectionOptions,
  ): Promise<Socket> {
    const tlsSocket = tls.connect({
      socket,
      host: serverName,
      // A certificate may contain an IP address, but SNI must not.
      servername: net.isIP(serverName) ? undefined : serverName,
      checkServerIdentity: (_, certificate) => tls.checkServerIdentity(serverName, certificate),
      ...options,
    });
    await awaitStep(tlsSocket, "the TLS handshake", once(tlsSocket, "secureConnect"));
    return tlsSocket;
  }

  return async (ALPNProtocols) => {
    const address = getHostPort(proxy ?? server);
    let socket = net.connect(address);
    await awaitStep(socket, "connecting", once(socket, "connect"));
    socket.setNoDelay().setKeepAlive(true, TCP_KEEPALIVE_MS);
    if (proxy) {
      const { openTunnel } = await import("./tunnel.ts");
      if (proxy.protocol === "https:") socket = await startTls(socket, address.host, {});
      await awaitStep(socket, "the proxy handshake", openTunnel(socket, proxy, server));
    }
    if (!context) return socket;
    const options = { secureContext: context, ALPNProtocols, rejectUnauthorized: !cluster.skipTLSVerify };
    return startTls(socket, cluster.tlsServerName || getHostPort(server).host, options);
  };
}

function createSecureContext(credentials: Credentials["tls"]): SecureContext {
  // The TLS library silently ignores an invalid CA, and then reports the server's certificate as untrusted.
  if (credentials.ca && !credentials.ca.toString().includes("-----BEGIN")) {
    throw new Error("the cluster's certificate-authority is not a PEM certificate");
  }
  try {
    // As in kubectl, a CA from the kubeconfig is trusted even if it is an intermediate.
    return tls.createSecureContext({ ...credentials, allowPartialTrustChain: Boolean(credentials.ca) });
  } catch (cause) {
    throw new Error(`the client certificate or its key is not usable: ${sanitizeLine(`${cause}`)}`, {
      cause,
    });
  }
}
