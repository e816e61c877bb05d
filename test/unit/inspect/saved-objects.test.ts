import { spawnSync } from "node:child_process";
import { mkdirSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { gzipSync } from "node:zlib";
import { dump, load } from "js-yaml";
import { beforeAll, describe, expect, test } from "vitest";
import { checkSnapshot } from "../../../src/inspect/check/check-snapshot.ts";
import { MAX_FILE_MIB, readFiles } from "../../../src/inspect/manifests/read-files.ts";
import { KINDS } from "../../../src/inspect/snapshot.ts";
import { type MemoryCluster, pod, service } from "../../../src/testing/index.ts";
import { createTempDirectory } from "../../support/env/processes.ts";
import {
  buildKubectlList,
  buildWebPods,
  createConvergedCluster,
  EXPECTED_SETTINGS,
  runCli,
  writeTempFile,
} from "../../support/fixtures/inspection.ts";

/** Contains a Service with three pods, of which the last is not published. */
let cluster: MemoryCluster;
let list: ReturnType<typeof buildKubectlList>;
beforeAll(async () => {
  cluster = await createConvergedCluster([
    service("web", { labels: { since: "2026-01-02" } }),
    ...buildWebPods(2),
  ]);
  cluster.apply(buildWebPods(3)[2]);
  list = buildKubectlList(cluster);
});

const checkFiles = async (contents, namespace?) =>
  checkSnapshot(await readFiles(contents.map(writeTempFile), namespace), { ...EXPECTED_SETTINGS, namespace });
const dumpDocuments = (objects) => objects.map((object) => dump(object)).join("---\n");
const buildTypedList = (kind) => ({
  apiVersion: cluster.objects(kind)[0].apiVersion,
  kind: `${kind}List`,
  items: cluster.objects(kind).map(({ apiVersion, kind, ...rest }) => rest),
});
const UNRELATED_OBJECTS = [
  { apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "web" } },
  { apiVersion: "serving.knative.dev/v1", kind: "Service", metadata: { name: "web" } },
];

const LOGS = `==== START logs for container app of pod default/web-0 ====
{"kind": "not an object", "unclosed": [
: no newline==== END logs for container app of pod default/web-0 ====
==== START logs for container app of pod default/web-1 ====
==== END logs for container app of pod default/web-1 ====
`;
function buildPaddedList() {
  const buildConfigMap = (i) => ({
    apiVersion: "v1",
    kind: "ConfigMap",
    data: { text: `${i}`.repeat(2 ** 20) },
  });
  return { ...list, items: [...Array.from({ length: 14 }, (_, i) => buildConfigMap(i)), ...list.items] };
}

test.for([
  ["a List in JSON", () => [list]],
  ["a List in YAML", () => [dump(list)]],
  ["typed lists, one per file", () => KINDS.map(buildTypedList)],
  ["several documents, some empty", () => [`---\n---\n${dumpDocuments(list.items)}---\n# the end\n`]],
  ["concatenated JSON values", () => [list.items.map((item) => JSON.stringify(item, null, 2)).join("\n")]],
  ["a JSON array", () => [list.items]],
  ["CRLF, a BOM and comments", () => [`\ufeff# saved\n${dump(list)}`.replaceAll("\n", " # note\r\n")]],
  ["JSON with CRLF and a BOM", () => [`\ufeff${JSON.stringify(list, null, "\t").replaceAll("\n", "\r\n")}`]],
  [
    "other kinds, and a Service of another group",
    () => [dumpDocuments([...list.items, ...UNRELATED_OBJECTS])],
  ],
  ["dates without quotes", () => [dump(list).replace(/'(20\d\d-[^']*)'/g, "$1")]],
  ["a repeated key, using the last value", () => [dump(list).replaceAll(/^( *)app: web$/gm, "$1app: x\n$&")]],
  [
    "Helm's pull output before a chart",
    () => [`Pulled: example.com/shop:1\nDigest: sha256:0\n---\n${dump(list)}`],
  ],
  ["merge keys", () => [dump(list).replaceAll("app: web", "<<: {app: web}")]],
  [
    "pods with podIP alone",
    () => [
      list.items.map((item) =>
        item.kind === "Pod"
          ? { ...item, status: { ...item.status, podIP: item.status.podIPs[0].ip, podIPs: undefined } }
          : item,
      ),
    ],
  ],
  ["UTF-16 from PowerShell", () => [Buffer.from(`\ufeff${dump(list)}`.replaceAll("\n", "\r\n"), "utf16le")]],
  ["big-endian UTF-16", () => [Buffer.from(`\ufeff${JSON.stringify(list)}`, "utf16le").swap16()]],
  [
    "JSON documents with YAML's markers",
    () => [list.items.map((item) => JSON.stringify(item)).join("\n---\n")],
  ],
  ["JSON with brackets and quotes in its strings", () => [{ note: ['\\"]}', "\\"], ...list }]],
  [
    "a cluster-info dump",
    () => [KINDS.map((kind) => `${JSON.stringify(buildTypedList(kind), null, 4)}\n${LOGS}`).join("")],
  ],
  [
    "a cluster-info dump in YAML",
    () => [KINDS.map((kind) => `---\n${dump(buildTypedList(kind))}${LOGS}`).join("")],
  ],
  [
    "a YAML List too long to parse at once",
    () => [dump(buildPaddedList(), { noArrayIndent: true, maxOutputLength: Infinity })],
  ],
  [
    "a long YAML List with indented items",
    () => [`# saved\n---\n${dump(buildPaddedList(), { maxOutputLength: Infinity })}---\n`],
  ],
  ["a repeated object, using the last copy", () => [buildWebPods(1, { state: "failed" }), list]],
])("check reads %s", async ([, getContents]) => {
  const missing = { service: "web", problem: "missing", pod: "web-2" };
  expect(await checkFiles(getContents())).toMatchObject({
    services: 1,
    pods: 3,
    differences: [missing, missing],
    unchecked: [],
  });
});

test("-n keeps one namespace", async () => {
  const shop = [service("web", { namespace: "shop" }), pod("web-0", { namespace: "shop", state: "pending" })];
  expect(await checkFiles([list, shop], "shop")).toEqual({
    services: 1,
    pods: 1,
    differences: [],
    deletions: [],
    unchecked: [],
  });
});

test("a kind that was not saved is unchecked, but an empty typed list is checked", async () => {
  const partial = buildKubectlList(cluster, ["Service", "Pod", "Node", "Endpoints"]);
  expect(await checkFiles([partial])).toMatchObject({
    differences: { length: 1 },
    unchecked: ["EndpointSlices: the input has no endpointslices"],
  });
  const emptyList = { ...buildTypedList("EndpointSlice"), items: [] };
  expect(await checkFiles([partial, emptyList])).toMatchObject({ differences: { length: 4 }, unchecked: [] });
});

test("input with nothing to compare is an error, not a pass", async () => {
  await expect(checkFiles([""])).rejects.toThrow(
    /^nothing to compare: the input has no services, pods, nodes, endpointslices, endpoints; save/,
  );
  await expect(checkFiles([buildKubectlList(cluster, ["Service", "Pod"])])).rejects.toThrow(
    /^nothing to compare/,
  );
});

test("a directory is read recursively, skipping hidden directories and other file types", async () => {
  const directory = createTempDirectory();
  for (const name of ["default/web-0", ".git"]) mkdirSync(join(directory, name), { recursive: true });
  for (const kind of KINDS)
    writeFileSync(join(directory, "default", `${kind}.json`), JSON.stringify(buildTypedList(kind)));
  for (const name of ["default/web-0/logs.txt", ".git/config.yaml"])
    writeFileSync(join(directory, name), "{");
  expect(checkSnapshot(await readFiles([directory]), EXPECTED_SETTINGS)).toEqual(await checkFiles([list]));
  await expect(readFiles([join(directory, "default/web-0")])).rejects.toThrow(
    "the directory has no .yaml, .yml or .json file",
  );
});

test("an object over the size limit is rejected", async () => {
  const data = { text: "x".repeat(17 * 2 ** 20) };
  for (const content of [
    { ...list, items: [{ data }] },
    `kind: List\napiVersion: v1\nitems:\n- ${JSON.stringify(data)}`,
  ])
    await expect(checkFiles([content])).rejects.toThrow("at line 4 is over the limit of 16 MiB");
});

const ALIAS_LIMIT_ERROR = "its aliases repeat more than the limit of a million values, or 64 MiB of text";

test.for([
  [
    "kind: Pod\nmetadata:\n  name: a\n   secret: b\n",
    "invalid YAML or JSON at line 4, column 10: bad indentation of a mapping entry",
  ],
  [
    '{\n"kind": "List",\n"items": [',
    "invalid YAML or JSON at line 4, column 1: unexpected end of the stream within a flow collection",
  ],
  [
    "NAME READY\nweb-0 1/1\n",
    "document 1: expected a Kubernetes object, as kubectl get -o yaml or -o json prints",
  ],
  ["apiVersion: v1\nitems: []\n", "document 1: kind is missing"],
  ["kind: Pod\n", "document 1: apiVersion is missing"],
  ["---\n---\napiVersion: v1\nkind: Pod\n", "document 2 (Pod): metadata.name is missing"],
  [
    { apiVersion: "v1", kind: "List", items: [service("web", { ports: [{ port: "80" }] })] },
    'document 1, items[0] (Service): spec.ports[0].port: expected an integer, found "80"',
  ],
  [
    service("web", { namespace: "Shop " }),
    'document 1 (Service): invalid metadata.namespace "Shop ": expected the name of a namespace',
  ],
  [
    Buffer.from("kind: Pod", "utf16le"),
    "the file is binary, or UTF-16 with no byte-order mark: save it as UTF-8",
  ],
  [gzipSync("kind: Pod"), "the file is compressed: decompress it first"],
  [
    { apiVersion: "discovery.k8s.io/v1beta1", kind: "EndpointSliceList", items: [] },
    'document 1: "EndpointSlice" of "discovery.k8s.io/v1beta1" is not read, only EndpointSlice of discovery.k8s.io/v1',
  ],
  ["apiVersion: v1\nkind: service", 'document 1: "service" of "v1" is not read, only Service of v1'],
  ["apiVersion: V1\nkind: Service", 'document 1: "V1" is not a valid apiVersion'],
  [service("Web"), 'document 1 (Service): invalid metadata.name "Web": expected the name of a Service'],
  ["```yaml\nkind: Pod\n```", "invalid YAML or JSON at line 1, column 1: that line is a Markdown fence"],
  ["a:\u00a0b\nkind: Pod", "invalid YAML or JSON at line 2, column 5: the line before has a no-break space"],
  [
    pod("web-0", { ip: "10.x.x.x" }),
    'document 1 (Pod): its address "10.x.x.x" is not a valid IP: was the file redacted?',
  ],
  ["&self {apiVersion: v1, kind: List, items: [*self]}", ALIAS_LIMIT_ERROR],
  [
    Array.from({ length: 30 }, (_, i) => `a${i + 1}: &a${i + 1} ${i ? `[*a${i}, *a${i}]` : "[]"}`).join("\n"),
    ALIAS_LIMIT_ERROR,
  ],
  [`text: &text ${"x".repeat(100_000)}\nmany: [${"*text,".repeat(1000)}]`, ALIAS_LIMIT_ERROR],
])("the error for an invalid file has its name, the location and the cause: %#", async ([content, cause]) => {
  const file = writeTempFile(content);
  await expect(readFiles([file], undefined)).rejects.toThrow(new Error(`cannot read ${file}: ${cause}`));
});

test("a file over the size limit is rejected", async () => {
  const file = writeTempFile("");
  truncateSync(file, MAX_FILE_MIB * 2 ** 20 + 1);
  await expect(readFiles([file], undefined)).rejects.toThrow(`over the limit of ${MAX_FILE_MIB} MiB`);
}, 60_000);

describe("the program", { timeout: 60_000 }, () => {
  test.for(["node", "bun", "deno"])("prints a table and exits 1 on differences, on %s", async (runtime) => {
    expect(
      await runCli(["check", "-f", writeTempFile(list), "--controllers=endpoints-controller"], { runtime }),
    ).toEqual({
      code: 1,
      output: [
        "NAMESPACE   SERVICE   PROBLEM   ADDRESS    POD     OBJECT          DETAIL",
        "default     web       missing   10.0.0.3   web-2   endpoints/web   should be listed as ready",
        "",
        "Checked 1 Service and 3 pods: 1 difference in 1 Service.",
      ].join("\n"),
    });
  });

  test("reads every -f and exits 0 if there is no difference", async () => {
    const files = [list, buildWebPods(3, { state: "pending" })[2]].flatMap((content) => [
      "-f",
      writeTempFile(content),
    ]);
    expect(await runCli(["check", ...files])).toEqual({
      code: 0,
      output: expect.stringMatching(/^Checked 1 Service and 3 pods: no differences.\n.*explain -A/),
    });
  });

  test.for([
    [["check", "-f", "absent.yaml"], /^slicekeeper: cannot read absent.yaml: ENOENT[^\n]*$/],
    [["check", "-o", "xml"], /^slicekeeper: .*table, json, yaml\.$/],
    [["check", "--wait", "soon"], /^slicekeeper: invalid --wait "soon": [^\n]*$/],
    [["check", "--controllers=-endpoints-controller"], /as in \*,-endpoints-controller$/],
    [["check", "-f", "x", "--wait=1s"], /'--wait <duration>' cannot be used with option '-f/],
    [["--context=x", "explain", "-f", "x"], /'--context <name>' cannot be used with/],
    [["explain", "-A", "-n=shop"], /'-A, --all-namespaces' cannot be used with/],
    [["explain", "web", "-l", "a=b"], /--selector has no effect together with a name$/],
    [["explain", "pod/a", "--fail-on=fault"], /--fail-on has no effect on a pod$/],
    [["check", "a/web", "-n", "b"], /a\/web is not in the namespace b$/],
    [["check", "--controllers=endpoint", "--mirroring-max-endpoints-per-subset=5"], /has no effect without/],
    [["explain", "web", "-n", "../x"], /^slicekeeper: invalid --namespace "..\/x": [^\n]*$/],
  ])("exits 2 with one line on %j", async ([args, output]) => {
    expect(await runCli(args)).toEqual({ code: 2, output: expect.stringMatching(output) });
  });

  test("exits 2 for a namespace that is not in the input", async () => {
    expect(await runCli(["check", "-f", writeTempFile(list), "-n", "typo"])).toEqual({
      code: 2,
      output: "slicekeeper: nothing to compare: the input has no Service in the namespace typo",
    });
  });

  test("explains NAMESPACE/NAME", async () => {
    const file = writeTempFile([...list.items, service("web", { namespace: "shop" })]);
    expect((await runCli(["explain", "shop/web", "-f", file])).output).toMatch(/^Service: +shop\/web\n/m);
  });

  test("accepts kubectl's flag syntax, and prints YAML", async () => {
    const file = writeTempFile([
      ...list.items,
      service("check", { namespace: "explain", labels: { team: "a" } }),
    ]);
    const { output } = await runCli(["-n", "explain", "-o=yaml", "check", `-f=${file}`, "check"]);
    expect(load(output)).toMatchObject({ services: 1, pods: 0, differences: [] });
    const labelled = await runCli(["explain", "-l", "!team", "-ojson", "-f", file]);
    expect(JSON.parse(labelled.output)).toMatchObject({ services: 1, troubles: [] });
  });

  test("completes commands, flags and their values in bash", () => {
    const directory = createTempDirectory();
    symlinkSync(resolve("dist/cli.js"), join(directory, "slicekeeper"));
    const script = `source <(slicekeeper completion bash)
      try() { COMP_WORDS=(slicekeeper "$@"); COMP_CWORD=$#; _slicekeeper; echo "\${COMPREPLY[*]}"; }
      try -n shop ex; try explain --fa; try check -o ""`;
    const env = { PATH: `${directory}:${process.env.PATH}` };
    expect(String(spawnSync("bash", ["-c", script], { env }).stdout)).toBe(
      "explain\n--fail-on\ntable json yaml\n",
    );
  });

  test("reads standard input under the plugin's name", () => {
    const plugin = join(createTempDirectory(), "kubectl-slicekeeper");
    symlinkSync(resolve("dist/cli.js"), plugin);
    const { status, stdout } = spawnSync(plugin, ["explain", "svc/web", "-f", "-", "-o", "json"], {
      input: dump(list),
    });
    expect(status).toBe(0);
    expect(JSON.parse(stdout).endpoints.map(({ reasons }) => reasons.length)).toEqual([0, 0, 1]);
  });
});
