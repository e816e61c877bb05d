import type { IncomingMessage } from "node:http";
import { Agent, request } from "node:https";
import { text } from "node:stream/consumers";
import { createSecureContext } from "node:tls";
import { ApiError } from "../../../src/client/errors.ts";

export type JsonClient = ReturnType<typeof createJsonClient>;

/** Returns an agent that trusts `ca`. The shared secure context avoids parsing `ca` for each connection. */
export const createHttpsAgent = (ca: Buffer) =>
  new Agent({ keepAlive: true, secureContext: createSecureContext({ ca }) });

async function readBody(response: IncomingMessage) {
  const body = await text(response);
  return response.headers["content-type"]?.includes("json") ? JSON.parse(body) : body;
}

/**
 * Returns a client that shares no transport or codec with the code under test. An error status rejects with
 * an `ApiError`.
 */
export function createJsonClient(url: string, ca: Buffer, token: string) {
  const agent = createHttpsAgent(ca);
  let closed = false;

  async function open(method: string, path: string, body?: object, signal?: AbortSignal) {
    const payload = body ? JSON.stringify(body) : "";
    const headers = {
      authorization: `Bearer ${token}`,
      "content-type": method === "PATCH" ? "application/merge-patch+json" : "application/json",
      "content-length": Buffer.byteLength(payload),
      "user-agent": "test-admin",
    };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(url + path, { method, agent, headers, signal }, resolve)
        .on("error", reject)
        .end(payload);
    });
    const { statusCode = 0 } = response;
    if (statusCode < 300) return response;
    const status = await readBody(response);
    const message = `${method} ${path}: ${status.message ?? status}`;
    throw new ApiError(statusCode, status.reason ?? "", message, status.details);
  }

  return {
    open,
    send: async (method: string, path: string, body?: object) => readBody(await open(method, path, body)),
    isClosed: () => closed,
    close() {
      closed = true;
      agent.destroy();
    },
  };
}
