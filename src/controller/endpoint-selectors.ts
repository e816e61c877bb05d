import { getErrorMessage } from "../util/logger.ts";
import type { ControllerContext } from "./context.ts";

/** Logs a warning if the server serves EndpointSelectors (KEP-6116) and we replace their controller. Never rejects. */
export async function warnAboutEndpointSelectors(context: ControllerContext): Promise<void> {
  const { cluster, logger, signal, settings } = context;
  if (settings.mode !== "replace" || !settings.controllers.includes("endpointslice-controller")) return;
  try {
    const versions = await cluster.getServedVersions?.("discovery.k8s.io", "endpointselectors", signal);
    if (!versions?.length) return;
    logger.warn(
      { versions },
      "the API server serves endpointselectors.discovery.k8s.io, which slicekeeper does not reconcile; they get no EndpointSlices while the built-in endpointslice-controller is disabled",
    );
  } catch (error) {
    logger.debug({ error: getErrorMessage(error) }, "API discovery of discovery.k8s.io failed");
  }
}
