import { isDeepStrictEqual } from "node:util";
import { getErrorMessage } from "../util/logger.ts";
import { type Family, getIpFamily } from "./address.ts";
import { getOwnValue } from "./labels.ts";
import { codecs } from "./protobuf/codec.ts";
import type { Identity, StringMap } from "./protobuf/messages.ts";
import { buildSelector, parseSelector, type Selector } from "./selector.ts";
import {
  ANNOTATION_MANAGER,
  NETWORK_ANNOTATION,
  SELECTOR_ANNOTATION,
  SELECTOR_MANAGER,
  TOPOLOGY_HINTS,
  TOPOLOGY_MODE,
} from "./well-known.ts";

export interface ServicePort {
  readonly name: string;
  readonly protocol: string;
  readonly appProtocol: string;
  /** The targetPort: a number, or the name of a container port. */
  readonly target: number | string;
}

export interface Service {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  /** Seconds since the epoch. */
  readonly createdAt: number;
  readonly deleting: boolean;
  readonly labels: StringMap;
  /** True if `spec.selector` is set, even where it is ignored, as on an ExternalName Service. */
  readonly hasSpecSelector: boolean;
  /** The managed-by label value of the slices for its pods, or "" if it selects no pods. */
  readonly manager: string;
  /**
   * From `spec.selector`, or else the selector annotation. Undefined if `manager` is empty or `problem` is
   * set.
   */
  readonly selector: Selector | undefined;
  /** The secondary network whose pod addresses are published, as `NAMESPACE/NAME`, or "". */
  readonly network: string;
  /** The validation error that prevents reconciliation. While this is set, its published objects are left unchanged. */
  readonly problem: string | undefined;
  readonly headless: boolean;
  readonly families: readonly Family[];
  readonly ports: readonly ServicePort[];
  readonly publishNotReady: boolean;
  readonly trafficDistribution: string;
  readonly autoHints: boolean;
}

/** The maximum number of ports that the API server accepts in an EndpointSlice. */
export const MAX_PORTS = 20_000;

/** Returns the `namespace/name` key that the workqueues and the sync state use. */
export function getObjectKey({
  namespace,
  name,
}: {
  readonly namespace: string;
  readonly name: string;
}): string {
  return `${namespace}/${name}`;
}

export function decodeService(bytes: Uint8Array, id: Identity, previous?: Service): Service {
  const { metadata, spec } = codecs.service.decode(bytes);
  const { annotations } = metadata;
  const specSelector = buildSelector(spec?.selector ?? {});
  const clusterIP = spec?.clusterIP ?? "";
  const families = spec?.ipFamilies.length ? spec.ipFamilies : [getIpFamily(clusterIP)];
  const topology = getOwnValue(annotations, TOPOLOGY_HINTS) ?? getOwnValue(annotations, TOPOLOGY_MODE);
  const ports = (spec?.ports ?? []).map(({ name, protocol, appProtocol, port, targetPort }) => ({
    name,
    protocol: protocol || "TCP",
    appProtocol,
    target: targetPort?.strVal || targetPort?.intVal || port,
  }));
  const {
    manager,
    selector,
    network = "",
    problem,
  } = spec?.type === "ExternalName"
    ? NO_SELECTION
    : resolvePodSelection(specSelector, annotations, ports.length);
  const service: Service = {
    namespace: id.namespace,
    name: id.name,
    uid: id.uid,
    createdAt: metadata.creationTimestamp?.seconds ?? 0,
    deleting: metadata.deletionTimestamp !== null,
    labels: { ...metadata.labels },
    hasSpecSelector: specSelector !== undefined,
    manager,
    selector,
    network,
    problem,
    headless: clusterIP === "" || clusterIP === "None",
    families: families.filter((family) => family === "IPv4" || family === "IPv6"),
    ports,
    publishNotReady: spec?.publishNotReadyAddresses ?? false,
    trafficDistribution: spec?.trafficDistribution ?? "",
    autoHints: topology === "Auto" || topology === "auto",
  };
  return previous && isDeepStrictEqual(previous, service) ? previous : service;
}

interface PodSelection {
  readonly manager: string;
  readonly selector?: Selector;
  readonly network?: string;
  readonly problem?: string;
}

const NETWORK_NAME = /^[a-z0-9-]{1,63}\/[a-z0-9.-]{1,253}$/;
const NO_SELECTION: PodSelection = { manager: "" };

function resolvePodSelection(
  specSelector: Selector | undefined,
  annotations: StringMap,
  portCount: number,
): PodSelection {
  const annotation = getOwnValue(annotations, SELECTOR_ANNOTATION);
  if (!specSelector && annotation === undefined) return NO_SELECTION;
  const manager = specSelector ? SELECTOR_MANAGER : ANNOTATION_MANAGER;
  if (portCount > MAX_PORTS)
    return { manager, problem: `it has ${portCount} ports, and a slice holds at most ${MAX_PORTS}` };
  if (specSelector) return { manager, selector: specSelector };
  const network = getOwnValue(annotations, NETWORK_ANNOTATION)?.trim();
  if (network !== undefined && !NETWORK_NAME.test(network))
    return { manager, problem: `its ${NETWORK_ANNOTATION} annotation is not of the form NAMESPACE/NAME` };
  try {
    return { manager, selector: parseSelector(annotation ?? ""), network };
  } catch (error) {
    return {
      manager,
      problem: `its ${SELECTOR_ANNOTATION} annotation is invalid: ${getErrorMessage(error)}`,
    };
  }
}
