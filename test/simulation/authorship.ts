/** Determines from managedFields who wrote an Endpoints. */
import type { Plain } from "../../src/api/protobuf/plain.ts";
import { BUILT_IN } from "./built-in.ts";

const isControllerEntry = ({ manager }: { manager?: string }): boolean =>
  manager === "slicekeeper" || manager === BUILT_IN.manager;

export function isGenerated({ metadata }: Plain): boolean {
  return metadata.managedFields?.every(isControllerEntry) ?? false;
}

/**
 * Returns true if only controllers own `subsets`, as when a controller has overwritten a user's Endpoints.
 */
export function hasGeneratedSubsets(object: Plain): boolean {
  const writers = object.metadata.managedFields?.filter(({ fieldsV1 = {} }) => "f:subsets" in fieldsV1);
  return writers?.length ? writers.every(isControllerEntry) : isGenerated(object);
}
