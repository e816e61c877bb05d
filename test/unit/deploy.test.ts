import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import manifest from "../../package.json" with { type: "json" };
import { CHART_PATH, IMAGE_FLAG, renderChart, runTool } from "../support/env/chart.ts";
import { getAllMetrics } from "../support/env/memory-env.ts";
import { createTempDirectory } from "../support/env/processes.ts";
import { hasTool } from "../support/env/tools.ts";

const readYaml = (file) => parse(readFileSync(file, "utf8"));
const alerts = readYaml(`${CHART_PATH}/alerts.yaml`);
const dashboard = readYaml(`${CHART_PATH}/dashboard.json`);

test("the chart, the static pod and the image carry the program's version", () => {
  expect(readYaml(`${CHART_PATH}/Chart.yaml`).appVersion).toBe(manifest.version);
  expect(readYaml("deploy/static-pod.yaml").spec.containers[0].image.split(":")[1]).toBe(manifest.version);
  expect(readFileSync("deploy/Dockerfile", "utf8")).toContain(`image.version="${manifest.version}"`);
});

describe("the alerts and the dashboard", () => {
  const queries = dashboard.panels.flatMap(({ targets }) => targets.map(({ expr }) => expr));

  test.skipIf(!hasTool("promtool"))("pass their promtool tests", async () => {
    expect(await runTool("promtool", "test", "rules", "deploy/alerts.test.yaml")).toContain("SUCCESS");
  });

  test.skipIf(!hasTool("promtool"))("have only queries that promtool accepts", async () => {
    const file = join(createTempDirectory(), "rules.json");
    const rules = queries.map((expr, i) => ({ record: `query_${i}`, expr }));
    writeFileSync(file, JSON.stringify({ groups: [{ name: "dashboard", rules }] }));
    expect(await runTool("promtool", "check", "rules", file)).toContain(`SUCCESS: ${queries.length} rules`);
  });

  test("name only metrics and labels that exist", async () => {
    const knownNames = (await getAllMetrics()).flatMap(({ name, type, labelNames }) => [
      type === "histogram" ? `${name}_bucket` : name,
      ...labelNames,
    ]);
    const expressions = [
      ...alerts.groups.flatMap(({ rules }) => rules).map(({ expr }) => expr),
      ...queries,
      dashboard.templating.list[1].query,
    ];
    // Excludes functions and aggregation operators, which are followed by "(", "by" or "without".
    const names = expressions.join(" ").match(/\b[a-z]+_\w+\b(?!\s*(\(|by\b|without\b))/g);
    expect(names.length).toBeGreaterThanOrEqual(expressions.length);
    expect(names.filter((name) => !knownNames.includes(name))).toEqual([]);
  });
});

describe.skipIf(!hasTool("helm"))("the chart", { timeout: 180_000 }, () => {
  test("passes helm lint", async () => {
    expect(await runTool("helm", "lint", "--strict", CHART_PATH, IMAGE_FLAG)).toContain("0 chart(s) failed");
  });

  test("runs two critical replicas that need no cluster DNS, with probes and a disruption budget", async () => {
    const objects = await renderChart();
    const { replicas, selector, template } = objects.find(({ kind }) => kind === "Deployment").spec;
    expect(replicas).toBe(2);
    expect(template.spec).toMatchObject({
      priorityClassName: "system-cluster-critical",
      dnsPolicy: "Default",
      containers: [{ livenessProbe: { httpGet: {} }, readinessProbe: { httpGet: {} } }],
    });
    const budget = objects.find(({ kind }) => kind === "PodDisruptionBudget");
    expect(budget.spec).toMatchObject({ maxUnavailable: 1, selector });
  });

  test("spreads the replicas, and evicts them from a failed Node within 30 s", async () => {
    const { spec } = (await renderChart()).find(({ kind }) => kind === "Deployment").spec.template;
    const terms = spec.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution;
    expect(terms.map((term) => term.podAffinityTerm.topologyKey)).toEqual([
      "kubernetes.io/hostname",
      "topology.kubernetes.io/zone",
    ]);
    expect(
      spec.tolerations.flatMap(({ key, tolerationSeconds }) => (tolerationSeconds <= 30 ? key : [])),
    ).toEqual(["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"]);
  });

  test("gives each shard a StatefulSet", async () => {
    const sets = (await renderChart({ shards: 3 })).filter(({ kind }) => kind === "StatefulSet");
    expect(sets.map(({ spec }) => spec.template.spec.containers[0].args)).toEqual(
      [0, 1, 2].map((index) => expect.arrayContaining([`--shard=${index}/3`])),
    );
    expect(new Set(sets.map(({ spec }) => JSON.stringify(spec.selector))).size).toBe(3);
  });

  test("grants nothing cluster-wide but Nodes, when confined to a namespace", async () => {
    const roles = (await renderChart({ namespace: "shop" }, "shop")).filter(({ rules }) => rules);
    const externalRoles = roles.filter(({ metadata }) => metadata.namespace !== "shop");
    expect(externalRoles.flatMap(({ rules }) => rules)).toEqual([
      { apiGroups: [""], resources: ["nodes"], verbs: ["get", "list", "watch"] },
    ]);
  });

  test("renders a PrometheusRule with the alerts, and a PodMonitor for the pods", async () => {
    const objects = await renderChart({ monitoring: { podMonitor: true, alerts: true } });
    const getSpec = (kind) => objects.find((object) => object.kind === kind).spec;
    expect(getSpec("PrometheusRule")).toEqual(alerts);
    expect(getSpec("PodMonitor").selector).toEqual(getSpec("Deployment").selector);
  });

  test("selects the static pod in the PodMonitor if staticPods is set", async () => {
    const objects = await renderChart({ staticPods: true, monitoring: { podMonitor: true } });
    const { selector, podMetricsEndpoints, namespaceSelector } = objects.find(
      ({ kind }) => kind === "PodMonitor",
    ).spec;
    expect(readYaml("deploy/static-pod.yaml")).toMatchObject({
      metadata: { namespace: namespaceSelector.matchNames[0], labels: selector.matchLabels },
      spec: { containers: [{ ports: [{ name: podMetricsEndpoints[0].port }] }] },
    });
  });

  test.for([
    [{}, 1, []],
    [{ shards: 3 }, 3, []],
    [{ staticPods: true }, 1, []],
    [{ replicas: 0 }, 0, ["--leaving"]],
    [{ dryRun: true }, 0, ["--dry-run"]],
  ])("an upgrade to %j has %i bridges", async ([values, bridgeCount, flags]) => {
    const objects = await renderChart(values, "kube-system", ["--is-upgrade"]);
    const hooks = objects.filter(({ metadata }) =>
      metadata.annotations?.["helm.sh/hook"]?.includes("pre-upgrade"),
    );
    expect(hooks.filter(({ kind }) => kind === "Deployment")).toHaveLength(bridgeCount);
    const { args } = hooks.find(({ kind }) => kind === "Job").spec.template.spec.containers[0];
    expect(args).toEqual(expect.arrayContaining(flags));
    expect(args.some((arg) => arg.startsWith("--bridge="))).toBe(bridgeCount > 0);
  });

  test.for([
    [{ podLabels: { "app.kubernetes.io/name": "other" } }, /is reserved by the chart/],
    [{ extraArgs: ["--dry-run"] }, /extraArgs must not contain --dry-run/],
    [{ "image.repository": "" }, /set image.repository/],
    [{ mode: "beside" }, /mode/],
    [{ replica: 3 }, /replica/],
    [{ controllers: ["endpoint-controller"] }, /controllers/],
    [{ namespace: "shop", shards: 2 }, /namespace and shards are mutually exclusive/],
    [{ mode: "alongside", controllers: ["endpoints-controller"] }, /needs endpointslice-controller/],
    [{ extraArgs: ["--namespace=shop"] }, /extraArgs must not contain --namespace=shop/],
  ])("rejects %j", async ([values, cause]) => {
    await expect(renderChart(values)).rejects.toMatchObject({ stderr: expect.stringMatching(cause) });
  });
});
