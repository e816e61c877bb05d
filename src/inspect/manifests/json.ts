import {
  createObjectCountError,
  createObjectSizeError,
  type Document,
  getLineNumber,
  isTooLarge,
  MAX_OBJECTS,
} from "./documents.ts";

/** Matches up to the next bracket outside a string. The repetition limits bound the regex engine's stack. */
const UP_TO_BRACKET = /(?:[^"{}[\]]+|"[^"\\]*(?:\\.[^"\\]*){0,100000}"){1,1000}/y;
const BETWEEN_ITEMS = /\s*,\s*(?=\{)|\s*(?=\])/y;
const SPACE = /\s*/y;
const ITEMS_KEY = /"items"\s*:\s*$/;

/** Yields the consecutive JSON values between `start` and `end`. Throws a `SyntaxError` on invalid JSON. */
export function* parseJsonDocuments(text: string, start: number, end: number): Generator<Document> {
  for (let offset = skipPattern(SPACE, text, start); offset < end; ) {
    const { list, end: valueEnd } = scanValue(text, offset);
    if (list) {
      const value = parseValue(
        text,
        offset,
        text.slice(offset, list.start + 1) + text.slice(list.end - 1, valueEnd),
      );
      yield { value, items: parseItems(text, list.start, list.itemEnds) };
    } else {
      yield { value: parseValue(text, offset, text.slice(offset, valueEnd)) };
    }
    offset = skipPattern(SPACE, text, valueEnd);
  }
}

interface ListSpan {
  readonly start: number;
  end: number;
  /** The end offset of each item. */
  readonly itemEnds: number[];
}

/**
 * Returns the end offset of the value at `start`, and the span of its list: the array itself, or the object's
 * `items`.
 */
function scanValue(text: string, start: number): { list: ListSpan | undefined; end: number } {
  let [depth, listDepth] = [0, -1];
  let list: ListSpan | undefined;
  for (let offset = start; offset < text.length; offset++) {
    const char = text[offset];
    if (char === "{" || char === "[") {
      depth++;
      if (
        char === "[" &&
        !list &&
        (depth === 1 || (depth === 2 && ITEMS_KEY.test(text.slice(Math.max(0, offset - 100), offset))))
      ) {
        list = { start: offset, end: offset, itemEnds: [] };
        listDepth = depth;
      }
    } else if (char === "}" || char === "]") {
      if (list && depth === listDepth + 1 && listDepth > 0) list.itemEnds.push(offset + 1);
      if (list && depth === listDepth) [list.end, listDepth] = [offset + 1, -1];
      if (--depth === 0) return { list, end: offset + 1 };
      if (list && list.itemEnds.length > MAX_OBJECTS) throw createObjectCountError();
    } else {
      const next = skipPattern(UP_TO_BRACKET, text, offset);
      if (next === offset || depth <= 0) break;
      offset = next - 1;
    }
  }
  throw createSyntaxError(text, start);
}

function* parseItems(text: string, start: number, ends: readonly number[]): Generator<unknown> {
  let offset = skipPattern(SPACE, text, start + 1);
  for (const end of ends) {
    yield parseValue(text, offset, text.slice(offset, end));
    offset = skipPattern(BETWEEN_ITEMS, text, end);
    if (offset === end && text[offset] !== "]") throw createSyntaxError(text, offset);
  }
  if (text[offset] !== "]") throw createSyntaxError(text, offset);
}

/** Errors never quote the input, which may contain Secrets. */
function parseValue(text: string, offset: number, source: string): unknown {
  if (isTooLarge(source)) throw createObjectSizeError(getLineNumber(text, offset));
  try {
    return JSON.parse(source);
  } catch {
    throw createSyntaxError(text, offset);
  }
}

function skipPattern(pattern: RegExp, text: string, offset: number): number {
  pattern.lastIndex = offset;
  return pattern.test(text) ? pattern.lastIndex : offset;
}

function createSyntaxError(text: string, offset: number): SyntaxError {
  return new SyntaxError(`invalid or incomplete JSON in the value at line ${getLineNumber(text, offset)}`);
}
