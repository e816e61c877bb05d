import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { createCodec } from "../../../src/api/protobuf/codec.ts";
import { createEnvelopeEncoder, PROTOBUF_CONTENT_TYPE } from "../../../src/api/protobuf/envelope.ts";
import { createTempDirectory } from "../env/processes.ts";

export const encodePodBody = (text: string) => createEnvelopeEncoder("v1", "Pod")(Buffer.from(text));
export const encodeStatusBody = (status: object) =>
  createEnvelopeEncoder("v1", "Status")(createCodec("Status").encode(status));

export function encodeListBody(items: Uint8Array[], metadata: object = { resourceVersion: "7" }) {
  return createEnvelopeEncoder("v1", "PodList")(createCodec("List").encode({ metadata, items }));
}

export function encodeFrame(payload: Uint8Array) {
  const header = Buffer.alloc(4);
  header.writeUInt32BE(payload.length);
  return Buffer.concat([header, payload]);
}

export function encodeEventFrame(type: string, body: Uint8Array) {
  return encodeFrame(createCodec("WatchEvent").encode({ type, object: { raw: body } }));
}

export function writeProtobufHead(response: ServerResponse, code = 200) {
  return response.writeHead(code, { "Content-Type": PROTOBUF_CONTENT_TYPE });
}

/** Builds a kubeconfig with one context. `cluster` and `user` use kubeconfig field names. */
export function buildKubeconfig(cluster: object, user: object = {}, name = "test") {
  return {
    "current-context": name,
    clusters: [{ name, cluster }],
    users: [{ name, user }],
    contexts: [{ name, context: { cluster: name, user: name } }],
  };
}

/** Writes text, or an object as JSON, and returns the path. */
export function writeFile(content: string | object, directory = createTempDirectory(), name = "config") {
  const path = join(directory, name);
  writeFileSync(path, typeof content === "string" ? content : JSON.stringify(content), { mode: 0o700 });
  return path;
}

/** Starts a plain HTTP server on loopback, for responses that a real API server cannot be made to send. */
export async function startStubServer(listener: RequestListener, host = "127.0.0.1") {
  const requests: IncomingMessage[] = [];
  const server = createServer(listener).prependListener("request", (request) => requests.push(request));
  await once(server.listen(0, host), "listening");
  const { port } = server.address() as AddressInfo;
  return {
    url: `http://${host.includes(":") ? `[${host}]` : host}:${port}`,
    requests,
    stop() {
      server.close().closeAllConnections();
    },
  };
}
