import { setTimeout as delay } from "node:timers/promises";
import type { Plain } from "../../src/api/protobuf/plain.ts";
import { SELECTOR_ANNOTATION, TOPOLOGY_MODE } from "../../src/api/well-known.ts";
import { endpoints, type MemoryCluster, node, pod, podIP, service } from "../../src/testing/index.ts";
import { pollUntil } from "../poll.ts";

const POD_COUNT = 8;
const STEP_INTERVAL_MS = 200;
const TIMEOUT_MS = 30_000;
const SELECTOR_ANNOTATIONS = { [SELECTOR_ANNOTATION]: "app in (web)" };

/**
 * Creates and deletes one namespace with a Service for each controller. Its names, labels and Node are unique
 * to `tenantIndex`, which also varies the deletion order.
 */
export async function runTenantLifecycle(cluster: MemoryCluster, tenantIndex: number): Promise<void> {
  const namespace = `tenant-${tenantIndex}`;
  const tenantNode = node(`host-${tenantIndex}`, { zone: `zone-${"abc"[tenantIndex % 3]}` });
  const buildPods = (release: number, state: "ready" | "terminating"): Plain[] =>
    Array.from({ length: POD_COUNT }, (_, index) =>
      pod(`web-${release}x${index}`, {
        namespace,
        labels: { app: "web", release: `r${tenantIndex}-${release}` },
        ip: podIP((tenantIndex * 2 + release) * POD_COUNT + index),
        node: tenantNode.metadata.name,
        state,
      }),
    );
  const services: Plain[] = [
    service("web", { namespace }),
    service("hinted", { namespace, selector: { app: "web" }, annotations: { [TOPOLOGY_MODE]: "Auto" } }),
    service("annotated", { namespace, selector: null, annotations: SELECTOR_ANNOTATIONS }),
    service("external", { namespace, selector: null }),
    endpoints("external", { namespace, ready: ["192.0.2.1", "192.0.2.2"] }),
  ];
  const applyAll = (objects: Plain[]) => runStep(objects, (object) => cluster.apply(object));
  const removeAll = (objects: Plain[]) =>
    runStep(objects, ({ kind, metadata }) => cluster.remove(kind, { namespace: "", ...metadata }));
  const waitForEndpoints = async (expectedCount: number): Promise<void> => {
    const listEndpoints = () =>
      cluster.objects("EndpointSlice", { namespace }).flatMap((slice) => slice.endpoints ?? []);
    if (!(await pollUntil(() => listEndpoints().length === expectedCount, TIMEOUT_MS, STEP_INTERVAL_MS)))
      throw new Error(`${namespace} has ${listEndpoints().length} endpoints, expected ${expectedCount}`);
  };

  await applyAll([tenantNode, ...services, ...buildPods(0, "ready")]);
  await applyAll([...buildPods(1, "ready"), ...buildPods(0, "terminating")]);
  await removeAll(buildPods(0, "terminating"));
  // Three Services select the pods, and the mirrored Endpoints has two addresses.
  await waitForEndpoints(3 * POD_COUNT + 2);
  cluster.setNamespace(namespace, "terminating");
  const remaining = [services, buildPods(1, "ready"), [tenantNode]];
  for (const offset of remaining.keys())
    await removeAll(remaining[(tenantIndex + offset) % remaining.length] ?? []);
  await waitForEndpoints(0);
  cluster.setNamespace(namespace, "active");
}

async function runStep(objects: Plain[], action: (object: Plain) => void): Promise<void> {
  for (const object of objects) action(object);
  await delay(STEP_INTERVAL_MS);
}
