import { type Kind, RESOURCES, type Right } from "../client/cluster.ts";
import { ApiError } from "../client/errors.ts";
import { retryUntilAvailable } from "../informer/retry.ts";
import { getErrorMessage } from "../util/logger.ts";
import type { ControllerContext } from "./context.ts";
import { getLeaseRef } from "./settings.ts";

const INPUT_KINDS = {
  services: "Service",
  slices: "EndpointSlice",
  endpoints: "Endpoints",
  pods: "Pod",
  nodes: "Node",
} as const;

/**
 * Checks the RBAC permissions that startup itself does not exercise, and rejects if a required one is
 * missing. A failed review only logs a warning: its cause may be a webhook that depends on our endpoints.
 */
export async function checkPermissions(context: ControllerContext): Promise<void> {
  const { cluster, logger, signal } = context;
  const listMissing = async (permissions: Right[]): Promise<string> => {
    const getName = ({ verb, kind }: Right): string => `${verb} ${RESOURCES[kind].plural}`;
    const byName = new Map(permissions.map((permission) => [getName(permission), permission]));
    const reviews = [...byName.values()].map((permission) => cluster.may?.(permission, signal));
    const allowed = await Promise.all(reviews);
    return [...byName.keys()].filter((_, i) => allowed[i] === false).join(", ");
  };
  const { required, optional } = getPermissions(context);
  const check = async (): Promise<void> => {
    const missing = Promise.all([listMissing(required), listMissing(optional)]);
    const [missingRequired, missingOptional] = await missing.catch((error: unknown) => {
      if (!signal.aborted) logger.warn({ error: getErrorMessage(error) }, "cannot check RBAC permissions");
      return [];
    });
    if (missingRequired)
      throw new ApiError(403, "Forbidden", `required RBAC permissions are missing: ${missingRequired}`);
    if (missingOptional)
      logger.warn({ permissions: missingOptional }, "optional RBAC permissions are missing");
  };
  await retryUntilAvailable(context, check, () => {});
}

function getPermissions({ settings, controllers }: ControllerContext) {
  const expandVerbs = (kind: Kind, ...verbs: Right["verb"][]): Right[] =>
    verbs.map((verb) => ({ verb, kind, namespace: kind === "Node" ? undefined : settings.namespace }));
  const [required, optional] = [[] as Right[], expandVerbs("Event", "create")];
  for (const { reconciler } of controllers) {
    const { kind, inputs, enabled } = reconciler;
    if (!enabled) continue;
    for (const name of inputs) required.push(...expandVerbs(INPUT_KINDS[name], "watch"));
    required.push(...expandVerbs(kind, "create", "update"));
    // Only cleanup deletes an Endpoints, so that permission is optional.
    (kind === "Endpoints" ? optional : required).push(...expandVerbs(kind, "delete"));
  }
  if (settings.leaderElection) {
    const lease = { kind: "Lease", ...getLeaseRef(settings) } as const;
    required.push({ verb: "watch", ...lease }, { verb: "update", ...lease });
  }
  return { required, optional };
}
