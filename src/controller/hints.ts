import type { Slice } from "../api/published.ts";
import type { Service } from "../api/service.ts";
import type { AutoZoneLookup, DesiredState } from "../planner/desired/source.ts";
import { AutoHints, type ReadyZoneLookup } from "../planner/topology/auto-hints.ts";
import { SAFEGUARD_MESSAGES } from "../planner/topology/zone-shares.ts";
import type { SyncRequest } from "../reconcile/reconciler.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import { sleep } from "../util/clock.ts";
import type { ControllerContext } from "./context.ts";
import { buildWarningEvent } from "./warning-events.ts";

/** The number of endpoints that are processed before the event loop handles I/O. */
const CHUNK_SIZE = 2000;

/**
 * Computes a Service's Auto hints, starting from the published ones. They are cached until the Service
 * changes.
 */
export async function prepareHints(
  { clock }: ControllerContext,
  entry: ServiceEntry,
  manager: string,
  desired: DesiredState,
): Promise<void> {
  const { families } = entry.service as Service;
  const derived = entry.ensureDerived();
  const hints = new AutoHints(families, desired.getReadyZone as ReadyZoneLookup);
  let processedCount = 0;
  const shouldYield = (count: number): boolean => {
    processedCount += count;
    if (processedCount < CHUNK_SIZE) return false;
    processedCount = 0;
    return true;
  };
  for (const slice of [...entry.getSlices(manager).listAll()]) {
    if (desired.canUseSlice(slice)) hints.adoptHints(slice);
    if (shouldYield(slice.keys.length)) await sleep(clock, 0);
  }
  for (const key of [...desired.listKeys()]) {
    hints.update(key);
    if (shouldYield(1)) await sleep(clock, 0);
  }
  derived.hints = new Map(derived.hints).set(manager, hints);
}

/**
 * Assigns the hints for a round, adds the keys whose hint changed to `keys`, and records an Event if hints
 * turn on or off.
 */
export function assignHints(
  context: ControllerContext,
  { entry, changes, batch }: SyncRequest,
  manager: string,
  desired: DesiredState,
  slicesToCheck: readonly Slice[],
  keys: Set<string>,
): AutoZoneLookup | undefined {
  const service = entry.service as Service;
  const hints = entry.derived?.hints?.get(manager);
  if (!hints) {
    if (entry.reportedHints && [...entry.reportedHints.values()].includes("on"))
      recordHintsEvent(context, service, "the annotation was removed");
    entry.reportedHints = undefined;
    return undefined;
  }
  // Every external write is checked, so a standby adopts the leader's hints slice by slice.
  for (const slice of slicesToCheck) if (desired.canUseSlice(slice)) hints.adoptHints(slice);
  for (const key of keys) hints.update(key);
  const { moved, switched } = hints.rebalance(context.informers.zoneShares);
  for (const key of moved) keys.add(key);
  if (switched && entry.getSlices(manager).keyCount > 0) changes.addAll(batch.changedAt);
  entry.reportedHints ??= new Map();
  for (const family of service.families) {
    const status = hints.getSafeguard(family) ?? "on";
    if (entry.reportedHints.get(`${manager} ${family}`) === status) continue;
    entry.reportedHints.set(`${manager} ${family}`, status);
    recordHintsEvent(context, service, status === "on" ? undefined : SAFEGUARD_MESSAGES[status], family);
  }
  return hints.getHint;
}

function recordHintsEvent(
  { recordEvent }: ControllerContext,
  service: Service,
  disabledReason: string | undefined,
  family?: string,
): void {
  const hints = `Topology aware hints${family ? ` for ${family}` : ""}`;
  const [reason, message] =
    disabledReason === undefined
      ? ["TopologyAwareHintsEnabled", `${hints} are on`]
      : ["TopologyAwareHintsDisabled", `${hints} are off: ${disabledReason}`];
  // Without hints every endpoint still gets traffic, so neither reason is a warning.
  const event = buildWarningEvent("endpointslice-controller", "Service", service, reason, message);
  recordEvent({ ...event, type: "Normal" });
}
