import { SELECTOR_ANNOTATION } from "../../../src/api/well-known.ts";
import { service } from "../../../src/testing/builders.ts";
import type { Fleet } from "../../workload/fleet.ts";

/** Builds a second Service for each app, which selects its pods through the selector annotation. */
export function buildAnnotatedServices({ apps }: Fleet, annotations: Record<string, string> = {}) {
  return apps.map(({ name, namespace }) =>
    service(`${name}-annotated`, {
      namespace,
      selector: null,
      annotations: { ...annotations, [SELECTOR_ANNOTATION]: `app=${name}` },
    }),
  );
}
