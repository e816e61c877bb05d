const HEADER_BYTES = 4;

/**
 * Splits a stream into frames, each prefixed with a 4-byte big-endian length. The buffer passed to `onFrame`
 * is valid only during that call.
 */
export class FrameReader {
  readonly #maxBytes: number;
  readonly #onFrame: (frame: Buffer) => void;
  #headerBytes = 0;
  #frameLength = 0;
  /** Buffers a frame that spans chunks. Other frames are passed as views of their chunk. */
  #buffer = Buffer.alloc(0);
  #bufferedBytes = 0;

  constructor(maxBytes: number, onFrame: (frame: Buffer) => void) {
    this.#maxBytes = maxBytes;
    this.#onFrame = onFrame;
  }

  push(chunk: Buffer): void {
    let offset = 0;
    while (offset < chunk.length) {
      offset = this.#readHeader(chunk, offset);
      if (this.#headerBytes === HEADER_BYTES) offset = this.#readBody(chunk, offset);
    }
  }

  /** Throws if the stream ended inside a frame. */
  end(): void {
    if (this.#headerBytes > 0) throw new Error("the watch ended in the middle of a frame");
  }

  #readHeader(chunk: Buffer, start: number): number {
    let offset = start;
    for (; this.#headerBytes < HEADER_BYTES && offset < chunk.length; this.#headerBytes++) {
      this.#frameLength = this.#frameLength * 256 + (chunk[offset++] as number);
    }
    if (this.#frameLength > this.#maxBytes) {
      throw new Error(`a watch frame of ${this.#frameLength} bytes is over the limit of ${this.#maxBytes}`);
    }
    return offset;
  }

  #readBody(chunk: Buffer, start: number): number {
    const end = start + this.#frameLength - this.#bufferedBytes;
    if (this.#bufferedBytes === 0 && end <= chunk.length) {
      this.#emit(chunk.subarray(start, end));
    } else if (start < chunk.length) {
      if (this.#buffer.length < this.#frameLength)
        this.#buffer = Buffer.allocUnsafeSlow(this.#frameLength * 2);
      this.#bufferedBytes += chunk.copy(
        this.#buffer,
        this.#bufferedBytes,
        start,
        Math.min(end, chunk.length),
      );
      if (this.#bufferedBytes === this.#frameLength) this.#emit(this.#buffer.subarray(0, this.#frameLength));
    }
    return end;
  }

  #emit(frame: Buffer): void {
    this.#headerBytes = this.#frameLength = this.#bufferedBytes = 0;
    this.#onFrame(frame);
  }
}
