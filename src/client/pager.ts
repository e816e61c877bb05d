import { LIST_PREFIX_BYTES, peekContinueToken, readList } from "../api/protobuf/envelope.ts";
import type { Kind, PageEnd, PageRequest } from "./cluster.ts";
import { MAX_PAGE_BYTES, PageTooLargeError } from "./limits.ts";
import { buildQueryPath } from "./paths.ts";
import type { Session } from "./session.ts";
import type { Request } from "./transport/exchange.ts";

/** An in-flight request for one list page. */
class PageDownload {
  readonly path: string;
  /** The continue token, which resolves as soon as the first bytes of this page arrive. */
  readonly continueToken: Promise<string>;
  readonly body: Promise<Buffer>;
  /** Reused for later pages, to reduce garbage collection during a long list. */
  buffer: Buffer;
  isActive = true;
  #length = 0;
  #resolveToken: (token: string) => void = () => {};

  constructor(session: Session, request: Request, buffer: Buffer) {
    this.path = request.path;
    this.buffer = buffer;
    this.continueToken = new Promise((resolve) => {
      this.#resolveToken = resolve;
    });
    this.body = session.send(request, this).then(() => this.buffer.subarray(0, this.#length));
    // A prefetched page may never be awaited, and its failure must not be an unhandled rejection.
    this.body.catch(() => {});
  }

  push(chunk: Buffer): void {
    const [start, end] = [this.#length, this.#length + chunk.length];
    if (!this.isActive) throw new Error("the page prefetch was cancelled");
    if (end > MAX_PAGE_BYTES) throw new PageTooLargeError();
    if (end > this.buffer.length) {
      // Unwritten memory does not become resident, so a large growth factor costs nothing.
      const larger = Buffer.allocUnsafeSlow(Math.min(MAX_PAGE_BYTES, end * 8));
      this.buffer.copy(larger, 0, 0, start);
      this.buffer = larger;
    }
    this.buffer.set(chunk, start);
    this.#length = end;
    if (start < LIST_PREFIX_BYTES && end >= LIST_PREFIX_BYTES)
      this.#resolveToken(peekContinueToken(this.buffer.subarray(0, end)));
  }
}

/**
 * Reads one list and prefetches the next page, so that the server prepares it while the current page is
 * transferred and decoded.
 */
export class PageReader {
  readonly #session: Session;
  #prefetched: { readonly limit: number; readonly download: PageDownload } | undefined;
  #spareBuffer: Buffer | undefined;

  constructor(session: Session) {
    this.#session = session;
  }

  async read(
    kind: Kind,
    page: PageRequest,
    visit: (object: Uint8Array) => void,
    signal?: AbortSignal,
  ): Promise<PageEnd> {
    const buildPagePath = (token: string | undefined, limit = page.limit): string =>
      buildQueryPath(kind, page, { limit, continue: token });
    const prefetched = this.#prefetched;
    // A page that was prefetched with a lower limit satisfies a higher one.
    const download =
      prefetched?.download.path === buildPagePath(page.continue, Math.min(page.limit, prefetched?.limit ?? 0))
        ? prefetched.download
        : this.#startDownload(kind, buildPagePath(page.continue), signal);
    this.#prefetched = undefined;
    void download.continueToken.then((token) => {
      if (!token || !page.partOf) return;
      this.#prefetched = {
        limit: page.limit,
        download: this.#startDownload(kind, buildPagePath(token), signal),
      };
    });
    try {
      const { items, ...pageEnd } = readList(kind, await download.body);
      for (const item of items) visit(item);
      this.#spareBuffer = download.buffer;
      return pageEnd;
    } catch (error) {
      this.#cancelPrefetch();
      throw error;
    }
  }

  #cancelPrefetch(): void {
    if (this.#prefetched) this.#prefetched.download.isActive = false;
    this.#prefetched = undefined;
  }

  #startDownload(kind: Kind, path: string, signal: AbortSignal | undefined): PageDownload {
    const buffer = this.#spareBuffer ?? Buffer.alloc(0);
    this.#spareBuffer = undefined;
    const pool = kind === "Lease" ? "lease" : "reads";
    return new PageDownload(this.#session, { pool, method: "GET", path, signal }, buffer);
  }
}
