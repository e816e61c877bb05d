/** Returns a bit mask of the field `numbers`, each below 32, for `Cursor.next`. */
export function createFieldMask(...numbers: number[]): number {
  return numbers.reduce((mask, number) => mask | (1 << number), 0);
}

/**
 * Scans a protobuf message and stops only at the requested fields. Every watch event is scanned, and about a
 * tenth of its content is needed, so one tight loop is much cheaper than a full decoder per message type.
 */
export class Cursor {
  readonly bytes: Buffer;
  /** `start` and `end` delimit the current field's payload. `value` holds its varint or its length. */
  start = 0;
  end: number;
  value = 0;
  /** The offset of the current field's tag. */
  tagOffset = 0;
  readonly #limit: number;

  constructor(bytes: Uint8Array, start = 0, limit = bytes.length) {
    this.bytes = bytes instanceof Buffer ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    this.end = start;
    this.#limit = limit;
  }

  /** Advances to the next field in `fieldMask` and returns its number, or 0 at the end of the message. */
  next(fieldMask: number): number {
    const { bytes } = this;
    const limit = this.#limit;
    let offset = this.end;
    while (offset < limit) {
      const tagOffset = offset;
      let byte = bytes[offset++] as number;
      let tag = byte & 127;
      for (let shift = 7; byte > 127; shift += 7) {
        byte = bytes[offset++] as number;
        tag |= (byte & 127) << shift;
      }
      const wireType = tag & 7;
      let value = wireType === 1 ? 8 : 4;
      if (wireType === 0 || wireType === 2) {
        byte = bytes[offset++] as number;
        value = byte & 127;
        for (let scale = 128; byte > 127; scale *= 128) {
          byte = bytes[offset++] as number;
          value += (byte & 127) * scale;
        }
      } else if (wireType !== 1 && wireType !== 5) {
        throw createCorruptionError();
      }
      const start = offset;
      if (wireType !== 0) offset += value;
      if (!(offset <= limit) || tag < 8) throw createCorruptionError();
      if (tag < 256 && (fieldMask >>> (tag >>> 3)) & 1) {
        this.tagOffset = tagOffset;
        this.start = start;
        this.end = offset;
        this.value = value;
        return tag >>> 3;
      }
    }
    this.start = this.end = limit;
    this.value = 0;
    return 0;
  }

  /** Advances to the next field with `fieldNumber`. If there is none, the current field reads as empty. */
  seek(fieldNumber: number): this {
    this.next(1 << fieldNumber);
    return this;
  }

  /** Returns a cursor over the current field, which must be an embedded message. */
  enter(): Cursor {
    return new Cursor(this.bytes, this.start, this.end);
  }

  readString(): string {
    return this.start === this.end ? "" : this.bytes.toString(undefined, this.start, this.end);
  }

  readBytes(): Buffer {
    return this.bytes.subarray(this.start, this.end);
  }

  /** Returns true if the current field equals the ASCII string `text`. It allocates no string. */
  equals(text: string): boolean {
    const { bytes, start } = this;
    if (this.end - start !== text.length) return false;
    for (let i = 0; i < text.length; i++) if (bytes[start + i] !== text.charCodeAt(i)) return false;
    return true;
  }

  /** Like `readString`, but returns `candidate` without allocating if the current field equals it. */
  readStringReusing(candidate = ""): string {
    return this.equals(candidate) ? candidate : this.readString();
  }
}

function createCorruptionError(): Error {
  return new Error("the response is corrupt protobuf");
}
