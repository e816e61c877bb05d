import { getAddressKey } from "./address.ts";
import { getPortGroupKey } from "./port-group.ts";
import { codecs, copyUnpooled } from "./protobuf/codec.ts";
import { Cursor, createFieldMask } from "./protobuf/cursor.ts";
import type { Identity, Port } from "./protobuf/messages.ts";
import { isUnchanged, type Slice } from "./published.ts";
import * as known from "./well-known.ts";

// Field numbers of EndpointSlice and its nested messages, as in protobuf/schema.ts.
const [METADATA, ENDPOINTS, PORTS, ADDRESS_TYPE] = [1, 2, 3, 4];
const [GENERATION, DELETION_TIMESTAMP, LABELS, OWNER_REFERENCES, MANAGED_FIELDS] = [7, 9, 11, 13, 17];
const OPERATION = 2;
const [OWNER_KIND, OWNER_NAME, OWNER_UID, OWNER_API_VERSION, OWNER_CONTROLLER] = [1, 3, 4, 5, 6];
const [ADDRESSES, TARGET_REF, TARGET_NAME, TARGET_UID] = [1, 4, 3, 4];

const SLICE_FIELDS = createFieldMask(METADATA, ENDPOINTS, PORTS, ADDRESS_TYPE);
const METADATA_FIELDS = createFieldMask(
  GENERATION,
  DELETION_TIMESTAMP,
  LABELS,
  OWNER_REFERENCES,
  MANAGED_FIELDS,
);

type MutableSlice = { -readonly [Key in keyof Slice]: Slice[Key] };

export function decodeSlice(bytes: Uint8Array, id: Identity, previous?: Slice): Slice {
  if (previous && isUnchanged(previous, bytes, id)) return previous;
  const keys: string[] = [];
  const ports: Port[] = [];
  const slice: MutableSlice = {
    namespace: id.namespace,
    name: id.name,
    uid: id.uid,
    resourceVersion: id.resourceVersion,
    bytes: copyUnpooled(bytes),
    deleting: false,
    generation: 0,
    service: "",
    manager: "",
    serviceUid: "",
    controlledBy: undefined,
    managedFields: "none",
    family: "",
    group: "",
    keys,
  };
  const object = new Cursor(bytes);
  for (let field = object.next(SLICE_FIELDS); field; field = object.next(SLICE_FIELDS)) {
    if (field === ENDPOINTS)
      keys.push(readEndpointKey(object.enter(), slice.manager, previous?.keys[keys.length]));
    else if (field === PORTS) ports.push(codecs.slicePort.decode(object.readBytes()));
    else if (field === ADDRESS_TYPE) slice.family = object.readStringReusing("IPv4");
    else readSliceMetadata(slice, object.enter(), previous);
  }
  slice.group = getPortGroupKey(slice.family, ports);
  return slice;
}

function readEndpointKey(endpoint: Cursor, manager: string, previousKey: string | undefined): string {
  if (manager !== known.MIRROR_MANAGER)
    return endpoint.seek(TARGET_REF).enter().seek(TARGET_NAME).readStringReusing(previousKey);
  const ip = endpoint.seek(ADDRESSES).readString();
  return getAddressKey(ip, endpoint.seek(TARGET_REF).enter().seek(TARGET_UID).readString());
}

function readSliceMetadata(slice: MutableSlice, meta: Cursor, previous: Slice | undefined): void {
  for (let field = meta.next(METADATA_FIELDS); field; field = meta.next(METADATA_FIELDS)) {
    if (field === GENERATION) slice.generation = meta.value;
    else if (field === DELETION_TIMESTAMP) slice.deleting = true;
    else if (field === LABELS) {
      const label = meta.enter().seek(1);
      if (label.equals(known.SERVICE_NAME))
        slice.service = label.seek(2).readStringReusing(previous?.service);
      else if (label.equals(known.SLICE_MANAGED_BY))
        slice.manager = label.seek(2).readStringReusing(known.SELECTOR_MANAGER);
    } else if (field === MANAGED_FIELDS) {
      const isNeeded = slice.managedFields === "needed" || meta.enter().seek(OPERATION).equals("Apply");
      slice.managedFields = isNeeded ? "needed" : "clearable";
    } else readOwner(slice, meta.enter(), previous);
  }
}

function readOwner(slice: MutableSlice, owner: Cursor, previous: Slice | undefined): void {
  const kind = owner.seek(OWNER_KIND).readStringReusing("Service");
  if (kind !== "Service" && kind !== "Endpoints") return;
  const hasServiceName = owner.seek(OWNER_NAME).equals(slice.service);
  const uid = owner.seek(OWNER_UID).readStringReusing(previous?.serviceUid);
  if (!owner.seek(OWNER_API_VERSION).equals("v1")) return;
  if (kind === "Service") slice.serviceUid ||= uid;
  if (hasServiceName && owner.seek(OWNER_CONTROLLER).value) slice.controlledBy = kind;
}
