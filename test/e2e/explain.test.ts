import { execFileSync } from "node:child_process";
import { describe, expect } from "vitest";
import { check, explain, explainAll, explainPod } from "../../src/index.ts";
import { endpoints, node, pod, podIP, service } from "../../src/testing/builders.ts";
import { createTempDirectory } from "../support/env/processes.ts";
import { spawnProgram } from "../support/env/program.ts";
import { test as base } from "../support/env/real-test.ts";
import { getToolPath } from "../support/env/tools.ts";
import { runCli, writeTempFile } from "../support/fixtures/inspection.ts";
import { createRandomNamespace } from "../support/smoke-test.ts";
import { waitUntil } from "../support/wait.ts";

let podCount = 0;

/**
 * `fixture` is a namespace that the built-in controllers publish. Its `put` creates objects and waits for
 * that.
 */
const test = base.extend({
  builtIn: [
    ({ plane }, use) => use(plane.startControllerManager({ flags: ["--kube-api-qps=500"] })),
    { scope: "file", auto: true },
  ],
  async fixture({ plane: { admin, kubeconfig } }, use) {
    const namespace = await createRandomNamespace(admin);
    const options = { kubeconfig, namespace };
    const flags = [`--kubeconfig=${kubeconfig}`, `-n=${namespace}`];
    async function put(...objects) {
      for (const object of objects) {
        const namespaced = { ...object, metadata: { ...object.metadata, namespace } };
        await (object.kind === "Pod" ? admin.putPod(namespaced) : admin.create(namespaced));
      }
      await waitUntil(async () => (await check({ ...options, wait: 0 })).differences.length === 0, 60_000);
    }
    await use({ admin, namespace, options, flags, put });
  },
});

const buildPod = (options = {}, status = {}, name = "web-1") => {
  const built = pod(name, { ip: podIP(podCount++), ...options });
  return { ...built, status: { ...built.status, ...status } };
};
const buildContainerStatuses = (state, lastState, name = "app") => [
  { name, image: "", imageID: "", ready: false, restartCount: 0, state, lastState },
];
const buildUnreadyPod = (status, options = {}) => buildPod({ state: "unready", ...options }, status);
const buildPorts = (targetPort, fields = {}) => ({
  ports: [{ name: "http", port: 80, targetPort, ...fields }],
});
const buildSlice = (ports, serviceName = "web") => ({
  kind: "EndpointSlice",
  metadata: { name: `${serviceName}-by-hand`, labels: { "kubernetes.io/service-name": serviceName } },
  addressType: "IPv4",
  ports,
  endpoints: [{ addresses: ["192.0.2.1"] }],
});
const buildSubsets = (ports) => ({ subsets: [{ addresses: [{ ip: "192.0.2.1" }], ports }] });
const [WEB, MANUAL] = [service("web"), service("web", { selector: null })];

describe.concurrent("the most likely cause", () => {
  test.for([
    [
      [service("web", buildPorts(80)), buildPod()],
      "suspicion",
      "no pod declares targetPort 80, only 8080 (http). This is not conclusive",
    ],
    [
      [service("web", buildPorts("http", { protocol: "UDP" })), buildPod()],
      "no-traffic",
      "no UDP port named http, only a TCP one",
    ],
    [
      [service("web", buildPorts("web")), buildPod()],
      "no-traffic",
      "no TCP port named web, only 8080 (http)",
    ],
    [
      [MANUAL, endpoints("web", buildSubsets([{ port: 80 }]))],
      "no-traffic",
      'Endpoints web has an unnamed port/TCP, and the Service "http"/TCP',
    ],
    [
      [MANUAL, buildSlice([{ name: "web", port: 80 }])],
      "no-traffic",
      'EndpointSlice web-by-hand has "web"/TCP',
    ],
    [[MANUAL], "no-traffic", "it has no selector, and no Endpoints or slice has its name"],
    [
      [service("web", { selector: { app: "wbe" } }), buildPod({}, {}, "api-1"), buildPod()],
      "no-traffic",
      "the nearest, web-1, has app=web",
    ],
    [
      [
        WEB,
        buildUnreadyPod({
          containerStatuses: buildContainerStatuses(
            { waiting: { reason: "CrashLoopBackOff" } },
            { terminated: { exitCode: 137, reason: "OOMKilled" } },
          ),
        }),
      ],
      "no-traffic",
      "container app is waiting with CrashLoopBackOff, and last exited with 137 (OOMKilled)",
    ],
    [
      [
        WEB,
        buildUnreadyPod({
          containerStatuses: buildContainerStatuses({
            waiting: { reason: "ErrImagePull", message: "not found" },
          }),
        }),
      ],
      "no-traffic",
      "is waiting with ErrImagePull: not found",
    ],
    [
      [WEB, buildUnreadyPod({ containerStatuses: buildContainerStatuses({ running: {} }) })],
      "no-traffic",
      "its readiness or startup probe has not passed",
    ],
    [
      [
        WEB,
        buildUnreadyPod(
          { initContainerStatuses: buildContainerStatuses({ running: {} }, {}, "migrate") },
          { spec: { initContainers: [{ name: "migrate", image: "x" }] } },
        ),
      ],
      "no-traffic",
      "init container migrate has not finished",
    ],
    [
      [WEB, buildUnreadyPod({}, { spec: { readinessGates: [{ conditionType: "example.com/balancer" }] } })],
      "no-traffic",
      "its readiness gate example.com/balancer is not set",
    ],
    [
      [
        WEB,
        buildPod(
          { state: "pending", node: null },
          { conditions: [{ type: "PodScheduled", status: "False", message: "Insufficient cpu" }] },
        ),
      ],
      "no-traffic",
      "it is not scheduled: Insufficient cpu",
    ],
    [
      [WEB, buildPod({ state: "failed" }, { reason: "Evicted" })],
      "no-traffic",
      "the pod has succeeded or failed: Evicted",
    ],
    [
      [service("web", { internalTrafficPolicy: "Local" }), buildPod()],
      "suspicion",
      "clients on node-1, node-2 reach nothing",
    ],
    [
      [service("web", { type: "NodePort", externalTrafficPolicy: "Local" }), buildPod()],
      "ok",
      "external traffic to node-1, node-2 is dropped",
    ],
  ])("is reported for misconfiguration %#", async ([objects, status, message], { fixture }) => {
    await fixture.put(...objects);
    const { verdict, causes } = await explain("web", fixture.options);
    expect([verdict.status, causes[0].message]).toEqual([status, expect.stringContaining(message)]);
  });

  test("may be a Node that is not ready", async ({ fixture }) => {
    await fixture.admin.create(node("down", { ready: false }));
    await fixture.put(WEB, buildUnreadyPod({}, { node: "down" }));
    const { output } = await runCli(["explain", "web", ...fixture.flags]);
    expect(output).toMatch(
      /^Verdict: +0 of 1 pod gets traffic\nCause: +web-1: the pod is not Ready: its Node down is not ready/,
    );
  });

  test("may be pods in another namespace", async ({ fixture }) => {
    const namespace = await createRandomNamespace(fixture.admin);
    await fixture.admin.putPod(pod("faraway-1", { namespace }));
    await fixture.put(service("faraway"));
    const { causes } = await explain("faraway", fixture.options);
    expect(causes[0].message).toBe(`no pod matches app=faraway here, but ${namespace}/faraway-1 does`);
  });
});

test("unusual but valid Services have no findings", async ({ fixture }) => {
  const taints = [{ key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule" }];
  await fixture.admin.create({ ...node("control"), spec: { taints } });
  const selector = { app: "web" };
  const meshContainers = [
    { name: "app", image: "x" },
    { name: "istio-proxy", image: "x", ports: [{ containerPort: 15090 }] },
  ];
  const twoPorts = [
    { name: "http", port: 80, targetPort: "http" },
    { name: "admin", port: 81, targetPort: "admin" },
  ];
  await fixture.put(
    ...[0, 1, 2].map((i) => buildPod({ node: `node-${i}` }, {}, `web-${i}`)),
    buildPod({ state: "unready" }, {}, "web-starting"),
    buildPod({ state: "succeeded" }, {}, "web-job"),
    buildPod({ ports: [{ name: "admin", containerPort: 9000 }, { containerPort: 8080 }] }, {}, "web-admin"),
    buildPod({ ports: [] }, {}, "silent-1"),
    buildPod({ spec: { containers: meshContainers } }, {}, "meshed-1"),
    buildPod({ state: "unready" }, {}, "peers-1"),
    ...["web", "silent", "meshed"].map((name) => service(name)),
    service("split", { selector, ports: twoPorts }),
    service("both", {
      selector,
      ports: ["TCP", "UDP"].map((protocol) => ({ name: protocol.toLowerCase(), port: 8080, protocol })),
    }),
    service("portless", { selector, clusterIP: "None", ports: [] }),
    service("dummy-port", { selector, clusterIP: "None", ...buildPorts(1234) }),
    service("peers", { publishNotReadyAddresses: true }),
    service("agent", { selector, internalTrafficPolicy: "Local" }),
    service("balanced", {
      selector: { app: "silent" },
      type: "LoadBalancer",
      externalTrafficPolicy: "Local",
    }),
    service("alias", { selector: null, type: "ExternalName", externalName: "example.com" }),
    service("manual", { selector: null }),
    endpoints(
      "manual",
      buildSubsets([
        { name: "http", port: 5432 },
        { name: "spare", port: 1 },
      ]),
    ),
    service("sliced", { selector: null }),
    buildSlice([{ name: "http", port: 80 }], "sliced"),
  );
  expect(await explainAll(fixture.options)).toEqual({ services: 13, troubles: [], unchecked: [] });
  expect((await runCli(["explain", "web", ...fixture.flags])).output).toMatch(
    /^Verdict: +4 of 5 pods get traffic.*NetworkPolicies/s,
  );
});

test("Services are sorted by severity, from the cluster and from kubectl dumps", async ({ fixture }) => {
  const selector = { app: "web" };
  await fixture.put(
    buildPod(),
    WEB,
    service("a-guess", { selector, ...buildPorts(80) }),
    service("b-typo", { selector: { app: "wbe" } }),
  );
  const runKubectl = (...args) =>
    execFileSync(
      getToolPath("kubectl"),
      [...fixture.flags, `--cache-dir=${createTempDirectory()}`, ...args],
      {
        stdio: "pipe",
      },
    );
  const directory = createTempDirectory();
  runKubectl("cluster-info", "dump", `--output-directory=${directory}`);
  const dumps = [
    directory,
    writeTempFile(runKubectl("cluster-info", "dump")),
    writeTempFile(runKubectl("cluster-info", "dump", "-o", "yaml")),
  ];
  for (const flags of [fixture.flags, ...dumps.map((path) => ["-f", path, "-n", fixture.namespace])]) {
    expect(await runCli(["explain", ...flags, "--fail-on=fault"])).toEqual({
      code: 1,
      output: expect.stringMatching(
        /b-typo +no-traffic +0\/0 .*\n.*a-guess +suspicion +1\/1 .*\n\nOf 3 Services, 2 to/,
      ),
    });
  }
  expect(await explainPod("web-1", fixture.options)).toMatchObject({
    routes: ["a-guess", "web"].map((name) => ({ service: name, getsTraffic: true })),
    nearMisses: [{ service: "b-typo", needs: "app=wbe", has: "app=web" }],
  });
});

test("--watch prints each changed explanation", async ({ fixture, onTestFinished }) => {
  const program = spawnProgram(["explain", "web", "--watch", ...fixture.flags]);
  onTestFinished(program.kill);
  const waitForOutput = (text) =>
    program.waitUntilReady(() => program.lines.some((line) => line.includes(text)));
  await waitForOutput('there is no Service "web"');
  await fixture.put(WEB, buildPod());
  await waitForOutput("1 of 1 pod gets traffic");
  program.lines.length = 0;
  await fixture.admin.delete("Pod", { namespace: fixture.namespace, name: "web-1" });
  await waitForOutput("no pod matches app=web");
});
