import { dump } from "js-yaml";
import { expect, test } from "vitest";
import { explain, explainAll, explainPod } from "../../../src/index.ts";
import { formatExplanation } from "../../../src/inspect/explain/format.ts";
import { pod, service } from "../../../src/testing/index.ts";
import { runCli, writeTempFile } from "../../support/fixtures/inspection.ts";

const buildTemplate = (app) => ({
  metadata: { labels: { app } },
  spec: { containers: [{ name: "app", ports: [{ name: "http", containerPort: 8080 }] }] },
});
const buildWorkload = (kind, name, spec = {}, metadata = {}) => ({
  apiVersion: "apps/v1",
  kind,
  metadata: { name, ...metadata },
  spec: { template: buildTemplate(name), ...spec },
});
const writeManifests = (...objects) =>
  writeTempFile(objects.map((object) => `---\n# Source: a chart\n${dump(object)}`).join(""));
const getCauseCodes = async (...objects) =>
  (await explainAll({ files: [writeManifests(...objects)] })).troubles.map(
    (trouble) => `${trouble.service}: ${trouble.causes[0].code}`,
  );

const VALID_OBJECTS = [
  buildWorkload("Deployment", "web", { replicas: 0 }),
  buildWorkload("StatefulSet", "db", { replicas: 2 }),
  { ...buildWorkload("Rollout", "canary"), apiVersion: "argoproj.io/v1alpha1" },
  buildWorkload("CronJob", "nightly", {
    template: undefined,
    jobTemplate: { spec: { template: buildTemplate("nightly") } },
  }),
  {
    apiVersion: "v1",
    kind: "Pod",
    ...buildTemplate("lone"),
    metadata: { name: "lone", labels: { app: "lone" } },
  },
  ...["web", "canary", "nightly", "lone"].map((name) => service(name)),
  service("db-1", { selector: { "statefulset.kubernetes.io/pod-name": "db-1" } }),
  service("alias", { selector: null, type: "ExternalName", externalName: "example.com" }),
  service("filled-later", { selector: null }),
  service("manual", { selector: null }),
  {
    apiVersion: "v1",
    kind: "Endpoints",
    metadata: { name: "manual" },
    subsets: [{ addresses: [{ ip: "192.0.2.1" }], ports: [{ name: "http", port: 80 }] }],
  },
];
const buildServiceOptions = (targetPort) => ({ selector: { app: "web" }, ports: [{ port: 80, targetPort }] });

test("valid manifests have no findings", async () => {
  expect(await explainAll({ files: [writeManifests(...VALID_OBJECTS)] })).toEqual({
    services: 7,
    troubles: [],
    unchecked: ["default/filled-later: it has no selector, and the input has no endpoints for it"],
  });
});

test("pod templates reveal a wrong selector or port before anything is deployed", async () => {
  const misconfigured = [
    service("number", buildServiceOptions(80)),
    service("name", buildServiceOptions("web")),
    service("typo", { selector: { app: "wbe" } }),
  ];
  expect(await getCauseCodes(...VALID_OBJECTS, ...misconfigured)).toEqual([
    "name: no-port",
    "typo: no-pods",
    "number: undeclared-port",
  ]);
  const { causes } = await explain("typo", { files: [writeManifests(...VALID_OBJECTS, ...misconfigured)] });
  expect(causes[0].message).toBe("no pod matches app=wbe; the nearest, deployment/web, has app=web");
});

test.for([
  [
    "wide-selector",
    [
      buildWorkload("Deployment", "cache", {
        template: { ...buildTemplate("web"), spec: { containers: [{ ports: [{ containerPort: 6379 }] }] } },
      }),
    ],
  ],
  ["undeclared-port", [service("web", { ports: [{ port: 8080, protocol: "UDP" }] })]],
  [
    "only-jobs",
    [
      buildWorkload("Deployment", "web", { template: buildTemplate("wbe") }),
      buildWorkload("Job", "migrate", { template: buildTemplate("web") }),
    ],
  ],
  [
    "no-template",
    [
      service("web", { selector: { prometheus: "main" } }),
      { apiVersion: "monitoring.coreos.com/v1", kind: "Prometheus" },
    ],
  ],
])("%s is a suspicion", async ([code, objects]) => {
  const files = [writeManifests(buildWorkload("Deployment", "web"), service("web"), ...objects)];
  expect(await explain("web", { files })).toMatchObject({
    verdict: { status: "suspicion" },
    causes: [{ code }],
  });
});

test("saved slices take precedence over a saved workload, and a chart's test hook is ignored", async () => {
  const metadata = { name: "web-a", labels: { "kubernetes.io/service-name": "web" } };
  const endpoints = [{ addresses: ["10.0.0.1"], conditions: { ready: false } }];
  const slice = {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata,
    addressType: "IPv4",
    endpoints,
  };
  expect(
    await getCauseCodes(buildWorkload("Deployment", "web", {}, { uid: "1" }), service("web"), slice),
  ).toEqual(["web: unready"]);
  const testHook = buildWorkload("Job", "web", {}, { annotations: { "helm.sh/hook": "test" } });
  const { verdict } = await explain("web", {
    files: [writeManifests(buildWorkload("Deployment", "web"), service("web"), testHook)],
  });
  expect(verdict.text).toBe("1 of 1 pod would get traffic");
});

test("a pod template is not used if its pods exist, or if it comes from a cluster dump with pods", async () => {
  const unready = pod("web-1", { ip: "10.0.0.1", state: "unready" });
  const live = buildWorkload("Deployment", "idle", {}, { uid: "1" });
  const objects = [buildWorkload("Deployment", "web"), live, service("web"), service("idle")];
  expect(await getCauseCodes(...objects, unready)).toEqual(["web: unready", "idle: no-pods"]);
  expect(await getCauseCodes(...objects)).toEqual([]);
});

test("without slices, explain reports the predicted traffic and an unknown slice", async () => {
  const files = [writeManifests(service("web"), pod("web-1", { ip: "10.0.0.1" }))];
  expect(formatExplanation(await explain("web", { files }))).toMatch(
    /1 of 1 pod would get traffic.*10.0.0.1 +<unknown>/s,
  );
  expect((await explainPod("default/web-1", { files })).routes).toMatchObject([
    { service: "web", getsTraffic: true },
  ]);
});

test.for([
  [[], "fault", 0],
  [[service("number", buildServiceOptions(80))], "fault", 0],
  [[service("number", buildServiceOptions(80))], "suspicion", 1],
  [[service("name", buildServiceOptions("web"))], "fault", 1],
])("--fail-on determines the exit code: %#", async ([misconfigured, severity, code]) => {
  expect(
    await runCli([
      "explain",
      "-f",
      writeManifests(...VALID_OBJECTS, ...misconfigured),
      `--fail-on=${severity}`,
    ]),
  ).toMatchObject({ code });
});
