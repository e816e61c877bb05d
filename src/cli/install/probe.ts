import { randomBytes } from "node:crypto";
import { SERVICE_NAME } from "../../api/well-known.ts";
import { buildCollectionPath, buildObjectPath, buildQueryPath } from "../../client/paths.ts";
import type { ApiServer } from "../../client/rest-client.ts";
import type { ControllerName } from "../../reconcile/reconciler.ts";
import { pollUntilEmpty } from "./poll.ts";

const PORTS = [{ port: 9 }];
/** Reserved for documentation, so nothing is routed to a real host. */
const PROBE_ADDRESS = "192.0.2.1";

/**
 * Returns the built-in `controllers` that publish no headless probe Service within `timeoutMs`. The flags of
 * kube-controller-manager are not readable on every cluster, and would not show that a controller works.
 */
export async function findInactiveControllers(
  server: ApiServer,
  controllers: readonly ControllerName[],
  timeoutMs: number,
): Promise<readonly ControllerName[]> {
  const { namespace } = server;
  const selectorName = `slicekeeper-probe-${randomBytes(6).toString("hex")}`;
  const mirroredName = `${selectorName}-mirrored`;
  const buildSlicesPath = (name: string): string =>
    buildQueryPath("EndpointSlice", { namespace, labelSelector: `${SERVICE_NAME}=${name}` }, {});
  const outputPaths: Record<ControllerName, string> = {
    "endpointslice-controller": buildSlicesPath(selectorName),
    "endpointslice-mirroring-controller": buildSlicesPath(mirroredName),
    "endpoints-controller": buildQueryPath("Endpoints", { namespace, name: selectorName }, {}),
  };
  const createObject = (kind: "Service" | "Endpoints", name: string, content: object) =>
    server.requestJson("POST", buildCollectionPath(kind, namespace), { metadata: { name }, ...content });
  const isInactive = async (controller: ControllerName): Promise<boolean> => {
    const { items } = await server.requestJson<{ items: unknown[] }>("GET", outputPaths[controller]);
    return items.length === 0;
  };
  try {
    const selector = { "slicekeeper/probe": selectorName };
    await createObject("Service", selectorName, { spec: { clusterIP: "None", ports: PORTS, selector } });
    await createObject("Service", mirroredName, { spec: { clusterIP: "None", ports: PORTS } });
    await createObject("Endpoints", mirroredName, {
      subsets: [{ addresses: [{ ip: PROBE_ADDRESS }], ports: PORTS }],
    });
    return await pollUntilEmpty(timeoutMs, async () => {
      const inactive = await Promise.all(controllers.map(isInactive));
      return controllers.filter((_, i) => inactive[i]);
    });
  } finally {
    // Their controllers and the garbage collector delete the dependent objects.
    await Promise.allSettled(
      [selectorName, mirroredName].map((name) =>
        server.requestJson("DELETE", buildObjectPath("Service", { namespace, name })),
      ),
    );
  }
}
