import { sign } from "node:crypto";
import { copyFileSync, mkdirSync, readFileSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { connect } from "../../src/client/rest-client.ts";
import { node } from "../../src/testing/builders.ts";
import { type ControlPlane, startControlPlane } from "../support/env/control-plane.ts";
import { createTempDirectory } from "../support/env/processes.ts";
import { RUNTIME_NAMES, spawnProgram, startProgram } from "../support/env/program.ts";
import { buildKubeconfig, writeFile } from "../support/faults/stub-server.ts";
import { startTunnel } from "../support/faults/tunnel.ts";
import { createRandomNamespace, expectServicePublished } from "../support/smoke-test.ts";
import { waitUntil } from "../support/wait.ts";

const ADMINS = ["system:masters"];
const PRELOAD = ["--import", resolve("test/support/preload.js")];
/** Hides the kubeconfig and in-cluster configuration of the test process. */
const NO_CONFIG = { KUBECONFIG: "", HOME: createTempDirectory(), KUBERNETES_SERVICE_HOST: "" };
const readText = (path) => readFileSync(path, "utf8");

let plane: ControlPlane;
beforeAll(async () => {
  plane = await startControlPlane();
  await plane.admin.create(node("node-0"));
});
afterAll(() => plane?.stop());

function buildConfig(user = { token: plane.token }, cluster = {}, name = "test") {
  return buildKubeconfig(
    { server: plane.url, "certificate-authority": plane.authority.cert, ...cluster },
    user,
    name,
  );
}

/** Starts the program and expects it to publish a Service in a new namespace, and another after `change`. */
async function expectProgramPublishes({ flags = [], env, ...options }, change = undefined) {
  const namespace = await createRandomNamespace(plane.admin);
  const program = await startProgram({
    ...options,
    flags: [`--namespace=${namespace}`, "--log-level=debug", ...flags],
    env: { ...NO_CONFIG, ...env },
  });
  try {
    await expectServicePublished(plane.admin, namespace);
    if (change) await change().then(() => expectServicePublished(plane.admin, namespace, "later"));
    expect(program.lines.join("\n")).not.toMatch(new RegExp(`${plane.token}|PRIVATE KEY|eyJhbGci`));
  } finally {
    await program.kill();
  }
}

function bindClusterAdmin(name) {
  return plane.admin.create({
    apiVersion: "rbac.authorization.k8s.io/v1",
    kind: "ClusterRoleBinding",
    metadata: { name },
    roleRef: { kind: "ClusterRole", name: "cluster-admin" },
    subjects: [{ kind: "User", name }],
  });
}

/** Re-signs a real token to expire in 25 s, because the server's minimum lifetime is ten minutes. */
async function createShortLivedToken(name) {
  await plane.admin.create({ kind: "ServiceAccount", metadata: { namespace: "default", name } });
  await bindClusterAdmin(`system:serviceaccount:default:${name}`);
  const [header, payload] = (await plane.createServiceAccountToken("default", name)).split(".");
  const claims = JSON.parse(Buffer.from(payload, "base64url").toString());
  // The server allows 60 s of clock skew.
  const shortened = JSON.stringify({ ...claims, exp: claims.iat - 60 + 25 });
  const signed = `${header}.${Buffer.from(shortened).toString("base64url")}`;
  const key = { key: readText(plane.serving.key), dsaEncoding: "ieee-p1363" };
  return `${signed}.${sign("sha256", Buffer.from(signed), key).toString("base64url")}`;
}

async function waitForTokenRejection(token) {
  const api = await connect({ kubeconfig: writeFile(buildConfig({ token })) });
  const getStatusCode = () => api.list("Node", { limit: 1 }, () => {}).catch((error) => error.code);
  await waitUntil(async () => (await getStatusCode()) === 401, 60_000).finally(() => api.close());
}

/** Creates a kubeconfig and an exec plugin that prints `status` and records each invocation. */
function createExecPlugin(status) {
  const directory = createTempDirectory();
  const expirationTimestamp = "2999-01-01T00:00:00Z";
  const setStatus = (status) =>
    writeFile({ kind: "ExecCredential", status: { ...status, expirationTimestamp } }, directory, "answer");
  setStatus(status);
  writeFile('#!/bin/sh\ncd "$1"; echo "$KUBERNETES_EXEC_INFO" >> runs; cat "$ANSWER"', directory, "plugin");
  const exec = {
    apiVersion: "client.authentication.k8s.io/v1",
    command: "./plugin",
    args: [directory],
    env: [{ name: "ANSWER", value: "answer" }],
    provideClusterInfo: true,
  };
  const getRuns = () => readText(join(directory, "runs")).trim().split("\n").map(JSON.parse);
  return { kubeconfig: writeFile(buildConfig({ exec }), directory), setStatus, getRuns };
}

describe.concurrent("credential rotation", () => {
  test("in-cluster configuration reloads the service account token after it expires", async () => {
    const [directory, token] = [createTempDirectory(), await createShortLivedToken("in-cluster")];
    copyFileSync(plane.authority.cert, join(directory, "ca.crt"));
    writeFile(token, directory, "token");
    const { hostname, port } = new URL(plane.url);
    const env = {
      KUBERNETES_SERVICE_HOST: hostname,
      KUBERNETES_SERVICE_PORT: port,
      SERVICE_ACCOUNT_DIRECTORY: directory,
    };
    await expectProgramPublishes({ runtimeFlags: PRELOAD, env }, async () => {
      writeFile(await plane.createServiceAccountToken("default", "in-cluster"), directory, "token");
      await waitForTokenRejection(token);
    });
  });

  test("an exec plugin runs once, and again when its token is rejected before its stated expiry", async () => {
    const token = await createShortLivedToken("plugin");
    const { kubeconfig, setStatus, getRuns } = createExecPlugin({ token });
    await expectProgramPublishes({ kubeconfig }, async () => {
      setStatus({ token: plane.token });
      await waitForTokenRejection(token);
    });
    expect(getRuns()).toHaveLength(2);
    expect(getRuns()[0].spec).toMatchObject({ interactive: false, cluster: { server: plane.url } });
  });

  test.for(RUNTIME_NAMES)(
    "a client certificate that is replaced on disk is reloaded, on %s",
    async (runtime) => {
      const { metadata } = await bindClusterAdmin(`old-${runtime}`);
      const [old, next] = [plane.authority.issue(metadata.name), plane.authority.issue("next", ADMINS)];
      const kubeconfig = writeFile(
        buildConfig({ "client-certificate": "cert.pem", "client-key": "key.pem" }),
        dirname(old.cert),
      );
      await expectProgramPublishes(
        { kubeconfig, runtime, runtimeFlags: PRELOAD, env: { SHORT_MINUTES: "1" } },
        async () => {
          for (const part of ["cert", "key"]) copyFileSync(next[part], old[part]);
          await plane.admin.send(
            "DELETE",
            `/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/${metadata.name}`,
          );
        },
      );
    },
  );
});

describe.concurrent("the program connects", () => {
  test("with --context, several files in KUBECONFIG and a relative tokenFile", async () => {
    const { users, ...rest } = buildConfig({ tokenFile: "token" }, {}, "selected");
    const directory = dirname(writeFile(`${plane.token}\n`, createTempDirectory(), "token"));
    const files = [
      writeFile(buildConfig({ token: "wrong" })),
      join(directory, "absent"),
      writeFile(rest),
      writeFile({ users }, directory),
    ];
    await expectProgramPublishes({
      flags: ["--context=selected"],
      env: { KUBECONFIG: files.join(delimiter) },
    });
  });

  test("with ~/.kube/config, an inline certificate and a tls-server-name", async () => {
    const { cert, key } = plane.authority.issue("inline", ADMINS);
    const user = { "client-certificate-data": btoa(readText(cert)), "client-key-data": btoa(readText(key)) };
    // The same socket, under an address that the server's certificate does not name.
    const server = plane.url.replace("127.0.0.1", "[::ffff:127.0.0.1]");
    const HOME = createTempDirectory();
    mkdirSync(join(HOME, ".kube"));
    writeFile(buildConfig(user, { server, "tls-server-name": "127.0.0.1" }), join(HOME, ".kube"));
    await expectProgramPublishes({ env: { HOME } });
  });

  test("with a certificate from an exec plugin", async () => {
    const { cert, key } = plane.authority.issue("plugin", ADMINS);
    const { kubeconfig, getRuns } = createExecPlugin({
      clientCertificateData: readText(cert),
      clientKeyData: readText(key),
    });
    await expectProgramPublishes({ kubeconfig });
    expect(getRuns()).toHaveLength(1);
  });

  test.for([
    ["http", "node"],
    ["socks5", "node"],
    ["http", "bun"],
    ["socks5", "deno"],
  ])("through a proxy-url of %s, on %s", async ([scheme, runtime], { onTestFinished }) => {
    const tunnel = await startTunnel(scheme, Number(new URL(plane.url).port));
    onTestFinished(tunnel.stop);
    await expectProgramPublishes({
      kubeconfig: writeFile(buildConfig(undefined, { "proxy-url": tunnel.url })),
      runtime,
    });
    expect(tunnel.getConnectionCount()).toBeGreaterThan(0);
  });
});

describe.concurrent("the program exits with a one-line error for", () => {
  const getKubeconfigFlags = (content) => [`--kubeconfig=${writeFile(content)}`];

  test.for([
    ["an unknown flag", () => ["--frobnicate"], /unknown option '--frobnicate'/],
    ["a bad value", () => ["--workers=many"], /--workers/],
    ["no kubeconfig at all", () => [], /no kubeconfig found/],
    ["a missing kubeconfig", () => [`--kubeconfig=${NO_CONFIG.HOME}/absent`], /absent: ENOENT/],
    ["a broken kubeconfig", () => getKubeconfigFlags(`token: "${plane.token}`), /invalid YAML at line 2/],
    [
      "an unknown context",
      () => [...getKubeconfigFlags(buildConfig()), "--context=prod"],
      /no context "prod"/,
    ],
    [
      "an untrusted server",
      () => getKubeconfigFlags(buildConfig({}, { "certificate-authority": null })),
      /verify.*certificate/,
    ],
    [
      "a wrong tls-server-name",
      () => getKubeconfigFlags(buildConfig({}, { "tls-server-name": "other" })),
      /does not match/,
    ],
    ["a rejected token", () => getKubeconfigFlags(buildConfig({ token: "wrong" })), /Unauthorized/],
    [
      "a missing permission",
      () => [`--kubeconfig=${plane.writeKubeconfig({ user: "guest" })}`],
      /"guest" cannot list/,
    ],
  ])("%s", async ([, getFlags, cause]) => {
    const program = spawnProgram(["run", "--leader-elect=false", "--port=0", ...(await getFlags())], {
      env: NO_CONFIG,
    });
    expect((await program.exited).code).toBeGreaterThan(0);
    const errorLines = program.lines.filter((line) => !line.includes('"msg":"serving"'));
    expect(errorLines).toEqual([expect.stringMatching(cause)]);
    expect(errorLines[0]).not.toContain(plane.token);
  });
});
