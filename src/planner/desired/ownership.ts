import type { Endpoints } from "../../api/published.ts";
import type { Service } from "../../api/service.ts";
import { ANNOTATION_MANAGER, SELECTOR_MANAGER } from "../../api/well-known.ts";

/** The Service and the Endpoints of one Service key. */
export interface ServiceObjects {
  readonly service: Service | undefined;
  readonly endpoints: Endpoints | undefined;
}

export function isMirrored({ service, endpoints }: ServiceObjects): boolean {
  if (!service || !endpoints) return false;
  return !service.hasSpecSelector && !endpoints.skipMirror && !endpoints.isLeaderLock;
}

/**
 * Returns true if the Endpoints controller wrote `endpoints` before the Service switched to the selector
 * annotation, so that it may list deleted pods.
 */
export function isOrphanedEndpoints({ service, endpoints }: ServiceObjects): boolean {
  return service?.manager === ANNOTATION_MANAGER && endpoints?.generated === true;
}

/**
 * Returns true if the Endpoints controller manages `service`. The selector annotation produces only slices.
 */
export function hasPodEndpoints({ service }: ServiceObjects): boolean {
  return service?.manager === SELECTOR_MANAGER && service.selector !== undefined;
}
