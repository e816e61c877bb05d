import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http";
import type { Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { PROTOBUF_CONTENT_TYPE } from "../../api/protobuf/envelope.ts";
import { sanitizeLine } from "../../util/text.ts";
import { parseErrorResponse } from "../error-response.ts";
import { ConnectionError } from "../errors.ts";
import { REQUEST_TIMEOUT_SECONDS } from "../limits.ts";
import { type BodySink, BufferedBody } from "./body.ts";

const JSON_CONTENT_TYPE = "application/json";
const MERGE_PATCH_CONTENT_TYPE = "application/merge-patch+json";

/**
 * Selects a connection pool. With separate pools, a long list cannot delay writes, and stalled writes cannot
 * delay Lease renewal.
 */
export type PoolName = "reads" | "watches" | "writes" | "lease";

export interface Request {
  readonly pool: PoolName;
  readonly method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** The URL-escaped path and query. */
  readonly path: string;
  readonly body?: Uint8Array;
  /**
   * The format of the request and response bodies. The default is protobuf, and "any" accepts every content
   * type.
   */
  readonly format?: "json" | "any";
  readonly signal?: AbortSignal;
  /** Called when the headers of a successful response arrive. */
  readonly onAdmitted?: () => void;
  /** Called when the request's connection stops accepting new requests and may soon close. */
  readonly onDraining?: () => void;
}

/** Settings that all requests to one server share. */
export interface Destination {
  /** The server's URL, and the proxy if there is one, for error messages. */
  readonly description: string;
  readonly pathPrefix: string;
  readonly headers: OutgoingHttpHeaders;
  readonly onWarnings: (header: string) => void;
  /**
   * Called with the status `code` when response headers arrive, or with undefined if the connection fails
   * before that.
   */
  readonly onResult?: (method: string, code: number | undefined) => void;
}

/** The state of one request and its response, independent of the HTTP version. */
export class Exchange {
  readonly request: Request;
  /**
   * Resolves once the sink has received the whole body. Rejects with an `ApiError` if the status is 300 or
   * above.
   */
  readonly done: Promise<void>;
  /** How many times the server refused the stream (REFUSED_STREAM). */
  refusedCount = 0;
  readonly #destination: Destination;
  readonly #sink: BodySink;
  readonly #timeoutTimer: NodeJS.Timeout | undefined;
  #state: "awaiting" | "receiving" | "ended" = "awaiting";
  #handle: { destroy(): unknown } | undefined;
  #resolve: () => void = () => {};
  #reject: (error: unknown) => void = () => {};

  constructor(destination: Destination, request: Request, sink: BodySink) {
    this.request = request;
    this.#destination = destination;
    this.#sink = sink;
    this.done = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    request.signal?.addEventListener("abort", this.#onAbort);
    if (request.pool !== "watches")
      this.#timeoutTimer = setTimeout(this.#onTimeout, REQUEST_TIMEOUT_SECONDS * 1000);
  }

  get hasEnded(): boolean {
    return this.#state === "ended";
  }

  get path(): string {
    return this.#destination.pathPrefix + this.request.path;
  }

  /** Returns a new headers object, which the caller may extend with protocol-specific headers. */
  buildHeaders(): OutgoingHttpHeaders {
    const headers = { ...this.#destination.headers };
    const { method, body, format } = this.request;
    if (format === "json") headers.accept = JSON_CONTENT_TYPE;
    if (body) {
      headers["content-type"] =
        method === "PATCH"
          ? MERGE_PATCH_CONTENT_TYPE
          : format === "json"
            ? JSON_CONTENT_TYPE
            : PROTOBUF_CONTENT_TYPE;
      headers["content-length"] = body.length;
    }
    return headers;
  }

  /** Sets the stream, request or queue entry to destroy if the exchange fails. */
  setHandle(handle: { destroy(): unknown }): void {
    this.#handle = handle;
  }

  receive(code: number, headers: IncomingHttpHeaders, stream: Readable): void {
    if (this.hasEnded) return;
    this.#state = "receiving";
    const { description, onWarnings, onResult } = this.#destination;
    const { method, format, onAdmitted } = this.request;
    onResult?.(method, code);
    const errorBody = code >= 300 ? new BufferedBody() : undefined;
    if (headers.warning) onWarnings(headers.warning);
    if (!errorBody && !format && !headers["content-type"]?.startsWith(PROTOBUF_CONTENT_TYPE)) {
      this.fail(new Error(`${description} returned HTTP ${code}, but not Kubernetes protobuf`));
      return;
    }
    if (!errorBody) onAdmitted?.();

    const isGzipped = headers["content-encoding"] === "gzip";
    const body = isGzipped
      ? stream.pipe(createGunzip()).on("error", (cause) => this.failConnection(cause))
      : stream;
    body.on("data", (chunk: Buffer) => {
      try {
        if (this.hasEnded) body.destroy();
        else (errorBody ?? this.#sink).push(chunk);
      } catch (error) {
        this.fail(error);
      }
    });
    body.on("end", () => {
      if (!this.#end()) return;
      if (errorBody)
        this.#reject(parseErrorResponse(code, errorBody.toBuffer(), headers["retry-after"], format));
      else this.#resolve();
    });
  }

  /** Fails the exchange with the network error `cause`. */
  failConnection(cause: NodeJS.ErrnoException): void {
    const summary = this.#state === "receiving" ? "lost the connection to" : "cannot reach";
    const message = `${summary} ${this.#destination.description}: ${sanitizeLine(cause.message || `${cause.code}`)}`;
    // An untrusted certificate is a kubeconfig error, so it is not reported as a retryable `ConnectionError`.
    const isUntrusted = /CERT(?!IFICATE_REQUIRED)|^UNABLE_TO_VERIFY/.test(`${cause.code}`);
    this.fail(new (isUntrusted ? Error : ConnectionError)(message, { cause }));
  }

  fail(error: unknown): void {
    const hasNoResponse = this.#state === "awaiting" && error instanceof ConnectionError;
    if (!this.#end()) return;
    if (hasNoResponse) this.#destination.onResult?.(this.request.method, undefined);
    this.#handle?.destroy();
    this.#reject(error);
  }

  /** Marks the exchange as ended. Returns false if it had already ended. */
  #end(): boolean {
    if (this.hasEnded) return false;
    this.#state = "ended";
    clearTimeout(this.#timeoutTimer);
    this.request.signal?.removeEventListener("abort", this.#onAbort);
    return true;
  }

  readonly #onAbort = (): void => this.fail(this.request.signal?.reason);

  readonly #onTimeout = (): void =>
    this.fail(
      new ConnectionError(
        `${this.#destination.description} did not respond within ${REQUEST_TIMEOUT_SECONDS} s`,
      ),
    );
}
