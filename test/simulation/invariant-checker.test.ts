import { expect, test } from "vitest";
import { endpoints, MemoryCluster, node, pod, service } from "../../src/testing/index.ts";
import { getClusterObjects, LABELS, MANAGERS, SELECTOR_ANNOTATION } from "../support/oracle/facts.ts";
import { buildOwnerReference } from "../support/oracle/reference-model.ts";
import { createRandom } from "../support/random.ts";
import { BUILT_IN } from "./built-in.ts";
import { ExternalTools } from "./external-tools.ts";
import { checkFinalState } from "./final-state.ts";
import { InvariantChecker } from "./invariant-checker.ts";

const CONTROLLER = { manager: "slicekeeper" };
const IP = "10.0.0.1";
const UP_TO_DATE = { EndpointSlice: Infinity, Endpoints: Infinity };
const ANNOTATED = { selector: null, annotations: { [SELECTOR_ANNOTATION]: "app=web" } };
const ref = (name) => ({ namespace: "default", name });
const buildPorts = (port) => [{ name: "http", port, protocol: "TCP" }];

/** Creates a Service with one ready pod, and publishes it as the controller would. */
function createPublishedEnv(mode = "replace") {
  const cluster = new MemoryCluster();
  const tools = new ExternalTools(cluster, createRandom(1));
  const checker = new InvariantChecker(cluster, { mode, tools });
  const setWriter = (author = {}) => {
    checker.author = { name: "test", observedVersions: UP_TO_DATE, indeterminateAddresses: [], ...author };
  };
  const setPod = (state, options = {}) => cluster.apply(pod("web-0", { ip: IP, state, ...options }));
  const setService = (options = {}) => cluster.apply(service("web", options));
  setWriter();
  for (const name of ["node-0", "node-1"]) cluster.apply(node(name));
  setService();
  setPod("ready");
  const targetRef = { kind: "Pod", ...ref("web-0"), uid: cluster.find("Pod", ref("web-0")).metadata.uid };

  function write(name, options = {}) {
    const {
      ready = true,
      manager = MANAGERS.slices,
      port = 8080,
      times = 1,
      by = CONTROLLER,
      ...rest
    } = options;
    const labels = { [LABELS.service]: "web", [LABELS.sliceManager]: manager };
    const metadata = {
      ...ref(name),
      labels,
      ownerReferences: [buildOwnerReference(cluster.find("Service", ref("web")))],
    };
    const conditions = { ready, serving: ready, terminating: false };
    const listed = Array(times).fill({ addresses: [IP], conditions, nodeName: "node-0", targetRef, ...rest });
    cluster.apply(
      { kind: "EndpointSlice", metadata, addressType: "IPv4", endpoints: listed, ports: buildPorts(port) },
      by,
    );
  }
  const writeEndpoints = () =>
    cluster.apply(
      endpoints("web", {
        subsets: [{ addresses: [{ ip: IP, nodeName: "node-0", targetRef }], ports: buildPorts(8080) }],
      }),
      CONTROLLER,
    );
  const unpublish = (name, by = CONTROLLER) => cluster.remove("EndpointSlice", ref(name), by);
  const terminate = (name) => {
    cluster.edit("Service", ref(name), ({ metadata }) => Object.assign(metadata, { finalizers: ["a.b/c"] }));
    cluster.remove("Service", ref(name));
  };
  /** Returns the final state's violations, except those of the Endpoints, which most tests do not write. */
  const checkFinal = () =>
    checkFinalState(getClusterObjects(cluster), { options: { mode }, limit: 100 }, (name) =>
      checker.allow(name),
    ).violations.filter((violation) => !violation.startsWith("endpoints of"));
  write("a", { by: mode === "replace" ? CONTROLLER : BUILT_IN });
  return {
    cluster,
    checker,
    tools,
    setWriter,
    setPod,
    setService,
    write,
    writeEndpoints,
    unpublish,
    terminate,
    checkFinal,
  };
}

const BY_USER = { by: {} };

test.each(
  Object.entries({
    lag({ setPod, write, unpublish }) {
      setPod("unready");
      setPod("failed");
      write("a", { ready: false });
      unpublish("a");
    },
    "a move to new ports"({ setService, write, unpublish }) {
      setService({ ports: [{ name: "http", port: 80, targetPort: 8081 }] });
      write("b", { port: 8081 });
      unpublish("a");
    },
    "a handover"({ setService, write, unpublish }) {
      setService(ANNOTATED);
      write("b", { manager: MANAGERS.annotated });
      unpublish("a");
    },
  }),
)("the checker accepts %s without an allowance", (_, runScenario) => {
  const env = createPublishedEnv();
  runScenario(env);
  expect(env.checker.violations).toEqual([]);
  expect(String(env.checker.allowances)).toBe("");
});

test.each([
  ["has a gap", "the only copy is deleted", ({ unpublish }) => unpublish("a")],
  ...[{ ready: false }, { port: 1 }].map((overrides) => [
    "no copy that remains routes",
    `the other copy has ${JSON.stringify(overrides)}`,
    ({ write, unpublish }) => {
      write("b", { ...overrides, ...BY_USER });
      unpublish("a");
    },
  ]),
  ...[{ times: 0 }, { ready: false }, { port: 1 }].map((overrides) => [
    "has a gap in a handover",
    `the successor has ${JSON.stringify(overrides)}`,
    ({ setService, write, unpublish }) => {
      setService(ANNOTATED);
      write("b", { manager: MANAGERS.annotated, ...overrides, ...BY_USER });
      unpublish("a");
    },
  ]),
  [
    "has a gap in a handover",
    "the mirrored copy is removed before its replacement exists",
    ({ cluster, setService, write, unpublish }) => {
      setService({ selector: null });
      cluster.apply(endpoints("web", { ready: [IP] }));
      const mirroredFields = { conditions: { ready: true }, nodeName: undefined, targetRef: undefined };
      write("mirror", { manager: MANAGERS.mirrored, ...mirroredFields });
      unpublish("a");
      setService();
      cluster.edit("EndpointSlice", ref("mirror"), (slice) => slice.endpoints.pop(), CONTROLLER);
    },
  ],
  [
    "has a gap in a handover",
    "the Endpoints is deleted before its replacement exists",
    ({ cluster, setService, writeEndpoints, unpublish }) => {
      writeEndpoints();
      unpublish("a", {});
      setService(ANNOTATED);
      cluster.remove("Endpoints", ref("web"), CONTROLLER);
    },
  ],
  [
    "has a gap in a handover",
    "the user's slice and Endpoints have been deleted again",
    ({ cluster, setService, write, unpublish }) => {
      setService({ selector: null });
      write("theirs", { manager: "mesh", times: 0, ...BY_USER });
      cluster.apply(endpoints("web", { ready: ["192.0.2.1"] }));
      unpublish("theirs", {});
      cluster.remove("Endpoints", ref("web"));
      unpublish("a");
    },
  ],
  ["is a duplicate", "a second slice lists it", ({ write }) => write("b")],
  ["is repeated within one object", "one slice lists it twice", ({ write }) => write("a", { times: 2 })],
  ...[
    { ready: false },
    { hostname: "x" },
    { nodeName: "node-1" },
    { hints: { forZones: [{ name: "z" }] } },
  ].map((overrides) => [
    "never existed",
    `it has ${JSON.stringify(overrides)}`,
    ({ write }) => write("a", overrides),
  ]),
  ...[CONTROLLER, BUILT_IN].map((by) => [
    "regressed",
    `${by.manager} has published a newer state`,
    ({ setPod, write }) => {
      setPod("unready");
      write("a", { ready: false, by });
      write("a");
    },
  ]),
  [
    "regressed",
    "its Node has changed zone",
    ({ cluster, write }) => {
      cluster.apply(node("node-0", { zone: "b" }));
      write("a", { zone: "b" });
      write("a");
    },
  ],
  [
    "regressed",
    "the pod has changed Node",
    ({ setPod, write }) => {
      setPod("ready", { node: "node-1" });
      write("a", { nodeName: "node-1" });
      write("a");
    },
  ],
  [
    "another manager's slice",
    "one is deleted",
    ({ write, unpublish }) => {
      write("theirs", { manager: "mesh" });
      unpublish("theirs");
    },
  ],
  [
    "a user-written Endpoints was deleted",
    "its Service exists",
    ({ cluster }) => {
      cluster.apply(service("db", { selector: null }));
      cluster.apply(endpoints("db", { notReady: ["192.0.2.1"] }));
      cluster.remove("Endpoints", ref("db"), CONTROLLER);
    },
  ],
])("the checker reports '%s' when %s", (message, _, runScenario) => {
  const env = createPublishedEnv();
  runScenario(env);
  expect(env.checker.violations).toEqual([expect.stringContaining(message)]);
});

test("in alongside mode, the checker reports a write for a Service with a selector", () => {
  const { checker, setPod, write } = createPublishedEnv("alongside");
  setPod("unready");
  write("a", { ready: false });
  expect(checker.violations).toEqual([expect.stringContaining("alongside")]);
});

test.each([
  [IP, 0],
  ["10.0.0.2", 1],
])("a retry of a mirrored write that listed %s counts as %i duplicates", (address, duplicateCount) => {
  const { cluster, checker, setWriter, setService, write } = createPublishedEnv();
  const mirroredFields = { conditions: { ready: true }, nodeName: undefined, targetRef: undefined };
  setService({ selector: null });
  cluster.apply(endpoints("web", { subsets: [{ addresses: [{ ip: IP }], ports: buildPorts(8080) }] }));
  write("mirror-0", { manager: MANAGERS.mirrored, ...mirroredFields });
  setWriter({ indeterminateAddresses: [address] });
  write("mirror-1", { manager: MANAGERS.mirrored, ...mirroredFields });
  expect(checker.violations).toEqual(Array(duplicateCount).fill(expect.stringContaining("is a duplicate")));
});

test.each([
  { state: "unready", rejectedVersion: "stored", duplicateCount: 0 },
  { state: "unready", rejectedVersion: "earlier", duplicateCount: 1 },
  { state: "ready", rejectedVersion: "stored", duplicateCount: 1 },
])(
  "a ready copy beside a $state one counts as $duplicateCount duplicates if an update of its $rejectedVersion version was rejected",
  ({ state, rejectedVersion, duplicateCount }) => {
    const { cluster, checker, tools, setPod, write } = createPublishedEnv();
    const earlier = cluster.find("EndpointSlice", ref("a"));
    setPod(state);
    write("a", { ready: state === "ready" });
    const versions = { earlier, stored: cluster.find("EndpointSlice", ref("a")) };
    tools.rejectedWrites.set("EndpointSlice default/a", versions[rejectedVersion]);
    setPod("ready");
    write("b");
    expect(checker.violations).toEqual(Array(duplicateCount).fill(expect.stringContaining("is a duplicate")));
  },
);

test.each([
  { isRestored: true, regressionCount: 0 },
  { isRestored: false, regressionCount: 1 },
])(
  "listing a withdrawn pod of a deleted Node counts as $regressionCount regressions if isRestored is $isRestored",
  ({ isRestored, regressionCount }) => {
    const { cluster, checker, write, unpublish } = createPublishedEnv();
    cluster.remove("Node", { namespace: "", name: "node-0" });
    unpublish("a");
    if (isRestored) write("a", { port: 9090, ...BY_USER });
    write("b");
    expect(checker.violations).toEqual(Array(regressionCount).fill(expect.stringContaining("regressed")));
  },
);

const STALE_WRITER = { observedVersions: { EndpointSlice: 0, Endpoints: 0 } };

test.each(
  Object.entries({
    unobservedWriter({ setWriter, write }) {
      setWriter({ name: "other", ...STALE_WRITER });
      write("b");
    },
    lateCreate({ setWriter, write, unpublish }) {
      write("b", BY_USER);
      unpublish("b", {});
      setWriter({ isAbandoned: true });
      write("b");
    },
    lostReplacement({ setWriter, write, unpublish }) {
      write("b", BY_USER);
      unpublish("b", {});
      setWriter(STALE_WRITER);
      unpublish("a");
    },
    userEndpoints({ cluster, setService, unpublish }) {
      setService({ selector: null });
      cluster.apply(endpoints("web", { ready: ["192.0.2.1"] }));
      unpublish("a");
    },
    userSlice({ setService, write, unpublish }) {
      setService({ selector: null });
      write("theirs", { manager: "mesh", addresses: ["192.0.2.1"], ...BY_USER });
      unpublish("a");
    },
    terminatingService({ unpublish, terminate, checkFinal }) {
      terminate("web");
      unpublish("a", {});
      expect(checkFinal()).toEqual([]);
    },
  }),
)("the checker counts the allowance %s", (allowance, runScenario) => {
  const env = createPublishedEnv();
  runScenario(env);
  expect(env.checker.violations).toEqual([]);
  expect(String(env.checker.allowances)).toBe(`${allowance} 1`);
});

test.each([
  [
    "slices of default/web lack",
    "another Service is terminating",
    ({ cluster, unpublish, terminate }) => {
      cluster.apply(service("db"));
      terminate("db");
      unpublish("a", {});
    },
  ],
  [
    "slices of default/web lack",
    "a terminating Service has a slice with free capacity",
    ({ write, terminate }) => {
      terminate("web");
      write("a", { times: 0 });
    },
  ],
  ...[{ selector: null }, { type: "ExternalName" }].map((change) => [
    "the empty slice default/b stays",
    `the Service has ${JSON.stringify(change)}`,
    ({ setService, write }) => {
      setService(change);
      write("b", { times: 0 });
    },
  ]),
  [
    "slices of default/web were not handed over",
    "it has moved to the annotation",
    ({ setService }) => setService(ANNOTATED),
  ],
  [
    "the Endpoints default/web was not handed over",
    "it has moved to the annotation",
    ({ setService, writeEndpoints }) => {
      writeEndpoints();
      setService(ANNOTATED);
    },
  ],
])("the final state check reports '%s' when %s", (message, _, runScenario) => {
  const env = createPublishedEnv();
  expect(env.checkFinal()).toEqual([]);
  runScenario(env);
  expect(env.checkFinal()).toContainEqual(expect.stringContaining(message));
});
