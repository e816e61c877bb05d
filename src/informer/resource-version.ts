/**
 * Returns true if resourceVersion `a` is later than `b`. Both are decimal integers, which on some servers
 * exceed the range of a number. The empty version precedes all others.
 */
export function isNewerVersion(a: string, b: string): boolean {
  return a.length === b.length ? a > b : a.length > b.length;
}
