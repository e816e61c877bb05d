import { decodeIdentity } from "../api/protobuf/identity.ts";
import { type Kind, RESOURCES, type Ref, type Scope } from "../client/cluster.ts";
import { hasCode, isAccessDenied } from "../client/errors.ts";
import type { Cache } from "./cache.ts";
import type { InformerContext } from "./context.ts";
import { listAll } from "./list.ts";
import { isNewerVersion } from "./resource-version.ts";
import { Store } from "./store.ts";

/** A read cannot be applied to the cache because a relist or a write is in progress. The caller retries. */
export class CacheBusyError extends Error {}

/**
 * What to read: one object by `name`, the matches of `labelSelector`, a namespace, or with `namespace` "" the
 * cluster.
 */
export interface ReadScope<T> extends Scope {
  readonly namespace: string;
  /** `labelSelector` as a predicate on records. */
  readonly matches?: (record: T) => boolean;
}

export interface RefreshResult {
  readonly version: string;
  /** Cached matches of the selector that the read did not return. Each was either deleted or relabelled. */
  readonly unmatched: readonly Ref[];
}

interface ReaderOptions<T extends Ref> {
  readonly kind: Kind;
  readonly cache: Cache<T>;
  readonly scope: Scope;
  readonly filter: (ref: Ref) => boolean;
  /** Called when the server's resourceVersion has decreased, as after an etcd restore. */
  readonly onRestored: () => void;
}

/** Updates part of an informer's cache with a consistent read, without waiting for the watch. */
export class ConsistentReader<T extends Ref> {
  readonly kind: Kind;
  readonly #context: InformerContext;
  readonly #options: ReaderOptions<T>;
  /** The cache's `listCount` when RBAC denied a GET. GET is not tried again until the next list. */
  #getDeniedAtListCount: number | undefined;

  constructor(context: InformerContext, options: ReaderOptions<T>) {
    this.kind = options.kind;
    this.#context = context;
    this.#options = options;
  }

  /**
   * Returns the server's current resourceVersion. It lists a single name, which costs the server one lookup.
   */
  fetchResourceVersion(): Promise<string> {
    const { namespace = "default", name = "slicekeeper" } = this.#options.scope;
    return this.#read({ namespace: this.kind === "Node" ? "" : namespace, name }, () => "stop");
  }

  /**
   * Refreshes the object `ref` with a GET, which does not wait for the server's watch cache. Returns false if
   * the caller must use `refresh` instead: GET is unavailable, or the result needs the server's
   * resourceVersion, which only a LIST returns.
   */
  async refreshWithGet(ref: Ref): Promise<boolean> {
    const { cluster, signal } = this.#context;
    const { cache, filter } = this.#options;
    const { listCount } = cache;
    if (!cluster.get || this.#getDeniedAtListCount === listCount) return false;
    const recordBefore = cache.get(ref.namespace, ref.name);
    let bytes: Uint8Array;
    try {
      bytes = await cluster.get(this.kind, ref, signal);
    } catch (error) {
      if (hasCode(error, 403) && isAccessDenied(error)) this.#getDeniedAtListCount = listCount;
      if (hasCode(error, 403, 404)) return false;
      throw error;
    }
    if (cache.listCount !== listCount || !cache.hasSynced) throw this.#buildRelistError();
    const id = decodeIdentity(bytes);
    if (!filter(id)) return true;
    if (cache.isBehind(id, id.resourceVersion)) {
      cache.applyRead(id, id.resourceVersion, bytes);
      return true;
    }
    // The cache has passed this version. If it held another state throughout the GET, etcd may be restored.
    return cache.get(ref.namespace, ref.name) !== recordBefore || !cache.differsFromLatest(id, bytes);
  }

  async refresh(readScope: ReadScope<T>): Promise<RefreshResult> {
    const { cache, filter, scope } = this.#options;
    const { namespace, name, labelSelector, matches } = readScope;
    // A second list of the whole kind would only slow down the running one.
    if (cache.isListing && !namespace && !name && !labelSelector) throw this.#buildRelistError();
    const found = new Store<true>();
    const requestScope = { namespace: namespace || scope.namespace, name, labelSelector };
    const version = await this.#read(requestScope, (objects, version) => {
      if (!cache.hasSynced) throw this.#buildRelistError();
      // A watch that has reached `version` has already delivered everything in this read.
      if (cache.hasReached(version)) return "stop";
      for (const bytes of objects) {
        const id = decodeIdentity(bytes);
        found.set(id, true);
        if (filter(id)) cache.applyRead(id, version, bytes);
      }
      return "continue";
    });
    if (cache.hasReached(version)) return { version, unmatched: [] };

    const cached = name
      ? [{ namespace, name }]
      : [...(matches ? cache.records.values(namespace) : cache.listRefs(namespace))];
    const absent = cached.filter((ref) => !found.get(ref.namespace, ref.name));
    if (!name) cache.recordListRead(namespace, { version, matches });
    if (matches) return { version, unmatched: (absent as T[]).filter(matches) };
    for (const ref of absent) cache.applyRead(ref, version, undefined);
    return { version, unmatched: [] };
  }

  #read(
    scope: Scope,
    onPage: (objects: Uint8Array[], version: string) => "continue" | "stop",
  ): Promise<string> {
    const { cluster, signal } = this.#context;
    const { cache, onRestored } = this.#options;
    const { newestVersion: knownVersion, listCount } = cache;
    const page: Uint8Array[] = [];
    const afterPage = (version: string): "continue" | "stop" => {
      // The relist may reflect a restored etcd while this read reflects the history before the restore.
      if (cache.listCount !== listCount) throw this.#buildRelistError();
      if (!isNewerVersion(knownVersion, version)) return onPage(page.splice(0), version);
      onRestored();
      throw new CacheBusyError(
        `the resourceVersion of ${RESOURCES[this.kind].plural} decreased from ${knownVersion} to ${version}`,
      );
    };
    return listAll(cluster, this.kind, scope, (bytes) => page.push(Buffer.from(bytes)), signal, afterPage);
  }

  #buildRelistError(): CacheBusyError {
    return new CacheBusyError(`a relist of ${RESOURCES[this.kind].plural} is in progress`);
  }
}
