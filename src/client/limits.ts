const MIB = 2 ** 20;

/** The size limit of a watch event or a non-list response. The API server limits request bodies to 3 MiB. */
export const MAX_OBJECT_BYTES = 16 * MIB;

/**
 * The size limit of a list page. It exceeds `MAX_OBJECT_BYTES`, so reducing the page size eventually
 * succeeds.
 */
export const MAX_PAGE_BYTES = 64 * MIB;

/** The API server times out a request after 60 s, so this timeout expires only if the response is lost. */
export const REQUEST_TIMEOUT_SECONDS = 70;

/** A list page exceeded `MAX_PAGE_BYTES`. The caller should retry with a lower `limit`. */
export class PageTooLargeError extends Error {
  override readonly name = "PageTooLargeError";

  constructor() {
    super(`a list page is over the limit of ${MAX_PAGE_BYTES / MIB} MiB`);
  }
}
