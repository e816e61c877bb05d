const QUANTITY = /^([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE])i|([numkMGTPE]))?$/;
const EXPONENTS: Readonly<Record<string, number>> = {
  n: -9,
  u: -6,
  m: -3,
  k: 3,
  M: 6,
  G: 9,
  T: 12,
  P: 15,
  E: 18,
};

/**
 * Parses a resource quantity into thousandths, rounded up as in Kubernetes. Returns 0 unless it is valid and
 * positive.
 */
export function parseMilliValue(text: string): number {
  const [, digits, exponent, binary, decimal = ""] = QUANTITY.exec(text) ?? [];
  // Scaling through the decimal exponent avoids rounding errors: 0.07 * 1000 is 70.00000000000001.
  const scaled = Number(`${digits}e${3 + Number(exponent ?? EXPONENTS[decimal] ?? 0)}`);
  const value = Math.ceil(binary ? scaled * 1024 ** ("KMGTPE".indexOf(binary) + 1) : scaled);
  return Number.isFinite(value) && value > 0 ? value : 0;
}
