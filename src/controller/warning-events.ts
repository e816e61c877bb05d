import type { EndpointWarning } from "../planner/desired/source.ts";
import type { PublisherName } from "../reconcile/reconciler.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import type { EventInput } from "../telemetry/event-recorder.ts";
import { sumBy } from "../util/numbers.ts";
import type { ControllerContext } from "./context.ts";

/** The Event `source.component` of each controller, equal to the built-in controller's. */
const COMPONENTS: Readonly<Record<PublisherName, string>> = {
  "endpointslice-controller": "endpoint-slice-controller",
  "endpointslice-mirroring-controller": "endpoint-slice-mirroring-controller",
  "endpoints-controller": "endpoint-controller",
  host: "slicekeeper",
};

export function buildWarningEvent(
  controller: PublisherName,
  kind: "Service" | "Endpoints",
  { namespace, name, uid = "" }: { readonly namespace: string; readonly name: string; readonly uid?: string },
  reason: string,
  message: string,
): EventInput {
  const involvedObject = { kind, namespace, name, uid };
  return { involvedObject, component: COMPONENTS[controller], type: "Warning", reason, message };
}

/** Records each of `warnings` as an Event, and returns the total number of affected addresses. */
export function recordWarnings(
  { recordEvent }: ControllerContext,
  controller: PublisherName,
  entry: ServiceEntry,
  warnings: readonly EndpointWarning[],
): number {
  for (const { involvedKind, reason, message } of warnings) {
    const involved = (involvedKind === "Service" ? entry.service : entry.endpoints) ?? entry;
    recordEvent(buildWarningEvent(controller, involvedKind, involved, reason, message));
  }
  return sumBy(warnings, ({ addressCount }) => addressCount);
}
