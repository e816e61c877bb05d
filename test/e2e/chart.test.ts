import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { endpoints, nodes } from "../../src/testing/builders.ts";
import { getShardIndex } from "../../src/util/hash.ts";
import { renderChart } from "../support/env/chart.ts";
import { createClusterEnv } from "../support/env/cluster-env.ts";
import { type ControlPlane, ENDPOINT_CONTROLLERS, startControlPlane } from "../support/env/control-plane.ts";
import { startProgram } from "../support/env/program.ts";
import { hasTool } from "../support/env/tools.ts";
import { LABELS, MANAGERS } from "../support/oracle/facts.ts";
import { createGate, waitUntil } from "../support/wait.ts";

const [SLICES, MIRROR, ENDPOINTS] = ENDPOINT_CONTROLLERS;
const STRICT = "?fieldValidation=Strict";
const AS_BUILT_IN = "?fieldManager=kube-controller-manager";

/** No request uses these: admission checks the first four, and an Event is updated only after a minute. */
const UNOBSERVED_PERMISSIONS = [
  ...["services", "endpoints"].map((owner) => `update ${owner}/finalizers`),
  ...["endpoints", "endpointslices"].map((resource) => `create ${resource}/restricted`),
  "update events",
  // Only a confirmation sends a GET, and `get` reveals nothing that `list` does not.
  ...["services", "endpoints", "endpointslices", "pods", "nodes"].map((resource) => `get ${resource}`),
];

let plane: ControlPlane;
let installCount = 0;

beforeAll(async () => {
  plane = await startControlPlane({
    flags: ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"],
  });
  await Promise.all(nodes(3).map((node) => plane.admin.create(node)));
});
afterAll(() => plane?.stop());

/** Installs the chart in a namespace of its own, under the restricted Pod Security level. */
async function installChart(values) {
  const { admin } = plane;
  const namespace = `install-${installCount++}`;
  await admin.createNamespace(namespace, { "pod-security.kubernetes.io/enforce": "restricted" });
  const objects = await renderChart(values, namespace);
  for (const object of objects) await admin.create(object, STRICT);

  // Pod Security is enforced only on pods, and no workload controller runs, so each template is created here.
  const templates = objects.flatMap(({ spec }) => spec?.template ?? []);
  for (const { spec } of templates)
    await admin.create(
      { kind: "Pod", metadata: { namespace, name: "replica" }, spec },
      `${STRICT}&dryRun=All`,
    );
  const permissions = objects
    // Only an upgrade uses that role.
    .filter(({ metadata }) => !metadata.name.endsWith(":own-pods"))
    .flatMap(({ rules = [] }) => rules)
    .flatMap(({ verbs, resources }) =>
      verbs.flatMap((verb) => resources.map((resource) => `${verb} ${resource}`)),
    );
  return { namespace, rights: permissions, containers: templates.map(({ spec }) => spec.containers[0]) };
}

/** Runs the program on loopback with the container's `args`, and expects both of its probes to pass. */
async function runContainer({ args: [command, ...args], livenessProbe, readinessProbe }, kubeconfig) {
  expect(command).toBe("run");
  const flags = [...args, `--kubeconfig=${kubeconfig}`, "--bind-address=127.0.0.1", "--port=0"];
  // The authorizer's cache sees new roles shortly after they are stored.
  const program = await waitUntil(() => startProgram({ flags, leaderElect: true }));
  for (const { httpGet } of [livenessProbe, readinessProbe])
    expect(await program.get(httpGet.path)).toMatchObject({ status: 200 });
  return program;
}

/** Makes each of `controllers` create, update and delete the objects that it manages. */
async function exerciseControllers(env, controllers, mode = "replace") {
  const { admin, namespace, ref } = env;
  const parts = { [SLICES]: "slices", [MIRROR]: "mirrored", [ENDPOINTS]: "endpoints" };
  const only = mode === "replace" ? controllers.map((name) => parts[name]) : [];
  const handlesAnnotations = controllers.includes(SLICES);
  const waitForAnnotatedReadyCount = (count) =>
    waitUntil(() => {
      const listed = env.getSlices("slicekeeper").flatMap((slice) => slice.endpoints ?? []);
      expect(listed.filter(({ conditions }) => conditions.ready)).toHaveLength(
        handlesAnnotations ? count : 0,
      );
    });
  const exists = async (kind, name) => (await admin.find(kind, ref(name))) !== undefined;

  await Promise.all([
    env.addPods(2),
    env.addService(),
    env.addService({ selector: null }, "manual"),
    env.addService({ selector: null, annotations: { "slicekeeper/selector": "app=web" } }, "moved"),
    env.addService({ selector: null, annotations: { "slicekeeper/selector": "!app" } }, "malformed"),
    admin.create(endpoints("manual", { namespace, ready: ["10.9.0.1"] })),
  ]);
  await env.waitForConvergence({ only });
  await waitForAnnotatedReadyCount(2);

  await env.setReady("web-0", false);
  await admin.replace(endpoints("manual", { namespace, ready: ["10.9.0.2"] }));
  await env.waitForConvergence({ only });
  await waitForAnnotatedReadyCount(1);

  await admin.delete("Endpoints", ref("manual"));
  await env.waitForConvergence({ only });
  if (!handlesAnnotations) return;

  const labels = { [LABELS.service]: "moved", [LABELS.sliceManager]: MANAGERS.slices };
  const { uid } = (await admin.get("Service", ref("moved"))).metadata;
  const ownerReferences = [{ apiVersion: "v1", kind: "Service", name: "moved", uid, controller: true }];
  const metadata = { ...ref("leftover"), labels, ownerReferences };
  await admin.create({ kind: "EndpointSlice", metadata, addressType: "IPv4", endpoints: [] }, AS_BUILT_IN);
  await admin.create(endpoints("moved", { namespace, ready: ["10.9.0.3"] }), AS_BUILT_IN);
  await waitUntil(async () => !(await exists("EndpointSlice", "leftover")));
  await waitUntil(async () => !(await exists("Endpoints", "moved")));
  const fieldSelector = "involvedObject.name=malformed";
  await waitUntil(async () => (await admin.list("Event", { namespace, fieldSelector })).length > 0);
}

/** Makes the Endpoints controller delete an Endpoints whose Service no longer exists. */
async function triggerEndpointsDeletion(env) {
  const { admin, ref } = env;
  // Before 1.37 the server deletes a Service's Endpoints itself, so the create is held until after that.
  const [create, createHold] = [{ verb: "create", resource: "endpoints" }, createGate()];
  const before = env.proxy.requests(create).length;
  env.proxy.inject(create, { holdUntil: createHold.opened }, 1);
  await env.addService({}, "brief");
  await waitUntil(() => env.proxy.requests(create).length > before);
  await admin.delete("Service", ref("brief"));
  createHold.open();
  await waitUntil(() => env.proxy.requests({ verb: "delete", name: "brief" })[0]?.status === 200);
}

describe.skipIf(!hasTool("helm"))("the chart's roles are sufficient, and every permission is used", () => {
  test.for([
    ["by default", () => ({})],
    ["in alongside mode", () => ({ mode: "alongside" })],
    ["in one namespace", (namespace) => ({ namespace })],
    ["in alongside mode in one namespace", (namespace) => ({ namespace, mode: "alongside" })],
    ["with shards", () => ({ shards: 2 })],
    ...ENDPOINT_CONTROLLERS.map((name) => [`with ${name} alone`, () => ({ controllers: [name] })]),
  ])("%s", async ([, getValues], { onTestFinished }) => {
    const env = await createClusterEnv(plane);
    onTestFinished(env.close);
    // An existing Lease would leave the permission to create one unused.
    const values = { leaseNamespace: env.namespace, ...getValues(env.namespace) };
    const { namespace, rights: permissions, containers } = await installChart(values);
    const token = await plane.createServiceAccountToken(namespace, "slicekeeper");
    const container = containers[getShardIndex(env.namespace, containers.length)];
    const program = await runContainer(container, plane.writeKubeconfig({ server: env.proxy.url, token }));
    onTestFinished(program.kill);
    const startedAt = performance.now();

    const { controllers = ENDPOINT_CONTROLLERS, mode = "replace" } = values;
    await exerciseControllers(env, controllers, mode);
    if (mode === "replace" && controllers.includes(ENDPOINTS)) await triggerEndpointsDeletion(env);
    expect(await program.stop()).toEqual({ code: 0, signal: null });

    const requests = env.proxy.requests();
    expect(requests.filter(({ status, at }) => status === 403 && at > startedAt)).toEqual([]);
    const used = [...UNOBSERVED_PERMISSIONS, ...requests.map(({ verb, resource }) => `${verb} ${resource}`)];
    expect(permissions.filter((permission) => !used.includes(permission))).toEqual([]);
  });
});

test.skipIf(!hasTool("helm"))(
  "the static pod is valid, and works with a client certificate and the chart's roles",
  async ({ onTestFinished }) => {
    const env = await createClusterEnv(plane);
    onTestFinished(env.close);
    const pod = parse(readFileSync("deploy/static-pod.yaml", "utf8"));
    await plane.admin.create(pod, `${STRICT}&dryRun=All`);
    expect((await installChart({ staticPods: true })).containers).toEqual([]);

    const program = await runContainer(
      pod.spec.containers[0],
      plane.writeKubeconfig({ user: "slicekeeper" }),
    );
    onTestFinished(program.kill);
    await exerciseControllers(env, ENDPOINT_CONTROLLERS);
  },
);

test.skipIf(!hasTool("helm"))("the server accepts the hooks and every optional value", async () => {
  const values = {
    "image.digest": `sha256:${"0".repeat(64)}`,
    shards: 2,
    hostNetwork: true,
    labels: { team: "net" },
    podLabels: { tier: "core" },
    env: [{ name: "NO_PROXY", value: "*" }],
    affinity: { nodeAffinity: {} },
    topologySpreadConstraints: [{ maxSkew: 1, topologyKey: "zone", whenUnsatisfiable: "ScheduleAnyway" }],
    networkPolicy: { enabled: true, from: [{ namespaceSelector: {} }] },
    "monitoring.dashboard": true,
  };
  const objects = await renderChart(values, "default", ["--is-upgrade"]);
  for (const object of objects) {
    const stored = await plane.admin.create(object, `${STRICT}&dryRun=All`);
    expect(stored.metadata.labels.team).toBe("net");
  }
  expect(objects.find(({ kind }) => kind === "StatefulSet").spec.template).toMatchObject({
    metadata: { labels: { team: "net", tier: "core" } },
    spec: {
      hostNetwork: true,
      topologySpreadConstraints: [{ labelSelector: { matchLabels: { "slicekeeper/shard": "0" } } }],
      containers: [{ image: `example.com/slicekeeper@${values["image.digest"]}`, env: [{}, values.env[0]] }],
    },
  });
});
