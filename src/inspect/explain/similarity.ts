/** The minimum similarity at which one string is considered a typo of another. */
export const TYPO_THRESHOLD = 0.6;

/** Returns a score from 0 for unrelated strings to 1 for equal strings. */
export function getSimilarity(first: string, second: string): number {
  if (first === second) return 1;
  const [a, b] = [first.toLowerCase(), second.toLowerCase()];
  if (a === b) return 0.95;
  const [shorter, longer] = a.length < b.length ? [a, b] : [b, a];
  const substringScore =
    shorter.length >= 3 && longer.includes(shorter)
      ? TYPO_THRESHOLD + (0.3 * shorter.length) / longer.length
      : 0;
  if (shorter.length < TYPO_THRESHOLD * longer.length) return substringScore;
  return Math.max(substringScore, 1 - getEditDistance(a, b) / longer.length);
}

/** Returns the optimal string alignment distance: insertions, deletions, substitutions and transpositions. */
function getEditDistance(a: string, b: string): number {
  let [secondLastRow, lastRow] = [[] as number[], Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= a.length; i++) {
    const row = [i];
    for (let j = 1; j <= b.length; j++) {
      const transposition = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1] ? secondLastRow[j - 2] : undefined;
      const editCost = Math.min(lastRow[j] as number, row[j - 1] as number, transposition ?? Infinity) + 1;
      row.push(Math.min(editCost, (lastRow[j - 1] as number) + Number(a[i - 1] !== b[j - 1])));
    }
    [secondLastRow, lastRow] = [lastRow, row];
  }
  return lastRow[b.length] as number;
}
