import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import protobuf from "protobufjs";
import { createCodec } from "../../../src/api/protobuf/codec.ts";
import { createEnvelopeEncoder, PROTOBUF_CONTENT_TYPE, unwrap } from "../../../src/api/protobuf/envelope.ts";
import { decodeIdentity } from "../../../src/api/protobuf/identity.ts";
import { type Cluster, type Kind, type Preconditions, RESOURCES } from "../../../src/client/cluster.ts";
import { ApiError } from "../../../src/client/errors.ts";
import { getErrorMessage } from "../../../src/util/logger.ts";
import { padPod } from "../../workload/fixtures.ts";

const RESOURCE_PATH = /^\/(?:api|apis\/[^/]+)\/v1(?:\/namespaces\/([^/]+))?\/([^/]+)(?:\/([^/]+))?$/;
const KINDS = new Map<string, Kind>(
  Object.entries(RESOURCES).map(([kind, { plural }]) => [plural, kind as Kind]),
);

const [listCodec, statusCodec, watchEventCodec] = [
  createCodec<object>("List"),
  createCodec<object>("Status"),
  createCodec<object>("WatchEvent"),
];
const deleteOptions = protobuf
  .parse(`syntax = "proto3";
    message DeleteOptions { Preconditions preconditions = 2; }
    message Preconditions { string uid = 1; string resourceVersion = 2; }`)
  .root.lookupType("DeleteOptions");

const wrapInEnvelope = (kind: string, message: Uint8Array): Buffer =>
  createEnvelopeEncoder("v1", kind)(message);
const padIfPod = (kind: Kind, object: Uint8Array): Uint8Array =>
  kind === "Pod" ? padPod(object) : Buffer.from(object);

export interface FakeApiServer {
  readonly url: string;
  /** The watches that are open. */
  readonly watches: ReadonlySet<object>;
  close(): void;
}

/** Serves `cluster` over loopback HTTP. Implements only the requests that slicekeeper's client sends. */
export async function startFakeApiServer(cluster: Cluster): Promise<FakeApiServer> {
  const watches = new Set<object>();
  const server = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
    response.setHeader("content-type", PROTOBUF_CONTENT_TYPE);
    try {
      response.end(await handleRequest(cluster, request, response, watches));
    } catch (error) {
      const { code, reason } = error instanceof ApiError ? error : { code: 500, reason: "InternalError" };
      const errorBody = wrapInEnvelope(
        "Status",
        statusCodec.encode({ code, reason, message: getErrorMessage(error) }),
      );
      if (response.headersSent) response.end(encodeWatchFrame("ERROR", errorBody));
      else response.writeHead(code).end(errorBody);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  return { url: `http://127.0.0.1:${port}`, watches, close: () => server.close().closeAllConnections() };
}

async function handleRequest(
  cluster: Cluster,
  request: IncomingMessage,
  response: ServerResponse,
  watches: Set<object>,
): Promise<Uint8Array | undefined> {
  const { pathname, searchParams } = new URL(request.url ?? "", "http://localhost");
  const query = Object.fromEntries(searchParams);
  const [, namespace = "", plural = "", name = ""] = RESOURCE_PATH.exec(pathname) ?? [];
  const kind = KINDS.get(plural);
  if (!kind) throw new ApiError(404, "NotFound", `nothing is served at ${pathname}`);

  if (request.method !== "GET") {
    const { raw } = unwrap(await buffer(request));
    if (request.method === "PUT")
      return wrapInEnvelope(kind, await cluster.update(kind, { namespace, name }, raw));
    if (request.method === "POST")
      return wrapInEnvelope(
        kind,
        await cluster.create(kind, { namespace, name: decodeIdentity(raw).name }, raw),
      );
    const { preconditions } = deleteOptions.decode(raw) as unknown as { preconditions: Preconditions };
    const terminating = await cluster.delete(kind, { namespace, name }, preconditions);
    return terminating
      ? wrapInEnvelope(kind, terminating)
      : wrapInEnvelope("Status", statusCodec.encode({ status: "Success" }));
  }

  const scope = { namespace, labelSelector: query.labelSelector, name: query.fieldSelector?.split("=")[1] };
  if (!query.watch) {
    const items: Uint8Array[] = [];
    const page = { ...scope, limit: Number(query.limit), continue: query.continue };
    const metadata = await cluster.list(kind, page, (object) => items.push(padIfPod(kind, object)));
    return wrapInEnvelope(`${kind}List`, listCodec.encode({ metadata, items }));
  }
  const closed = new AbortController();
  watches.add(response);
  response.on("close", () => {
    watches.delete(response);
    closed.abort();
  });
  response.flushHeaders();
  await cluster.watch(
    kind,
    { ...scope, resourceVersion: query.resourceVersion ?? "", timeoutSeconds: Number(query.timeoutSeconds) },
    (type, object) => response.write(encodeWatchFrame(type, wrapInEnvelope(kind, padIfPod(kind, object)))),
    closed.signal,
  );
  return undefined;
}

function encodeWatchFrame(type: string, raw: Uint8Array): Buffer {
  const event = watchEventCodec.encode({ type, object: { raw } });
  const length = Buffer.alloc(4);
  length.writeUInt32BE(event.length);
  return Buffer.concat([length, event]);
}
