import type { Kind, Ref } from "../../../src/client/cluster.ts";
import type { MemoryCluster, Plain } from "../../../src/testing/index.ts";
import { LABELS } from "../../support/oracle/facts.ts";
import type { Random } from "../../support/random.ts";
import { FOREIGN_ANNOTATION } from "../external-edits.ts";
import type { LatencySetup } from "./setup.ts";

const EDITED_KINDS = ["EndpointSlice", "Endpoints", "Service"] as const;
const MAX_SLICES_PER_EDIT = 4;
const CONTENT_EDIT_PERIOD_MS = 9000;

/** Starts the tools that keep editing objects until `signal` aborts. */
export function startEditors(
  cluster: MemoryCluster,
  { pick, nextBoolean, nextDurationMs }: Random,
  { roundTripMs, editsMetadata, editsContent }: LatencySetup,
  signal: AbortSignal,
  onContentEdit: (serviceName: string) => void,
): void {
  const { clock } = cluster;
  // Three round trips pass between an edit that the watch has not yet delivered and the arrival of the second
  // write. An edit in that interval would cause a second conflict, for any controller.
  const minIntervalMs = 3 * roundTripMs + 50;
  const editedAtByObject = new Map<string, number>();

  function edit<K extends Kind>(kind: K, ref: Ref, change: (object: Plain<K>) => void): void {
    const objectId = `${kind} ${ref.name}`;
    if (clock.now() - (editedAtByObject.get(objectId) ?? -Infinity) < minIntervalMs) return;
    editedAtByObject.set(objectId, clock.now());
    cluster.edit(kind, ref, change);
  }

  function runPeriodically(periodMs: number, action: () => void): void {
    const cancel = clock.after(periodMs, () => {
      action();
      runPeriodically(periodMs, action);
    });
    signal.addEventListener("abort", cancel);
  }

  for (const kind of editsMetadata ? EDITED_KINDS : []) {
    if (nextBoolean(0.25)) continue;
    const field = pick(["labels", "labels", "annotations"] as const);
    runPeriodically(nextDurationMs(Math.max(minIntervalMs, 700), 2000), () => {
      const refs = cluster.refs(kind);
      for (const ref of refs.filter(() => nextBoolean(MAX_SLICES_PER_EDIT / refs.length)))
        edit(kind, ref, ({ metadata }) => {
          metadata[field] = { ...metadata[field], [FOREIGN_ANNOTATION]: String(Math.round(clock.now())) };
        });
    });
  }

  // No edit raises an endpoint, so that every route to a withdrawn backend is the controller's.
  if (editsContent)
    runPeriodically(CONTENT_EDIT_PERIOD_MS, () =>
      edit("EndpointSlice", pick(cluster.refs("EndpointSlice")), (slice) => {
        const listed = slice.endpoints ?? [];
        const foreign = { addresses: ["198.51.100.1"] };
        slice.endpoints = pick([listed.slice(1), [...listed, foreign], [...listed].reverse()]);
        onContentEdit(slice.metadata.labels[LABELS.service]);
      }),
    );
}
