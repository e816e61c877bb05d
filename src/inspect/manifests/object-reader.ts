import { canonicalizeIp } from "../../api/address.ts";
import type { PlainInput } from "../../api/protobuf/plain.ts";
import { NETWORK_STATUS } from "../../api/well-known.ts";
import { RESOURCES } from "../../client/cluster.ts";
import { parseBareServiceName, parseOption } from "../../controller/options/parsers.ts";
import { getErrorMessage } from "../../util/logger.ts";
import { encodePlain } from "../encode-plain.ts";
import { DetailedSnapshot } from "../explain/detailed-snapshot.ts";
import { type InspectedKind, KINDS, type Snapshot } from "../snapshot.ts";
import { createObjectCountError, type Document, MAX_OBJECTS } from "./documents.ts";
import { addMissingTemplates, getTemplates, type Template, type Workload } from "./templates.ts";

interface TypedObject {
  readonly apiVersion?: unknown;
  readonly kind?: unknown;
  readonly items?: unknown;
}

/** Adds the objects of parsed documents to a snapshot. */
export class ObjectReader {
  readonly #snapshot: Snapshot;
  readonly #namespace: string;
  /** Undefined unless the snapshot is for `explain`, the only user of templates. */
  readonly #templates: Template[] | undefined;
  #objectCount = 0;
  #hasCustomResources = false;

  /** `namespace` is the default for objects without one. */
  constructor(snapshot: Snapshot, namespace: string) {
    this.#snapshot = snapshot;
    this.#namespace = namespace;
    this.#templates = snapshot instanceof DetailedSnapshot ? [] : undefined;
  }

  /**
   * `location` prefixes errors. The items of a typed list, such as a PodList, get their type from
   * `inherited`.
   */
  read({ value, items: lazyItems }: Document, location: string, inherited: TypedObject = {}): void {
    if (typeof value !== "object" || value === null)
      throw new Error(`${location}: expected a Kubernetes object, as kubectl get -o yaml or -o json prints`);
    if (Array.isArray(value)) {
      let index = 0;
      for (const item of lazyItems ?? value) this.read({ value: item }, `${location}[${index++}]`, inherited);
      return;
    }
    const { apiVersion = inherited.apiVersion, kind = inherited.kind, items } = value as TypedObject;
    // Helm prints a "Pulled" document before the manifests of an OCI chart.
    if (kind === undefined && "Pulled" in value) return;
    if (typeof kind !== "string" || kind === "") throw new Error(`${location}: kind is missing`);
    if (typeof apiVersion !== "string") throw new Error(`${location}: apiVersion is missing`);
    const isList = kind.endsWith("List") && items !== undefined;
    const itemKind = isList ? kind.slice(0, -"List".length) : kind;
    const knownKind = KINDS.find(
      (candidate) => candidate === itemKind && RESOURCES[candidate].apiVersion === apiVersion,
    );
    const typeError = knownKind ? undefined : validateUnknownType(apiVersion, itemKind);
    if (typeError) throw new Error(`${location}: ${typeError}`);
    if (isList) {
      if (knownKind) this.#snapshot.unavailableKinds.delete(knownKind);
      this.read({ value: items ?? [], items: lazyItems }, `${location}, items`, {
        apiVersion,
        kind: itemKind,
      });
      return;
    }
    const { annotations } = (value as PlainInput<"Pod">).metadata ?? {};
    if (this.#templates && /\btest/.test(annotations?.["helm.sh/hook"] ?? "")) return;
    this.#hasCustomResources ||= /\..*(?<!\.k8s\.io)\//.test(apiVersion);
    try {
      if (knownKind) this.#add(knownKind, value);
      else
        this.#addTemplates(
          this.#templates && getTemplates({ ...(value as Workload), kind }, this.#namespace),
        );
    } catch (error) {
      throw new Error(`${location} (${kind}): ${getErrorMessage(error)}`);
    }
  }

  /** Call after the last document. */
  finish(): void {
    if (!this.#templates) return;
    const snapshot = this.#snapshot as DetailedSnapshot;
    snapshot.mayLackTemplates = this.#hasCustomResources && !snapshot.hasKinds("Pod");
    addMissingTemplates(snapshot, this.#templates);
  }

  #add(kind: InspectedKind, object: PlainInput<"Pod">): void {
    const { bytes, id } = encodePlain(kind, kind === "Pod" ? trimPod(object) : object, this.#namespace);
    if (this.#templates && kind === "Pod" && !id.uid && !object.status?.phase && !object.status?.conditions) {
      // Without a uid or status, this is the manifest of a pod that does not exist yet.
      this.#addTemplates([{ bytes, id, labels: object.metadata?.labels ?? {}, isLive: false }]);
      return;
    }
    if (++this.#objectCount > MAX_OBJECTS) throw createObjectCountError();
    if (kind === "Pod") validatePodIPs(object);
    if (kind === "Service") parseOption("metadata.name", parseBareServiceName, id.name);
    this.#snapshot.unavailableKinds.delete(kind);
    this.#snapshot.add(kind, bytes, id);
  }

  #addTemplates(templates: readonly Template[] = []): void {
    this.#objectCount += templates.length;
    if (this.#objectCount > MAX_OBJECTS) throw createObjectCountError();
    this.#templates?.push(...templates);
  }
}

/**
 * Returns an error message if an unknown type is malformed or misspelled. Other API groups may validly reuse
 * a kind, such as Knative's Service.
 */
function validateUnknownType(apiVersion: string, kind: string): string | undefined {
  const [version, name] = [apiVersion, kind].map((text) => JSON.stringify(text.slice(0, 100)));
  if (!/^(v1|[a-z0-9.-]+\/[a-z0-9-]+)$/.test(apiVersion)) return `${version} is not a valid apiVersion`;
  if (!/^[\w-]*$/.test(kind)) return `${name} is not a valid kind`;
  const intendedKind = KINDS.find((candidate) => candidate.toLowerCase() === kind.toLowerCase());
  if (!intendedKind || !/^(v1$|discovery\.k8s\.io\/)/.test(apiVersion)) return undefined;
  return `${name} of ${version} is not read, only ${intendedKind} of ${RESOURCES[intendedKind].apiVersion}`;
}

/** Drops the large unused fields of a pod, which would be encoded but never decoded. */
function trimPod({ metadata, spec, status }: PlainInput<"Pod">): unknown {
  const { name, namespace, uid, labels, deletionTimestamp, annotations } = metadata ?? {};
  const networks = annotations?.[NETWORK_STATUS];
  const trimmedMetadata = {
    name,
    namespace,
    uid,
    labels,
    deletionTimestamp,
    annotations: networks ? { [NETWORK_STATUS]: networks } : undefined,
  };
  const conditions = Array.isArray(status?.conditions) ? status.conditions : [];
  const ready = conditions.find((condition) => condition?.type === "Ready" && condition.status === "True");
  const { phase, podIP, podIPs } = status ?? {};
  return {
    metadata: trimmedMetadata,
    spec,
    status: ready ? { phase, podIP, podIPs, conditions: [ready] } : status,
  };
}

/** Throws if a pod IP is invalid. The API server never stores one, so the diagnosis would be wrong. */
function validatePodIPs({ status }: PlainInput<"Pod">): void {
  const addresses = status?.podIPs?.map(({ ip }) => ip) ?? [status?.podIP];
  const invalidIp = addresses.find((ip) => ip && !canonicalizeIp(ip));
  if (invalidIp)
    throw new Error(
      `its address ${JSON.stringify(invalidIp.slice(0, 40))} is not a valid IP: was the file redacted?`,
    );
}
