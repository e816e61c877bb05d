import { describe, expect, test } from "vitest";
import { Watcher } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";
import { getListedAddresses } from "../support/faults/admission.ts";
import { BACKENDS, FORMATS, HOST_OPTIONS, LEASE, POD_COUNTS } from "./stored-formats/cluster.ts";
import { fromFixture, readFixtures, toFixture } from "./stored-formats/fixtures.ts";

const OLD_RELEASE = { manager: "slicekeeper" };
const indexByName = (objects) =>
  Object.fromEntries(objects.map((object) => [`${object.kind} ${object.metadata.name}`, object]));
const getServiceName = ({ metadata }) => metadata.labels?.["kubernetes.io/service-name"];
const isSkippedByIngressNginx = (object) =>
  object.kind === "EndpointSlice" && !object.metadata.name.startsWith(getServiceName(object).slice(0, 57));
/** Returns one string for each address with its Service and ports, and the Service name of each slice. */
const listRoutes = (slices) =>
  slices.flatMap((slice) => [
    getServiceName(slice),
    ...getListedAddresses(slice).map(
      (address) => `${getServiceName(slice)} ${address} ${slice.ports.map(({ port }) => port)}`,
    ),
  ]);

/**
 * Loads the objects that the release of `format` published, and renews its Lease for 20 s while the current
 * build is a standby.
 */
async function startUpgrade(format) {
  const [heldLease, , ...publishedObjects] = readFixtures(format);
  const { inputs, hostedServices } = FORMATS[format];
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  const getUid = (kind, name) => cluster.find(kind, ref(name))?.metadata.uid;
  const watcher = new Watcher();
  for (const kind of ["Pod", "EndpointSlice"])
    cluster.subscribe(kind, (type, object) => watcher.observe(type, object));
  for (const object of inputs) cluster.apply(object);
  for (const object of [heldLease, ...publishedObjects])
    cluster.apply(fromFixture(object, getUid), OLD_RELEASE);

  // Records requests instead of watch events, since a no-op write causes no event.
  const writes = [];
  const recordWrites = (faultyCluster) => {
    faultyCluster.onArrival = ({ verb, kind, ref }) => {
      if (kind.startsWith("Endpoint") && !["get", "list", "watch"].includes(verb))
        writes.push(`${verb} ${kind} ${ref.name}`);
    };
  };
  const expectedRoutes = new Set(listRoutes(env.getSlices()));
  const lostRoutes = [];
  cluster.subscribe("EndpointSlice", () => {
    const routes = new Set(listRoutes(env.getSlices()));
    lostRoutes.push(...[...expectedRoutes].filter((route) => !routes.has(route)));
  });
  const { controller } = await env.start({ leaderElection: true }, recordWrites);
  const host = await env.start(HOST_OPTIONS, recordWrites);
  for (const name of hostedServices) await clock.until(host.controller.publish(`default/${name}`, BACKENDS));
  for (let second = 0; second < 20; second++) {
    expect(controller.leader).toBe(false);
    const renewTime = new Date(Date.parse(heldLease.spec.renewTime) + (second + 1) * 1000).toISOString();
    cluster.edit("Lease", LEASE, ({ spec }) => Object.assign(spec, { renewTime }), OLD_RELEASE);
    await clock.advance(1000);
  }

  const getPublished = () =>
    [...cluster.objects("Endpoints"), ...cluster.objects("EndpointSlice")]
      .filter(({ kind, metadata }) => kind !== "Endpoints" || !metadata.name.startsWith("mirrored"))
      .map((object) => toFixture(object, getUid));
  return { ...env, controller, watcher, writes, getPublished, lostRoutes };
}

describe.each(Object.keys(FORMATS))("format %s", (format) => {
  const [heldLease, releasedLease, ...publishedObjects] = readFixtures(format);

  test.each([
    { end: "stops", lease: releasedLease, withinMs: 10 },
    { end: "is killed", withinMs: heldLease.spec.leaseDurationSeconds * 1000 },
  ])(
    "when the old release $end, the current build writes only to replace skipped names, with no gap",
    async ({ lease, withinMs }) => {
      const { cluster, clock, controller, writes, getPublished, getSlices, lostRoutes } =
        await startUpgrade(format);
      if (lease) cluster.apply(lease, OLD_RELEASE);
      await clock.advance(withinMs);
      expect(controller.leader).toBe(true);

      // This exceeds every delay before a write or a delete.
      await clock.advance(15 * 60_000);
      await clock.until(controller.stop());
      const skipped = publishedObjects.filter(isSkippedByIngressNginx);
      const stored = indexByName(publishedObjects);
      const [created, retained] = [false, true].map((wasStored) =>
        getPublished().filter(({ kind, metadata }) => `${kind} ${metadata.name}` in stored === wasStored),
      );
      expect(skipped).toHaveLength({ 1: 0, 2: 7 }[format]);
      expect(writes.toSorted()).toEqual(
        [
          ...created.map(({ metadata }) => `create EndpointSlice ${metadata.name}`),
          ...skipped.map(({ metadata }) => `delete EndpointSlice ${metadata.name}`),
        ].sort(),
      );
      expect(indexByName(retained)).toEqual(
        indexByName(publishedObjects.filter((object) => !isSkippedByIngressNginx(object))),
      );
      expect(listRoutes(created).sort()).toEqual(listRoutes(skipped).sort());
      expect(getSlices().filter(isSkippedByIngressNginx)).toEqual([]);
      expect(lostRoutes).toEqual([]);

      // An older release waits for Lease expiry only if holderIdentity is set.
      const leases = cluster.objects("Lease");
      expect(leases).toMatchObject([{ metadata: LEASE, spec: { leaseTransitions: 1 } }]);
      expect(leases[0].spec.holderIdentity ?? "").toBe("");
    },
  );

  test("the current build updates the old release's objects in place, with no gap", async () => {
    const { cluster, clock, watcher, writes, getPublished, findMismatches } = await startUpgrade(format);
    cluster.apply(releasedLease, OLD_RELEASE);
    await clock.advance(10_000);
    const namesAfterTakeover = Object.keys(indexByName(getPublished())).sort();
    // An endpoint is listed twice while it moves out of a slice with a skipped name.
    watcher.duplicates.length = 0;
    writes.length = 0;
    for (const app of Object.keys(POD_COUNTS))
      cluster.edit("Pod", ref(`${app}-1`), ({ status }) =>
        Object.assign(status.conditions[0], { status: "False" }),
      );
    cluster.edit("Endpoints", ref("mirrored"), ({ subsets }) => subsets[0].addresses.pop());
    await clock.advance(10_000);

    expect(findMismatches()).toEqual([]);
    expect([...watcher.gaps, ...watcher.duplicates]).toEqual([]);
    expect(writes.filter((write) => !write.startsWith("update"))).toEqual([]);
    expect(Object.keys(indexByName(getPublished())).sort()).toEqual(namesAfterTakeover);
  });
});
