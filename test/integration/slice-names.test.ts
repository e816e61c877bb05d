import { describe, expect, test } from "vitest";
import { endpoints, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";
import { createQuotaAdmission, getListedAddresses } from "../support/faults/admission.ts";
import { checkOnce } from "../support/fixtures/inspection.ts";

const NAME = "s".repeat(63);
const SERVICE_OPTIONS = {
  selector: { selector: { app: "web" } },
  annotation: { selector: null, annotations: { "slicekeeper/selector": "app=web" } },
  mirror: { selector: null },
  host: { selector: null },
};
const isReadByIngressNginx = ({ metadata }) => metadata.name.startsWith(NAME.slice(0, 57));
const getAddresses = (count) => Array.from({ length: count }, (_, index) => podIP(index));

/** Publishes `initialCount` endpoints, stops, and stores the slices under names that ingress-nginx skips. */
async function createMisnamedSlices(source, initialCount) {
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  let running: Awaited<ReturnType<typeof env.start>>;
  async function setEndpoints(count, port = 8080) {
    const addresses = getAddresses(count);
    const ports = [{ name: "http", containerPort: port, port, protocol: "TCP" }];
    if (source === "mirror")
      cluster.apply({
        ...endpoints(NAME, { ready: addresses, ports }),
        metadata: cluster.find("Endpoints", ref(NAME))?.metadata ?? ref(NAME),
      });
    else if (source === "host") {
      const backends = addresses.map((address, index) => ({
        id: `vm-${index}`,
        address,
        ports: { http: port },
      }));
      await clock.until(running.controller.publish(`default/${NAME}`, backends));
    } else {
      for (const { metadata } of cluster.objects("Pod"))
        if (Number(metadata.name.slice(4)) >= count) cluster.remove("Pod", metadata);
      env.putPods(count, { ports });
    }
    await clock.advance(5000);
  }
  async function start() {
    running = await env.start(source === "host" ? { controllers: [], managedBy: "host.example.com" } : {});
    await setEndpoints(initialCount);
    return running;
  }
  const ports = [{ name: "http", protocol: "TCP", port: 80, targetPort: "http" }];
  cluster.apply(service(NAME, { ...SERVICE_OPTIONS[source], ports }));
  await clock.until((await start()).controller.stop());
  for (const [index, slice] of env.getSlices().entries()) {
    cluster.remove("EndpointSlice", slice.metadata);
    const { uid, resourceVersion, ...metadata } = slice.metadata;
    cluster.apply({ ...slice, metadata: { ...metadata, name: `${NAME.slice(0, 56)}-old${index}` } });
  }
  const getListed = () => env.getSlices().flatMap(getListedAddresses).sort();
  const observed = { minAddresses: initialCount, minSlices: 1 };
  cluster.subscribe("EndpointSlice", () => {
    observed.minAddresses = Math.min(observed.minAddresses, new Set(getListed()).size);
    observed.minSlices = Math.min(observed.minSlices, env.getSlices().length);
  });
  return { ...env, start, setEndpoints, getListed, observed };
}

describe.each(Object.keys(SERVICE_OPTIONS))("%s slices whose names ingress-nginx skips", (source) => {
  const counts = source === "selector" ? [0, 3, 130] : [3, 130];
  test.each(counts)("are replaced with no gap, with %i endpoints", async (count) => {
    const { start, getSlices, getListed, observed } = await createMisnamedSlices(source, count);
    await start();
    expect(getSlices().filter((slice) => !isReadByIngressNginx(slice))).toEqual([]);
    expect(getListed()).toEqual(getAddresses(count).sort());
    expect(observed).toEqual({ minAddresses: count, minSlices: 1 });
  });

  test.each([3, 130])(
    "stay up to date under a full quota, and are replaced after it, with %i endpoints",
    async (count) => {
      const { cluster, clock, start, getSlices, setEndpoints, getListed, observed } =
        await createMisnamedSlices(source, count);
      let isQuotaFull = true;
      cluster.admit(createQuotaAdmission(1, () => Number(isQuotaFull)));
      const { writes } = await start();
      await setEndpoints(count + 1, 9090);
      expect(getListed()).toEqual(getAddresses(count + 1).sort());
      expect(new Set(getSlices().map(({ ports }) => ports[0].port))).toEqual(new Set([9090]));

      writes.length = 0;
      await clock.advance(30 * 60_000);
      // At most one attempt for each slice in each ten minutes.
      expect(writes.length).toBeLessThanOrEqual(3 * getSlices().length);
      isQuotaFull = false;
      await clock.advance(21 * 60_000);
      expect(getSlices().filter((slice) => !isReadByIngressNginx(slice))).toEqual([]);
      expect(getListed()).toEqual(getAddresses(count + 1).sort());
      expect(observed.minAddresses).toBe(count);
    },
  );

  test("stay up to date while their owner is being deleted", async () => {
    const { cluster, clock, start, getSlices, setEndpoints, getListed } = await createMisnamedSlices(
      source,
      3,
    );
    const ownerKind = source === "mirror" ? "Endpoints" : "Service";
    cluster.edit(ownerKind, ref(NAME), ({ metadata }) =>
      Object.assign(metadata, {
        finalizers: ["example.com/hold"],
        deletionTimestamp: "2025-01-01T00:00:00Z",
      }),
    );
    const { writes } = await start();
    await setEndpoints(4);
    await clock.advance(30 * 60_000);
    expect(getListed()).toEqual(getAddresses(4));
    expect(getSlices()).toHaveLength(1);
    expect(writes.filter(({ verb }) => verb !== "update")).toEqual([]);
  });
});

test.each(["selector", "annotation", "mirror"])(
  "check reports a skipped name of a %s slice",
  async (source) => {
    const { cluster, start } = await createMisnamedSlices(source, 3);
    const object = `endpointslice/${NAME.slice(0, 56)}-old0`;
    expect(await checkOnce(cluster)).toMatchObject({
      differences: [{ problem: "stale", object, detail: expect.stringContaining("ingress-nginx") }],
      deletions: [{ object, reason: expect.stringContaining("ingress-nginx") }],
    });
    await start();
    expect(await checkOnce(cluster)).toMatchObject({ differences: [], deletions: [] });
  },
);
