import { Cursor, createFieldMask } from "./cursor.ts";
import type { Identity } from "./messages.ts";

const [NAME, NAMESPACE, UID, RESOURCE_VERSION] = [1, 3, 5, 6];
const IDENTITY_FIELDS = createFieldMask(NAME, NAMESPACE, UID, RESOURCE_VERSION);

/**
 * Decodes only the identifying metadata of `object`, which suffices to recognize the watch event of a write.
 */
export function decodeIdentity(object: Uint8Array): Identity {
  const id = { name: "", namespace: "", uid: "", resourceVersion: "" };
  const meta = new Cursor(object).seek(1).enter();
  for (let field = meta.next(IDENTITY_FIELDS); field; field = meta.next(IDENTITY_FIELDS)) {
    if (field === NAME) id.name = meta.readString();
    else if (field === NAMESPACE) id.namespace = meta.readString();
    else if (field === UID) id.uid = meta.readString();
    else id.resourceVersion = meta.readString();
  }
  return id;
}
