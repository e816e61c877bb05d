import { prependMetadata } from "../api/protobuf/codec.ts";
import { decodeMetadata, type Published } from "../api/published.ts";
import type { Service } from "../api/service.ts";
import { getOrCreate } from "../util/multi-map.ts";
import type { DesiredMetadata } from "./metadata.ts";
import { buildCreateMetadata, buildUpdateMetadata, generateSliceNames } from "./metadata.ts";
import type { PlanRequest } from "./plan-request.ts";
import type { SliceEdit } from "./slice-job.ts";

export type Write = {
  readonly kind: "EndpointSlice" | "Endpoints";
  readonly name: string;
  /** Set for a slice: the planned change. */
  readonly edit?: SliceEdit;
} & (
  | { readonly verb: "create"; readonly object: Uint8Array; readonly base: Published | undefined }
  | { readonly verb: "update"; readonly object: Uint8Array; readonly base: Published }
  | { readonly verb: "delete"; readonly object?: undefined; readonly base: Published }
);

interface SliceWriteOptions {
  readonly service: Pick<Service, "namespace" | "name" | "uid">;
  readonly manager: string;
  readonly request: PlanRequest;
  /** The metadata of created and updated slices. If undefined, no slice is created. */
  readonly metadata: DesiredMetadata | undefined;
  readonly isNameTaken: (name: string) => boolean;
  readonly clearsManagedFields?: boolean;
}

const VERB_ORDER = { create: 0, update: 1, delete: 2 };

/**
 * Turns `edits` into writes with names, metadata and preconditions, in the order creates, updates, deletes.
 */
export function buildSliceWrites(edits: readonly SliceEdit[], options: SliceWriteOptions): Write[] {
  const { service, manager, request, metadata, isNameTaken } = options;
  const drainingNames = new Set(request.job.slices.flatMap((slice) => (slice.draining ? slice.name : [])));
  const kind = "EndpointSlice";
  const nameGenerators = new Map<string, Generator<string, never>>();
  const writes: Write[] = [];
  for (const edit of edits) {
    const base = edit.name === null ? undefined : request.bases.get(edit.name);
    if (base && !edit.content) {
      writes.push({ kind, verb: "delete", name: base.name, base, edit });
    } else if (base && edit.content) {
      // A slice that is being drained of its endpoints keeps its stored metadata.
      const desired = drainingNames.has(base.name) ? undefined : metadata;
      const needsFenceAnnotation = base.indeterminate !== undefined && base.uid !== "";
      const meta = buildUpdateMetadata(decodeMetadata(base), desired, needsFenceAnnotation);
      // Once managedFields are cleared the server stops tracking them, which saves a third of its work for an
      // update.
      const shouldClear = options.clearsManagedFields && base.managedFields === "clearable";
      const object = prependMetadata(shouldClear ? { ...meta, managedFields: [{}] } : meta, edit.content);
      writes.push({ kind, verb: base.uid === "" ? "create" : "update", name: base.name, base, object, edit });
    } else if (edit.content && metadata) {
      const createGenerator = () => generateSliceNames(service, manager, edit.family, isNameTaken);
      const name = getOrCreate(nameGenerators, edit.family, createGenerator).next().value;
      const meta = buildCreateMetadata(service.namespace, name, metadata);
      const object = prependMetadata({ ...meta, generateName: `${service.name}-` }, edit.content);
      writes.push({ kind, verb: "create", name, base, object, edit });
    }
  }
  return writes.sort((a, b) => VERB_ORDER[a.verb] - VERB_ORDER[b.verb]);
}

export function buildEndpointsWrite(
  { namespace, name }: Service,
  base: Published | undefined,
  metadata: DesiredMetadata,
  subsets: Uint8Array,
  isRetry: boolean,
): Write {
  const meta = base
    ? buildUpdateMetadata(decodeMetadata(base), metadata, isRetry)
    : buildCreateMetadata(namespace, name, metadata);
  const write = { kind: "Endpoints", name, object: prependMetadata(meta, subsets) } as const;
  return base ? { ...write, verb: "update", base } : { ...write, verb: "create", base };
}
