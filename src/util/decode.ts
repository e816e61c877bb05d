import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";

/** Decodes `bytes` as UTF-8, or as UTF-16 if they start with its byte-order mark (the WHATWG algorithm). */
export function decodeText(bytes: Uint8Array): string {
  const text = legacyHookDecode(bytes, "utf-8");
  if (["\x1f\ufffd", "PK\x03\x04"].some((magic) => text.startsWith(magic)))
    throw new Error("the file is compressed: decompress it first");
  if (text.includes("\0"))
    throw new Error("the file is binary, or UTF-16 with no byte-order mark: save it as UTF-8");
  return text;
}

/** Common copy-and-paste mistakes, which parsers report only as generic syntax errors. */
const SYNTAX_MISTAKES: readonly (readonly [RegExp, string])[] = [
  [/^```/, "is a Markdown fence"],
  [/^\s*\/[/*]/, "is a comment in a form that neither JSON nor YAML has"],
  [/^ *\t/, "is indented with a tab"],
  [/(^|:|-) *\u00a0/, "has a no-break space"],
];

/**
 * Describes a known mistake on the zero-based `line` of a syntax error or on the two lines before it. The
 * result never quotes `text`, which may contain secrets.
 */
export function findSyntaxHint(text: string, line: number): string | undefined {
  const firstLine = Math.max(0, line - 2);
  const lines = text.split("\n", line + 1).slice(firstLine);
  for (const [pattern, description] of SYNTAX_MISTAKES) {
    const index = lines.findLastIndex((candidate) => pattern.test(candidate));
    if (index >= 0)
      return `${["that line", "the line before", "the line two before"][line - firstLine - index]} ${description}`;
  }
  return undefined;
}
