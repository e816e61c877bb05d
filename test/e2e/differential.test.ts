/**
 * Two control planes get the same changes: one runs slicekeeper, the other the built-in controllers.
 * `DIFFERENTIAL_SEEDS=7` replays a seed, and `DIFFERENTIAL_SEEDS=1-40` runs a range.
 */
import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readObjects } from "../support/env/cluster-env.ts";
import {
  type ControlPlane,
  ENDPOINT_CONTROLLERS,
  getStrictIpFlags,
  startControlPlane,
  TUNED_FLAGS,
} from "../support/env/control-plane.ts";
import { type Program, startProgram } from "../support/env/program.ts";
import {
  createRandomCluster,
  resyncBuiltIn,
  resyncBuiltInMirroring,
} from "../support/fixtures/random-cluster.ts";
import { getObjectKey, getPublishedFacts } from "../support/oracle/facts.ts";
import { findMismatches, selectsPods } from "../support/oracle/reference-model.ts";
import { sleep, waitUntil } from "../support/wait.ts";

const [first, last = first] = (process.env.DIFFERENTIAL_SEEDS ?? "1-3").split("-").map(Number);
const SEEDS = Array.from({ length: last - first + 1 }, (_, index) => first + index);
const ROUNDS = ["build", "change", "change", "freeze", "change", "change"];

const selectsPod = ({ metadata, spec }, pod) =>
  metadata.namespace === pod.metadata.namespace &&
  Object.entries(spec.selector ?? { no: "selector" }).every(
    ([key, value]) => pod.metadata.labels[key] === value,
  );

/**
 * Maps a row of docs/differences.md to the parts of a Service's output that are not compared. The reference
 * model still checks slicekeeper's output.
 */
const KNOWN_DIFFERENCES = {
  "Refused address": (service, { pods }) =>
    pods.some((pod) => selectsPod(service, pod) && pod.status.podIP === "127.0.0.3")
      ? ["slices", "endpoints"]
      : [],
  "Pod without a node": (service, { pods }) =>
    pods.some((pod) => selectsPod(service, pod) && pod.status.podIP && !pod.spec.nodeName)
      ? ["endpoints"]
      : [],
  "Deleted Node": (service, { pods, nodes }) => {
    const hasNode = (name) => nodes.some(({ metadata }) => metadata.name === name);
    const readyPods = pods.filter(
      (pod) =>
        selectsPod(service, pod) &&
        pod.status.conditions?.some(({ type, status }) => type === "Ready" && status === "True"),
    );
    const hasOrphan = readyPods.some(({ spec }) => spec.nodeName && !hasNode(spec.nodeName));
    return hasOrphan && !service.spec.publishNotReadyAddresses ? ["slices"] : [];
  },
  "Selector removed": (service) => (selectsPods(service) ? [] : ["slices"]),
  "Mirrored `appProtocol`": (service, { endpoints }) => {
    const { subsets = [] } = endpoints.find((object) => getObjectKey(object) === getObjectKey(service)) ?? {};
    const ips = subsets
      .filter(({ ports }) => ports?.some(({ appProtocol }) => appProtocol))
      .flatMap(({ addresses = [], notReadyAddresses = [] }) => [
        ...new Set([...addresses, ...notReadyAddresses].map(({ ip }) => ip)),
      ]);
    return !service.spec.selector && new Set(ips).size < ips.length ? ["mirrored"] : [];
  },
};

/** For these rows the built-in controllers are delayed, not different. The test resyncs only them. */
const DELAYED_IN_BUILT_IN = [
  "Phase change",
  "Node change",
  "Auto hints and Nodes",
  "Lagging cache",
  "Retries",
];

/**
 * The built-in mirroring controller can get stuck reusing a slice. The test then makes it recreate the slice.
 */
const STUCK_MIRROR = "Mirrored port change";

let slicekeeperPlane: ControlPlane;
let builtInPlane: ControlPlane;
let program: Program;

beforeAll(async () => {
  // Some random pods have legacy IP formats. An upgraded cluster keeps such pods, but a strict server creates none.
  const flags = getStrictIpFlags(false);
  [slicekeeperPlane, builtInPlane] = await Promise.all([
    startControlPlane({ flags }),
    startControlPlane({ flags }),
  ]);
  const collector = "garbage-collector-controller";
  slicekeeperPlane.startControllerManager({ controllers: [collector], flags: TUNED_FLAGS });
  builtInPlane.startControllerManager({
    controllers: [collector, ...ENDPOINT_CONTROLLERS],
    flags: TUNED_FLAGS,
  });
  program = await startProgram({ kubeconfig: slicekeeperPlane.kubeconfig });
});

afterAll(() => Promise.all([program?.kill(), slicekeeperPlane?.stop(), builtInPlane?.stop()]));

/** Returns the published facts with each UID replaced by its object's key, because UIDs differ by server. */
function getComparableFacts(objects) {
  const live = [...objects.services, ...objects.pods, ...objects.endpoints];
  const names = new Map(
    live.map((object) => [object.metadata.uid, `${object.kind} ${getObjectKey(object)}`]),
  );
  const text = JSON.stringify(getPublishedFacts(objects));
  return JSON.parse(text.replace(/[\da-f-]{36}/g, (uid) => `<${names.get(uid) ?? "gone"}>`));
}

function findDifferences(actualObjects, expectedObjects) {
  const [actual, expected] = [getComparableFacts(actualObjects), getComparableFacts(expectedObjects)];
  const subtract = (lines = [], others = []) => lines.filter((line) => !others.includes(line));
  return actualObjects.services.flatMap((service) => {
    const key = getObjectKey(service);
    const skippedParts = Object.values(KNOWN_DIFFERENCES).flatMap((getSkippedParts) =>
      getSkippedParts(service, actualObjects),
    );
    return Object.keys(actual)
      .filter(
        (part) =>
          !skippedParts.includes(part) &&
          !isDeepStrictEqual(actual[part][key]?.sort(), expected[part][key]?.sort()),
      )
      .map((part) => ({
        key,
        part,
        onlyActual: subtract(actual[part][key], expected[part][key]),
        onlyExpected: subtract(expected[part][key], actual[part][key]),
      }));
  });
}

test("every known difference has a row in docs/differences.md", () => {
  const table = readFileSync("docs/differences.md", "utf8");
  for (const row of [...Object.keys(KNOWN_DIFFERENCES), ...DELAYED_IN_BUILT_IN, STUCK_MIRROR])
    expect(table).toContain(`\n| ${row} |`);
});

test.for(SEEDS)(
  "seed %i publishes the same objects as the built-in controllers",
  async (seed, { onTestFinished }) => {
    const cluster = createRandomCluster(seed);
    const applyToBoth = (step) => Promise.all([step(slicekeeperPlane.admin), step(builtInPlane.admin)]);
    const readPlane = ({ admin }) => readObjects(admin, cluster.namespaces);
    onTestFinished(() => applyToBoth(cluster.clear()), 60_000);

    for (const [index, round] of ROUNDS.entries()) {
      await applyToBoth(cluster[round]());
      await waitUntil(async () => {
        await sleep(300);
        const [actualObjects, expectedObjects] = await Promise.all([
          readPlane(slicekeeperPlane),
          readPlane(builtInPlane),
        ]);
        const found = findDifferences(actualObjects, expectedObjects);
        const stuckKeys = found.filter(({ part }) => part === "mirrored").map(({ key }) => key);
        await resyncBuiltInMirroring(
          expectedObjects.endpoints.filter((object) => stuckKeys.includes(getObjectKey(object))),
        )(builtInPlane.admin);
        await resyncBuiltIn(found.map(({ key }) => key))(builtInPlane.admin);
        expect({ found, faults: findMismatches(actualObjects) }, `round ${index}`).toEqual({
          found: [],
          faults: [],
        });
      });
    }
  },
);
