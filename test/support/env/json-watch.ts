import { createInterface } from "node:readline";
import { sleep } from "../wait.ts";
import type { JsonClient } from "./json-client.ts";

export type EventType = "ADDED" | "MODIFIED" | "DELETED";

interface Item {
  metadata: { name: string; namespace?: string; uid?: string };
}

/** Lists a collection, and adds the `apiVersion` and `kind` that the server omits from each item. */
export async function listJson<T>(
  client: JsonClient,
  path: string,
): Promise<{ resourceVersion: string; items: T[] }> {
  const { apiVersion, kind, metadata, items } = await client.send("GET", path);
  const type = { apiVersion, kind: kind.replace(/List$/, "") };
  return { resourceVersion: metadata.resourceVersion, items: items.map((item: T) => ({ ...type, ...item })) };
}

/**
 * Lists, then watches until stopped, and relists after a server restart. Resolves once the first list has
 * been delivered as ADDED events. `path` must end in a query string, which may be empty.
 */
export async function watchJson<T extends Item>(
  client: JsonClient,
  path: string,
  onEvent: (type: EventType, object: T) => void,
) {
  const abortController = new AbortController();
  const cache = new Map<string, T>();
  const watch = { bytes: 0, objects: () => [...cache.values()], stop: () => abortController.abort() };
  const getKey = ({ metadata }: T) => `${metadata.namespace}/${metadata.name}`;

  function dispatchEvent(type: EventType, object: T) {
    if (type === "DELETED") cache.delete(getKey(object));
    else cache.set(getKey(object), object);
    onEvent(type, object);
  }

  async function relist() {
    const { resourceVersion, items } = await listJson<T>(client, path);
    const unlistedObjects = new Map(cache);
    for (const item of items) {
      const cachedObject = unlistedObjects.get(getKey(item));
      unlistedObjects.delete(getKey(item));
      const hasSameUid = cachedObject?.metadata.uid === item.metadata.uid;
      if (cachedObject && !hasSameUid) dispatchEvent("DELETED", cachedObject);
      if (JSON.stringify(cachedObject) !== JSON.stringify(item))
        dispatchEvent(hasSameUid ? "MODIFIED" : "ADDED", item);
    }
    for (const cachedObject of unlistedObjects.values()) dispatchEvent("DELETED", cachedObject);
    return resourceVersion;
  }

  async function watchFrom(resourceVersion: string) {
    const query = `&watch=true&resourceVersion=${resourceVersion}`;
    const input = await client.open("GET", path + query, undefined, abortController.signal);
    for await (const line of createInterface({ input })) {
      const { type, object } = JSON.parse(line);
      if (type === "ERROR") return void input.destroy();
      watch.bytes += Buffer.byteLength(line) + 1;
      dispatchEvent(type, object);
    }
  }

  async function runWatchLoop(resourceVersion?: string) {
    for (; !abortController.signal.aborted && !client.isClosed(); resourceVersion = undefined) {
      try {
        await watchFrom(resourceVersion ?? (await relist()));
      } catch (error) {
        // Network and API errors have a `code`, and a dropped connection leaves a partial JSON line. Any
        // other error comes from `onEvent`.
        if (!("code" in (error as Error) || error instanceof SyntaxError)) throw error;
      }
      await sleep(100);
    }
  }

  void runWatchLoop(await relist());
  return watch;
}
