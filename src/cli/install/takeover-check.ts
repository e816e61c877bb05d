import { getObjectKey } from "../../api/service.ts";
import { hasCode } from "../../client/errors.ts";
import type { ApiServer } from "../../client/rest-client.ts";
import type { ControllerScope } from "./controller-scope.ts";
import { listOptedInServices, listServicesWithOptInSlices } from "./opted-in.ts";
import { findInactiveControllers } from "./probe.ts";

/** kube-controller-manager takes up to 20 s to reacquire its Lease after a restart. */
const PROBE_TIMEOUT_MS = 30_000;
const MAX_LISTED_SERVICES = 5;

/** Throws if a Service in one of the scopes `before`, but not in `after`, would have no controller. */
export async function verifyTakeover(
  server: ApiServer,
  before: readonly ControllerScope[],
  after: ControllerScope | undefined,
  probeTimeoutMs = PROBE_TIMEOUT_MS,
): Promise<void> {
  const keepsNamespace = ({ namespace }: ControllerScope): boolean =>
    !after?.namespace || after.namespace === namespace;
  const droppedScopes = before.filter(
    (scope) => scope.managesOptedIn && !(after?.managesOptedIn && keepsNamespace(scope)),
  );
  for (const namespace of new Set(droppedScopes.map((scope) => scope.namespace))) {
    const isKept = (key: string): boolean =>
      after?.managesOptedIn === true && key.startsWith(`${after.namespace}/`);
    const keys = (await listDependentServices(server, namespace)).filter((key) => !isKept(key));
    if (keys.length === 0) continue;
    const listed = keys.slice(0, MAX_LISTED_SERVICES).join(", ");
    const more = keys.length > MAX_LISTED_SERVICES ? ` and ${keys.length - MAX_LISTED_SERVICES} more` : "";
    throw new Error(`only slicekeeper manages ${listed}${more}; first run slicekeeper opt-out -A`);
  }

  const droppedControllers = new Set(
    before.flatMap((scope) =>
      scope.replaces.filter((name) => !(after?.replaces.includes(name) && keepsNamespace(scope))),
    ),
  );
  if (droppedControllers.size === 0) return;
  const inactive = await findInactiveControllers(server, [...droppedControllers], probeTimeoutMs);
  if (inactive.length > 0)
    throw new Error(
      `no controller would take over: first enable kube-controller-manager's ${inactive.join(", ")}`,
    );
}

/** Returns the keys of the Services that are opted in, or still have slices from an earlier opt-in. */
async function listDependentServices(server: ApiServer, namespace: string | undefined): Promise<string[]> {
  try {
    const services = await listOptedInServices(server, { namespace });
    const keysWithSlices = await listServicesWithOptInSlices(server, { namespace });
    return [...new Set([...services.map(getObjectKey), ...keysWithSlices])];
  } catch (error) {
    // The hook has the permissions of the running pods, so a 403 shows that they manage nothing in `namespace`.
    if (hasCode(error, 403)) return [];
    throw error;
  }
}
