import { MAX_OBJECT_BYTES } from "../limits.ts";

/** Receives a response body in chunks. If `push` throws, the request fails with that error. */
export interface BodySink {
  push(chunk: Buffer): void;
}

/** Buffers a response body of at most `MAX_OBJECT_BYTES`. */
export class BufferedBody implements BodySink {
  readonly #chunks: Buffer[] = [];
  #length = 0;

  push(chunk: Buffer): void {
    this.#length += chunk.length;
    if (this.#length > MAX_OBJECT_BYTES) {
      throw new Error(`a response is over the limit of ${MAX_OBJECT_BYTES} bytes`);
    }
    this.#chunks.push(chunk);
  }

  toBuffer(): Buffer {
    return this.#chunks.length === 1 ? (this.#chunks[0] as Buffer) : Buffer.concat(this.#chunks);
  }
}
