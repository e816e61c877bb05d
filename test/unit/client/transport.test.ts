import { once } from "node:events";
import { readFileSync } from "node:fs";
import { constants, createSecureServer } from "node:http2";
import { createServer as createHttp1Server } from "node:https";
import { createServer as createTcpServer } from "node:net";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { ConnectionError } from "../../../src/client/errors.ts";
import { connect } from "../../../src/client/rest-client.ts";
import { MAX_CONNECTIONS } from "../../../src/client/transport/transport.ts";
import { createAuthority } from "../../support/env/certificates.ts";
import {
  buildKubeconfig,
  encodeListBody,
  encodePodBody,
  writeFile,
  writeProtobufHead,
} from "../../support/faults/stub-server.ts";
import { createGate, waitUntil } from "../../support/wait.ts";

const REF = { namespace: "shop", name: "web" };
const authority = createAuthority();
const keyPair = authority.issue("server");
const TLS = { cert: readFileSync(keyPair.cert), key: readFileSync(keyPair.key) };
const respondWithPod = (_, response) => writeProtobufHead(response).end(encodePodBody("pod"));

async function startServerAndClient(server) {
  const sockets = [];
  server.on("connection", (socket) => sockets.push(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cluster = {
    server: `https://127.0.0.1:${server.address().port}`,
    "certificate-authority": authority.cert,
  };
  const api = await connect({ kubeconfig: writeFile(buildKubeconfig(cluster)) });
  onTestFinished(() => {
    api.close();
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { api, sockets, put: async () => String(await api.update("Pod", REF, Buffer.from("pod"))) };
}

afterEach(() => vi.useRealTimers());

test("a TLS handshake with no response times out", async () => {
  const hello = createGate();
  const { put } = await startServerAndClient(createTcpServer((socket) => socket.once("data", hello.open)));
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const written = put().catch((error) => error);
  await hello.opened;
  vi.advanceTimersByTime(10_000);
  expect(await written).toBeInstanceOf(ConnectionError);
  expect((await written).message).toContain("the TLS handshake timed out after 10 s");
});

describe.for([
  ["http2", (respond) => createSecureServer(TLS, respond), 100],
  ["http1", (respond) => createHttp1Server(TLS, respond), 1],
])("over %s", ([version, createServer, streamCount]) => {
  test("reads over the connection limit are queued, and block no write", async () => {
    const maxConnections = MAX_CONNECTIONS.reads[version];
    const responseGate = createGate();
    let readCount = 0;
    const { api, put, sockets } = await startServerAndClient(
      createServer((request, response) => {
        if (request.method !== "GET") return respondWithPod(request, response);
        readCount++;
        responseGate.opened.then(() => writeProtobufHead(response).end(encodeListBody([])));
      }),
    );
    const lists = Array.from({ length: maxConnections * streamCount + 20 }, () =>
      api.list("Pod", { limit: 1 }, () => {}),
    );
    await waitUntil(() => readCount === maxConnections * streamCount);
    expect([await put(), readCount]).toEqual(["pod", maxConnections * streamCount]);
    responseGate.open();
    await Promise.all(lists);
    expect(sockets).toHaveLength(maxConnections + 1);
  });

  test("a truncated response is a ConnectionError", async () => {
    const { put, sockets } = await startServerAndClient(
      createServer((_, response) =>
        writeProtobufHead(response).write(encodePodBody("pod"), () => sockets[0].destroy()),
      ),
    );
    await expect(put()).rejects.toThrow(ConnectionError);
  });
});

describe("over http2", () => {
  test("hanging writes use more connections, and block no Lease renewal", async () => {
    let hangingCount = 0;
    const { api, put, sockets } = await startServerAndClient(
      createSecureServer(TLS, ({ url }, response) => {
        if (url.includes("leases")) response.writeHead(409).end();
        else hangingCount++;
      }),
    );
    for (let count = 0; count < 950; count++) put().catch(() => {});
    await waitUntil(() => hangingCount === 900);
    await expect(api.update("Lease", REF, Buffer.from("lease"))).rejects.toMatchObject({ code: 409 });
    expect([hangingCount, sockets.length]).toEqual([900, 10]);
  });

  test("GOAWAY lets a request finish, resends unprocessed requests, and notifies a watch", async () => {
    const seen = [];
    const { api, put } = await startServerAndClient(
      createSecureServer(TLS, (request, response) => {
        const { id, session } = request.stream;
        if (request.method === "GET") writeProtobufHead(response).write("");
        else if (id === 1) setTimeout(() => seen.push(id) && respondWithPod(request, response), 20);
        if (id === 1) session.goaway(constants.NGHTTP2_NO_ERROR, 1);
      }),
    );
    expect([await Promise.all([put(), put(), put()]), seen]).toEqual([Array(3).fill("pod"), [1, 1, 1]]);

    const draining = createGate();
    const request = { resourceVersion: "7", timeoutSeconds: 60, onDraining: draining.open };
    const watch = api.watch("Pod", request, () => {}, new AbortController().signal).catch(() => "cut");
    expect(await Promise.race([watch, draining.opened.then(() => "draining")])).toBe("draining");
  });
});
