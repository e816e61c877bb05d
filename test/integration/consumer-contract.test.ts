import { isIPv4, isIPv6 } from "node:net";
import { expect, test } from "vitest";
import { endpoints, podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

// How each consumer selects a Service's slices and reads routes from them, according to its source.

const getServiceLabel = ({ metadata }) => metadata.labels["kubernetes.io/service-name"];
const isReady = ({ conditions }) => conditions.ready !== false;
const matchesPortName = (slicePort, servicePort) => slicePort.name === servicePort.name;
const matchesOptionalPortName = (slicePort, servicePort) =>
  !servicePort.name || matchesPortName(slicePort, servicePort);

/** `findPod` resolves a targetRef by namespace and name. All consumers select slices by the service-name label. */
const CONSUMERS = {
  "ingress-nginx": {
    // It compares names before it looks at the label.
    acceptsSlice: (slice) => slice.metadata.name.startsWith(getServiceLabel(slice).slice(0, 57)),
    // Some releases dereference `ready` without a nil check.
    acceptsEndpoint: ({ conditions }) => conditions.ready === true,
    acceptsPort: (slicePort, servicePort) =>
      slicePort.protocol === servicePort.protocol && matchesOptionalPortName(slicePort, servicePort),
  },
  Linkerd: {
    acceptsEndpoint: (endpoint, findPod) =>
      isReady(endpoint) &&
      (!endpoint.targetRef || endpoint.targetRef.kind === "ExternalWorkload" || findPod(endpoint.targetRef)),
    acceptsPort: matchesPortName,
  },
  Istio: {
    // It drops an endpoint that names a Pod until it finds that Pod.
    acceptsEndpoint: (endpoint, findPod) =>
      isReady(endpoint) && (endpoint.targetRef?.kind !== "Pod" || findPod(endpoint.targetRef)),
    acceptsPort: matchesPortName,
  },
  Cilium: {
    // It routes to a serving endpoint that is not ready, unless that is marked as terminating.
    acceptsEndpoint: (endpoint) =>
      isReady(endpoint) || (endpoint.conditions.serving && !endpoint.conditions.terminating),
    acceptsPort: (slicePort, servicePort) =>
      slicePort.protocol === servicePort.protocol && matchesPortName(slicePort, servicePort),
  },
  CoreDNS: {
    acceptsEndpoint: isReady,
    // SRV records are looked up by port name and protocol.
    acceptsPort: (slicePort, servicePort) =>
      slicePort.protocol === servicePort.protocol && matchesPortName(slicePort, servicePort),
  },
  "AWS load balancer controller": {
    // IP targets are Pods only, under any controller. An empty targetRef namespace means the Service's.
    acceptsEndpoint: (endpoint, findPod) =>
      isReady(endpoint) &&
      findPod({ ...endpoint.targetRef, namespace: endpoint.targetRef?.namespace || "default" }),
    acceptsPort: matchesOptionalPortName,
  },
};

/** A published backend has the targetRef kind Backend, which these consumers skip. */
const SKIPS_HOST_BACKENDS = ["Linkerd", "AWS load balancer controller"];

const SHAPES = {
  "one slice": {},
  "no endpoints": { count: 0 },
  "dual stack": { spec: { ipFamilies: ["IPv4", "IPv6"] } },
  "a 57-character name": { name: "s".repeat(57) },
  "a 63-character name": { name: "s".repeat(63) },
  "a 63-character name and no endpoints": { name: "s".repeat(63), count: 0 },
  "a 56-character name and over 36 slices": { name: "s".repeat(56), count: 40, hasDistinctPorts: true },
  "many endpoints": { count: 120 },
  "an unnamed port": { portName: "" },
  headless: { spec: { clusterIP: "None" } },
};

const CASES = ["selector", "annotation", "mirror", "host"].flatMap((source) =>
  Object.keys(SHAPES).map((shape) => [source, shape]),
);

/** Publishes `count` backends through `source`, of which the first is not ready. */
async function publishBackends(source, shape) {
  const { name = "web", count = 3, spec = {}, portName = "http", hasDistinctPorts = false } = SHAPES[shape];
  const env = createMemoryEnv();
  const { cluster, clock } = env;
  const servicePort = { name: portName, protocol: "TCP", port: 80, targetPort: "app" };
  cluster.apply(
    service(name, {
      ...spec,
      ports: [servicePort],
      selector: source === "selector" ? { app: "web" } : null,
      annotations: source === "annotation" ? { "slicekeeper/selector": "app=web" } : {},
    }),
  );
  const families = spec.ipFamilies ?? ["IPv4"];
  const backends = Array.from({ length: count }, (_, index) => {
    const [hostname, ready, port] = [`web-${index}`, index > 0, 8080 + (hasDistinctPorts ? index : 0)];
    const addresses = families.map((family) => podIP(index, family));
    env.putPod(index, {
      ip: addresses,
      state: ready ? "ready" : "unready",
      ports: [{ name: "app", containerPort: port, protocol: "TCP" }],
      spec: { hostname, subdomain: name },
    });
    return addresses.map((address) => ({ address, hostname, ready, port }));
  }).flat();
  if (source === "mirror") {
    const subsets = backends.map(({ address, hostname, ready, port }) => ({
      [ready ? "addresses" : "notReadyAddresses"]: [
        { ip: address, hostname, targetRef: { kind: "Pod", ...ref(hostname) } },
      ],
      ports: [{ name: portName, port, protocol: "TCP" }],
    }));
    cluster.apply(endpoints(name, { subsets }));
  }
  const { controller } = await env.start(
    source === "host" ? { controllers: [], managedBy: "host.example.com" } : {},
  );
  if (source === "host") {
    const list = backends.map(({ port, ...backend }, index) => ({
      ...backend,
      id: `vm-${index}`,
      ports: { [portName]: port },
    }));
    await clock.until(controller.publish(`default/${name}`, list));
  }
  await clock.advance(5000);
  return { cluster, name, servicePort, backends, slices: env.getSlices() };
}

test.each(CASES)("consumers route to exactly the ready backends of %s slices: %s", async (source, shape) => {
  const { cluster, name, servicePort, backends, slices } = await publishBackends(source, shape);
  const findPod = (targetRef) => targetRef.kind === "Pod" && cluster.find("Pod", targetRef);
  const expectedRoutes = backends.flatMap(({ ready, address, port, hostname }) =>
    ready ? `${hostname} ${address} ${port}` : [],
  );
  if (source === "selector" || source === "annotation") expect(slices.length).toBeGreaterThan(0);

  for (const slice of slices) {
    expect(getServiceLabel(slice)).toBe(name);
    expect(slice.metadata.name.length).toBeLessThanOrEqual(63);
    // Placeholders included: ingress-nginx logs a warning for a Service with no slice.
    expect(CONSUMERS["ingress-nginx"].acceptsSlice(slice)).toBe(true);
    // ingress-nginx and older CoreDNS releases dereference all three fields.
    for (const port of slice.ports ?? [])
      expect(port).toMatchObject({ name: expect.any(String), port: expect.any(Number), protocol: "TCP" });
    for (const { addresses, conditions } of slice.endpoints ?? []) {
      // The AWS load balancer controller filters by addressType, and reads only the first address.
      expect(addresses.map(slice.addressType === "IPv4" ? isIPv4 : isIPv6)).toEqual([true]);
      expect(conditions.ready).toBeTypeOf("boolean");
    }
  }

  for (const [consumer, { acceptsEndpoint, acceptsPort }] of Object.entries(CONSUMERS)) {
    if (source === "host" && SKIPS_HOST_BACKENDS.includes(consumer)) continue;
    const routes = slices.flatMap((slice) =>
      (slice.endpoints ?? [])
        .filter((endpoint) => acceptsEndpoint(endpoint, findPod))
        .flatMap(({ hostname, addresses }) =>
          slice.ports
            .filter((port) => acceptsPort(port, servicePort))
            .map(({ port }) => `${hostname} ${addresses[0]} ${port}`),
        ),
    );
    expect(routes.sort(), consumer).toEqual(expectedRoutes.toSorted());
  }
});
