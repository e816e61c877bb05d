import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { createAuthority } from "../support/env/certificates.ts";
import { createTempDirectory } from "../support/env/processes.ts";
import { RUNTIME_NAMES, spawnProgram } from "../support/env/program.ts";
import { test } from "../support/env/real-test.ts";
import { startBalancer } from "../support/faults/balancer.ts";
import { startProxy } from "../support/faults/proxy.ts";
import { buildKubeconfig, writeFile } from "../support/faults/stub-server.ts";
import { startTunnel } from "../support/faults/tunnel.ts";
import { startWebhook, WEBHOOK_LABELS } from "../support/faults/webhook.ts";
import { expectServicePublished } from "../support/smoke-test.ts";
import { mapConcurrently, waitUntil } from "../support/wait.ts";

const RBAC = { apiVersion: "rbac.authorization.k8s.io/v1" };
const getWarnings = (program) => program.getLogs().filter(({ level }) => level === "warn");

function writeKubeconfig(plane, cluster, user = { token: plane.token }) {
  return writeFile(
    buildKubeconfig({ server: plane.url, "certificate-authority": plane.authority.cert, ...cluster }, user),
  );
}

/**
 * Creates a user who may list, watch and use `verbs` on every resource, and write Leases and Events. Returns
 * the path of its kubeconfig.
 */
async function createUser(plane, name, verbs) {
  const rules = [
    { apiGroups: ["*"], resources: ["*"], verbs: ["list", "watch", ...verbs] },
    { apiGroups: ["*"], resources: ["leases", "events"], verbs: ["*"] },
  ];
  const [roleRef, subjects] = [{ kind: "ClusterRole", name }, [{ kind: "User", name }]];
  await plane.admin.create({ ...RBAC, kind: "ClusterRole", metadata: { name }, rules });
  await plane.admin.create({ ...RBAC, kind: "ClusterRoleBinding", metadata: { name }, roleRef, subjects });
  return plane.writeKubeconfig({ user: name });
}

async function runToExit(args, options) {
  const program = spawnProgram(args, options);
  return { code: (await program.exited).code, lines: program.lines };
}

describe.for(RUNTIME_NAMES)("on %s", (runtime) => {
  test("a CA that is an intermediate certificate is trusted", async ({ plane, env, onTestFinished }) => {
    const authority = createAuthority({ isIntermediate: true });
    const reverseProxy = await startProxy({ ...plane, serving: authority.issue("front") });
    onTestFinished(reverseProxy.stop);
    await env.start({
      runtime,
      kubeconfig: writeKubeconfig(plane, {
        server: reverseProxy.url,
        "certificate-authority": authority.cert,
      }),
    });
    await expectServicePublished(env.admin, env.namespace);
  });

  test("while the server is unreachable, run waits and reports the cause in /readyz, and check and explain fail", async ({
    plane,
    env,
    onTestFinished,
  }) => {
    const backends = [];
    const balancer = await startBalancer(backends);
    onTestFinished(balancer.stop);
    const kubeconfig = plane.writeKubeconfig({ server: balancer.url });
    const program = await env.start({ runtime, kubeconfig, leaderElect: true, until: "serving" });
    const cause = expect.stringContaining(`cannot reach ${balancer.url}`);
    for (const command of [["check"], ["explain", "web"]])
      expect(await runToExit([...command, `--kubeconfig=${kubeconfig}`], { runtime })).toEqual({
        code: 2,
        lines: [cause],
      });
    await waitUntil(() => getWarnings(program).some(({ failures }) => failures > 3));
    expect(await program.get("/readyz")).toEqual({ status: 503, text: cause });
    expect(getWarnings(program)[0].error).toEqual(cause);

    backends.push(plane.url);
    await expectServicePublished(env.admin, env.namespace);
  });

  test("run waits for a starting server that returns 403 for every request", async ({ env }) => {
    const removeFault = env.proxy.inject({}, { status: 403 });
    const program = await env.start({ runtime, until: "serving" });
    await waitUntil(() => getWarnings(program).some(({ failures }) => failures > 3));
    removeFault();
    await expectServicePublished(env.admin, env.namespace);
  });

  test("run exits with a one-line error if the server's certificate is untrusted", async ({ plane }) => {
    const kubeconfig = writeKubeconfig(plane, { "certificate-authority": createAuthority().cert });
    const { code, lines } = await runToExit(["run", "--port=0", `--kubeconfig=${kubeconfig}`], { runtime });
    expect([code, lines.filter((line) => !line.startsWith("{"))]).toEqual([
      2,
      [expect.stringMatching(/certificate/)],
    ]);
  });

  test("run exits and lists the missing RBAC permissions", async ({ plane, env }) => {
    const kubeconfig = await createUser(plane, env.namespace, ["create"]);
    const args = ["run", "--port=0", `--kubeconfig=${kubeconfig}`, `--namespace=${env.namespace}`];
    // The authorizer's cache sees new roles shortly after they are stored.
    await waitUntil(async () => {
      const { code, lines } = await runToExit(args, { runtime });
      const missing = "update endpointslices, delete endpointslices, update endpoints";
      expect([code, lines.at(-1)]).toEqual([
        2,
        `slicekeeper: required RBAC permissions are missing: ${missing}`,
      ]);
    });
  });

  test("HTTPS_PROXY reaches a server whose name only the proxy resolves", async ({
    plane,
    env,
    onTestFinished,
  }) => {
    const tunnel = await startTunnel("http", Number(new URL(plane.url).port));
    onTestFinished(tunnel.stop);
    const kubeconfig = writeKubeconfig(plane, {
      server: "https://api.invalid",
      "tls-server-name": "localhost",
    });
    await env.start({ runtime, kubeconfig, env: { HTTPS_PROXY: tunnel.url, NO_PROXY: "other.invalid" } });
    await expectServicePublished(env.admin, env.namespace);
  });

  test("connections are reused with a reverse proxy that supports only HTTP/1.1", async ({
    plane,
    env,
    onTestFinished,
  }) => {
    const reverseProxy = await startProxy(plane, { http1Only: true });
    onTestFinished(reverseProxy.stop);
    await env.startWithService(20, {}, { runtime, kubeconfig: reverseProxy.kubeconfig, leaderElect: true });
    const connectionCount = reverseProxy.getConnectionCount();
    await env.runRollingUpdate(10);
    await env.waitForConvergence();
    expect(reverseProxy.getConnectionCount() - connectionCount).toBeLessThan(5);
  });

  test("each server warning is logged once, except the Endpoints deprecation warning", async ({
    plane,
    env,
    onTestFinished,
  }) => {
    const warnings = ['a "policy", soon', "café"];
    onTestFinished((await startWebhook(plane, env.namespace, { warnings })).stop);
    const program = await env.startWithService(
      2,
      { labels: WEBHOOK_LABELS },
      { runtime, kubeconfig: plane.kubeconfig },
    );
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    await program.stop();
    expect(getWarnings(program).map(({ warning }) => warning)).toEqual(warnings);
  });

  test("check requests gzip unless the kubeconfig sets disable-compression", async ({ plane, env }) => {
    const { proxy, namespace } = env;
    // The server compresses only responses over 128 kB.
    const annotations = { padding: "x".repeat(100_000) };
    await mapConcurrently(["a", "b"], (name) => env.addService({ selector: null, annotations }, name));
    for (const isDisabled of [false, true]) {
      const kubeconfig = writeKubeconfig(plane, { server: proxy.url, "disable-compression": isDisabled });
      const { code, lines } = await runToExit(
        ["check", "-n", namespace, "-o", "json", `--kubeconfig=${kubeconfig}`],
        { runtime },
      );
      expect([code, JSON.parse(lines.join("")).services]).toEqual([0, 2]);
      expect(proxy.requests().at(-1).headers["accept-encoding"]).toBe(isDisabled ? undefined : "gzip");
    }
  });

  test("an exec plugin receives its cluster's config, and its prompt is printed before it exits", async ({
    plane,
    env,
  }) => {
    const directory = createTempDirectory();
    const script = `cd ${directory}; echo "$KUBERNETES_EXEC_INFO" > info; echo "Sign in with ABCD" >&2
      until [ -s answer ]; do sleep 0.1; done; cat answer`;
    const extensions = [{ name: "client.authentication.k8s.io/exec", extension: { audience: "prod" } }];
    const exec = {
      command: "sh",
      args: ["-c", script],
      provideClusterInfo: true,
      interactiveMode: "IfAvailable",
    };
    const kubeconfig = writeKubeconfig(plane, { extensions }, { exec });
    const program = spawnProgram(["check", "-n", env.namespace, `--kubeconfig=${kubeconfig}`], { runtime });
    await program.waitUntilReady(() => program.lines.some((line) => line.endsWith("Sign in with ABCD")));
    writeFile({ status: { token: plane.token } }, directory, "answer");
    expect((await program.exited).code).toBe(0);
    const { spec } = JSON.parse(readFileSync(join(directory, "info"), "utf8"));
    expect(spec).toMatchObject({ interactive: false, cluster: { config: { audience: "prod" } } });
  });
});

describe.concurrent.each(RUNTIME_NAMES)("on %s, the leader releases the Lease to the standby", (runtime) => {
  test.for([
    ["if it cannot list Nodes", { resource: "nodes" }],
    [
      "if it cannot list Endpoints",
      ({ verb, resource }) => resource === "endpoints" && /list|watch/.test(verb),
    ],
    ["if its writes are forbidden", { verb: "update", resource: "endpointslices" }],
  ])("%s", async ([, match], { plane, env }) => {
    await env.startWithService(2, {}, { runtime, leaderElect: true });
    const standby = await env.start({ runtime, leaderElect: true, kubeconfig: plane.kubeconfig });
    env.proxy.inject(match, { status: 403 });
    env.proxy.resetWatches();
    await env.setReady("web-0", false);
    await standby.waitUntilReady(() => standby.getLogs().some(({ msg }) => msg === "became the leader"));
    await env.waitForConvergence();
  });
});
