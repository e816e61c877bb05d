import { describe, expect } from "vitest";
import { waitForBridge, waitUntilReplaced } from "../../src/cli/install/bridge.ts";
import { parseScope } from "../../src/cli/install/controller-scope.ts";
import { verifyTakeover } from "../../src/cli/install/takeover-check.ts";
import { connect } from "../../src/client/rest-client.ts";
import { pod } from "../../src/testing/builders.ts";
import { buildReadyStatus } from "../support/env/kubelet.ts";
import { spawnProgram } from "../support/env/program.ts";
import { test as base } from "../support/env/real-test.ts";
import { runCli } from "../support/fixtures/inspection.ts";
import { sleep, waitUntil } from "../support/wait.ts";

const test = base.extend({
  async server({ plane, env }, use) {
    const server = await connect({ kubeconfig: plane.writeKubeconfig({ namespace: env.namespace }) });
    await use(server);
    server.close();
  },
});

const buildOptInOptions = (selector) => ({
  selector: null,
  annotations: { "slicekeeper/selector": selector },
});

describe("the upgrade and uninstall takeover check", () => {
  test("allows disabling a controller only if the built-in controller is running", async ({
    plane,
    env,
    server,
    onTestFinished,
  }) => {
    await env.start();
    const currentScopes = [parseScope(["run", `--namespace=${env.namespace}`])];
    const verifyUpgradeTo = (...args) => verifyTakeover(server, currentScopes, parseScope(args), 3000);
    await verifyUpgradeTo("--shard=0/2");
    await expect(verifyUpgradeTo("--dry-run")).rejects.toThrow(
      "endpointslice-controller, endpointslice-mirroring-controller, endpoints-controller",
    );

    const builtIn = plane.startControllerManager({ controllers: ["endpoints-controller"] });
    onTestFinished(builtIn.kill);
    await waitUntil(() => verifyUpgradeTo("--controllers=*,-endpoints-controller"), 60_000);
    await expect(verifyUpgradeTo("--namespace=elsewhere")).rejects.toThrow(/mirroring-controller$/);
    expect(env.proxy.writes()).toEqual([]);
    expect(await env.admin.list("Service", { namespace: env.namespace })).toEqual([]);
  });

  test("fails while a Service is opted in or still has a slicekeeper slice", async ({ env, server }) => {
    await Promise.all([env.addService(buildOptInOptions("app=web")), env.addPods(1)]);
    const before = [parseScope(["--mode=alongside"])];
    const expectedError = `only slicekeeper manages ${env.namespace}/web`;
    await verifyTakeover(server, before, parseScope([`--namespace=${env.namespace}`]));
    await expect(verifyTakeover(server, before, parseScope(["--namespace=elsewhere"]))).rejects.toThrow(
      expectedError,
    );

    const program = await env.start({ flags: ["--mode=alongside"] });
    await waitUntil(() => env.getSlices("slicekeeper").length === 1);
    await program.kill();
    await env.admin.patch("Service", env.ref("web"), { spec: { selector: { app: "web" } } });
    await expect(verifyTakeover(server, before, undefined)).rejects.toThrow(expectedError);
  });
});

test("a bridge is ready or replaced only when every shard has a ready pod", async ({ env, server }) => {
  const { admin, namespace, ref } = env;
  const addPod = (name, shard, state) => {
    const containers = [{ name: "slicekeeper", image: "slicekeeper", args: ["run", `--shard=${shard}`] }];
    const built = pod(name, { namespace, ip: "10.0.0.1", labels: { app: "ours" }, state });
    return admin.putPod({ ...built, spec: { ...built.spec, containers } });
  };
  await Promise.all([
    addPod("a", "0/2", "ready"),
    addPod("b", "1/3", "ready"),
    addPod("c", "1/2", "terminating"),
  ]);
  await addPod("d", "1/2", "unready");
  await expect(waitForBridge(server, `${namespace}:app=ours`, 0)).rejects.toThrow(
    "ready pod with the new values: d",
  );
  await admin.create({ kind: "ServiceAccount", metadata: ref("release") });
  const successors = { account: "release", selector: `${namespace}:app=ours` };
  const replaced = waitUntilReplaced(server, successors, 100).then(() => "replaced");
  expect(await Promise.race([replaced, sleep(1500, "waiting")])).toBe("waiting");

  await admin.patchStatus("Pod", ref("d"), buildReadyStatus(true));
  await waitForBridge(server, `${namespace}:app=ours`, 0);
  expect(await replaced).toBe("replaced");

  const redirected = waitUntilReplaced(server, { ...successors, selector: `${namespace}:app=earlier` }, 100);
  const annotations = { "slicekeeper/writers": `${namespace}:app=ours` };
  await admin.patch("ServiceAccount", ref("release"), { metadata: { annotations } });
  await redirected;
});

test("opt-out restores selectors with no slicekeeper running, and reports the Services that it cannot restore", async ({
  plane,
  env,
  onTestFinished,
}) => {
  const { admin, namespace, ref } = env;
  const runOptOut = async (...args) => {
    const program = spawnProgram(["opt-out", `--kubeconfig=${plane.kubeconfig}`, `-n${namespace}`, ...args]);
    return {
      code: (await program.exited).code,
      text: program.lines.join("\n").replaceAll(`${namespace}/`, ""),
    };
  };
  await Promise.all([
    env.addPods(3),
    env.addService(buildOptInOptions("app in (web)")),
    env.addService(buildOptInOptions("app=web,!draining"), "picky"),
  ]);
  const program = await env.start({ flags: ["--mode=alongside"] });
  await waitUntil(() => env.getSlices("slicekeeper").length === 2);
  await program.kill();

  expect(await runOptOut("web", "--dry-run")).toEqual({
    code: 0,
    text: "web would get the selector app in (web)",
  });
  expect((await admin.get("Service", ref("web"))).spec.selector).toBeUndefined();
  expect(await runOptOut("web", "--wait=1s")).toMatchObject({
    code: 1,
    text: expect.stringContaining("the built-in controller is enabled"),
  });
  expect(env.getSlices("slicekeeper")).toHaveLength(2);

  onTestFinished(plane.startControllerManager().kill);
  const { code, text } = await runOptOut();
  expect(text).toMatch(
    /picky is still opted in: spec.selector cannot express.*\nweb has no slicekeeper-managed slices left/,
  );
  expect(code).toBe(1);

  await admin.patch("Service", ref("picky"), { spec: { selector: { app: "web" } } });
  expect((await runOptOut()).code).toBe(0);
  await env.waitForConvergence();
  expect(env.getSlices("slicekeeper")).toEqual([]);
  expect(await runOptOut()).toEqual({
    code: 0,
    text: `No Service in the namespace ${namespace} is opted in.`,
  });
});

test("the hook uses the scope in the release's annotation, even if the release has no pod", async ({
  plane,
  env,
}) => {
  const { admin, namespace, ref } = env;
  const annotations = { "slicekeeper/duties": `--mode=alongside --namespace=${namespace}` };
  await admin.create({ kind: "ServiceAccount", metadata: { ...ref("release"), annotations } });
  await env.addService(buildOptInOptions("app=web"));
  const kubeconfig = plane.writeKubeconfig({ namespace });
  const runHook = (...runArgs) =>
    runCli([
      "chart-hook",
      `--kubeconfig=${kubeconfig}`,
      "--release-account=release",
      `--pods=${namespace}:app=none`,
      "--",
      ...runArgs,
    ]);
  expect(await runHook("--mode=replace")).toEqual({ code: 0, output: "" });
  expect(await runHook("--dry-run")).toEqual({
    code: 2,
    output: expect.stringContaining("only slicekeeper manages"),
  });
});
