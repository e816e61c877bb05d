import yaml from "js-yaml";
import { findSyntaxHint } from "../../util/decode.ts";
import { createObjectSizeError, type Document, getLineNumber, isTooLarge } from "./documents.ts";

/** Kubernetes' YAML supports merge keys but not timestamps: the label value 2026-01-02 is a string. */
const { merge } = (yaml as unknown as { types: { merge: yaml.Type } }).types;
const SCHEMA = yaml.CORE_SCHEMA.extend({ implicit: [merge] });
/** With `json`, the last duplicate key wins, as in kubectl and Helm. */
const OPTIONS = { schema: SCHEMA, json: true };

/** Matches between concatenated JSON values, as from `jq` or `>>`, where YAML requires a document marker. */
const NEXT_JSON_VALUE = /\}[\r\n]+(?=\{)/g;

/** The limits on alias expansion in one file. */
const MAX_ALIAS_EXPANSION = { values: 1_000_000, characters: 64 * 2 ** 20 };

/** Parses the YAML of one file, including JSON as a subset of YAML. */
export class YamlReader {
  readonly #text: string;
  readonly #remaining: typeof MAX_ALIAS_EXPANSION;

  constructor(text: string) {
    this.#text = text;
    this.#remaining = {
      values: MAX_ALIAS_EXPANSION.values,
      characters: MAX_ALIAS_EXPANSION.characters + text.length,
    };
  }

  /** Input over the size limit is parsed one document at a time, and an oversized list one item at a time. */
  *parseDocuments(start: number, end: number): Generator<Document> {
    const exceedsSizeLimit = isTooLarge(this.#text.slice(start, end));
    for (const [from, to] of exceedsSizeLimit
      ? this.#splitSpan(start, end, /^---(?=\s|$)/gm)
      : [[start, end] as const]) {
      if (isTooLarge(this.#text.slice(from, to))) yield this.#parseLargeList(from, to);
      else for (const value of this.#parse(from, to)) yield { value };
    }
  }

  #parseLargeList(start: number, end: number): Document {
    const text = this.#text.slice(start, end);
    const listHeader = /^items:[^\n]*\n(?:\s*#[^\n]*\n)*\s*?^( *)-\s/m.exec(text);
    if (!listHeader) throw createObjectSizeError(getLineNumber(this.#text, start));
    const indent = listHeader[1] as string;
    const itemsStart = listHeader.index + listHeader[0].length - indent.length - 2;
    const length = text.slice(itemsStart).search(/^[^\s#-]/m);
    const itemsEnd = length < 0 ? text.length : itemsStart + length;
    const [value] = this.#parse(
      start,
      end,
      `${text.slice(0, listHeader.index)}items: []\n${text.slice(itemsEnd)}`,
    );
    return {
      value,
      items: this.#parseItems(
        this.#splitSpan(start + itemsStart, start + itemsEnd, new RegExp(`^${indent}-\\s`, "gm")),
      ),
    };
  }

  *#parseItems(spans: Iterable<readonly [number, number]>): Generator<unknown> {
    for (const [from, to] of spans) yield* this.#parse(from, to).flat();
  }

  *#splitSpan(start: number, end: number, delimiter: RegExp): Generator<readonly [number, number]> {
    let from = start;
    for (const { index } of this.#text.slice(start, end).matchAll(delimiter)) {
      if (start + index > from) yield [from, start + index];
      from = start + index;
    }
    yield [from, end];
  }

  /** Errors never quote the input, which may contain Secrets. */
  #parse(start: number, end: number, source = this.#text.slice(start, end)): unknown[] {
    if (isTooLarge(source)) throw createObjectSizeError(getLineNumber(this.#text, start));
    try {
      const values = yaml.loadAll(source.replace(NEXT_JSON_VALUE, "$&--- "), undefined, OPTIONS);
      if (source.includes("*")) this.#checkAliasExpansion(values, new Set());
      return values;
    } catch (error) {
      if (!(error instanceof yaml.YAMLException) || !error.mark) throw error;
      const { line, column } = error.mark;
      throw new Error(
        `invalid YAML or JSON at line ${getLineNumber(this.#text, start) + line}, column ${column + 1}: ${findSyntaxHint(source, line) ?? error.reason}`,
      );
    }
  }

  /** Traverses `root` with aliases expanded. Throws if the expansion exceeds `MAX_ALIAS_EXPANSION`. */
  #checkAliasExpansion(root: unknown, seen: Set<object>): void {
    const remaining = this.#remaining;
    const pending: [value: unknown, isRepeat: boolean][] = [[root, false]];
    for (let next = pending.pop(); next; next = pending.pop()) {
      const [value, isInRepeat] = next;
      if (typeof value === "string") remaining.characters -= value.length;
      if (typeof value === "object" && value !== null) {
        const isRepeat = isInRepeat || seen.has(value);
        seen.add(value);
        for (const [key, child] of Object.entries(value)) {
          pending.push([child, isRepeat]);
          if (isRepeat)
            [remaining.values, remaining.characters] = [
              remaining.values - 1,
              remaining.characters - key.length,
            ];
        }
      }
      if (remaining.values < 0 || remaining.characters < 0)
        throw new RangeError("its aliases repeat more than the limit of a million values, or 64 MiB of text");
    }
  }
}
