import type { Plain } from "../../../src/api/protobuf/plain.ts";
import { type Kind, RESOURCES } from "../../../src/client/cluster.ts";
import { hasCode } from "../../../src/client/errors.ts";
import { createJsonClient } from "./json-client.ts";
import { type EventType, listJson, watchJson } from "./json-watch.ts";

/** Identifies an object. Its `metadata` satisfies this type. */
type Ref = { namespace?: string; name?: string };
type Scope = { namespace?: string; labelSelector?: string; fieldSelector?: string };
type AnyObject = { apiVersion?: string; kind: string; metadata: Ref & { name: string } };
type ObjectOf<K> = K extends Kind ? Plain<K> : AnyObject;

/** A kind that is not listed defaults to the core group, unless the object sets `apiVersion`. */
const KINDS: Record<string, { apiVersion: string; plural?: string }> = {
  ...RESOURCES,
  Deployment: { apiVersion: "apps/v1" },
};

function buildPath(kind: string, { namespace, name }: Ref, apiVersion = KINDS[kind]?.apiVersion ?? "v1") {
  const plural = KINDS[kind]?.plural ?? `${kind.toLowerCase().replace(/y$/, "ie")}s`;
  const root = apiVersion === "v1" ? "/api" : "/apis";
  return [root, apiVersion, namespace && `namespaces/${namespace}`, plural, name].filter(Boolean).join("/");
}

function buildListPath(kind: string, { namespace, ...selectors }: Scope) {
  return `${buildPath(kind, { namespace })}?${new URLSearchParams(selectors)}`;
}

export type Admin = ReturnType<typeof createAdmin>;

/** Returns an administrator's API client that takes and returns plain JSON objects. */
export function createAdmin(url: string, ca: Buffer, token: string) {
  const client = createJsonClient(url, ca, token);
  const { send, close } = client;

  const get = <K extends string>(kind: K, ref: Ref): Promise<ObjectOf<K>> =>
    send("GET", buildPath(kind, ref));

  const create = <T extends AnyObject>(object: T, query = ""): Promise<T> =>
    send("POST", buildPath(object.kind, { ...object.metadata, name: "" }, object.apiVersion) + query, object);

  const patchStatus = <K extends string>(kind: K, ref: Ref, status: object): Promise<ObjectOf<K>> =>
    send("PATCH", `${buildPath(kind, ref)}/status`, { status });

  const remove = (kind: string, ref: Ref, gracePeriodSeconds = 0) =>
    send("DELETE", buildPath(kind, ref), { gracePeriodSeconds });

  return {
    /** Sends a request to an arbitrary path. */
    send,
    close,
    get,
    create,
    patchStatus,
    /** Deletes immediately. With `gracePeriodSeconds`, a scheduled pod stays terminating. */
    delete: remove,

    /** Like `get`, but resolves to undefined if there is no such object. */
    find: <K extends string>(kind: K, ref: Ref) =>
      get(kind, ref).catch((error) => (hasCode(error, 404) ? undefined : Promise.reject(error))),

    list: async <K extends string>(kind: K, scope: Scope = {}) =>
      (await listJson<ObjectOf<K>>(client, buildListPath(kind, scope))).items,

    watch: <K extends string>(
      kind: K,
      scope: Scope,
      onEvent: (type: EventType, object: ObjectOf<K>) => void = () => {},
    ) => watchJson(client, buildListPath(kind, scope), onEvent),

    replace: <T extends AnyObject>(object: T): Promise<T> =>
      send("PUT", buildPath(object.kind, object.metadata, object.apiVersion), object),

    /** Applies a JSON merge patch. */
    patch: <K extends string>(kind: K, ref: Ref, patch: object): Promise<ObjectOf<K>> =>
      send("PATCH", buildPath(kind, ref), patch),

    /** Creates a pod and sets its status. One with a deletionTimestamp is left terminating. */
    async putPod({ status = {}, ...pod }: Plain<"Pod">): Promise<Plain<"Pod">> {
      const { metadata } = await create(pod);
      const running = await patchStatus("Pod", metadata, status);
      return pod.metadata.deletionTimestamp ? remove("Pod", metadata, 3600) : running;
    },

    createNamespace: (name: string, labels = {}) => create({ kind: "Namespace", metadata: { name, labels } }),
  };
}
