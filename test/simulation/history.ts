import type { Plain } from "../../src/api/protobuf/plain.ts";
import type { Kind } from "../../src/client/cluster.ts";
import { parseAddress } from "../../src/testing/server/addresses.ts";
import { getObjectKey, getServiceKey } from "../support/oracle/facts.ts";

/** An object's state from `version` until its next change. */
export interface ObjectState<K extends Kind = Kind> {
  /** Its kind and key. */
  readonly id: string;
  readonly version: number;
  readonly object?: Plain<K>;
  /** True if a client other than a controller wrote it. */
  readonly isUserWritten?: boolean;
}

/** Records every state of every object. */
export class History {
  readonly #states = new Map<string, ObjectState[]>();
  /** The keys of the slices that each Service has ever had, and of the pods that ever had each address. */
  readonly #relatedKeys = new Map<string, Set<string>>();

  record(object: Plain, isDeleted: boolean, isUserWritten: boolean): void {
    const key = object.kind === "Node" ? object.metadata.name : getObjectKey(object);
    const id = `${object.kind} ${key}`;
    const version = Number(object.metadata.resourceVersion);
    this.#getStates(id).push({ id, version, object: isDeleted ? undefined : object, isUserWritten });
    const addToIndex = (indexKey: string) =>
      this.#relatedKeys.set(indexKey, (this.#relatedKeys.get(indexKey) ?? new Set()).add(key));
    if (object.kind === "EndpointSlice") addToIndex(getServiceKey(object));
    if (object.kind === "Pod")
      for (const { ip } of object.status?.podIPs ?? []) addToIndex(parseAddress(ip)?.canonical ?? ip);
  }

  /** Returns the state at `version`, and all later ones. */
  getStatesSince<K extends Kind>(kind: K, key: string, version: number): ObjectState<K>[] {
    const states = this.#getStates(`${kind} ${key}`);
    return states.slice(states.findLastIndex((state) => state.version <= version)) as ObjectState<K>[];
  }

  getLatestObject<K extends Kind>(kind: K, key: string): Plain<K> | undefined {
    return this.getStatesSince(kind, key, Infinity)[0]?.object;
  }

  /** Returns every state of the Service's slices, of any manager, at `version` or later. */
  getServiceSlices(service: string, version = Infinity): Plain<"EndpointSlice">[] {
    return [...(this.#relatedKeys.get(service) ?? [])]
      .flatMap((key) => this.getStatesSince("EndpointSlice", key, version))
      .flatMap(({ object }) => (object && getServiceKey(object) === service ? object : []));
  }

  getPodKeysByAddress(address: string): string[] {
    return [...(this.#relatedKeys.get(address) ?? [])];
  }

  #getStates(id: string): ObjectState[] {
    const states = this.#states.get(id) ?? [{ id, version: 0 }];
    this.#states.set(id, states);
    return states;
  }
}
