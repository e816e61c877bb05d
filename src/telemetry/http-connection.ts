import { STATUS_CODES } from "node:http";
import type { Socket } from "node:net";

export type HttpResponse = readonly [status: number, body: string | Buffer];

const MAX_REQUEST_BYTES = 16 * 1024;

/**
 * Answers the first request on `socket`, which must allow half-open connections, and closes it.
 * node:http is not used because it parses and dispatches every pipelined request of a read.
 */
export function serveConnection(socket: Socket, handleRequest: (url: string) => Promise<HttpResponse>): void {
  let received = "";
  let hasRequest = false;
  socket.on("error", () => socket.destroy());
  socket.on("end", () => hasRequest || socket.destroy());
  socket.on("data", async (chunk: Buffer) => {
    if (received.length + chunk.length > MAX_REQUEST_BYTES) return void socket.destroy();
    received += chunk.toString("latin1");
    if (hasRequest || !/\n\r?\n/.test(received)) return;
    hasRequest = true;
    const [, method, url] = /^([A-Z]+) (\S+) HTTP\/1\.[01]\r?\n/.exec(received) ?? [];
    const [status, body] = url ? await handleRequest(url) : [400, "malformed request line\n"];
    if (socket.destroyed) return;
    socket.write(
      `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n` +
        "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n" +
        `Content-Length: ${Buffer.byteLength(body)}\r\nConnection: close\r\n\r\n`,
    );
    socket.end(method === "HEAD" ? "" : body);
  });
}
