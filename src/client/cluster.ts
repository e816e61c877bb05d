import type { Kind } from "../api/protobuf/kinds.ts";

export { type Kind, RESOURCES } from "../api/protobuf/kinds.ts";

/** Identifies an object. `namespace` is empty for a Node. */
export interface Ref {
  readonly namespace: string;
  readonly name: string;
}

/** Filters a list or a watch. An absent or empty field matches everything. */
export interface Scope {
  readonly namespace?: string;
  readonly name?: string;
  readonly labelSelector?: string;
}

export interface PageRequest extends Scope {
  readonly limit: number;
  readonly continue?: string;
  /**
   * Pass the same object for every page of a list that is read to its end. The client may then prefetch
   * pages.
   */
  readonly partOf?: object;
}

export interface PageEnd {
  /** The resourceVersion of the list's snapshot, which is the same on every page. */
  readonly resourceVersion: string;
  /** Empty on the last page. */
  readonly continue: string;
}

export interface WatchRequest extends Scope {
  readonly resourceVersion: string;
  /** The server sends a final bookmark and closes the watch after this timeout. */
  readonly timeoutSeconds: number;
  /**
   * Called when the server has admitted the watch request. If it is not called, the first event implies
   * admission.
   */
  readonly onAdmitted?: () => void;
  /**
   * Called when the connection starts draining, for example before a server shutdown. The watch is still
   * open.
   */
  readonly onDraining?: () => void;
}

export type WatchEventType = "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";

/** An RBAC permission: a verb on a kind. */
export interface Right extends Pick<Scope, "namespace" | "name"> {
  readonly verb: "list" | "watch" | "create" | "update" | "delete";
  readonly kind: Kind;
}

export interface Preconditions {
  readonly uid: string;
  readonly resourceVersion: string;
}

/**
 * The Kubernetes API operations that the controller uses. Objects are protobuf messages without the `k8s\0`
 * envelope. Bytes passed to a callback are valid only during that call; returned bytes belong to the caller.
 *
 * Every method except `watch` has a timeout. An error response rejects with an `ApiError`. After any other
 * rejection, a write is indeterminate.
 */
export interface Cluster {
  /**
   * Reads one page of a consistent list, and calls `visit` for each object once the whole page has arrived.
   * Unlike `get`, a list by name returns a resourceVersion for a missing object too.
   */
  list(
    kind: Kind,
    page: PageRequest,
    visit: (object: Uint8Array) => void,
    signal?: AbortSignal,
  ): Promise<PageEnd>;

  /**
   * Reads the current state of one object, and rejects with 404 if it does not exist. A GET never waits for
   * the server's watch cache. Without this method, single objects are read with `list`.
   */
  get?(kind: Kind, ref: Ref, signal?: AbortSignal): Promise<Uint8Array>;

  /** Resolves when the server closes the watch. Rejects on an ERROR event, a broken stream or an abort. */
  watch(
    kind: Kind,
    request: WatchRequest,
    onEvent: (type: WatchEventType, object: Uint8Array) => void,
    signal: AbortSignal,
  ): Promise<void>;

  create(kind: Kind, ref: Ref, object: Uint8Array): Promise<Uint8Array>;

  /** The uid and resourceVersion in `object` are the preconditions of the update. */
  update(kind: Kind, ref: Ref, object: Uint8Array): Promise<Uint8Array>;

  /** Resolves to the object if a finalizer delays its deletion. */
  delete(kind: Kind, ref: Ref, preconditions: Preconditions): Promise<Uint8Array | undefined>;

  /**
   * Sends the write as a server-side dry run. Without this method, the controller cannot determine which
   * endpoints admission rejects.
   */
  dryRun?(verb: "create" | "update", kind: Kind, ref: Ref, object: Uint8Array): Promise<void>;

  /**
   * Returns true if the client has the permission `right`. Without this method, a missing permission is
   * detected on first use.
   */
  may?(right: Right, signal: AbortSignal): Promise<boolean>;

  /** The versions of API `group` that serve `resource`, according to discovery. */
  getServedVersions?(group: string, resource: string, signal: AbortSignal): Promise<string[]>;

  /** Returns false only if the server reports that the namespace `name` does not exist. */
  mayHaveNamespace?(name: string): Promise<boolean>;

  /**
   * Returns true if the server is not ready yet. It denies all requests until it has loaded the RBAC roles.
   */
  isStarting?(signal: AbortSignal): Promise<boolean>;
}
