import { createSocket } from "node:dgram";
import { once } from "node:events";
import { describe, expect } from "vitest";
import { nodes, pod, podIP, service } from "../../src/testing/builders.ts";
import { startControlPlane } from "../support/env/control-plane.ts";
import { spawnProgram, startProgram } from "../support/env/program.ts";
import { test } from "../support/env/real-test.ts";
import { startChurn } from "../support/fixtures/churn.ts";
import { sleep, waitUntil } from "../support/wait.ts";

/** Runs examples/`name`.ts on Bun, which resolves the package's own name inside a clone. */
function startExample(name, args, env, onTestFinished) {
  const host = spawnProgram(args, { runtime: "bun", script: `examples/${name}.ts`, env });
  onTestFinished(host.kill);
  return host;
}

const getReadyAddresses = (slices) =>
  slices
    .flatMap(({ endpoints }) =>
      endpoints.flatMap((endpoint) => (endpoint.conditions.ready ? endpoint.addresses : [])),
    )
    .sort();

/** Starts a DNS server that answers every query with `answer.addresses`, or with SERVFAIL if it is unset. */
async function startResolver(answer) {
  const socket = createSocket("udp4").on("message", (query, { port, address }) => {
    const { addresses = [] } = answer;
    const question = query.subarray(12, query.indexOf(0, 12) + 5);
    const header = [...query.subarray(0, 2), 0x81, answer.addresses ? 0x80 : 0x82, 0, 1, 0, addresses.length];
    const records = addresses.flatMap((ip) => [
      0xc0,
      12,
      0,
      1,
      0,
      1,
      0,
      0,
      0,
      0,
      0,
      4,
      ...ip.split(".").map(Number),
    ]);
    socket.send(Buffer.from([...header, 0, 0, 0, 0, ...question, ...records]), port, address);
  });
  await once(socket.bind(0, "127.0.0.1"), "listening");
  return socket;
}

describe.concurrent("on Bun", () => {
  test("dns-database publishes the addresses of a DNS name without permission to read pods", async ({
    plane,
    env,
    onTestFinished,
  }) => {
    const { admin, namespace } = env;
    const apiVersion = "rbac.authorization.k8s.io/v1";
    const rules = [
      { apiGroups: [""], resources: ["services", "nodes"], verbs: ["list", "watch"] },
      { apiGroups: ["discovery.k8s.io", "coordination.k8s.io"], resources: ["*"], verbs: ["*"] },
      { apiGroups: [""], resources: ["events"], verbs: ["create", "update"] },
    ];
    const metadata = { name: "dns" };
    const [roleRef, subjects] = [{ kind: "ClusterRole", ...metadata }, [{ kind: "User", ...metadata }]];
    await admin.create({ apiVersion, kind: "ClusterRole", metadata, rules });
    await admin.create({ apiVersion, kind: "ClusterRoleBinding", metadata, roleRef, subjects });
    await env.addService({ selector: null, ports: [{ name: "pg", port: 5432 }] }, "db");
    const answer = { addresses: ["192.0.2.1", "192.0.2.2"] };
    const resolver = await startResolver(answer);
    onTestFinished(() => void resolver.close());

    const hostEnv = {
      KUBECONFIG: plane.writeKubeconfig({ user: "dns" }),
      DNS_SERVER: `127.0.0.1:${resolver.address().port}`,
    };
    const host = startExample("dns-database", [`${namespace}/db`, "db.example.com"], hostEnv, onTestFinished);
    const getPublishedAddresses = () => getReadyAddresses(env.getSlices("dns.example.com"));
    await host.waitUntilReady(() => expect(getPublishedAddresses()).toEqual(answer.addresses));
    answer.addresses = ["192.0.2.3"];
    await host.waitUntilReady(() => expect(getPublishedAddresses()).toEqual(answer.addresses));
    answer.addresses = undefined;
    await host.waitUntilReady(() => host.lines.length > 0);
    expect(getPublishedAddresses()).toEqual(["192.0.2.3"]);
    expect(await host.stop()).toEqual({ code: 0, signal: null });
  });

  test("copy-service copies a remote Service, and keeps its endpoints while the remote server is down", async ({
    plane,
    env,
    onTestFinished,
  }) => {
    const { namespace } = env;
    const remote = await startControlPlane();
    onTestFinished(remote.stop);
    const addPod = (index) => remote.admin.putPod(pod(`web-${index}`, { namespace, ip: podIP(index) }));
    await remote.admin.createNamespace(namespace);
    await Promise.all(
      [...nodes(1), service("web", { namespace })].map((object) => remote.admin.create(object)),
    );
    await Promise.all([addPod(1), addPod(2), env.addService({ selector: null })]);
    onTestFinished((await startProgram({ kubeconfig: remote.kubeconfig })).kill);

    const startCopier = () =>
      startExample(
        "copy-service",
        [`${namespace}/web`, remote.kubeconfig],
        { KUBECONFIG: plane.kubeconfig },
        onTestFinished,
      );
    const getCopiedAddresses = () => getReadyAddresses(env.getSlices("copy.example.com"));
    const first = startCopier();
    await first.waitUntilReady(() => expect(getCopiedAddresses()).toEqual([podIP(1), podIP(2)]));
    await remote.admin.delete("Pod", env.ref("web-1"));
    // It may be copied as terminating first.
    await first.waitUntilReady(() =>
      expect(env.getSlices("copy.example.com")).toMatchObject([{ endpoints: [{ addresses: [podIP(2)] }] }]),
    );

    const { writes } = env.watcher;
    await remote.killApiServer();
    await first.waitUntilReady(() =>
      first.lines.some((line) => line.startsWith("Keeping the last backends")),
    );
    expect(await first.stop()).toEqual({ code: 0, signal: null });
    const second = startCopier();
    await sleep(2000);
    await remote.startApiServer();
    expect([getCopiedAddresses(), env.watcher.writes]).toEqual([[podIP(2)], writes]);
    await addPod(3);
    await second.waitUntilReady(() => expect(getCopiedAddresses()).toEqual([podIP(2), podIP(3)]));
  });

  test("balance always selects a backend during a rollout", async ({ plane, env, onTestFinished }) => {
    await env.startWithService(3, {}, { flags: ["--max-endpoints-per-slice=2"] });
    const host = startExample(
      "balance",
      [`${env.namespace}/web`, "http"],
      { KUBECONFIG: plane.kubeconfig },
      onTestFinished,
    );
    await host.waitUntilReady(() => host.lines.length > 0);
    const churn = await startChurn(env);
    for (const _ of [1, 2]) await churn.waitForReplacement();
    await churn.stop();
    await env.waitForConvergence();

    const liveAddresses = getReadyAddresses(env.getSlices()).map((ip) => `${ip}:8080`);
    await waitUntil(() => expect(host.lines.slice(-3).sort()).toEqual(liveAddresses));
    expect(await host.stop()).toEqual({ code: 0, signal: null });
    expect(host.lines.filter((line) => !line.endsWith(":8080"))).toEqual([]);
    expect(new Set(host.lines).size).toBeGreaterThan(6);
  });
});
