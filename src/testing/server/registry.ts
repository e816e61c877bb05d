import { isDeepStrictEqual } from "node:util";
import { decodeObject, type Plain } from "../../api/protobuf/plain.ts";
import { type Kind, type Preconditions, RESOURCES, type Ref } from "../../client/cluster.ts";
import { ApiError } from "../../client/errors.ts";
import type { Clock } from "../../util/clock.ts";
import { formatTimestamp } from "../builders.ts";
import { withDefaults } from "./defaults.ts";
import {
  buildStoredObject,
  type EncodedContent,
  encodeContent,
  getChangedFields,
  getStoredContent,
  type Metadata,
  type StoredObject,
  updateManagedFields,
} from "./stored.ts";
import { Table } from "./table.ts";
import { validateObject } from "./validation.ts";

export type ChangeType = "ADDED" | "MODIFIED" | "DELETED";
export type Subscriber<K extends Kind = Kind> = (type: ChangeType, object: Plain<K>, manager: string) => void;
export type NamespacePhase = "active" | "terminating" | "absent";

/** Overrides for metadata that normally only the server sets. */
export type MetadataOverrides = Pick<Metadata, "deletionTimestamp" | "generation">;

export interface AdmissionRequest {
  readonly verb: "create" | "update" | "delete";
  /** A copy that the admission function may mutate. For a delete, the stored object. */
  readonly object: Plain<"EndpointSlice" | "Endpoints">;
  readonly isDryRun: boolean;
}

/** An admission webhook or policy. It mutates the object, or rejects it by throwing an `ApiError`. */
export type Admission = (request: AdmissionRequest) => void;

export interface RegistryWriteOptions {
  readonly overrides?: MetadataOverrides;
  readonly isDryRun?: boolean;
  readonly admissions?: Iterable<Admission>;
}

export const KINDS = Object.keys(RESOURCES) as Kind[];

export function mapKinds<T>(createValue: (kind: Kind) => T): Record<Kind, T> {
  return Object.fromEntries(KINDS.map((kind) => [kind, createValue(kind)])) as Record<Kind, T>;
}

export function getObjectRef({ metadata: { namespace = "", name } }: { metadata: Metadata }): Ref {
  return { namespace, name };
}

/**
 * Implements the API server's write semantics: resourceVersions, generations, preconditions and finalizers.
 */
export class Registry {
  readonly tables: Record<Kind, Table>;
  readonly subscribers = mapKinds(() => new Set<Subscriber>());
  /** The phases of namespaces that are not active. */
  readonly namespaces = new Map<string, NamespacePhase>();
  version = 1;
  readonly #clock: Clock;
  #createdCount = 0;

  constructor(clock: Clock, historyLimit: number) {
    this.#clock = clock;
    this.tables = mapKinds(() => new Table(historyLimit));
  }

  get(kind: Kind, ref: Ref): StoredObject {
    const stored = this.tables[kind].get(ref);
    if (!stored) throw new ApiError(404, "NotFound", `${formatResource(kind, ref)} not found`);
    return stored;
  }

  /** Returns undefined for a dry run, as `update` does. */
  create(object: Plain, manager: string, options: RegistryWriteOptions): StoredObject | undefined {
    const { namespace = "", generateName } = object.metadata;
    this.#assertNamespaceActive(namespace);
    const random = Math.floor(this.#clock.random() * 2 ** 32)
      .toString(16)
      .padStart(8, "0");
    const metadata = {
      ...object.metadata,
      name: object.metadata.name || (generateName ? generateName.slice(0, 58) + random.slice(3) : ""),
      uid: `${random}-0000-4000-8000-${String(++this.#createdCount).padStart(12, "0")}`,
      creationTimestamp: formatTimestamp(this.#clock.now()),
    };
    return this.#write(undefined, { ...object, metadata } as Plain, manager, options);
  }

  update(object: Plain, manager: string, options: RegistryWriteOptions): StoredObject | undefined {
    const ref = getObjectRef(object);
    if (object.kind === "Endpoints" && !this.tables.Endpoints.get(ref)) {
      if (object.metadata.uid) throw createConflictError(object.kind, ref);
      return this.create(object, manager, options);
    }
    const old = this.#getWithPreconditions(object.kind, ref, object.metadata);
    const { uid, creationTimestamp } = old.metadata;
    const metadata = { ...object.metadata, uid, creationTimestamp };
    return this.#write(old, { ...object, metadata } as Plain, manager, options);
  }

  /** Returns the object if a finalizer blocks its removal. */
  delete(
    kind: Kind,
    ref: Ref,
    manager: string,
    preconditions: Partial<Preconditions> = {},
    options: RegistryWriteOptions = {},
  ): StoredObject | undefined {
    const old = this.#getWithPreconditions(kind, ref, preconditions);
    runAdmission("delete", () => decodeObject(kind, old.bytes), options);
    const { finalizers, deletionTimestamp, generation } = old.metadata;
    if (!finalizers?.length) return void this.#remove(kind, old, manager);
    if (deletionTimestamp) return old;
    const metadata = {
      ...old.metadata,
      deletionTimestamp: formatTimestamp(this.#clock.now()),
      generation: generation && generation + 1,
    };
    return this.#commit(kind, "MODIFIED", metadata, getStoredContent(old), manager);
  }

  #write(
    old: StoredObject | undefined,
    requested: Plain,
    manager: string,
    options: RegistryWriteOptions,
  ): StoredObject | undefined {
    const { overrides, isDryRun } = options;
    const object = withDefaults(requested);
    const { kind } = object;
    runAdmission(old ? "update" : "create", () => object, options);
    validateObject(object, old?.addressType);
    if (!old && this.tables[kind].get(getObjectRef(object))) {
      throw new ApiError(
        409,
        "AlreadyExists",
        `${formatResource(kind, getObjectRef(object))} already exists`,
      );
    }
    if (isDryRun) return undefined;
    const content = encodeContent(object);
    const changed = getChangedFields(old, object.metadata, content);
    const incrementsGeneration =
      kind === "EndpointSlice" && (changed.endpoints || changed.otherFields || changed.labels);
    const metadata = {
      ...object.metadata,
      generation:
        overrides?.generation ??
        (incrementsGeneration ? (old?.metadata.generation ?? 0) + 1 : old?.metadata.generation),
      deletionTimestamp: old?.metadata.deletionTimestamp ?? overrides?.deletionTimestamp,
    };
    const resetsManagedFields = metadata.managedFields?.length === 1 && !metadata.managedFields[0]?.manager;
    // An update may supply its own managedFields, as a backup tool does.
    const baseManagedFields =
      (old && !resetsManagedFields && metadata.managedFields) || old?.metadata.managedFields;
    const changesManagedFields = resetsManagedFields
      ? baseManagedFields
      : !isDeepStrictEqual(baseManagedFields, old?.metadata.managedFields);
    if (old && !changed.endpoints && !changed.otherFields && !changed.metadata && !changesManagedFields) {
      const { generation, deletionTimestamp } = old.metadata;
      if (generation === metadata.generation && deletionTimestamp === metadata.deletionTimestamp) return old;
    }
    // A pod with a deletionTimestamp exists until the kubelet deletes it, even without a finalizer.
    if (old && kind !== "Pod" && metadata.deletionTimestamp && !metadata.finalizers?.length) {
      return this.#remove(kind, old, manager);
    }
    if (kind === "EndpointSlice" || kind === "Endpoints") {
      const { apiVersion } = RESOURCES[kind];
      const time = formatTimestamp(this.#clock.now());
      const writer = { manager, operation: "Update", apiVersion, time, fieldsType: "FieldsV1" };
      metadata.managedFields =
        old && (resetsManagedFields || !baseManagedFields)
          ? undefined
          : updateManagedFields(kind, baseManagedFields, writer, changed);
    }
    return this.#commit(kind, old ? "MODIFIED" : "ADDED", metadata, content, manager);
  }

  #remove(kind: Kind, old: StoredObject, manager: string): StoredObject {
    return this.#commit(kind, "DELETED", old.metadata, getStoredContent(old), manager);
  }

  #commit(
    kind: Kind,
    type: ChangeType,
    metadata: Metadata,
    content: EncodedContent,
    manager: string,
  ): StoredObject {
    const version = this.version + 1;
    const object = buildStoredObject(kind, { ...metadata, resourceVersion: String(version) }, content);
    this.version = version;
    const table = this.tables[kind];
    const before = table.get(getObjectRef(object));
    table.commit({ version, at: this.#clock.now(), object, before, deleted: type === "DELETED" });
    if (this.subscribers[kind].size > 0) {
      const plain = decodeObject(kind, object.bytes);
      for (const subscriber of this.subscribers[kind]) subscriber(type, plain, manager);
    }
    return object;
  }

  #getWithPreconditions(kind: Kind, ref: Ref, preconditions: Partial<Preconditions>): StoredObject {
    const stored = this.get(kind, ref);
    for (const field of ["uid", "resourceVersion"] as const) {
      if (preconditions[field] && preconditions[field] !== stored.metadata[field])
        throw createConflictError(kind, ref);
    }
    return stored;
  }

  #assertNamespaceActive(namespace: string): void {
    const phase = this.namespaces.get(namespace);
    if (phase === "absent") throw new ApiError(404, "NotFound", `namespaces "${namespace}" not found`);
    if (phase !== "terminating") return;
    const message = `namespace ${namespace} is being terminated`;
    const causes = [{ reason: "NamespaceTerminating", message, field: "metadata.namespace" }];
    throw new ApiError(403, "Forbidden", message, { causes });
  }
}

function runAdmission(
  verb: AdmissionRequest["verb"],
  getObject: () => Plain,
  { admissions = [], isDryRun = false }: RegistryWriteOptions,
): void {
  for (const admit of admissions) {
    const object = getObject();
    if (object.kind === "EndpointSlice" || object.kind === "Endpoints") admit({ verb, object, isDryRun });
  }
}

function formatResource(kind: Kind, { name }: Ref): string {
  return `${RESOURCES[kind].plural} "${name}"`;
}

function createConflictError(kind: Kind, ref: Ref): ApiError {
  return new ApiError(409, "Conflict", `${formatResource(kind, ref)} has been modified or replaced`);
}
