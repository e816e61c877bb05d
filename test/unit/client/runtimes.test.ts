import { once } from "node:events";
import { readFileSync } from "node:fs";
import { constants, createSecureServer } from "node:http2";
import { describe, expect, test } from "vitest";
import { createAuthority } from "../../support/env/certificates.ts";
import { POISON_FREED_MEMORY, RUNTIME_NAMES, spawnProgram } from "../../support/env/program.ts";
import { buildKubeconfig, writeFile } from "../../support/faults/stub-server.ts";

const authority = createAuthority();
const keyPair = authority.issue("server");

describe.concurrent.each(RUNTIME_NAMES)("on %s", (runtime) => {
  test.for([
    ["on an idle connection", (stream) => stream.respond({ ":status": 503 }, { endStream: true })],
    ["that fails a request", (stream) => stream.session.goaway(constants.NGHTTP2_ENHANCE_YOUR_CALM)],
  ])("the program survives a GOAWAY %s", async ([, respond], { onTestFinished }) => {
    let sessionCount = 0;
    const server = createSecureServer({ cert: readFileSync(keyPair.cert), key: readFileSync(keyPair.key) });
    server.on("session", (session) => {
      sessionCount++;
      session.on("stream", (stream) => {
        // The ping's acknowledgement shows that the client has read the response.
        stream.on("close", () => session.destroyed || session.ping(() => session.close()));
        respond(stream.on("error", () => {}).resume());
      });
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    const cluster = {
      server: `https://127.0.0.1:${server.address().port}`,
      "certificate-authority": authority.cert,
    };
    const flags = [`--kubeconfig=${writeFile(buildKubeconfig(cluster))}`, "--port=0"];
    const program = spawnProgram(["run", ...flags], { runtime, env: POISON_FREED_MEMORY });
    onTestFinished(() => program.kill().then(() => server.close()));

    await program.waitUntilReady(() => sessionCount > 2);
    expect(await program.stop()).toEqual({ code: 0, signal: null });
  });
});
