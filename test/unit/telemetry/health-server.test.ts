import { spawn } from "node:child_process";
import { once } from "node:events";
import { connect, Server } from "node:net";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { startHealthServer } from "../../../src/telemetry/health-server.ts";
import { createTempDirectory } from "../../support/env/processes.ts";
import { waitUntil } from "../../support/wait.ts";

const outfile = join(createTempDirectory(), "server.mjs");
buildSync({
  entryPoints: ["test/support/fixtures/health-server-process.ts"],
  bundle: true,
  platform: "node",
  format: "esm",
  outfile,
});

const fetchText = async (port, path) => (await fetch(`http://127.0.0.1:${port}${path}`)).text();

async function openSocket(port) {
  const socket = connect(port, "127.0.0.1").on("error", () => {});
  onTestFinished(() => void socket.destroy());
  await once(socket, "connect");
  return socket;
}

describe.each([
  ["node", process.execPath, []],
  ["bun", "node_modules/.bin/bun", []],
  ["deno", "node_modules/.bin/deno", ["run", "--allow-net=127.0.0.1", "--no-config"]],
])("on %s", (_runtime, command, args) => {
  async function startServer() {
    const child = spawn(command, [...args, outfile], {
      stdio: ["ignore", "pipe", "inherit"],
      env: { ...process.env, DENO_NO_UPDATE_CHECK: "1" },
    });
    onTestFinished(() => void child.kill());
    return Number(String((await once(child.stdout, "data"))[0]));
  }

  test("3,000 pipelined requests cause at most one collection", async () => {
    const port = await startServer();
    const socket = await openSocket(port);
    await new Promise((resolve) =>
      socket.write("GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n".repeat(3000), resolve),
    );
    expect(await fetchText(port, "/readyz")).toBe("ok");
    expect(Number.parseInt(await fetchText(port, "/metrics"), 10)).toBeLessThanOrEqual(2);
  });

  test("at most 128 idle connections stay open, and probes are answered", async () => {
    const port = await startServer();
    const sockets = [];
    for (let index = 0; index < 200; index++) sockets.push((await openSocket(port)).resume());
    expect([await fetchText(port, "/healthz"), await fetchText(port, "/readyz")]).toEqual(["ok", "ok"]);
    await waitUntil(
      () => expect(sockets.filter(({ closed }) => !closed).length).toBeLessThanOrEqual(128),
      3000,
    );
  });
});

test("port 0 is chosen again if it is in use on the second address", async () => {
  const listen = Server.prototype.listen;
  const spy = vi.spyOn(Server.prototype, "listen");
  onTestFinished(() => spy.mockRestore());
  spy.mockImplementationOnce(listen).mockImplementationOnce(function (port, host) {
    const competitor = listen.call(new Server(), port, host);
    onTestFinished(() => void competitor.close());
    return listen.call(this, port, host);
  });
  const server = await startHealthServer(["127.0.0.1", "127.0.0.2"], 0, {
    getReadinessFailure: () => undefined,
  });
  onTestFinished(server.close);
  expect(await (await fetch(`http://127.0.0.2:${server.port}/readyz`)).text()).toBe("ok");
});
