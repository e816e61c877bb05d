import type { V1EndpointSlice } from "@kubernetes/client-node";
import { decodeObject, type PlainInput } from "../api/protobuf/plain.ts";
import { getObjectKey, type Service } from "../api/service.ts";
import { createIntegerParser, parseCidrs, parseOption } from "../controller/options/parsers.ts";
import { resolvePacking } from "../planner/packing.ts";
import type { Write } from "../planner/writes.ts";
import { getErrorMessage } from "../util/logger.ts";
import { encodePlain } from "./encode-plain.ts";
import { PlanSnapshot } from "./plan-snapshot.ts";
import { simulatePodSliceWrites } from "./simulate-writes.ts";
import type { InspectedKind } from "./snapshot.ts";

/** Objects as the API server returns them, as parsed JSON or from client-node. They are not mutated. */
export interface PlanInput {
  readonly service: PlainInput<"Service">;
  /** Pods that the Service does not select are ignored. */
  readonly pods: readonly PlainInput<"Pod">[];
  /**
   * A pod whose Node is absent is omitted, unless it is published and no other ready endpoint serves its
   * ports. Topology mode Auto needs all Nodes of the cluster.
   */
  readonly nodes: readonly PlainInput<"Node">[];
  /** Slices of other Services and other managers are never written. */
  readonly slices: readonly PlainInput<"EndpointSlice">[];
  /** Fill every slice to this size, from 1 to 1000. @default 100, and 17 in Services of over 100 pods */
  readonly maxEndpointsPerSlice?: number | undefined;
  /** Same as the controller's option. Without it, a Service on a secondary network lists no pod. */
  readonly networkCidrs?: readonly string[] | undefined;
}

/**
 * One request to the API server. The first write to a slice has the resourceVersion of the input as its
 * precondition. A later write to the same slice has none: copy the resourceVersion from the previous response
 * to make it conditional.
 */
export type PlannedWrite = { readonly namespace: string; readonly name: string } & (
  | { readonly verb: "create" | "update"; readonly body: V1EndpointSlice }
  | { readonly verb: "delete"; readonly preconditions: { uid?: string; resourceVersion?: string } }
);

/**
 * Returns the writes that bring a Service's slices to the desired state. Performs no I/O.
 *
 * Send them in order, and plan again if one fails. An endpoint that moves is added to its new slice before it
 * is removed from the old one, so stopping at any point leaves no gap. A Service that selects no pods, by
 * `spec.selector` or the `slicekeeper/selector` annotation, gets no writes.
 *
 * @throws TypeError if an object is malformed, or the Service is invalid.
 */
export function plan(input: PlanInput): PlannedWrite[] {
  const { maxEndpointsPerSlice: maxEndpoints } = input;
  if (maxEndpoints !== undefined)
    parseOption("maxEndpointsPerSlice", createIntegerParser(1, 1000), maxEndpoints);
  const snapshot = buildSnapshot(input);
  const { service } = snapshot.listSubjects().find((inspected) => inspected.service) ?? {};
  if (service?.problem) throw new TypeError(`cannot plan ${getObjectKey(service)}: ${service.problem}`);
  if (!service?.selector) return [];

  const planWrites = () =>
    simulatePodSliceWrites(
      snapshot,
      service,
      snapshot.getManagedSlices(service),
      resolvePacking(maxEndpoints),
    );
  const writes = planWrites();
  // Retained endpoints are withdrawn only after the writes that publish their replacements.
  if (snapshot.hasRetainedEndpoints) {
    snapshot.applyWrites(service, writes);
    writes.push(...planWrites());
  }
  const writtenNames = new Set<string>();
  return writes.map((write) => {
    const isRepeatWrite = writtenNames.has(write.name);
    writtenNames.add(write.name);
    return toPlannedWrite(write, service, isRepeatWrite);
  });
}

function buildSnapshot({ service, pods, nodes, slices, networkCidrs }: PlanInput): PlanSnapshot {
  const snapshot = new PlanSnapshot(
    networkCidrs ? parseOption("networkCidrs", parseCidrs, networkCidrs) : [],
  );
  const addObject = (kind: InspectedKind, object: unknown, location: string): void => {
    try {
      const { bytes, id } = encodePlain(kind, object, service?.metadata?.namespace ?? "default");
      snapshot.add(kind, bytes, id);
    } catch (error) {
      throw new TypeError(`invalid ${location}: ${getErrorMessage(error)}`);
    }
  };
  addObject("Service", service, "service");
  const lists = [
    ["Pod", "pods", pods],
    ["Node", "nodes", nodes],
    ["EndpointSlice", "slices", slices],
  ] as const;
  for (const [kind, field, objects] of lists) {
    if (!Array.isArray(objects)) throw new TypeError(`invalid ${field}: expected an array`);
    for (const [index, object] of objects.entries()) addObject(kind, object, `${field}[${index}]`);
  }
  return snapshot;
}

function toPlannedWrite(write: Write, { namespace }: Service, isRepeatWrite: boolean): PlannedWrite {
  const { name } = write;
  const { metadata, ...content } = decodeObject("EndpointSlice", write.object ?? write.base.bytes);
  if (isRepeatWrite) delete metadata.resourceVersion;
  if (write.verb === "delete") {
    const { uid, resourceVersion } = metadata;
    return { verb: "delete", namespace, name, preconditions: { uid, resourceVersion } };
  }
  // The cast is safe: the types differ only in metadata timestamps, which a write never has.
  return {
    verb: write.verb,
    namespace,
    name,
    body: { metadata, endpoints: [], ...content } as V1EndpointSlice,
  };
}
