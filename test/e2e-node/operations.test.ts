// Follows docs/operations.md on a real node. Each test continues from the cluster state of the previous one,
// and fails if any request to the app fails.
import { readFileSync } from "node:fs";
import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { ENDPOINT_CONTROLLERS } from "../support/env/control-plane.ts";
import { createTempDirectory, startProcess } from "../support/env/processes.ts";
import { parseMetrics } from "../support/env/program.ts";
import { startTraffic } from "../support/env/traffic.ts";
import { waitUntil } from "../support/wait.ts";
import { applyObjects, KUBECONFIG, runShell, startNode } from "./node.ts";
import { deployApp, ROUTES, restartApp } from "./sample-app.ts";

const PREVIOUS_RELEASE = "4ea3863";
const IMAGE_FLAGS = `--set image.repository=localhost/slicekeeper --set image.tag=${manifest.version}`;
const DISABLE_BUILT_IN = ENDPOINT_CONTROLLERS.map((name) => `,-${name}`).join("");
const MANIFEST_DIRECTORY = "/etc/kubernetes/manifests";
const MAIN_SELECTOR = "-l app.kubernetes.io/name=slicekeeper";
const BRIDGE_SELECTOR = "-l app.kubernetes.io/name=slicekeeper-bridge";

const runKubectl = (args) => runShell(`kubectl -n kube-system ${args}`);
const runHelm = (args) => runShell(`helm -n kube-system ${args}`);
const runCli = (args) => runShell(`node dist/cli.js ${args}`);
const installChart = (flags, chart = "deploy/chart") =>
  runHelm(`install slicekeeper ${chart} ${IMAGE_FLAGS} --wait ${flags}`);
const upgradeChart = (flags) => runHelm(`upgrade slicekeeper deploy/chart --reuse-values ${flags}`);
const listNames = async (args) => (await runKubectl(`get ${args} -o name`)).split("\n").filter(Boolean);
const getLeaseHolder = (lease) => runKubectl(`get lease ${lease} -o jsonpath={.spec.holderIdentity}`);
const waitForDeletion = (args) => waitUntil(async () => expect(await listNames(args)).toEqual([]), 120_000);

/**
 * Applies `sedCommand` to kube-controller-manager's --controllers flag, and waits for the new process to
 * lead.
 */
async function editControllers(sedCommand) {
  const before = await getLeaseHolder("kube-controller-manager");
  await runShell(`sed '/--controllers=/ ${sedCommand}' ${MANIFEST_DIRECTORY}/kube-controller-manager.yaml > /etc/kubernetes/draft
    mv /etc/kubernetes/draft ${MANIFEST_DIRECTORY}/kube-controller-manager.yaml`);
  await waitUntil(
    async () => ![before, ""].includes(await getLeaseHolder("kube-controller-manager")),
    90_000,
  );
}

async function fetchForwarded(pod, path) {
  const forward = startProcess("kubectl", ["-n", "kube-system", "port-forward", pod, ":10265"], {
    KUBECONFIG,
  });
  onTestFinished(forward.kill);
  await forward.waitUntilReady(() => forward.lines.length > 0);
  const response = await fetch(`http://${/127\.0\.0\.1:\d+/.exec(forward.lines[0])[0]}${path}`);
  return response.text();
}

let traffic = [];
let requestCount = 0;

beforeAll(async () => {
  await startNode();
  await deployApp();
});
beforeEach(() => {
  traffic = Object.entries(ROUTES).map(([route, send]) => [route, startTraffic(send, 5, 1500)]);
});
afterEach(async ({ task }) => {
  if (task.result?.state === "fail")
    console.error(await runShell("kubectl get pods -A; kubectl events -A | tail -30"));
  for (const [route, { stop }] of traffic) {
    const { sent, failures } = await stop();
    requestCount += sent;
    expect({ route, failures }).toEqual({ route, failures: [] });
  }
});
afterAll(() => console.log(`${requestCount} requests were sent.`));

test("a dry run measures the built-in controllers, and prints a summary", async () => {
  expect(await runCli("check")).toContain("no differences");
  await installChart("--set dryRun=true");
  const [pod] = await listNames(`pods ${MAIN_SELECTOR}`);
  const log = runKubectl(`logs --follow ${pod}`);
  await restartApp();
  await runHelm("uninstall slicekeeper");

  expect(await log).toMatch(/Changes that affect traffic: +[1-9]\d*, published after/);
  expect(await log).toMatch(/Services wrong for 10 s: +0/);
  expect(await listNames("leases")).not.toContainEqual(expect.stringContaining("slicekeeper"));
});

test("the previous release's chart installs, and the cutover keeps kubeadm's other controllers", async () => {
  const directory = createTempDirectory();
  await runShell(`git archive ${PREVIOUS_RELEASE} deploy/chart | tar -x -C ${directory}`);
  await installChart("", `${directory}/deploy/chart`);
  await restartApp();
  await editControllers(`s/$/${DISABLE_BUILT_IN}/`);
  await restartApp();

  expect(readFileSync(`${MANIFEST_DIRECTORY}/kube-controller-manager.yaml`, "utf8")).toContain(
    `tokencleaner${DISABLE_BUILT_IN}`,
  );
  expect(await runCli("check")).toContain("no differences");
});

test("a shard count change with a mistyped flag fails, and the old pods keep running", async () => {
  const before = await listNames(`pods ${MAIN_SELECTOR}`);
  await expect(upgradeChart("--set shards=3 --set extraArgs={--log-levl=debug}")).rejects.toThrow(
    /the new values keeps crashing: .*unknown option '--log-levl/,
  );
  await restartApp();

  expect(await listNames(`pods ${MAIN_SELECTOR}`)).toEqual(before);
  await waitForDeletion(`deployments,pods ${BRIDGE_SELECTOR}`);
});

test("a valid shard count change succeeds during a rollout", async () => {
  await Promise.all([
    upgradeChart("--set shards=3 --set replicas=1 --set extraArgs={--profiling} --wait"),
    restartApp(),
  ]);
  await restartApp();

  expect(await listNames("deployments")).toEqual([]);
  expect(await listNames("statefulsets")).toHaveLength(3);
});

test("a pod serves its metrics and profiles to port-forward, and has the command on its PATH", async () => {
  const pod = "pod/slicekeeper-0-0";
  const metric = parseMetrics(await fetchForwarded(pod, "/metrics"));
  expect(metric("slicekeeper_build_info", { version: manifest.version })).toBe(1);
  expect(JSON.parse(await fetchForwarded(pod, "/debug/cpu?seconds=1")).nodes).not.toEqual([]);

  const address = await runKubectl(`get ${pod} -o jsonpath={.status.podIP}`);
  expect((await fetch(`http://${address}:10265/debug/heap`)).status).toBe(403);
  expect(await runKubectl(`exec ${pod} -- slicekeeper check`)).toContain("no differences");
  expect(await runKubectl(`exec ${pod} -- cat /app/LICENSE`)).toContain("Apache License");
});

test("the bridge keeps publishing while the new pods cannot be created", async () => {
  const [apiVersion, metadata] = ["admissionregistration.k8s.io/v1", { name: "no-room" }];
  const matchConstraints = {
    objectSelector: { matchLabels: { "app.kubernetes.io/name": "slicekeeper" } },
    resourceRules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["pods"] }],
  };
  await applyObjects(
    {
      apiVersion,
      kind: "ValidatingAdmissionPolicy",
      metadata,
      spec: { matchConstraints, validations: [{ expression: "false" }] },
    },
    {
      apiVersion,
      kind: "ValidatingAdmissionPolicyBinding",
      metadata,
      spec: { policyName: metadata.name, validationActions: ["Deny"] },
    },
  );
  await upgradeChart("--set shards=1 --set leaseNamespace=kube-public");
  await waitForDeletion(`pods ${MAIN_SELECTOR}`);
  await restartApp();

  expect(await runKubectl("-n kube-public get lease slicekeeper -o yaml")).toContain("slicekeeper-bridge-0");
  await runShell("kubectl delete validatingadmissionpolicybinding no-room");
});

test("a static pod takes over at the built-in controllers' priority levels, and the bridges are then deleted", async () => {
  await upgradeChart("--set staticPods=true --set leaseNamespace=kube-system");
  await runShell(`kubectl -n kube-system get configmap kubeadm-config -o jsonpath='{.data.ClusterConfiguration}' > /run/cluster.yaml
    install -m 600 -o 65532 /dev/null /etc/kubernetes/slicekeeper.conf
    kubeadm kubeconfig user --config /run/cluster.yaml --client-name=slicekeeper > /etc/kubernetes/slicekeeper.conf
    sed s/registry.example.com/localhost/ deploy/static-pod.yaml > ${MANIFEST_DIRECTORY}/slicekeeper.yaml`);
  await waitForDeletion(`pods ${BRIDGE_SELECTOR}`);
  expect(await getLeaseHolder("slicekeeper")).toMatch(/^node_/);
  const getDispatchedCount = async (level) =>
    parseMetrics(await runKubectl("get --raw /metrics | grep ^apiserver_flowcontrol_dispatched"))(
      "apiserver_flowcontrol_dispatched_requests_total",
      { flow_schema: `kube-system.slicekeeper.${level}`, priority_level: level },
    );
  const before = [await getDispatchedCount("leader-election"), await getDispatchedCount("workload-high")];
  await restartApp();

  expect(await getDispatchedCount("leader-election")).toBeGreaterThan(before[0]);
  expect(await getDispatchedCount("workload-high")).toBeGreaterThan(before[1]);
  const address = await runKubectl("get pod slicekeeper-node -o jsonpath={.status.podIP}");
  const metric = parseMetrics(await (await fetch(`http://${address}:10265/metrics`)).text());
  const validityDays =
    (metric("slicekeeper_client_certificate_expiry_timestamp_seconds") - Date.now() / 1000) / 86400;
  expect(validityDays).toBeCloseTo(365, 0);
});

test("uninstall fails until the built-in controllers run again", async () => {
  await expect(runHelm("uninstall slicekeeper")).rejects.toThrow(/first enable kube-controller-manager's/);
  await restartApp();
  await editControllers(`s/${DISABLE_BUILT_IN}//`);
  await runHelm("uninstall slicekeeper");
  await runShell(`rm ${MANIFEST_DIRECTORY}/slicekeeper.yaml`);
  await restartApp();

  await waitForDeletion("pods,jobs,roles,clusterroles,flowschemas -l app.kubernetes.io/instance=slicekeeper");
  expect(await listNames("services")).toEqual([]);
});

test("in alongside mode an opted-in Service blocks uninstall, and opt-out repairs a forced uninstall", async () => {
  await installChart(
    "--set mode=alongside --set hostNetwork=true --set replicas=1 --set networkPolicy.enabled=true",
  );
  await runShell(`kubectl -n shop patch service web web-pods -p '{"spec": {"selector": null},
    "metadata": {"annotations": {"slicekeeper/selector": "app=web"}}}'`);
  await waitForDeletion(
    "-n shop endpoints,endpointslices -l endpointslice.kubernetes.io/managed-by!=slicekeeper 2>/dev/null",
  );
  await Promise.all([upgradeChart("--set podLabels.round=two --wait"), restartApp()]);
  await expect(runHelm("uninstall slicekeeper")).rejects.toThrow(
    /only slicekeeper manages shop\/web, shop\/web-pods/,
  );

  await runHelm("uninstall slicekeeper --no-hooks");
  await waitForDeletion("pods -l 'app.kubernetes.io/name in (slicekeeper, slicekeeper-bridge)'");
  expect(await runCli("opt-out -A")).toContain("shop/web has no slicekeeper-managed slices left");
  await restartApp();
  expect(await runCli("check")).toContain("no differences");
});
