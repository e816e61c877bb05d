import { copyUnpooled } from "../api/protobuf/codec.ts";
import { decodeObject, type Plain } from "../api/protobuf/plain.ts";
import type {
  Cluster,
  Kind,
  PageEnd,
  PageRequest,
  Preconditions,
  Ref,
  Scope,
  WatchRequest,
} from "../client/cluster.ts";
import { ApiError, ConnectionError } from "../client/errors.ts";
import { type Clock, systemClock } from "../util/clock.ts";
import { Pager } from "./server/pager.ts";
import {
  type Admission,
  getObjectRef,
  KINDS,
  mapKinds,
  type NamespacePhase,
  Registry,
  type Subscriber,
} from "./server/registry.ts";
import type { StoredObject } from "./server/stored.ts";
import { type OnEvent, Watch } from "./server/watch.ts";

export interface MemoryClusterOptions {
  /** @default the system clock */
  clock?: Clock;
  /** The minimum number of changes per kind that are retained for resuming a watch. @default 1000 */
  history?: number;
}

export interface WriteOptions {
  /** The field manager, which is recorded in managedFields and passed to subscribers. @default "kubectl" */
  manager?: string;
  /** Overrides the generation, as restoring a single object from a backup might. */
  generation?: number;
}

const CLIENT_MANAGER = "slicekeeper";
const DEFAULT_MANAGER = "kubectl";

/**
 * An in-memory API server. A controller uses it as a `Cluster`; a test reads and writes plain objects through
 * the synchronous methods. It stores only the fields in slicekeeper's protobuf schema.
 */
export class MemoryCluster implements Cluster {
  readonly clock: Clock;
  readonly #registry: Registry;
  readonly #pager: Pager;
  readonly #watches = new Set<Watch>();
  readonly #admissions = new Set<Admission>();

  constructor({ clock = systemClock, history = 1000 }: MemoryClusterOptions = {}) {
    this.clock = clock;
    this.#registry = new Registry(clock, history);
    this.#pager = new Pager(clock);
  }

  /**
   * Creates or replaces `object`, ignoring its uid and resourceVersion. Also stores status and
   * deletionTimestamp.
   */
  apply(object: Plain, { manager = DEFAULT_MANAGER, generation }: WriteOptions = {}): void {
    const { uid, resourceVersion, ...metadata } = structuredClone(object.metadata);
    const unversioned = { ...object, metadata } as Plain;
    const overrides = { generation, deletionTimestamp: metadata.deletionTimestamp };
    const exists = this.#registry.tables[object.kind].get(getObjectRef(object));
    this.#registry[exists ? "update" : "create"](unversioned, manager, { overrides });
  }

  /** Calls `change` on a copy of an existing object, then applies the copy. */
  edit<K extends Kind>(kind: K, ref: Ref, change: (object: Plain<K>) => void, options?: WriteOptions): void {
    const object = decodeObject(kind, this.#registry.get(kind, ref).bytes);
    change(object);
    this.apply(object as Plain, options);
  }

  /** Deletes an object, if it exists. Finalizers block the removal as usual. */
  remove(kind: Kind, ref: Ref, { manager = DEFAULT_MANAGER }: WriteOptions = {}): void {
    if (this.#registry.tables[kind].get(ref)) this.#registry.delete(kind, ref, manager);
  }

  find<K extends Kind>(kind: K, ref: Ref): Plain<K> | undefined {
    const stored = this.#registry.tables[kind].get(ref);
    return stored && decodeObject(kind, stored.bytes);
  }

  objects<K extends Kind>(kind: K, scope: Scope = {}): Plain<K>[] {
    return this.#registry.tables[kind].select(scope).map(({ bytes }) => decodeObject(kind, bytes));
  }

  /** Much cheaper than `objects`, since nothing is decoded. */
  refs(kind: Kind, scope: Scope = {}): Ref[] {
    return this.#registry.tables[kind].select(scope).map(getObjectRef);
  }

  /** Calls `subscriber` synchronously during each later write. Returns a function that unsubscribes. */
  subscribe<K extends Kind>(kind: K, subscriber: Subscriber<K>): () => void {
    const subscribers = this.#registry.subscribers[kind];
    subscribers.add(subscriber as Subscriber);
    return () => void subscribers.delete(subscriber as Subscriber);
  }

  /**
   * Runs `admission` on a controller's later writes of slices and Endpoints. Returns a function that removes
   * it.
   */
  admit(admission: Admission): () => void {
    this.#admissions.add(admission);
    return () => void this.#admissions.delete(admission);
  }

  /** Sets the phase of `namespace`, which is "active" by default. Its objects are not changed. */
  setNamespace(namespace: string, phase: NamespacePhase): void {
    if (phase === "active") this.#registry.namespaces.delete(namespace);
    else this.#registry.namespaces.set(namespace, phase);
  }

  /** Expires all earlier resourceVersions and all continue tokens. Open watches continue. */
  compact(): void {
    for (const kind of KINDS) this.#registry.tables[kind].compact(this.#registry.version);
    this.#pager.expireAll();
  }

  /**
   * Takes a snapshot, and returns a function that restores it like an etcd restore: resourceVersions
   * decrease, and open watches fail without any event.
   */
  backUp(): () => void {
    const { tables, version } = this.#registry;
    const saved = mapKinds((kind) => tables[kind].select({}));
    return () => {
      for (const kind of KINDS) tables[kind].replaceAll(saved[kind]);
      this.#registry.version = version;
      this.compact();
      for (const watch of this.#watches) watch.end(new ConnectionError("the server restarted"));
    };
  }

  async list(
    kind: Kind,
    page: PageRequest,
    visit: (object: Uint8Array) => void,
    signal?: AbortSignal,
  ): Promise<PageEnd> {
    signal?.throwIfAborted();
    const { tables, version } = this.#registry;
    const takeSnapshot = () => ({ objects: tables[kind].select(page), resourceVersion: String(version) });
    const { objects, ...end } = this.#pager.getPage(page, takeSnapshot);
    for (const { bytes } of objects) visit(bytes);
    return end;
  }

  async get(kind: Kind, ref: Ref, signal?: AbortSignal): Promise<Uint8Array> {
    signal?.throwIfAborted();
    return copyUnpooled(this.#registry.get(kind, ref).bytes);
  }

  /** `onOpen` receives the `Watch`, so that a `FaultyCluster` can inject faults into it. */
  async watch(
    kind: Kind,
    request: WatchRequest,
    onEvent: OnEvent,
    signal: AbortSignal,
    onOpen?: (watch: Watch) => void,
  ): Promise<void> {
    signal.throwIfAborted();
    const watch = new Watch(this.#registry, this.clock, kind, request, onEvent);
    const abort = (): void => watch.end(signal.reason);
    signal.addEventListener("abort", abort);
    this.#watches.add(watch);
    onOpen?.(watch);
    request.onAdmitted?.();
    try {
      await watch.done;
    } finally {
      signal.removeEventListener("abort", abort);
      this.#watches.delete(watch);
    }
  }

  async create(kind: Kind, ref: Ref, bytes: Uint8Array): Promise<Uint8Array> {
    return copyUnpooled((this.#write("create", kind, ref, bytes, false) as StoredObject).bytes);
  }

  async update(kind: Kind, ref: Ref, bytes: Uint8Array): Promise<Uint8Array> {
    return copyUnpooled((this.#write("update", kind, ref, bytes, false) as StoredObject).bytes);
  }

  async dryRun(verb: "create" | "update", kind: Kind, ref: Ref, bytes: Uint8Array): Promise<void> {
    this.#write(verb, kind, ref, bytes, true);
  }

  #write(
    verb: "create" | "update",
    kind: Kind,
    ref: Ref,
    bytes: Uint8Array,
    isDryRun: boolean,
  ): StoredObject | undefined {
    const object = decodeRequestBody(kind, ref, bytes);
    if (verb === "update" && object.metadata.name !== ref.name) throw createMismatchError("name");
    if (verb === "create" && object.metadata.resourceVersion)
      throw new ApiError(500, "", "resourceVersion should not be set on objects to be created");
    return this.#registry[verb](object, CLIENT_MANAGER, { isDryRun, admissions: this.#admissions });
  }

  async delete(kind: Kind, ref: Ref, preconditions: Preconditions): Promise<Uint8Array | undefined> {
    const terminating = this.#registry.delete(kind, ref, CLIENT_MANAGER, preconditions, {
      admissions: this.#admissions,
    });
    return terminating && copyUnpooled(terminating.bytes);
  }
}

function decodeRequestBody(kind: Kind, { namespace }: Ref, bytes: Uint8Array): Plain {
  const object = decodeObject(kind, bytes);
  object.metadata = { namespace, ...object.metadata };
  if (object.metadata.namespace !== namespace) throw createMismatchError("namespace");
  return object;
}

function createMismatchError(field: string): ApiError {
  return new ApiError(400, "BadRequest", `the ${field} of the object does not match the one in the URL`);
}
