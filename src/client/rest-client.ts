import { X509Certificate } from "node:crypto";
import { codecs } from "../api/protobuf/codec.ts";
import {
  createEnvelopeEncoder,
  encodeDeleteOptions,
  readStatus,
  readWatchEvent,
  unwrap,
  unwrapKind,
} from "../api/protobuf/envelope.ts";
import { FrameReader } from "../api/protobuf/frames.ts";
import { type Logger, silentLogger } from "../util/logger.ts";
import { getOrCreate } from "../util/multi-map.ts";
import { sanitizeLine } from "../util/text.ts";
import { CredentialSource } from "./auth/credentials.ts";
import { applyImpersonation, type Impersonation, resolveTarget } from "./auth/kubeconfig.ts";
import type { KubeConfigLike } from "./auth/kubeconfig-like.ts";
import {
  type Cluster,
  type Kind,
  type PageEnd,
  type PageRequest,
  type Preconditions,
  RESOURCES,
  type Ref,
  type Right,
  type WatchEventType,
  type WatchRequest,
} from "./cluster.ts";
import { createStatusError } from "./error-response.ts";
import { hasCode, isTransient } from "./errors.ts";
import { MAX_OBJECT_BYTES } from "./limits.ts";
import { PageReader } from "./pager.ts";
import { buildCollectionPath, buildObjectPath, buildQueryPath } from "./paths.ts";
import { Session } from "./session.ts";
import { BufferedBody } from "./transport/body.ts";
import type { Destination, Request } from "./transport/exchange.ts";
import { Transport } from "./transport/transport.ts";
import { createWarningLogger } from "./warnings.ts";

export type { KubeConfigLike };

export interface ConnectOptions extends Impersonation, Pick<Destination, "onResult"> {
  /**
   * A file path or a client-node KubeConfig. Defaults to kubectl's search order, then the in-cluster config.
   */
  readonly kubeconfig?: string | KubeConfigLike;
  readonly context?: string;
  readonly logger?: Logger;
  /**
   * Requests gzip-compressed lists, as kubectl does. On a fast network, compression costs more than it saves.
   */
  readonly compress?: boolean;
  /** Aborting this signal closes the client and kills a running exec plugin. */
  readonly signal?: AbortSignal;
}

/** A `Cluster` that is backed by a real Kubernetes API server. */
export interface ApiServer extends Cluster {
  readonly url: string;
  /** The context's namespace, or "default". */
  readonly namespace: string;
  /** When the client certificate expires, in milliseconds since the epoch, if there is one. */
  readonly certificateExpiry: number | undefined;
  /**
   * Sends a JSON request, for commands that need fields outside the protobuf schema. PATCH uses a JSON merge
   * patch.
   */
  requestJson<T>(method: Request["method"], path: string, body?: object): Promise<T>;
  /** Aborts all requests and closes all connections. */
  close(): void;
}

/** Loads the kubeconfig and the credentials. No connection is opened until the first request. */
export async function connect(options: ConnectOptions = {}): Promise<ApiServer> {
  const { kubeconfig, context, logger = silentLogger, compress = false, signal, onResult } = options;
  const target = applyImpersonation(resolveTarget(kubeconfig, context), options);
  const hostConfig = typeof kubeconfig === "object" ? kubeconfig : undefined;
  const source = new CredentialSource(target, { hostConfig, logger, signal });
  const credentials = await source.read();
  signal?.throwIfAborted();
  const gzip = compress && !target.cluster.disableCompression;
  const transport = new Transport(target, credentials, {
    gzip,
    onWarnings: createWarningLogger(logger),
    onResult,
  });
  const session = new Session(transport, source, credentials, logger);
  signal?.addEventListener("abort", () => session.close(), { once: true });
  return new RestClient(session, target.url, target.namespace);
}

const EVENT_TYPES: ReadonlySet<string> = new Set(["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]);

const wrap = Object.fromEntries(
  Object.entries(RESOURCES).map(([kind, { apiVersion }]) => [kind, createEnvelopeEncoder(apiVersion, kind)]),
) as Record<Kind, ReturnType<typeof createEnvelopeEncoder>>;
const wrapDeleteOptions = createEnvelopeEncoder("meta.k8s.io/v1", "DeleteOptions");
const wrapReview = createEnvelopeEncoder("authorization.k8s.io/v1", "SelfSubjectAccessReview");
const ACCESS_REVIEW_PATH = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

class RestClient implements ApiServer {
  readonly url: string;
  readonly namespace: string;
  readonly #session: Session;
  readonly #readers = new WeakMap<object, PageReader>();

  constructor(session: Session, url: string, namespace: string) {
    this.#session = session;
    this.url = url;
    this.namespace = namespace;
  }

  list(
    kind: Kind,
    page: PageRequest,
    visit: (object: Uint8Array) => void,
    signal?: AbortSignal,
  ): Promise<PageEnd> {
    const createReader = (): PageReader => new PageReader(this.#session);
    const reader = page.partOf ? getOrCreate(this.#readers, page.partOf, createReader) : createReader();
    return reader.read(kind, page, visit, signal);
  }

  /** Uses the connections of writes, so that the response does not queue behind the pages of a list. */
  async get(kind: Kind, ref: Ref, signal?: AbortSignal): Promise<Uint8Array> {
    const path = buildObjectPath(kind, ref);
    return unwrapKind(kind, await this.#sendRequest({ pool: "writes", method: "GET", path, signal }));
  }

  async watch(
    kind: Kind,
    request: WatchRequest,
    onEvent: (type: WatchEventType, object: Uint8Array) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const path = buildQueryPath(kind, request, {
      watch: "true",
      allowWatchBookmarks: "true",
      resourceVersion: request.resourceVersion,
      timeoutSeconds: Math.ceil(request.timeoutSeconds),
    });
    const frames = new FrameReader(MAX_OBJECT_BYTES, (frame) => {
      // `onEvent` may have aborted `signal` while the chunk still contains frames.
      signal.throwIfAborted();
      const { type, body } = readWatchEvent(frame);
      if (type === "ERROR") throw createStatusError(readStatus(body));
      if (!EVENT_TYPES.has(type)) throw new Error("a watch event has an unknown type");
      onEvent(type as WatchEventType, unwrapKind(kind, body));
    });
    const { onAdmitted, onDraining } = request;
    await this.#session.send(
      { pool: "watches", method: "GET", path, signal, onAdmitted, onDraining },
      frames,
    );
    frames.end();
  }

  async create(kind: Kind, ref: Ref, object: Uint8Array): Promise<Uint8Array> {
    return unwrapKind(
      kind,
      await this.#write(kind, "POST", buildCollectionPath(kind, ref.namespace), wrap[kind](object)),
    );
  }

  async update(kind: Kind, ref: Ref, object: Uint8Array): Promise<Uint8Array> {
    return unwrapKind(kind, await this.#write(kind, "PUT", buildObjectPath(kind, ref), wrap[kind](object)));
  }

  async delete(
    kind: Kind,
    ref: Ref,
    { uid, resourceVersion }: Preconditions,
  ): Promise<Uint8Array | undefined> {
    const options = wrapDeleteOptions(encodeDeleteOptions(uid, resourceVersion));
    const response = await this.#write(kind, "DELETE", buildObjectPath(kind, ref), options);
    return unwrap(response).kind === "Status" ? undefined : unwrapKind(kind, response);
  }

  async dryRun(verb: "create" | "update", kind: Kind, ref: Ref, object: Uint8Array): Promise<void> {
    const path = verb === "create" ? buildCollectionPath(kind, ref.namespace) : buildObjectPath(kind, ref);
    await this.#write(kind, verb === "create" ? "POST" : "PUT", `${path}?dryRun=All`, wrap[kind](object));
  }

  async may({ verb, kind, namespace, name }: Right, signal: AbortSignal): Promise<boolean> {
    const { apiVersion, plural: resource } = RESOURCES[kind];
    const group = apiVersion.split("/").at(-2);
    const resourceAttributes = { verb, group, resource, namespace, name };
    const body = wrapReview(codecs.accessReview.encode({ spec: { resourceAttributes } }));
    const response = await this.#sendRequest({
      pool: "writes",
      method: "POST",
      path: ACCESS_REVIEW_PATH,
      body,
      signal,
    });
    const { status } = codecs.accessReview.decode(unwrapKind("SelfSubjectAccessReview", response));
    if (status?.evaluationError && !status.allowed) throw new Error(sanitizeLine(status.evaluationError));
    return status?.allowed === true;
  }

  async getServedVersions(group: string, resource: string, signal: AbortSignal): Promise<string[]> {
    const getJson = async <T>(path: string): Promise<T> =>
      JSON.parse(
        String(await this.#sendRequest({ pool: "reads", method: "GET", path, format: "json", signal })),
      );
    const { versions } = await getJson<{ versions: { version: string }[] }>(`/apis/${group}`);
    const servedVersions: string[] = [];
    for (const { version } of versions) {
      const path = `/apis/${group}/${encodeURIComponent(version)}`;
      const { resources } = await getJson<{ resources: { name: string }[] }>(path);
      if (resources.some(({ name }) => name === resource)) servedVersions.push(version);
    }
    return servedVersions;
  }

  mayHaveNamespace(name: string): Promise<boolean> {
    return this.requestJson("GET", `/api/v1/namespaces/${encodeURIComponent(name)}`).then(
      () => true,
      (error: unknown) => !hasCode(error, 404),
    );
  }

  isStarting(signal: AbortSignal): Promise<boolean> {
    return this.#sendRequest({
      pool: "reads",
      method: "GET",
      path: "/readyz",
      format: "any",
      signal,
    }).then(
      () => false,
      // /readyz is public, so a 403 means that the server has not loaded the RBAC roles yet.
      (error: unknown) => isTransient(error) || hasCode(error, 403),
    );
  }

  get certificateExpiry(): number | undefined {
    const { cert } = this.#session.credentials.tls;
    return cert ? Date.parse(new X509Certificate(cert as string | Buffer).validTo) : undefined;
  }

  async requestJson<T>(method: Request["method"], path: string, object?: object): Promise<T> {
    const body = object && Buffer.from(JSON.stringify(object));
    const pool = method === "GET" ? "reads" : "writes";
    return JSON.parse(String(await this.#sendRequest({ pool, method, path, body, format: "json" }))) as T;
  }

  close(): void {
    this.#session.close();
  }

  /**
   * Sets no `timeout` parameter, so the server's default applies. A shorter one could expire before a
   * webhook's timeout.
   */
  #write(kind: Kind, method: Request["method"], path: string, body: Uint8Array): Promise<Buffer> {
    return this.#sendRequest({ pool: kind === "Lease" ? "lease" : "writes", method, path, body });
  }

  async #sendRequest(request: Request): Promise<Buffer> {
    const response = new BufferedBody();
    await this.#session.send(request, response);
    return response.toBuffer();
  }
}
