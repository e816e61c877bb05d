import { execFile } from "node:child_process";
import { symlinkSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { plan } from "../../src/index.ts";
import { endpoints, nodes, service } from "../../src/testing/builders.ts";
import { createClusterEnv, readObjects } from "../support/env/cluster-env.ts";
import { type ControlPlane, startControlPlane } from "../support/env/control-plane.ts";
import { createTempDirectory, type Process } from "../support/env/processes.ts";
import { getToolPath } from "../support/env/tools.ts";
import { AUTO_TOPOLOGY, buildWebPods, runCli, writeTempFile } from "../support/fixtures/inspection.ts";
import { findMismatches } from "../support/oracle/reference-model.ts";
import { createRandomNamespace } from "../support/smoke-test.ts";
import { mapConcurrently, waitUntil } from "../support/wait.ts";

let plane: ControlPlane;
let manager: Process;
/** Contains a Service of each type, published by the built-in controllers. */
let fixtureNamespace: string;

const waitForConvergence = (namespace) =>
  waitUntil(
    async () => expect(findMismatches(await readObjects(plane.admin, [namespace]))).toEqual([]),
    60_000,
  );

async function runCheck(flags: string[], kubeconfig = plane.kubeconfig) {
  const { code, output } = await runCli(["check", `--kubeconfig=${kubeconfig}`, "-o", "json", ...flags]);
  return code === 2 ? { code, output } : { code, ...JSON.parse(output) };
}

beforeAll(async () => {
  plane = await startControlPlane();
  const { admin } = plane;
  await Promise.all(nodes(3).map((node) => admin.create(node)));
  manager = plane.startControllerManager();
  fixtureNamespace = await createRandomNamespace(admin);
  const namespace = fixtureNamespace;
  const states = ["unready", "terminating", "pending", "failed"];
  await mapConcurrently(
    buildWebPods(10).map((_, i) => buildWebPods(10, { namespace, state: states[i - 6] })[i]),
    admin.putPod,
  );
  await admin.create(service("web", { namespace }));
  // The built-in controller assigns Auto hints only if it has already cached the Nodes.
  await waitForConvergence(fixtureNamespace);
  const selector = { app: "web" };
  const namedPorts = [
    { name: "a", port: 1, targetPort: "http", appProtocol: "http" },
    { name: "b", port: 2, targetPort: "absent" },
  ];
  const objects = [
    service("auto", { namespace, selector, ...AUTO_TOPOLOGY }),
    service("near", { namespace, selector, trafficDistribution: "PreferSameNode", ports: namedPorts }),
    service("headless", {
      namespace,
      selector,
      clusterIP: "None",
      ports: [],
      publishNotReadyAddresses: true,
    }),
    service("dual", { namespace, selector, ipFamilies: ["IPv6", "IPv4"] }),
    service("manual", { namespace, selector: null }),
    endpoints("manual", { namespace, ready: ["192.0.2.1", "2001:db8::1"], notReady: ["192.0.2.2"] }),
  ];
  for (const object of objects) await admin.create(object);
  await waitForConvergence(fixtureNamespace);
});

afterAll(() => plane?.stop());

describe.concurrent("with kube-controller-manager at its default rate limit", () => {
  test("check finds no difference in any namespace", async () => {
    expect(await runCheck([])).toMatchObject({ code: 0, differences: [], unchecked: [] });
  });

  test("plan finds nothing to write", async () => {
    const { services, ...objects } = await readObjects(plane.admin, [fixtureNamespace]);
    expect(services.flatMap((service) => plan({ service, ...objects }))).toEqual([]);
  });

  test("a role that may only list one namespace is enough for -n", async () => {
    const rbac = {
      apiVersion: "rbac.authorization.k8s.io/v1",
      metadata: { namespace: fixtureNamespace, name: "reader" },
    };
    const resources = ["services", "pods", "endpoints", "endpointslices"];
    await plane.admin.create({
      ...rbac,
      kind: "Role",
      rules: [{ apiGroups: ["", "discovery.k8s.io"], resources, verbs: ["list"] }],
    });
    const [roleRef, subject] = ["Role", "User"].map((kind) => ({ kind, name: "reader" }));
    await plane.admin.create({ ...rbac, kind: "RoleBinding", roleRef, subjects: [subject] });
    const reader = plane.writeKubeconfig({ user: "reader", namespace: fixtureNamespace });

    const unchecked = [expect.stringContaining("listing nodes is forbidden")];
    await waitUntil(async () =>
      expect(await runCheck(["-n", fixtureNamespace, "--wait=0s"], reader)).toEqual({
        code: 0,
        services: 6,
        pods: 10,
        differences: [],
        deletions: [],
        unchecked,
      }),
    );
    expect(await runCheck([], reader)).toEqual({
      code: 2,
      output: expect.stringMatching(/^slicekeeper: cannot list \w+: .*forbidden/),
    });
    const { output } = await runCli(["explain", "web", `--kubeconfig=${reader}`]);
    expect(output).toMatch(
      /^web-6 +10\.0\.0\.7 +web-\w{5} +<none> +http:8080\/TCP +<none> +the pod is not Ready$/m,
    );
  });

  test("check accepts a Service name and --as, and every command rejects a nonexistent namespace", async () => {
    expect(await runCheck(["web", "-n", fixtureNamespace])).toMatchObject({ code: 0, services: 1 });
    expect(await runCheck(["--as=nobody"])).toEqual({
      code: 2,
      output: expect.stringContaining('User "nobody" cannot list'),
    });
    expect(
      await runCheck(["--as=nobody", "--as-group=system:masters", "-n", fixtureNamespace]),
    ).toMatchObject({ code: 0 });
    for (const command of [["check"], ["explain"], ["explain", "web"], ["explain", "-w"], ["opt-out"]])
      expect(await runCli([...command, "-n=typo", `--kubeconfig=${plane.kubeconfig}`])).toEqual({
        code: 2,
        output: "slicekeeper: the namespace typo does not exist",
      });
  });

  test("as a kubectl plugin, check reads the output of kubectl get", async () => {
    const directory = createTempDirectory();
    symlinkSync(resolve("dist/cli.js"), join(directory, "kubectl-slicekeeper"));
    const env = {
      KUBECONFIG: plane.kubeconfig,
      HOME: directory,
      PATH: directory + delimiter + process.env.PATH,
    };
    const runKubectl = async (...args) =>
      (await promisify(execFile)(getToolPath("kubectl"), args, { env })).stdout;
    const yaml = await runKubectl(
      "get",
      "services,pods,endpointslices,endpoints,nodes",
      "-n",
      fixtureNamespace,
      "-o",
      "yaml",
    );
    expect(await runKubectl("slicekeeper", "check", "-f", writeTempFile(yaml))).toContain(
      "Checked 6 Services and 10 pods: no differences.\n",
    );
  });
});

test("check reports no difference for a rollout that the rate limit delays by seconds", async ({
  onTestFinished,
}) => {
  const env = await createClusterEnv(plane);
  onTestFinished(env.close);
  await env.addPods(30);
  // Each pod change must be written to all 40 Services, at 20 writes a second.
  const names = Array.from({ length: 40 }, (_, i) => `web-${i}`);
  await mapConcurrently(names, (name) => env.addService({ selector: { app: "web" } }, name));
  const flags = ["-n", env.namespace];
  let reports = [];
  await env.runRollingUpdate(30, async () => {
    reports = await Promise.all([runCheck([...flags, "--wait=0s"]), runCheck(flags)]);
  });
  expect(reports).toMatchObject([{ code: 1 }, { code: 0, differences: [], unchecked: [] }]);
});

test("with the controllers stopped, check finds each kind of injected fault", async () => {
  const { admin } = plane;
  await manager.kill();
  const corruptSlice = async (name, change) => {
    const labelSelector = `kubernetes.io/service-name=${name}`;
    const [slice] = await admin.list("EndpointSlice", { namespace: fixtureNamespace, labelSelector });
    const entry = slice.endpoints.find(({ targetRef }) => !targetRef || targetRef.name === "web-0");
    change(entry, slice.endpoints);
    await admin.replace(slice);
  };
  await corruptSlice("web", (entry, sliceEndpoints) =>
    sliceEndpoints.splice(sliceEndpoints.indexOf(entry), 1),
  );
  await corruptSlice("auto", (entry) => Object.assign(entry, { hints: undefined }));
  await corruptSlice("near", (entry) => Object.assign(entry.conditions, { ready: false }));
  await corruptSlice("headless", (entry, sliceEndpoints) => sliceEndpoints.push(entry));
  await corruptSlice("manual", (entry, sliceEndpoints) =>
    sliceEndpoints.push({ addresses: [`${entry.addresses[0]}9`] }),
  );
  await admin.patch("Endpoints", { namespace: fixtureNamespace, name: "near" }, { subsets: null });

  const { code, differences } = await runCheck(["-n", fixtureNamespace, "--wait=1s"]);
  expect(code).toBe(1);
  expect(differences.map(({ service, problem }) => `${service} ${problem}`)).toEqual([
    "auto stale",
    "headless duplicate",
    "manual orphaned",
    "near stale",
    ...Array(7).fill("near missing"),
    "web missing",
  ]);
});
