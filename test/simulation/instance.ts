import { Registry } from "prom-client";
import { decodeIdentity } from "../../src/api/protobuf/identity.ts";
import { decodeObject } from "../../src/api/protobuf/plain.ts";
import type { Cluster, Kind, Ref } from "../../src/client/cluster.ts";
import { BackendStore } from "../../src/controller/backend-store.ts";
import { Manager } from "../../src/controller/manager.ts";
import { resolveOptions } from "../../src/controller/options/flags.ts";
import type { Options } from "../../src/controller/options/options.ts";
import type { SyncEvents } from "../../src/controller/reporter.ts";
import type { Sizes } from "../../src/controller/settings.ts";
import { packJob, runPackedJob, unpack } from "../../src/planner/pool/serialization.ts";
import type { WorkerThreads } from "../../src/planner/pool/threads.ts";
import { type Fault, FaultyCluster, type MemoryCluster, type Request } from "../../src/testing/index.ts";
import type { OnEvent } from "../../src/testing/server/watch.ts";
import { sleep } from "../../src/util/clock.ts";
import { Emitter } from "../../src/util/emitter.ts";
import { getErrorMessage, guardLogger } from "../../src/util/logger.ts";
import { getCopies, type PublishedObject } from "./endpoint-facts.ts";
import type { WriterState } from "./endpoint-tracker.ts";
import { Freezer } from "./freezer.ts";

export type { Sizes };

/** The limit of syncs at one virtual instant. A loop in which no time passes would otherwise hang the run. */
const MAX_SYNCS_PER_INSTANT = 5000;
const DEFECT_LOG_PATTERN =
  /worker failed|unreadable|Cannot read|is not a function|not iterable|aborted|unexpected exception|cannot enqueue|bulk comparison failed|cache listener threw/;

export interface InstanceContext {
  readonly cluster: MemoryCluster;
  readonly options: Options;
  readonly sizes: Sizes | undefined;
  readonly trace: ((text: string) => void) | undefined;
  pickFault(request: Request, instance: Instance): Fault;
  /** Called just before a write of a slice or an Endpoints reaches the cluster. */
  onWrite(author: WriterState, request: Request): void;
  onDefect(text: string): void;
  /** Runs inside each call of the host's logger and listeners, and may throw. */
  onCallback?(callback: "logger" | "syncListener" | "asyncListener"): void;
}

export function isWrite({ verb, kind }: Request): boolean {
  return kind.startsWith("Endpoint") && (verb === "create" || verb === "update" || verb === "delete");
}

/** One process: the real controller, with its own fault-injecting client of the cluster. */
export class Instance extends FaultyCluster {
  readonly name: string;
  readonly controller: Manager;
  readonly freezer: Freezer;
  readonly lists = new BackendStore();
  /** The kinds of which the cluster has served it a list. */
  readonly listedKinds = new Set<Kind>();
  /** The resourceVersion that its watch of each kind has reached. */
  readonly #watchVersions = new Map<Kind, number>();
  /** The body of the create or update that is being sent. */
  #body: Uint8Array = new Uint8Array();

  constructor(name: string, context: InstanceContext) {
    super(context.cluster);
    this.freezer = new Freezer(context.cluster.clock);
    const { clock } = this.freezer;
    const { trace } = context;
    const writerByRequest = new WeakMap<Request, Omit<WriterState, "isAbandoned">>();
    const addressesByObject = new Map<string, readonly string[]>();
    let pendingWrites: { kind: Kind; version: number; until: number }[] = [];
    this.name = name;

    this.fault = (request) => {
      const fault = context.pickFault(request, this);
      trace?.(`${name} sends ${formatRequest(request)} ${JSON.stringify(fault)}`);
      if (!isWrite(request)) return fault;
      const { kind, ref } = request;
      // Until a write has a response, a watch event on its object cannot be distinguished from the write's
      // own event.
      pendingWrites = pendingWrites.filter(({ until }) => until >= clock.now());
      const getObservedVersion = (watchedKind: Kind): number =>
        Math.min(
          this.#watchVersions.get(watchedKind) ?? 0,
          ...pendingWrites.flatMap((write) => (write.kind === watchedKind ? write.version : [])),
        );
      const observedVersions = {
        EndpointSlice: getObservedVersion("EndpointSlice"),
        Endpoints: getObservedVersion("Endpoints"),
        Service: getObservedVersion("Service"),
      };
      const objectId = `${kind} ${ref.namespace}/${ref.name}`;
      const earlierAddresses = addressesByObject.get(objectId) ?? [];
      writerByRequest.set(request, { name, observedVersions, indeterminateAddresses: earlierAddresses });
      if (request.verb !== "delete" && (fault.loseReplyAfterMs !== undefined || (fault.refuse ?? 0) >= 500)) {
        const copies = [...getCopies(decodeObject(kind, this.#body) as PublishedObject).values()];
        addressesByObject.set(objectId, [
          ...new Set([...earlierAddresses, ...copies.map(({ address }) => address)]),
        ]);
      }
      const { delayMs = 0, replyMs = 0, loseReplyAfterMs = delayMs + replyMs } = fault;
      const until = clock.now() + loseReplyAfterMs;
      pendingWrites.push({ kind, version: this.#watchVersions.get(kind) ?? 0, until });
      return fault;
    };
    this.onArrival = (request, { delayMs = 0, loseReplyAfterMs = Infinity }) => {
      const author = writerByRequest.get(request);
      if (author) context.onWrite({ ...author, isAbandoned: loseReplyAfterMs <= delayMs }, request);
    };
    this.onServed = (request, error) => {
      if (!error && request.verb === "list") this.listedKinds.add(request.kind);
      if (error) trace?.(`${name} gets an error for ${formatRequest(request)}: ${getErrorMessage(error)}`);
      if (/is invalid|does not match|should not be set/.test(getErrorMessage(error)))
        context.onDefect(getErrorMessage(error));
    };

    const log = (fields: object, message: string): void => {
      // The identity in an election is random, and a seed must replay exactly.
      const text = `${message} ${JSON.stringify({ ...fields, identity: undefined })}`;
      trace?.(`${name} logs ${text}`);
      // The controller retries after its own exceptions, which would hide them. A stop must not be logged as
      // a failure either.
      if (DEFECT_LOG_PATTERN.test(text)) context.onDefect(text);
      context.onCallback?.("logger");
    };
    const logger = guardLogger({ debug: log, info: log, warn: log, error: log });
    const eventTypes = ["write", "sync", "error"] as const;
    const emitter = new Emitter<SyncEvents>(eventTypes, logger);
    for (const type of context.onCallback ? eventTypes : []) {
      emitter.on(type, () => context.onCallback?.("syncListener"));
      emitter.on(type, async () => context.onCallback?.("asyncListener"));
    }
    // Simulates worker threads: jobs use the same serialization, and events keep arriving while they run.
    const threads: WorkerThreads = {
      async run(job) {
        const packed = packJob(job);
        await sleep(clock, 20 * clock.random());
        return unpack(runPackedJob(packed));
      },
      async close() {},
    };
    let syncs = { at: 0, count: 0 };
    const settings = resolveOptions(context.options);
    this.controller = new Manager(
      { ...settings, sizes: context.sizes ?? settings.sizes },
      {
        cluster: this.#trackWatchVersions(this.freezer.wrapCluster(this)),
        clock,
        logger,
        registry: new Registry(),
        emit(type, event) {
          emitter.emit(type, event);
          if (type !== "sync") return;
          syncs = { at: clock.now(), count: syncs.at === clock.now() ? syncs.count + 1 : 1 };
          if (syncs.count > MAX_SYNCS_PER_INSTANT)
            throw new Error(`${name} ran over ${MAX_SYNCS_PER_INSTANT} syncs at one instant`);
        },
        threads,
        backendStore: this.lists,
      },
    );
  }

  override create(kind: Kind, ref: Ref, object: Uint8Array): Promise<Uint8Array> {
    this.#body = object;
    return super.create(kind, ref, object);
  }

  override update(kind: Kind, ref: Ref, object: Uint8Array): Promise<Uint8Array> {
    this.#body = object;
    return super.update(kind, ref, object);
  }

  #trackWatchVersions(cluster: Cluster): Cluster {
    const watch: Cluster["watch"] = (kind, request, onEvent, signal) => {
      if (!kind.startsWith("Endpoint") && kind !== "Service")
        return cluster.watch(kind, request, onEvent, signal);
      this.#watchVersions.set(kind, Number(request.resourceVersion));
      const trackEvent: OnEvent = (type, bytes) => {
        this.#watchVersions.set(kind, Number(decodeIdentity(bytes).resourceVersion));
        onEvent(type, bytes);
      };
      return cluster.watch(kind, request, trackEvent, signal);
    };
    return { ...cluster, watch };
  }
}

export function formatRequest({ verb, kind, ref: { namespace, name, labelSelector } }: Request): string {
  return [verb, kind, [namespace, name].filter(Boolean).join("/"), labelSelector].filter(Boolean).join(" ");
}
