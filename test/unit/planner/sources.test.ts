import { describe, expect, test } from "vitest";
import { decodeNode } from "../../../src/api/node.ts";
import { createPodDecoder } from "../../../src/api/pod-decoder.ts";
import { decodeIdentity } from "../../../src/api/protobuf/identity.ts";
import { encodeObject } from "../../../src/api/protobuf/plain.ts";
import { decodeEndpoints } from "../../../src/api/published.ts";
import { decodeService } from "../../../src/api/service.ts";
import { decodeSlice } from "../../../src/api/slice-decoder.ts";
import { SELECTOR_MANAGER } from "../../../src/api/well-known.ts";
import { parseBackends } from "../../../src/controller/options/backends.ts";
import { createHostSource } from "../../../src/planner/desired/host.ts";
import { createMirrorSource } from "../../../src/planner/desired/mirror.ts";
import type { ServiceObjects } from "../../../src/planner/desired/ownership.ts";
import { PodSubsets } from "../../../src/planner/desired/pod-subsets.ts";
import { createPodSource, type PodLister } from "../../../src/planner/desired/pods.ts";
import type { DesiredState, EndpointSource } from "../../../src/planner/desired/source.ts";
import { buildFullRequest, type PlanOptions } from "../../../src/planner/plan-request.ts";
import { planSlices } from "../../../src/planner/plan-slices.ts";
import { buildSliceWrites } from "../../../src/planner/writes.ts";
import { endpoints, node, pod, podIP, service } from "../../../src/testing/index.ts";

function toRecord(decode, object) {
  const metadata = { uid: `uid-${object.metadata.name}`, resourceVersion: "1", ...object.metadata };
  const bytes = encodeObject(object.kind, { ...object, metadata });
  return decode(bytes, decodeIdentity(bytes));
}

const NODE = toRecord(decodeNode, node("node-0"));
const WEB = service("web", {
  ipFamilies: ["IPv4"],
  ports: [{ name: "http", protocol: "TCP", port: 80, targetPort: "http" }],
});
const buildPod = ({ ip, ready = true, port = 8080 }, index) =>
  toRecord(
    createPodDecoder(),
    pod(`web-${index}`, {
      ip,
      state: ready ? "ready" : "unready",
      ports: [{ name: "http", containerPort: port, protocol: "TCP" }],
    }),
  );

/** Each factory returns a source, and the Service objects for `backends`, which are `{ ip, ready, port }`. */
const SOURCES = {
  "pods by selector"(backends) {
    const pods = new Map(backends.map(buildPod).map((record) => [record.name, record]));
    const lister: PodLister = {
      listPodNames: () => pods.keys(),
      getPod: (name) => pods.get(name),
      getNode: () => NODE,
    };
    return [createPodSource(SELECTOR_MANAGER, () => lister), { service: toRecord(decodeService, WEB) }];
  },
  "mirrored Endpoints"(backends) {
    const subsets = backends.map(({ ip, ready = true, port = 8080 }) => ({
      [ready ? "addresses" : "notReadyAddresses"]: [{ ip }],
      ports: [{ name: "http", port, protocol: "TCP" }],
    }));
    return [
      createMirrorSource({ maxPerSubset: 1000, deletesOrphanedEndpoints: true }),
      {
        service: toRecord(decodeService, service("web", { selector: null })),
        endpoints: toRecord(decodeEndpoints, endpoints("web", { subsets })),
      },
    ];
  },
  "a host's list"(backends) {
    const list = parseBackends(
      backends.map(({ ip, ready, port = 8080 }) => ({ id: ip, address: ip, ready, ports: { http: port } })),
    );
    const hosted = service("hosted", { selector: null });
    const getBackends = (key) => (key === "default/hosted" ? list : undefined);
    return [
      createHostSource("inventory.example.com", getBackends),
      { service: toRecord(decodeService, hosted) },
    ];
  },
};
const BACKENDS = [{ ip: "10.0.0.1" }, { ip: "10.0.0.2", ready: false }, { ip: "10.0.0.3", port: 9090 }];

describe.for(Object.keys(SOURCES))("%s", (name) => {
  function setUp(backends) {
    const [source, objects]: [EndpointSource, ServiceObjects] = SOURCES[name](backends);
    const state = source.getDesiredState(objects) as DesiredState;
    const keys = new Set(state.listKeys());
    return { source, objects, state, keys, desired: state.buildGroups(keys) };
  }
  const listEntries = (desired) =>
    desired.flatMap(({ group, keys, endpoints }) => keys.map((key, i) => ({ key, group, ...endpoints[i] })));

  test("manages only its own kind of Service", () => {
    const managed = Object.values(SOURCES).map((createSource) =>
      setUp([]).source.manages(createSource([])[1]),
    );
    expect(managed).toEqual(Object.keys(SOURCES).map((sourceName) => sourceName === name));
    expect(setUp([]).source.manages({})).toBe(false);
  });

  test("gives each backend a unique key, its readiness and its port group", () => {
    const entries = listEntries(setUp(BACKENDS).desired).sort((a, b) => a.key.localeCompare(b.key));
    expect(entries).toMatchObject(
      BACKENDS.map(({ ip, ready = true }) => ({ addresses: [ip], conditions: { ready } })),
    );
    expect(new Set(entries.map(({ key }) => key)).size).toBe(3);
    expect(entries.map(({ group }) => group === entries[0].group)).toEqual([true, true, false]);
  });

  test("returns the same entry for a single key as for all keys, and none for an unknown key", () => {
    const { state, keys, desired } = setUp(BACKENDS);
    for (const key of keys)
      expect(listEntries(state.buildGroups(new Set([key, "gone"])))).toEqual(
        listEntries(desired).filter((entry) => entry.key === key),
      );
  });

  test("keeps a key when readiness or ports change", () => {
    const changed = BACKENDS.map(({ ip }) => ({ ip, ready: false, port: 1 }));
    expect(setUp(changed).keys).toEqual(setUp(BACKENDS).keys);
  });

  test("skips an address that is invalid in its slices, and reports a warning", () => {
    // parseBackends rejects a loopback address, but cannot check the Service's address families.
    const invalidIp = name === "a host's list" ? "fd00::1" : "127.0.0.1";
    const { state, keys, desired } = setUp([{ ip: invalidIp }, { ip: "10.0.0.1" }]);
    expect(listEntries(desired)).toMatchObject([{ addresses: ["10.0.0.1"] }]);
    expect(state.getWarnings(keys)).toMatchObject([{ reason: "InvalidIPAddress", addressCount: 1 }]);
  });

  test("decodes the same keys from the slices written for it, and plans no further edit", () => {
    const { source, objects, state, keys, desired } = setUp(BACKENDS);
    const metadata = state.buildMetadata(0);
    const options: PlanOptions = {
      assumed: [],
      desired,
      metadata,
      mayCreate: true,
      isTarget: (slice) => state.canUseSlice(slice),
      mustKeep: () => false,
    };
    const { job, bases } = buildFullRequest([], options);
    const slices = buildSliceWrites(planSlices(job).edits, {
      service: objects.service,
      manager: source.manager,
      request: { job, bases },
      metadata,
      isNameTaken: () => false,
    }).map(({ object }) => ({ ...decodeSlice(object, decodeIdentity(object)), uid: "stored" }));
    expect(new Set(slices.flatMap((slice) => slice.keys))).toEqual(keys);
    expect(planSlices(buildFullRequest(slices, options).job).edits).toEqual([]);
  });
});

test("with a distinct port for each pod, a readiness change does not repack, and its cost is independent of the pod count", () => {
  function countReadsPerChange(podCount) {
    let readCount = 0;
    const withReadCounter = (object) =>
      new Proxy(object, { get: (target, key) => ++readCount && target[key] });
    const buildCountedPod = (index, ready) =>
      withReadCounter(buildPod({ ip: podIP(index), port: 1024 + index, ready }, index));
    const pods = new PodSubsets(toRecord(decodeService, WEB));
    for (let index = 0; index < podCount; index++) pods.set(`web-${index}`, buildCountedPod(index, true));
    const before = pods.list(() => []).subsets;
    readCount = 0;
    pods.set("web-0", buildCountedPod(0, false));
    const after = pods.list(() => before.map(withReadCounter)).subsets;
    expect(after[0].ports).toBe(before[1].ports);
    return readCount;
  }
  expect(countReadsPerChange(4000)).toBe(countReadsPerChange(1100));
});
