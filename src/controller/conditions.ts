import { isGenerated, type Slice } from "../api/published.ts";
import { isDisputed } from "../reconcile/backoff/write-conflict.ts";
import { isLooping } from "../reconcile/backoff/write-loop.ts";
import type { Reconciler } from "../reconcile/reconciler.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import type { AdmissionRetry, ObjectBackoff } from "../reconcile/tracker/sync-state.ts";

/** The Event reason for each persistent condition that another tool can cause. */
export const CONDITION_REASONS = {
  altered: "WriteAltered",
  refused: "WriteRefused",
  disputed: "WriteDisputed",
  loop: "WriteLoop",
  unowned: "UnownedSliceKept",
} as const;

export interface Condition {
  readonly cause: keyof typeof CONDITION_REASONS;
  readonly message: string;
}

/** The maximum number of addresses in one message. */
const MAX_LISTED_ADDRESSES = 5;

/**
 * Returns the conditions that keep `reconciler` from the desired state of `entry`, at most one for each
 * cause.
 */
export function getConditions(reconciler: Reconciler, entry: ServiceEntry, now: number): Condition[] {
  const { kind, manager } = reconciler;
  if (!reconciler.manages(entry)) {
    const slices = reconciler.enabled && entry.service ? [...entry.getSlices(manager).listAll()] : [];
    const unowned = slices.find(isUnowned);
    return unowned ? [{ cause: "unowned", message: describeUnowned(unowned) }] : [];
  }
  const { admissionRetries, objectBackoffs, dispute, loop } = entry.getState(manager);
  const conditions = [
    getAlteredCondition(kind, admissionRetries.values()),
    getRefusedCondition(kind, admissionRetries.values()) ?? getFrozenCondition(kind, objectBackoffs),
  ].filter((condition) => condition !== undefined);
  if (dispute?.lastRevert && isDisputed(dispute, now)) {
    const { name, isDeletion } = dispute.lastRevert;
    const message = `Another tool keeps ${isDeletion ? "deleting" : "changing"} ${kind} ${name}. Changes that affect traffic are repaired within 3 s, and others with a backoff`;
    conditions.push({ cause: "disputed", message });
  }
  if (isLooping(loop, now)) {
    const message = `${kind} writes repeat with no change of an endpoint, and are delayed by a backoff. Look for a tool that reacts to them`;
    conditions.push({ cause: "loop", message });
  }
  return conditions;
}

/**
 * Returns true if `slice` has endpoints but not its controller's owner reference, so that it may not be
 * deleted.
 */
export function isUnowned(slice: Slice): boolean {
  return !isGenerated(slice) && slice.keys.length > 0;
}

export function describeUnowned({ name, manager }: Slice): string {
  return `EndpointSlice ${name} has the label of ${manager} but not its owner, as after a restore. Nothing keeps it up to date: delete it unless it is yours`;
}

function getAlteredCondition(kind: string, retries: Iterable<AdmissionRetry>): Condition | undefined {
  const parts = new Set<string>();
  for (const retry of retries) if (retry.type === "altered") for (const part of retry.parts) parts.add(part);
  if (parts.size === 0) return undefined;
  const message = `Admission, such as a mutating webhook, alters ${kind} writes: ${[...parts].sort().join(", ")}. They are retried with a backoff`;
  return { cause: "altered", message };
}

function getFrozenCondition(kind: string, backoffs: readonly ObjectBackoff[]): Condition | undefined {
  const rejection = backoffs.find(({ updateError }) => updateError);
  if (!rejection) return undefined;
  const message = `${kind} ${rejection.name} is unchanged, because admission rejects every update that keeps its routed endpoints: ${rejection.updateError}`;
  return { cause: "refused", message };
}

function getRefusedCondition(kind: string, retries: Iterable<AdmissionRetry>): Condition | undefined {
  const rejections = [...retries].filter((retry) => retry.type === "refused");
  const addresses = rejections.flatMap(({ leftOut }) =>
    [...leftOut.entries.values()].flatMap(([first]) => first?.endpoint.addresses ?? []),
  );
  const parts = addresses.sort().slice(0, MAX_LISTED_ADDRESSES);
  if (addresses.length > MAX_LISTED_ADDRESSES) parts.push(`${addresses.length - MAX_LISTED_ADDRESSES} more`);
  if (rejections.some(({ leftOut }) => leftOut.header)) parts.push("new ports or metadata");
  if (parts.length === 0) return undefined;
  const message = `${kind} writes leave out what admission refuses (${parts.join(", ")}): ${rejections[0]?.cause}`;
  return { cause: "refused", message };
}
