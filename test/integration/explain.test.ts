import { describe, expect, test } from "vitest";
import { explain } from "../../src/index.ts";
import { EXCLUSION_MESSAGES } from "../../src/inspect/exclusion-messages.ts";
import { formatExplanation } from "../../src/inspect/explain/format.ts";
import { formatJson } from "../../src/inspect/format-report.ts";
import { SAFEGUARD_MESSAGES } from "../../src/planner/topology/zone-shares.ts";
import { endpoints, node, pod, service } from "../../src/testing/index.ts";
import {
  AUTO_TOPOLOGY,
  buildKubectlList,
  buildWebPods,
  createCluster,
  createConvergedCluster,
  editSlice,
  WEB,
  writeTempFile,
} from "../support/fixtures/inspection.ts";

const explainWeb = (cluster) => explain("web", { cluster });
const explainFile = (content) => explain("web", { files: [writeTempFile(content)] });
const explainUnpublished = (objects) => explainWeb(createCluster(objects));
const buildAnnotatedService = (selector) =>
  service("web", { selector: null, annotations: { "slicekeeper/selector": selector } });
const buildNamedPort = (targetPort, protocol = "TCP") => ({
  ports: [{ name: "p", port: 80, targetPort, protocol }],
});

describe("a pod", () => {
  const REASONS = [
    ["unready", { state: "unready" }, {}, "the pod is not Ready"],
    ["terminating", { state: "terminating" }, {}, "the pod is terminating"],
    ["finished", { state: "succeeded" }, {}, "the pod has succeeded or failed"],
    ["no-ip", { state: "pending" }, {}, "the pod has no IPv4 address"],
    ["no-ip", {}, { ipFamilies: ["IPv6"] }, "the pod has no IPv6 address"],
    ["refused-ip", { ip: "127.0.0.1" }, {}, "127.0.0.1 is a loopback, link-local or unspecified address"],
    ["unscheduled", { node: null }, {}, "the pod is not scheduled"],
    ["node-missing", { node: "lost" }, {}, "its Node lost does not exist"],
    ["no-port", {}, buildNamedPort("grpc"), "the pod has no TCP port named grpc"],
    ["no-port", {}, buildNamedPort("http", "UDP"), "the pod has no UDP port named http, only a TCP one"],
  ];

  test.for(REASONS)("gets the reason %s with %j and %j", async ([code, podOptions, options, message]) => {
    const { endpoints } = await explainWeb(
      await createConvergedCluster([service("web", options), ...buildWebPods(1, podOptions)]),
    );
    expect(endpoints).toMatchObject([{ pod: "web-0", reasons: [{ code, message }] }]);
    expect(endpoints[0].slice === "").toBe(code in EXCLUSION_MESSAGES);
  });

  test("has a test for each of the planner's exclusions", () => {
    expect(REASONS.map(([code]) => code)).toEqual(expect.arrayContaining(Object.keys(EXCLUSION_MESSAGES)));
  });

  test("that receives traffic is reported with its slice, conditions, ports and hints, and no reason", async () => {
    const cluster = await createConvergedCluster([
      service("web", { trafficDistribution: "PreferClose" }),
      ...buildWebPods(1),
    ]);
    expect((await explainWeb(cluster)).endpoints).toEqual([
      {
        pod: "web-0",
        family: "IPv4",
        address: "10.0.0.1",
        slice: cluster.objects("EndpointSlice")[0].metadata.name,
        conditions: { ready: true, serving: true, terminating: false },
        ports: ["http:8080/TCP"],
        hints: ["zone-a"],
        reasons: [],
      },
    ]);
  });

  test.for([
    ["missing", (cluster) => editSlice(cluster, ({ endpoints }) => endpoints.pop())],
    ["stale", (cluster) => editSlice(cluster, ({ endpoints }) => Object.assign(endpoints[0], { zone: "x" }))],
    ["duplicate", (cluster) => editSlice(cluster, ({ endpoints }) => endpoints.push(endpoints[0]))],
    ["orphaned", (cluster) => cluster.remove("Pod", { ...WEB, name: "web-0" })],
  ])("is reported as %s when its published endpoint differs", async ([code, corrupt]) => {
    const cluster = await createConvergedCluster([service("web"), ...buildWebPods(1)]);
    corrupt(cluster);
    expect((await explainWeb(cluster)).endpoints.at(-1)).toMatchObject({ pod: "web-0", reasons: [{ code }] });
  });
});

describe("the Service", () => {
  const buildMirroredService = (options) => [
    service("web", { selector: null }),
    endpoints("web", { ready: ["192.0.2.1"], ...options }),
  ];

  test.for([
    ["no-pods", [service("web")]],
    ["publish-not-ready", [service("web", { publishNotReadyAddresses: true }), ...buildWebPods(1)]],
    ["external-name", [service("web", { type: "ExternalName", externalName: "example.com" })]],
    ["no-selector", [service("web", { selector: null })]],
    ["mirrored", buildMirroredService({})],
    ["not-mirrored", buildMirroredService({ labels: { "endpointslice.kubernetes.io/skip-mirror": "true" } })],
    [
      "not-mirrored",
      buildMirroredService({ annotations: { "control-plane.alpha.kubernetes.io/leader": "{}" } }),
    ],
    ["invalid", [buildAnnotatedService("app in web")]],
  ])("gets the note %s", async ([code, objects]) => {
    expect((await explainUnpublished(objects)).notes).toMatchObject([{ code }]);
  });

  test("gets the note deleting", async () => {
    const cluster = createCluster([service("web"), ...buildWebPods(1)]);
    cluster.edit("Service", WEB, ({ metadata }) =>
      Object.assign(metadata, { finalizers: ["example.com/hold"] }),
    );
    cluster.remove("Service", WEB);
    expect((await explainWeb(cluster)).notes).toMatchObject([{ code: "deleting" }]);
  });

  test("is not reported as healthy while its slices route to deleted or unready pods", async () => {
    const cluster = await createConvergedCluster([service("web"), ...buildWebPods(2)]);
    cluster.remove("Pod", { ...WEB, name: "web-0" });
    expect(await explainWeb(cluster)).toMatchObject({
      verdict: { status: "suspicion", serving: 1 },
      causes: [{ code: "stale" }],
    });
    cluster.apply(buildWebPods(2, { state: "unready" })[1]);
    expect((await explainWeb(cluster)).verdict).toMatchObject({ status: "no-traffic", total: 1 });
  });

  test("shows its mirrored addresses", async () => {
    const { endpoints } = await explainWeb(await createConvergedCluster(buildMirroredService({})));
    expect(endpoints).toMatchObject([
      { pod: "", address: "192.0.2.1", conditions: { ready: true }, reasons: [] },
    ]);
  });

  test("must exist and have an unambiguous name", async () => {
    await expect(explainUnpublished([])).rejects.toThrow('there is no Service "web" in namespace default');
    await expect(explainFile("")).rejects.toThrow("nothing to explain: the input has no services");
    const sameNameServices = [service("web"), service("web", { namespace: "shop" })];
    await expect(explainFile(sameNameServices)).rejects.toThrow("choose one with -n: default/web, shop/web");
  });
});

describe("hints", () => {
  const PREFER_CLOSE = { trafficDistribution: "PreferClose" };
  const nodeWithoutZone = node("node-0", { ready: false });
  const HINT_CASES = [
    ["on", AUTO_TOPOLOGY, 3, []],
    ["on", PREFER_CLOSE, 1, []],
    ["not-requested", {}, 3, []],
    ["unknown-distribution", { trafficDistribution: "Nearby" }, 3, []],
    ["node-incomplete", AUTO_TOPOLOGY, 3, [node("extra")]],
    ["one-zone", AUTO_TOPOLOGY, 3, [node("node-1", { zone: "zone-a" }), node("node-2", { zone: "zone-a" })]],
    ["too-few-endpoints", AUTO_TOPOLOGY, 2, []],
    ["overload", AUTO_TOPOLOGY, 4, []],
    ["endpoint-without-zone", AUTO_TOPOLOGY, 4, [nodeWithoutZone]],
    ["endpoint-without-zone", PREFER_CLOSE, 2, [nodeWithoutZone]],
  ];

  test.for(HINT_CASES)("are %s with %j and %i pods", async ([code, options, podCount, nodes]) => {
    const cluster = await createConvergedCluster([
      service("web", options),
      ...buildWebPods(podCount),
      ...nodes,
    ]);
    const { hints, endpoints } = await explainWeb(cluster);
    expect(hints).toMatchObject([{ family: "IPv4", code }]);
    expect(endpoints.every(({ hints }) => hints.length > 0)).toBe(code === "on");
  });

  test("have a test for each safeguard", () => {
    expect(HINT_CASES.map(([code]) => code)).toEqual(expect.arrayContaining(Object.keys(SAFEGUARD_MESSAGES)));
  });

  test("are unknown without Nodes, and no pod gets a Node-related reason", async () => {
    const list = buildKubectlList(
      await createConvergedCluster([service("web", AUTO_TOPOLOGY), ...buildWebPods(3)]),
      ["Service", "Pod", "EndpointSlice"],
    );
    const { hints, endpoints, unchecked } = await explainFile(list);
    expect(hints).toMatchObject([{ code: "nodes-unseen" }]);
    expect(endpoints.map(({ reasons }) => reasons)).toEqual([[], [], []]);
    expect(unchecked).toContainEqual(expect.stringContaining("the input has no nodes"));
  });
});

describe("near misses", () => {
  const buildLabelledPods = (labelsByName) =>
    Object.entries(labelsByName).map(([name, labels]) => pod(name, { labels }));

  test("match most selector terms, and a typo ranks first", async () => {
    const pods = buildLabelledPods({
      typo: { app: "web", tier: "frnt" },
      bare: { app: "web" },
      draining: { app: "web", tier: "edge", draining: "" },
      far: { app: "db" },
    });
    expect(
      (await explainUnpublished([buildAnnotatedService("app=web,tier in (front,edge),!draining"), ...pods]))
        .nearMisses,
    ).toEqual([
      { pod: "typo", needs: "tier in (front,edge)", has: "tier=frnt" },
      { pod: "bare", needs: "tier in (front,edge)", has: "" },
      { pod: "draining", needs: "!draining", has: "draining=" },
    ]);
  });

  test.for([
    ["app=wbe", { app: "web" }, "app=web"],
    ["app=web", { app: "WEB" }, "app=WEB"],
    ["app=web", { app: "web-frontend" }, "app=web-frontend"],
    ["app=web", { "app.kubernetes.io/name": "web" }, "app.kubernetes.io/name=web"],
    ["app=wbe,teir=front", { app: "web", tier: "front" }, "app=web,tier=front"],
  ])("of %s include the pod with %j, and no unrelated pod", async ([selector, labels, has]) => {
    const pods = buildLabelledPods({ aardvark: { app: "db", tier: "back" }, meant: labels, bare: {} });
    expect((await explainUnpublished([buildAnnotatedService(selector), ...pods])).nearMisses).toEqual([
      { pod: "meant", needs: selector, has },
    ]);
  });

  test("are truncated to ten in the table", async () => {
    const explanation = await explainUnpublished([
      service("web"),
      ...buildWebPods(13, { labels: { app: "webs" } }),
    ]);
    expect(formatExplanation(explanation)).toMatch(/\nand 3 more, which -o json lists$/);
  });
});

test("control characters from an input file do not reach the terminal, in a table or in JSON", async () => {
  const name = "web-\x1b[2J\x9b0m\u202e\nforged";
  const file = writeTempFile(
    JSON.stringify([service("web"), pod(name, { labels: { app: "web" } })]).replace("\x9b", "\\u009b"),
  );
  const explanation = await explain("web", { files: [file] });
  expect(formatExplanation(explanation)).toContain("\nweb- [2J 0m forged ");
  expect(formatJson(explanation)).toMatch(/^[ -~\n]*$/);
  expect(JSON.parse(formatJson(explanation)).endpoints[0].pod).toBe(name);
});
