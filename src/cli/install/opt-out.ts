import type { Selector } from "../../api/selector.ts";
import { getObjectKey } from "../../api/service.ts";
import { SELECTOR_ANNOTATION } from "../../api/well-known.ts";
import type { Scope } from "../../client/cluster.ts";
import { buildObjectPath } from "../../client/paths.ts";
import type { ApiServer } from "../../client/rest-client.ts";
import { createController } from "../../create-controller.ts";
import { getErrorMessage } from "../../util/logger.ts";
import { listOptedInServices, listServicesWithOptInSlices } from "./opted-in.ts";
import { pollUntilEmpty } from "./poll.ts";

export interface OptOutOptions extends Pick<Scope, "namespace" | "name"> {
  readonly dryRun: boolean;
  readonly timeoutMs: number;
  readonly printStatus: (service: string, text: string) => void;
}

/**
 * Converts the selector annotation of each Service to `spec.selector`, and waits up to `timeoutMs` for the
 * deletion of slicekeeper's slices. Resolves to true if both succeeded for every Service.
 */
export async function optOut(server: ApiServer, options: OptOutOptions): Promise<boolean> {
  const { namespace, name, dryRun, timeoutMs, printStatus } = options;
  const failedKeys = new Set<string>();
  for (const service of await listOptedInServices(server, { namespace, name })) {
    try {
      if (!service.selector) throw new Error(service.problem);
      if (service.network)
        throw new Error("no built-in controller publishes addresses of a secondary network");
      const selector = toMatchLabels(service.selector);
      const metadata = {
        resourceVersion: service.resourceVersion,
        annotations: { [SELECTOR_ANNOTATION]: null },
      };
      if (!dryRun)
        await server.requestJson("PATCH", buildObjectPath("Service", service), {
          metadata,
          spec: { selector },
        });
      printStatus(
        getObjectKey(service),
        `${dryRun ? "would get" : "has"} the selector ${service.selector.text}`,
      );
    } catch (error) {
      failedKeys.add(getObjectKey(service));
      printStatus(getObjectKey(service), `is still opted in: ${getErrorMessage(error)}`);
    }
  }
  if (dryRun) return failedKeys.size === 0;

  const listPendingKeys = async (): Promise<string[]> =>
    (await listServicesWithOptInSlices(server, { namespace, name })).filter((key) => !failedKeys.has(key));
  const pendingKeys = await listPendingKeys();
  if (pendingKeys.length === 0) return failedKeys.size === 0;
  // slicekeeper may be uninstalled already, so this process runs the handover. A second instance is safe.
  const controller = createController({
    cluster: server,
    mode: "alongside",
    namespace,
    leaderElection: false,
  });
  await controller.start();
  const remainingKeys = await pollUntilEmpty(timeoutMs, listPendingKeys).finally(() => controller.stop());
  for (const key of pendingKeys) {
    const timeoutMessage =
      "still has slicekeeper's slices, since no other slice lists its pods: check that it has spec.selector, and that the built-in controller is enabled";
    printStatus(key, remainingKeys.includes(key) ? timeoutMessage : "has no slicekeeper-managed slices left");
  }
  return failedKeys.size === 0 && remainingKeys.length === 0;
}

function toMatchLabels({ text, requirements }: Selector): Record<string, string> {
  const labels = new Map<string, string>();
  for (const { key, operator, values } of requirements) {
    const [value = "", ...otherValues] = values;
    if (operator !== "in" || otherValues.length > 0 || (labels.get(key) ?? value) !== value)
      throw new Error(
        `spec.selector cannot express "${text}"; set spec.selector manually, and run opt-out again`,
      );
    labels.set(key, value);
  }
  return Object.fromEntries(labels);
}
