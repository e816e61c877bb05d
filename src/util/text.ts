/** Compares strings by UTF-16 code unit, which matches Go's order for ASCII Kubernetes names. */
export function compareText(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0;
}

export const MAX_TEXT_LENGTH = 500;

/** Collapses whitespace and control characters in untrusted `text`, and truncates it to `MAX_TEXT_LENGTH`. */
export function sanitizeLine(text: string): string {
  const line = text.replace(/[\s\p{Cc}\p{Cf}]+/gu, " ").trim();
  return line.length > MAX_TEXT_LENGTH ? `${line.slice(0, MAX_TEXT_LENGTH)}...` : line;
}
