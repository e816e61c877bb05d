import { describe, expect, test } from "vitest";
import { endpoints, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";
import { LABELS, MANAGERS } from "../support/oracle/facts.ts";

const BUILT_IN = { manager: "kube-controller-manager" };
const MINUTE_MS = 60_000;
const getNames = (objects) => objects.map(({ metadata }) => metadata.name);

function buildSlice(name, manager, ownerReferences = undefined) {
  const labels = { [LABELS.service]: "db", [LABELS.sliceManager]: manager };
  const metadata = { ...ref(name), labels, ownerReferences };
  return { kind: "EndpointSlice", metadata, addressType: "IPv4", endpoints: [{ addresses: ["192.0.2.1"] }] };
}

describe.for([MANAGERS.slices, MANAGERS.mirrored, "slicekeeper"])("a slice labelled %s", (manager) => {
  const kind = manager === MANAGERS.mirrored ? "Endpoints" : "Service";
  const owner = { apiVersion: "v1", kind, name: "db", uid: "1", controller: true };

  test.for([
    ["is kept if it has no owner", undefined, 2],
    ["is kept if its owner is not the controller", [{ ...owner, controller: false }], 2],
    ["is kept if its owner has another name", [{ ...owner, name: "other" }], 2],
    ["is kept if its owner is of another API group", [{ ...owner, apiVersion: "serving.knative.dev/v1" }], 2],
    ["is deleted if a controller created it", [owner], 1],
  ])("of a Service with no selector %s", async ([, owners, expectedCount]) => {
    const { clock, cluster, start, getSlices } = createMemoryEnv();
    cluster.apply(service("db", { selector: null }));
    cluster.apply(buildSlice("copied", manager, owners));
    cluster.apply(buildSlice("external", "mesh.example.com"));
    await start();
    await clock.advance(20 * MINUTE_MS);
    expect(getSlices()).toHaveLength(expectedCount);
  });
});

describe("an Endpoints with no Service", () => {
  test("is never deleted if it is user-managed or a leader election lock", async () => {
    const { clock, cluster, start } = createMemoryEnv();
    cluster.apply(endpoints("database", { annotations: { leader: "db-0" } }));
    const annotations = { "control-plane.alpha.kubernetes.io/leader": "{}" };
    cluster.apply(endpoints("lock", { annotations }), BUILT_IN);
    await start();
    await clock.advance(60 * MINUTE_MS);
    expect(getNames(cluster.objects("Endpoints"))).toEqual(["database", "lock"]);
  });

  test("is deleted after ten minutes if a controller wrote it, timed per object", async () => {
    const { clock, cluster, start } = createMemoryEnv();
    const restore = (name) => cluster.apply(endpoints(name, { ready: ["10.0.0.1"] }), BUILT_IN);
    for (const name of ["first", "second"]) restore(name);
    await start();
    await clock.advance(9 * MINUTE_MS);
    cluster.remove("Endpoints", ref("second"));
    restore("second");
    expect(cluster.objects("Endpoints")).toHaveLength(2);
    await clock.advance(2 * MINUTE_MS);
    expect(getNames(cluster.objects("Endpoints"))).toEqual(["second"]);
    await clock.advance(9 * MINUTE_MS);
    expect(cluster.objects("Endpoints")).toEqual([]);
  });

  test.for([0, 5000])(
    "is kept if it is restored after its Service's deletion, with a Service watch lag of %i ms",
    async (lagMs) => {
      const { clock, cluster, start, getPublishedEndpoints } = createMemoryEnv();
      cluster.apply(service("db"));
      const { faultyCluster } = await start();
      faultyCluster.setLag("Service", lagMs);
      cluster.remove("Service", ref("db"));
      cluster.remove("Endpoints", ref("db"), { manager: "kube-apiserver" });
      await clock.advance(100);
      cluster.apply(endpoints("db", { ready: ["192.0.2.1"] }), BUILT_IN);
      await clock.advance(MINUTE_MS);
      cluster.apply(service("db", { selector: null }));
      await clock.advance(MINUTE_MS);
      expect(getPublishedEndpoints().map(({ addresses }) => addresses)).toEqual([["192.0.2.1"]]);
    },
  );

  test("is deleted immediately if its Service was deleted while the create was in flight", async () => {
    const { clock, cluster, start } = createMemoryEnv();
    const { faultyCluster, writes } = await start({ controllers: ["endpoints-controller"] });
    faultyCluster.fault = ({ verb }) => (verb === "create" ? { delayMs: 500 } : undefined);
    cluster.apply(service("web"));
    await clock.advance(100);
    cluster.remove("Service", ref("web"));
    await clock.advance(1000);
    expect(writes.map(({ verb }) => verb)).toEqual(["create", "delete"]);
  });
});
