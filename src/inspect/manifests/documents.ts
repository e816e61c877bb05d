/**
 * One top-level value of a file. The items of a large list are parsed lazily, one at a time, to bound memory.
 */
export interface Document {
  /** Excludes the items if `items` is set. */
  readonly value: unknown;
  readonly items?: Iterable<unknown>;
}

/** The maximum size parsed at once. It is over ten times the largest object that an API server stores. */
const MAX_OBJECT_MIB = 16;

/** Three times the pods of the largest cluster that Kubernetes supports. */
export const MAX_OBJECTS = 450_000;

export function createObjectCountError(): Error {
  return new RangeError(`the input is over the limit of ${MAX_OBJECTS} objects`);
}

export function isTooLarge(text: string): boolean {
  return text.length > MAX_OBJECT_MIB * 2 ** 20;
}

export function createObjectSizeError(line: number): Error {
  return new RangeError(
    `the value at line ${line} is over the limit of ${MAX_OBJECT_MIB} MiB for one object`,
  );
}

/** Returns the 1-based line number of `offset`. */
export function getLineNumber(text: string, offset: number): number {
  let line = 1;
  for (let index = text.indexOf("\n"); index >= 0 && index < offset; index = text.indexOf("\n", index + 1))
    line++;
  return line;
}
