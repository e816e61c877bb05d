import { isDeepStrictEqual } from "node:util";
import { canonicalizeIp, getIpFamily } from "./address.ts";
import { Interner } from "./interner.ts";
import { isSameMap } from "./labels.ts";
import { parseAttachments } from "./networks.ts";
import type { Pod } from "./pod.ts";
import { codecs } from "./protobuf/codec.ts";
import { Cursor, createFieldMask } from "./protobuf/cursor.ts";
import type { ContainerPort, Identity, StringMap } from "./protobuf/messages.ts";
import { NETWORK_STATUS } from "./well-known.ts";

export type PodDecoder = (bytes: Uint8Array, id: Identity, previous?: Pod) => Pod;

type MutablePod = { -readonly [Key in keyof Pod]: Pod[Key] };

// Field numbers of Pod and its nested messages, as in protobuf/schema.ts.
const [METADATA, SPEC, STATUS] = [1, 2, 3];
const [DELETION_TIMESTAMP, LABELS, ANNOTATIONS] = [9, 11, 12];
const [CONTAINERS, NODE_NAME, HOSTNAME, SUBDOMAIN, INIT_CONTAINERS] = [2, 10, 16, 17, 20];
const READINESS_GATES = 28;
const [PORTS, RESTART_POLICY] = [6, 24];
const [PHASE, CONDITIONS, POD_IPS] = [1, 2, 12];
const [CONDITION_TYPE, CONDITION_STATUS, LAST_TRANSITION_TIME] = [1, 2, 4];

const POD_FIELDS = createFieldMask(METADATA, SPEC, STATUS);
const METADATA_FIELDS = createFieldMask(DELETION_TIMESTAMP, LABELS);
const ANNOTATION_FIELDS = createFieldMask(ANNOTATIONS);
const SPEC_FIELDS = createFieldMask(
  CONTAINERS,
  NODE_NAME,
  HOSTNAME,
  SUBDOMAIN,
  INIT_CONTAINERS,
  READINESS_GATES,
);
const CONTAINER_FIELDS = createFieldMask(PORTS, RESTART_POLICY);
const STATUS_FIELDS = createFieldMask(PHASE, CONDITIONS, POD_IPS);
const CONDITION_FIELDS = createFieldMask(CONDITION_STATUS, LAST_TRANSITION_TIME);

const NO_LABELS: StringMap = {};
const NO_ATTACHMENTS: Pod["attachments"] = [];
const NO_PORTS: readonly ContainerPort[] = [];

/**
 * Returns a decoder that interns the values that pods share. Labels and ports are looked up by their encoded
 * bytes, and decoded only on a miss. The decoder returns `previous` if the pod is unchanged. It reads
 * secondary networks only if `isIpAllowed` is given.
 */
export function createPodDecoder(isIpAllowed?: (ip: string) => boolean): PodDecoder {
  const strings = new Interner<string>();
  const labelSets = new Interner<StringMap>();
  const portSets = new Interner<readonly ContainerPort[]>();

  function readMetadata(pod: MutablePod, meta: Cursor, object: Uint8Array, previous: Pod | undefined): void {
    let start = 0;
    let end = 0;
    for (let field = meta.next(METADATA_FIELDS); field; field = meta.next(METADATA_FIELDS)) {
      if (field === DELETION_TIMESTAMP) {
        pod.terminating = true;
      } else {
        start ||= meta.start;
        end = meta.end;
      }
    }
    const key = `${pod.namespace} ${meta.bytes.toString("latin1", start, end)}`;
    pod.labels =
      labelSets.get(key) ?? labelSets.intern(key, { ...codecs.metadata.decode(object).metadata.labels });
    if (previous && previous.labels !== pod.labels && isSameMap(previous.labels, pod.labels))
      pod.labels = previous.labels;
  }

  function readSpec(pod: MutablePod, spec: Cursor, previous: Pod | undefined): void {
    // `containers` has a lower field number than `initContainers`, so its ports precede those of sidecars.
    const ports: string[] = [];
    for (let field = spec.next(SPEC_FIELDS); field; field = spec.next(SPEC_FIELDS)) {
      if (field === NODE_NAME) pod.nodeName = internString(spec.readStringReusing(previous?.nodeName));
      else if (field === HOSTNAME) pod.hostname = spec.readStringReusing(previous?.hostname);
      else if (field === SUBDOMAIN) pod.subdomain = spec.readStringReusing(previous?.subdomain);
      else if (field === READINESS_GATES) pod.hasReadinessGates = true;
      else readPorts(ports, spec.enter(), field === CONTAINERS);
    }
    const key = JSON.stringify(ports);
    pod.ports = portSets.get(key) ?? portSets.intern(key, decodeNamedPorts(ports));
    if (
      previous &&
      previous.ports !== pod.ports &&
      JSON.stringify(previous.ports) === JSON.stringify(pod.ports)
    ) {
      pod.ports = previous.ports;
    }
  }

  const internString = (text: string): string => strings.intern(text, text);

  return (bytes, id, previous) => {
    const pod: MutablePod = {
      namespace: previous?.namespace ?? internString(id.namespace),
      name: previous?.name ?? id.name,
      uid: id.uid,
      labels: NO_LABELS,
      ports: NO_PORTS,
      IPv4: "",
      IPv6: "",
      nodeName: "",
      hostname: "",
      subdomain: "",
      ready: false,
      terminating: false,
      hasReadinessGates: false,
      finished: false,
      readyChangedAt: 0,
    };
    const object = new Cursor(bytes);
    for (let field = object.next(POD_FIELDS); field; field = object.next(POD_FIELDS)) {
      if (field === METADATA) readMetadata(pod, object.enter(), bytes, previous);
      else if (field === SPEC) readSpec(pod, object.enter(), previous);
      else readStatus(pod, object.enter(), previous);
    }
    if (isIpAllowed) pod.attachments = readAttachments(bytes, pod.namespace, isIpAllowed, previous);
    return previous && isSamePod(previous, pod) ? previous : pod;
  };
}

function readAttachments(
  object: Uint8Array,
  namespace: string,
  isIpAllowed: (ip: string) => boolean,
  previous: Pod | undefined,
): Pod["attachments"] {
  const meta = new Cursor(object).seek(METADATA).enter();
  while (meta.next(ANNOTATION_FIELDS)) {
    const annotation = meta.enter().seek(1);
    if (!annotation.equals(NETWORK_STATUS)) continue;
    const attachments = parseAttachments(annotation.seek(2).readString(), namespace, isIpAllowed);
    return isDeepStrictEqual(attachments, previous?.attachments) ? previous?.attachments : attachments;
  }
  return NO_ATTACHMENTS;
}

/**
 * Appends the encoded ports of `container` to `ports`. An init container is skipped unless it is a sidecar.
 */
function readPorts(ports: string[], container: Cursor, isRegularContainer: boolean): void {
  const initialLength = ports.length;
  let isIncluded = isRegularContainer;
  for (let field = container.next(CONTAINER_FIELDS); field; field = container.next(CONTAINER_FIELDS)) {
    if (field === PORTS) ports.push(container.bytes.toString("latin1", container.start, container.end));
    else isIncluded ||= container.equals("Always");
  }
  if (!isIncluded) ports.length = initialLength;
}

function decodeNamedPorts(encoded: readonly string[]): ContainerPort[] {
  return encoded
    .map((text) => codecs.containerPort.decode(Buffer.from(text, "latin1")))
    .filter(({ name }) => name !== "")
    .map(({ name, containerPort, protocol }) => ({ name, containerPort, protocol: protocol || "TCP" }));
}

function readStatus(pod: MutablePod, status: Cursor, previous: Pod | undefined): void {
  let hasReadiness = false;
  for (let field = status.next(STATUS_FIELDS); field; field = status.next(STATUS_FIELDS)) {
    if (field === PHASE) {
      pod.finished = status.equals("Succeeded") || status.equals("Failed");
    } else if (field === CONDITIONS) {
      if (!hasReadiness) hasReadiness = readReadiness(pod, status.enter());
    } else {
      const ipField = status.enter().seek(1);
      const ip =
        previous && ipField.equals(previous.IPv4) ? previous.IPv4 : canonicalizeIp(ipField.readString());
      pod[getIpFamily(ip)] ||= ip;
    }
  }
}

/** Copies `condition` into `pod` and returns true if it is the Ready condition. */
function readReadiness(pod: MutablePod, condition: Cursor): boolean {
  if (!condition.seek(CONDITION_TYPE).equals("Ready")) return false;
  for (let field = condition.next(CONDITION_FIELDS); field; field = condition.next(CONDITION_FIELDS)) {
    if (field === CONDITION_STATUS) pod.ready = condition.equals("True");
    else pod.readyChangedAt = condition.enter().seek(1).value % 2 ** 32;
  }
  return true;
}

function isSamePod(a: Pod, b: Pod): boolean {
  return (
    a.ready === b.ready &&
    a.terminating === b.terminating &&
    a.finished === b.finished &&
    a.readyChangedAt === b.readyChangedAt &&
    a.uid === b.uid &&
    a.IPv4 === b.IPv4 &&
    a.IPv6 === b.IPv6 &&
    a.attachments === b.attachments &&
    a.labels === b.labels &&
    a.ports === b.ports &&
    a.nodeName === b.nodeName &&
    a.hostname === b.hostname &&
    a.subdomain === b.subdomain
  );
}
